"""What all ufuncs share: their keywords, promotion, broadcasting and methods."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from npujit.lowering.ir.graph import Op
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import ArgumentTypeError
from npujit.tracing import promotion
from npujit.tracing.bind import bind, named_op, tensor
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.promotion import cast, operand
from npujit.tracing.tensor import Tensor, translating

_Compute: TypeAlias = Callable[..., Any]


class Ufunc:
    """NumPy's ufunc of the same name.

    `prepare` gives the operands their dtypes, and `compute` gets them broadcast to one shape.
    """

    def __init__(self, name: str, compute: _Compute, prepare: _Compute | None = None) -> None:
        self._numpy: np.ufunc = getattr(np, name)
        self._compute, self._prepare = compute, prepare
        self.__name__, self.__module__ = name, "npujit.numpy"
        self.nin, self.nout, self.identity = self._numpy.nin, self._numpy.nout, self._numpy.identity
        self._translated = translating(name, self._apply)
        FUNCTIONS[name] = self
        for method in (self.reduce, self.accumulate, self.outer, self.at):
            FUNCTIONS[f"{name}.{method.__name__}"] = method

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        result: Tensor = self._translated(*args, **kwargs)
        return result

    def _apply(
        self,
        *args: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: str = "same_kind",
    ) -> Tensor:
        name = self.__name__
        if len(args) < self.nin:
            raise ArgumentTypeError(f"{name} takes {self.nin} arrays, and got {len(args)}.")
        out = args[self.nin :] or out
        is_written = any(x is not None for x in (out if isinstance(out, tuple) else [out]))
        if where is not True and not is_written:
            raise ArgumentTypeError(
                f"{name}(..., where=mask) needs out=y for the other elements. Or write "
                f"where(mask, {name}(...), y)."
            )
        values = promotion.scalars_and_operands(args[: self.nin])
        if self._prepare:
            values = self._prepare(*values)
        dtype = None if dtype is None else dtypes.canonical(dtype)
        operands = map(cast, values, promotion.ufunc_dtypes(self._numpy, values, dtype, casting))
        result: Tensor = self._compute(*promotion.broadcast_together(name, *operands))
        if is_written:
            result = FUNCTIONS["assignment.out"](name, out, result, where, casting)
        elif isinstance(result, Tensor):
            result = result.__copy__()  # `+x` may be `x` itself, where NumPy makes a new array.
        return result

    def reduce(self, array: Any, axis: Any = 0, *args: Any, **kwargs: Any) -> Tensor:
        result: Tensor = FUNCTIONS["ufunc.reduce"](self.__name__, array, axis, *args, **kwargs)
        return result

    def accumulate(self, array: Any, axis: int = 0, *args: Any, **kwargs: Any) -> Tensor:
        result: Tensor = FUNCTIONS["ufunc.accumulate"](self.__name__, array, axis, *args, **kwargs)
        return result

    def outer(self, a: Any, b: Any, /, **kwargs: Any) -> Tensor:
        a, b = operand(a), operand(b)
        return self(a.reshape(a.shape + (1,) * b.ndim), b, **kwargs)

    def at(self, a: Any, *args: Any, inplace: bool = True) -> Any:
        """With JAX's `inplace=False`, it leaves `a` as it is and returns a new array."""
        return FUNCTIONS["assignment.at"](self.__name__, a, *args, inplace=inplace)

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return f"<npujit ufunc {self.__name__!r}>"


def primitive(op: Op) -> Ufunc:
    return Ufunc(op.name, functools.partial(bind, op))


def composite(op_type: str | None = None) -> Callable[[_Compute], Ufunc]:
    """Makes a ufunc of a function on tensors. With an `op_type` it is one op of the graph."""

    def define(body: _Compute) -> Ufunc:
        if op_type is None:
            return Ufunc(body.__name__, lambda *operands: body(*map(tensor, operands)))
        return Ufunc(body.__name__, functools.partial(named_op, op_type, body))

    return define
