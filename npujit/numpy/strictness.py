"""JAX's stricter checks. A user's call comes in, and is refused if an option forbids it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npujit.runtime.base.errors import ArgumentError, ShapeError, warn
from npujit.runtime.base.sizes import Size
from npujit.tracing import promotion
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor

_OPERANDS = (Tensor, np.ndarray, np.generic, Size, int, float, complex)
_TWO, _THREE = slice(2), slice(3)
# These positional arguments are broadcast together, as the inputs of an elementwise ufunc are.
_BROADCAST = {"allclose": _TWO, "clip": _THREE, "isclose": _TWO}
# These are promoted together, as the inputs of any ufunc are. A list counts as its items.
_PROMOTED = {
    **_BROADCAST,
    **dict.fromkeys(["concatenate", "hstack", "stack", "vstack"], slice(1)),
    **dict.fromkeys(
        [
            "append", "array_equal", "convolve", "correlate", "cross", "dot", "inner", "kron",
            "outer", "tensordot", "vdot",
        ],
        _TWO,
    ),
    "einsum": slice(1, None),
    "where": slice(1, 3),
}  # fmt: skip


def check_promotion(name: str, args: Sequence[Any]) -> None:
    semantics = in_force()
    if (semantics.rank_promotion, semantics.dtype_promotion) == ("allow", "standard"):
        return
    ufunc = getattr(np, name, None)
    inputs = slice(ufunc.nin if isinstance(ufunc, np.ufunc) else 0)
    if semantics.rank_promotion != "allow" and not getattr(ufunc, "signature", None):
        _check_ranks(name, _arrays(args[_BROADCAST.get(name, inputs)]))
    if semantics.dtype_promotion == "strict" and name != "ldexp":
        _check_dtypes(name, _arrays(args[_PROMOTED.get(name, inputs)]))


def _arrays(args: Sequence[Any]) -> list[Any]:
    items = [x for arg in args for x in (arg if isinstance(arg, list | tuple) else [arg])]
    return promotion.scalars_and_operands(x for x in items if isinstance(x, _OPERANDS))


def _check_ranks(name: str, arrays: Sequence[Any]) -> None:
    shapes = [x.shape for x in arrays if getattr(x, "shape", ())]
    if len({len(shape) for shape in shapes}) < 2:
        return
    message = (
        f"{name}: shapes {' and '.join(map(str, shapes))} differ in rank, and "
        f"jax_numpy_rank_promotion is {in_force().rank_promotion!r}. Add the axes, as in x[None]."
    )
    if in_force().rank_promotion == "raise":
        raise ShapeError(message)
    warn(message)


def _is_whole_number(x: Any) -> bool:
    return promotion.kind_of(x) in "iu" and not getattr(x, "shape", ())


def _check_dtypes(name: str, arrays: Sequence[Any]) -> None:
    """A weak value may take a dtype of its own kind or of a higher one, and nothing else moves."""
    if name == "power" and arrays and _is_whole_number(arrays[-1]):
        return
    keys = [*dict.fromkeys(map(promotion.promotion_key, arrays))]
    strong = [key for key in keys if isinstance(key, np.dtype)]
    if len(strong) > 1 or (strong and promotion.result_dtype(*arrays) != strong[0]):
        found = " with ".join(getattr(key, "__name__", str(key)) for key in keys)
        raise ArgumentError(
            f"{name} would promote {found}, and jax_numpy_dtype_promotion is 'strict'. "
            "Convert one with astype."
        )
