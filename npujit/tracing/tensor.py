"""Defines `Tensor`, which gives concrete and traced arrays NumPy's operators and methods.

A method's call comes in, and goes out to the function of that name in `numpy_table.py`.
"""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, cast

from npujit.runtime.base.dtypes import DType, NDArray, Shape, TensorType
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from npujit.tracing.numpy_table import FUNCTIONS, namespace
from npujit.tracing.semantics import in_force

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Each is a subset of the last, which is the one that we implement.
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")

# NumPy's functions whose result may share memory with their argument. Any other makes a new array.
_SHARING = frozenset([
    "array_split", "asarray", "ascontiguousarray", "atleast_1d", "atleast_2d", "atleast_3d",
    "broadcast_arrays", "broadcast_to", "diag", "diagonal", "dsplit", "einsum", "expand_dims",
    "flat", "flip", "fliplr", "flipud", "getitem", "hsplit", "imag", "linalg.diagonal",
    "lib.stride_tricks.sliding_window_view", "matrix_transpose", "moveaxis", "operator.augmented",
    "ravel", "real", "reshape", "rollaxis", "rot90", "split", "squeeze", "swapaxes", "to_device",
    "transpose", "trim_zeros", "unstack", "view", "vsplit",
    "diff", "ix_", "linalg.matrix_power", "nan_to_num",  # These share for some arguments only.
    "copy", "full_like", "ones_like", "zeros_like",  # These note a layout, on a copy of their own.
])  # fmt: skip


def implements(*names: str) -> Callable[[_Function], _Function]:
    """Makes a function what methods and plain NumPy calls of these names, or of its own, run.

    An `out` parameter only holds its place in NumPy's signature. The wrapper assigns to it.
    """

    def register(function: _Function) -> _Function:
        if "<locals>" in function.__qualname__:  # from a factory: errors and pickle need its name
            function.__name__ = function.__qualname__ = names[0]
        name = names[0] if names else function.__name__
        checked = _writing_out(_copying(function, by_default=name not in _SHARING))
        checked = checked if name.startswith("operator") else translating(name, checked)
        FUNCTIONS.update(dict.fromkeys(names or [function.__name__], checked))
        return cast(_Function, checked)

    return register


def translating(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Under JAX's semantics, calls of the function go through `numpy/translation.py`."""

    @functools.wraps(function)
    def translated(*args: Any, **kwargs: Any) -> Any:
        if in_force().is_jax:
            return FUNCTIONS["translated"](name, function, args, kwargs)
        return function(*args, **kwargs)

    return translated


def _copying(function: Callable[..., Any], *, by_default: bool) -> Callable[..., Any]:
    """Where NumPy copies, an update of the result must not count as one of the argument."""

    @functools.wraps(function)
    def copying(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return _copied(result) if kwargs.get("copy", by_default) else result

    return copying


def _copied(result: Any) -> Any:
    if type(result) in (tuple, list):
        return type(result)(map(_copied, result))
    return result.__copy__() if isinstance(result, Tensor) else result


def _writing_out(function: Callable[..., Any]) -> Callable[..., Any]:
    if "out" not in (parameters := inspect.signature(function).parameters):
        return function
    is_keyword_only = parameters["out"].kind is inspect.Parameter.KEYWORD_ONLY
    position = sys.maxsize if is_keyword_only else [*parameters].index("out")

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        out = args[position] if len(args) > position else kwargs.get("out")
        result = function(*args, **kwargs)
        if out is None:
            return result
        return FUNCTIONS["assignment.out"](function.__name__, out, result)

    return checked


def _method(name: str) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return cast(Tensor, FUNCTIONS[name](self, *args, **kwargs))

    return method


def is_numeric(x: Any) -> bool:
    return hasattr(x, "__array__") or isinstance(x, int | float | complex | list | tuple | range)


def _operator(name: str, form: str = "operator") -> Callable[..., Tensor]:
    def method(self: Tensor, *others: Any) -> Any:
        if not all(map(is_numeric, others)):
            return NotImplemented
        return FUNCTIONS[form](name, self, *others)

    return method


def _operators(name: str) -> tuple[Callable[..., Tensor], ...]:
    forms = "operator", "operator.reflected", "operator.augmented"
    return tuple(_operator(name, form) for form in forms)


class Signature(NamedTuple):
    """All that a traced function may know about an argument."""

    type: TensorType
    is_weak: bool = False


class Tensor:
    """An `Array` or a traced value. Users know it as `npujit.numpy.ndarray`."""

    __slots__ = ()
    __array_priority__ = 100

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnsupportedError("npujit.numpy.ndarray is only a type. Write `empty` for `ndarray`.")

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

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.type.nbytes

    @property
    def device(self) -> Any:
        """A traced value has no device, since that is chosen for each call."""
        return None

    @property
    def weak_type(self) -> bool:
        """Says whether it takes the dtype of the array that it meets, as a Python number does."""
        return getattr(self, "is_weak", False)

    @property
    def at(self) -> Any:
        """`x.at[index].set(value)` is a copy of `x` after `x[index] = value`."""
        return FUNCTIONS["at"](self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise ArgumentError(
                f"Array API version {api_version!r} is not supported. Use {API_VERSIONS[-1]!r}."
            )
        return namespace()

    def block_until_ready(self) -> Tensor:
        """A traced value has nothing to wait for."""
        return self

    if TYPE_CHECKING:  # both subclasses have these, each in its own way

        def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray: ...
        def __float__(self) -> float: ...
        def __index__(self) -> int: ...
        def item(self) -> Any: ...
        def tolist(self) -> Any: ...

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("A 0-d array has no length, and cannot be iterated over.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return is_numeric(value) and bool((self == value).any())

    def __copy__(self) -> Tensor:
        return self

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.__copy__()

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("power")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("right_shift")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")
    __getitem__, __round__ = _method("getitem"), _method("operator.round")

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    astype, view, to_device = map(_method, ["astype", "view", "to_device"])
    ravel, squeeze, swapaxes = map(_method, ["ravel", "squeeze", "swapaxes"])
    take, choose, repeat, nonzero = map(_method, ["take", "choose", "repeat", "nonzero"])
    sum, prod, max, min, all, any = map(_method, ["sum", "prod", "max", "min", "all", "any"])
    mean, var, std, cumsum, cumprod = map(_method, ["mean", "var", "std", "cumsum", "cumprod"])
    argmax, argmin, argsort = map(_method, ["argmax", "argmin", "argsort"])
    argpartition, searchsorted = map(_method, ["argpartition", "searchsorted"])
    clip, round = map(_method, ["clip", "round"])
    dot, diagonal, trace, ptp = map(_method, ["dot", "diagonal", "trace", "ptp"])

    def conjugate(self) -> Tensor:
        """Unlike the ufunc, NumPy's method gives a real array itself, and no copy."""
        return cast(Tensor, FUNCTIONS["conjugate"](self)) if self.dtype.kind == "c" else self

    conj = conjugate

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        return _method("matrix_transpose")(self)

    @property
    def flat(self) -> Tensor:
        return _method("flat")(self)

    @property
    def real(self) -> Tensor:
        return self._part("real") if self.dtype.kind == "c" else self

    @real.setter
    def real(self, values: Any) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Tensor:
        return self._part("imag") if self.dtype.kind == "c" else _method("imag")(self)

    @imag.setter
    def imag(self, values: Any) -> None:
        if self.dtype.kind != "c":
            raise ArgumentTypeError("A real array has no imaginary part to set. Make it complex.")
        self.imag[...] = values

    def _part(self, name: str) -> Tensor:
        """A part of a Python number is weak again, and a part of an array is a view."""
        return (_operator if getattr(self, "is_weak", False) else _method)(name)(self)

    def copy(self, order: str = "C") -> Tensor:
        return _method("copy")(self, order)

    def flatten(self, order: str = "C") -> Tensor:
        return self.reshape(-1, order=order).copy()

    def reshape(self, *shape: Any, **kwargs: Any) -> Tensor:
        return _method("reshape")(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Tensor:
        return _method("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Tensor:
        return cast(Tensor, FUNCTIONS["compress"](condition, self, *args, **kwargs))

    def __setitem__(self, index: Any, value: Any) -> None:
        FUNCTIONS["setitem"](self, index, value)

    def fill(self, value: Any) -> None:
        FUNCTIONS["setitem"](self, ..., value, "x.fill(value)")

    def put(self, indices: Any, values: Any, mode: str = "raise") -> None:
        FUNCTIONS["put"](self, indices, values, mode)

    def sort(self, *args: Any, **kwargs: Any) -> Any:
        ordered = FUNCTIONS["sort"](self, *args, **kwargs)
        if in_force().is_jax:
            return ordered
        return FUNCTIONS["setitem"](self, ..., ordered, "x.sort()")


# What an op takes. Promotion has already turned scalars and lists into NumPy arrays.
Operand: TypeAlias = Tensor | NDArray
