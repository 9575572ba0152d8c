"""The rules for Python's numbers, which hold sizes and what `.item()` gives, and for control flow.

An integer is a `Size` if it varies, and any other number that varies is a scalar tensor. Python's
operators take both.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from npujit import numpy as xp
from npujit.importers.torch.ops.registry import checked, exact_op
from npujit.runtime import value_checks
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import ShapeError
from npujit.tracing import size_reads
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Tracer

_OPERATORS = "abs add and_ eq floordiv ge gt le lshift lt mod mul ne neg or_ pow rshift sub truediv"
for _name in _OPERATORS.split():
    exact_op(f"python.{_name}")(getattr(operator, _name))


def _either(on_numbers: Callable[..., Any], on_tensors: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*args: Any) -> Any:
        return (on_tensors if any(isinstance(x, Tensor) for x in args) else on_numbers)(*args)

    return apply


def _extreme(of_sizes: Callable[..., Any], of_floats: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: (of_floats if float in (type(a), type(b)) else of_sizes)(a, b)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ceil": math.ceil,
    "floor": math.floor,
    "round": lambda x, *digits: round(float(x), *digits),
    "trunc": int,
    "sym_int": int,
    "sym_float": lambda x: x * 1.0,
    "_sym_sqrt": lambda x: x**0.5,
    "sym_sum": sum,
    "sym_not": _either(operator.not_, xp.logical_not),
    "sym_ite": _either(lambda condition, a, b: a if condition else b, xp.where),
    "sym_max": _either(_extreme(sizes.maximum, max), xp.maximum),
    "sym_min": _either(_extreme(sizes.minimum, min), xp.minimum),
}
for _name, _function in _FUNCTIONS.items():
    exact_op(f"python.{_name}")(_function)


@exact_op("sym_size.int", reads_types=True)
def size(x: TensorType, dim: int) -> int:
    return x.shape[dim]


@exact_op("sym_numel", reads_types=True)
def element_count(x: TensorType) -> int:
    return x.size


@exact_op("_local_scalar_dense")
def item(x: Tensor) -> Any:
    """An integer may become a size, so the program stops for the host to read it."""
    if dtypes.is_integer(x.dtype) and isinstance(x, Tracer) and size_reads.must_be_read(x):
        return size_reads.read(x)[0]
    widest = {"f": dtypes.FLOAT64, "b": dtypes.BOOL}.get(dtypes.info(x.dtype).kind, dtypes.INT64)
    return x.reshape(()).astype(widest)


@exact_op("_assert_scalar")
def check_sizes(holds: Any, message: str) -> tuple[()]:
    if not holds:
        raise ShapeError(message)
    return ()


@exact_op("npujit.check_data")
def check_data(holds: Any, *outputs: Tensor) -> Sequence[Tensor]:
    """Only what is read is computed, so a program's outputs pass through each check of its data.

    A condition on a size may be false only for the trace's guess, so it too waits for the run.
    """
    if holds is False and all(sizes.same(x.size, 0) for x in outputs):  # Nothing would be run.
        raise value_checks.error("CheckAssertion")
    return outputs if holds is True else [checked(x, xp.all(holds)) for x in outputs]


_Subprogram = Callable[..., Sequence[Any]]


@exact_op("cond")
def cond(is_true: Any, then: _Subprogram, otherwise: _Subprogram, operands: Sequence[Any]) -> Any:
    from npujit import lax  # It is slow to load, and most models never need it.

    if not isinstance(is_true, Tensor):
        return (then if is_true else otherwise)(*operands)
    return lax.cond(is_true.reshape(()), lambda: then(*operands), lambda: otherwise(*operands))


@exact_op("while_loop")
def while_loop(
    goes_on: _Subprogram, body: _Subprogram, carried: Sequence[Any], fixed: Sequence[Any]
) -> Any:
    from npujit import lax

    return lax.while_loop(
        lambda state: xp.reshape(goes_on(*state, *fixed)[0], ()),
        lambda state: body(*state, *fixed),
        [*carried],
    )
