"""What concrete and traced arrays have in common: NumPy's operators and methods."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from npujit.runtime.dtypes import DType, Shape, TensorType
from npujit.runtime.errors import ArgumentTypeError, UnsupportedError

_Function = TypeVar("_Function", bound=Callable[..., Any])

# By NumPy's name. `npujit.numpy` fills this in, so that this layer need not import it.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def implements(*names: str) -> Callable[[_Function], _Function]:
    """Makes a function what operators, methods and plain NumPy calls of these names run."""

    def register(function: _Function) -> _Function:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def _method(name: str) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result: Tensor = FUNCTIONS[name](self, *args, **kwargs)
        return result

    return method


def _operators(name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def reflected(self: Tensor, other: Any) -> Tensor:
        result: Tensor = FUNCTIONS[name](other, self)
        return result

    return _method(name), reflected


class Tensor:
    __slots__ = ()
    __array_priority__ = 100

    @property
    def type(self) -> TensorType:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("A 0-d array has no length, and cannot be iterated over.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __setitem__(self, index: Any, value: Any) -> None:
        raise UnsupportedError("npujit arrays are immutable. Write x = x.at[index].set(value).")

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("power")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("left_shift")
    __rshift__, __rrshift__ = _operators("right_shift")
    __eq__, __ne__ = _method("equal"), _method("not_equal")  # type: ignore[assignment]
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __neg__, __abs__, __invert__ = _method("negative"), _method("absolute"), _method("invert")
    __getitem__ = _method("getitem")

    astype, swapaxes = _method("astype"), _method("swapaxes")
    sum, mean, var = _method("sum"), _method("mean"), _method("var")
    max, min = _method("max"), _method("min")

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def reshape(self, *shape: Any, **kwargs: Any) -> Tensor:
        return _method("reshape")(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Tensor:
        return _method("transpose")(self, axes[0] if len(axes) == 1 else axes or None)
