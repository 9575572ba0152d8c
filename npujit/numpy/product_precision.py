"""JAX's `precision=` and `preferred_element_type=` of a product.

A precision is the least that a product may have. It comes in, and goes out as a precision block
that holds the policy back. The default leaves the product to the policy.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Sequence
from typing import Any

from npujit.runtime.base import dtypes
from npujit.tracing import eager_precision, promotion, trace_context
from npujit.tracing.arguments import choice
from npujit.tracing.bind import tensor
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor


class Precision(enum.Enum):
    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> Precision:
        choice("A product", "precision", value, _NAMED)
        return cls(_NAMED[value])


_NAMED: dict[Any, int] = {
    **dict.fromkeys([None, "default", "fastest", "bfloat16"], 0),
    **dict.fromkeys(["high", "bfloat16_3x", "tensorfloat32"], 1),
    **dict.fromkeys(["highest", "float32"], 2),
}
_OWN_DTYPE = {"precision_mode": "must_keep_origin_dtype"}
_ROUNDINGS = ("matmul_allow_hf32", "conv_allow_hf32", "matmul_allow_tf32", "conv_allow_tf32")
_FIELDS: dict[Precision, dict[str, Any]] = {
    Precision.HIGH: _OWN_DTYPE,
    Precision.HIGHEST: _OWN_DTYPE | dict.fromkeys(_ROUNDINGS, False),
}


def _block(precision: Any) -> contextlib.AbstractContextManager[None]:
    """Of a pair, one for each operand, the higher counts. Eager ops round nothing by themselves."""
    precision = in_force().precision if precision is None else precision
    given = precision if isinstance(precision, tuple | list) else [precision]
    highest = Precision(max(Precision(each).value for each in given))
    may_round = trace_context.active_trace.get() is not None or eager_precision.applies()
    if highest is Precision.DEFAULT or not may_round:
        return contextlib.nullcontext()
    return trace_context.precision(**_FIELDS[highest])


def with_precision(
    product: Callable[..., Tensor], operands: Sequence[Any], precision: Any, dtype: Any
) -> Tensor:
    """Applies `product` to the promoted operands. It sums in `dtype`, if that is the wider."""
    common = promotion.result_dtype(*operands)
    wanted = common if dtype is None else dtypes.canonical(dtype)
    working = promotion.result_dtype(common, wanted)
    with _block(precision):
        result = product(*(promotion.cast(x, working) for x in operands))
    return tensor(promotion.cast(result, wanted))
