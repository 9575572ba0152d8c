"""The table of rules. `@op` enters a function under the names of ATen overloads.

A rule computes an ATen op with `npujit.numpy` and `npujit.nn`. It takes the arguments of the op's
schema by position, less those that describe storage: dtype, layout, device and the like. It returns
a tensor or a sequence of them, and each is then cast to the dtype that torch gives it.

A rule that has a parameter `dtype` gets that of its first result, and one with `key` a random key.
"""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from npujit import numpy as xp
from npujit.lowering.ir import ops
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, DType
from npujit.tracing import promotion
from npujit.tracing.bind import bind, tensor
from npujit.tracing.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Operands(enum.Enum):
    """Says in which dtypes a rule gets its tensors."""

    EXACT = enum.auto()  # Each has its own.
    WIDENED = enum.auto()  # 16-bit floats arrive as float32, so that results are rounded once.
    PROMOTED = enum.auto()  # All have the result's, widened likewise. So PyTorch promotes.
    COMPARED = enum.auto()  # All have the dtype that they promote to, and so do numbers.


def _never(args: Sequence[Any]) -> bool:
    return False


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    operands: Operands
    takes_dtype: bool
    draws: Callable[[Sequence[Any]], bool] = _never  # It says whether a call needs a random key.
    reads_types: bool = False  # The first argument arrives as its `TensorType`.

    def apply(
        self,
        args: Sequence[Any],
        result_dtypes: Sequence[DType | None],
        compared: DType | None,
        key: Tensor | None,
    ) -> list[Any]:
        dtype = result_dtypes[0] if result_dtypes else None
        keywords: dict[str, Any] = {"dtype": dtype} if self.takes_dtype else {}
        if key is not None:
            keywords["key"] = key
        returned = self.function(*(self._prepared(x, compared or dtype) for x in args), **keywords)
        results = returned if isinstance(returned, tuple | list) else [returned]
        return [
            x if wanted is None or x is None else tensor(converted(x, wanted))
            for x, wanted in zip(results, result_dtypes, strict=False)
        ]

    def _prepared(self, x: Any, dtype: Any) -> Any:
        if self.operands is Operands.COMPARED:
            return converted(x, dtype)
        if not isinstance(x, Tensor) or self.operands is Operands.EXACT:
            return x
        return converted(x, widened(dtype if self.operands is Operands.PROMOTED else x.dtype))


RULES: dict[str, Rule] = {}


def op(
    targets: str, operands: Operands = Operands.WIDENED, **traits: Any
) -> Callable[[_Function], _Function]:
    """Registers a function for the overloads that `targets` lists, such as "mean mean.dim"."""

    def register(function: _Function) -> _Function:
        is_ours = inspect.isfunction(function) and function.__module__.startswith(__package__)
        takes_dtype = is_ours and "dtype" in inspect.signature(function).parameters
        rule = Rule(function, operands, takes_dtype, **traits)
        RULES.update(dict.fromkeys(targets.split(), rule))
        return function

    return register


exact_op = functools.partial(op, operands=Operands.EXACT)
promoting_op = functools.partial(op, operands=Operands.PROMOTED)


def widened(dtype: DType) -> DType:
    return FLOAT32 if dtypes.is_narrow_float(dtype) else dtype


def converted(x: Any, dtype: DType) -> Any:
    """Casts a tensor or a number as PyTorch does, where an integer that does not fit wraps."""
    if type(x) in (bool, int, float, complex):
        with np.errstate(all="ignore"):
            return np.asarray(x).astype(dtype)
    return promotion.cast(promotion.operand(x), dtype)


def checked(x: Any, is_valid: Any, failure: str = "CheckAssertion") -> Tensor:
    """Each element has a condition of its own, so that the samples of a batch stay independent."""
    return bind(ops.check, x, xp.broadcast_to(is_valid, x.shape), failure=failure)


def axis_of(x: Any, dim: int) -> int:
    """Counts an axis from the front. PyTorch lets a scalar have the axes 0 and -1."""
    return dim % max(int(x.ndim), 1)
