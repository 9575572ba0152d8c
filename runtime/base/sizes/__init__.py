"""Sizes that are known only at run time. `size.py` says how code is to treat them."""

from npujit.runtime.base.sizes.guards import Guard, Guards, Undecided, all_hold, recording
from npujit.runtime.base.sizes.ranges import Range, counted, length, sliced, span
from npujit.runtime.base.sizes.size import (
    Size,
    at_most,
    ceil_divide,
    common_factor,
    divides,
    exact_quotient,
    highest,
    hint,
    is_symbolic,
    key,
    maximum,
    minimum,
    same,
    symbol,
)
from npujit.runtime.base.sizes.substitution import evaluate, found_in, map_sizes, substitute

__all__ = [
    "Guard",
    "Guards",
    "Range",
    "Size",
    "Undecided",
    "all_hold",
    "at_most",
    "ceil_divide",
    "common_factor",
    "counted",
    "divides",
    "evaluate",
    "exact_quotient",
    "found_in",
    "highest",
    "hint",
    "is_symbolic",
    "key",
    "length",
    "map_sizes",
    "maximum",
    "minimum",
    "recording",
    "same",
    "sliced",
    "span",
    "substitute",
    "symbol",
]
