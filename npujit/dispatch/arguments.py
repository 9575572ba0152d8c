"""A call's arguments, as native code reads them and as the caches know them."""

from __future__ import annotations

import dataclasses
import inspect
import struct
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit import tree
from npujit.runtime import dtypes
from npujit.runtime.dtypes import NDArray, TensorType
from npujit.runtime.errors import ArgumentError, ArgumentTypeError, IntegerOverflowError
from npujit.tracing.array import Array
from npujit.tracing.bind import Signature
from npujit.tracing.trace import Tracer

_PYTHON_SCALARS = {bool: dtypes.BOOL, int: dtypes.INT64, float: dtypes.FLOAT64}


class Arguments(NamedTuple):
    structure: tree.TreeDef | int  # a count, for plain positional arrays and scalars
    types: tuple[Any, ...]  # shape, dtype and weakness of each leaf in turn
    buffers: list[NDArray]
    arrays: list[Array]  # the leaves that already live on a device

    def signatures(self) -> list[Signature]:
        shapes, kinds, weak = (self.types[start::3] for start in range(3))
        return [*map(Signature, map(TensorType, shapes, kinds), weak)]

    def unflatten(self, leaves: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        return (leaves, {}) if isinstance(self.structure, int) else self.structure.unflatten(leaves)


_PLAIN = frozenset([np.ndarray, Array, *_PYTHON_SCALARS])


def gather(args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
    """Runs on every call."""
    structure: tree.TreeDef | int = len(args)
    if kwargs or not _PLAIN.issuperset(map(type, args)):
        args, structure = tree.flatten((args, kwargs))
    types: list[Any] = []
    buffers, arrays = [], []
    for leaf in args:
        if type(leaf) is Array:
            arrays.append(leaf)
            buffer = leaf.buffer
        else:
            buffer = leaf
        if (
            type(buffer) is not np.ndarray
            or not buffer.flags.c_contiguous
            or not buffer.dtype.isnative
        ):
            buffer = _as_buffer(buffer)
        buffers.append(buffer)
        types += buffer.shape, buffer.dtype, type(leaf) in _PYTHON_SCALARS
    return Arguments(structure, tuple(types), buffers, arrays)


def _as_buffer(leaf: Any) -> NDArray:
    if isinstance(leaf, Tracer):
        raise leaf.leak_error()
    if type(leaf) in _PYTHON_SCALARS:
        try:
            return np.array(leaf, _PYTHON_SCALARS[type(leaf)])
        except OverflowError:
            raise IntegerOverflowError(
                f"The argument {leaf} does not fit in int64. Pass a float or a NumPy scalar."
            ) from None
    if isinstance(leaf, np.ma.MaskedArray):
        raise ArgumentTypeError("A masked array would lose its mask. Pass x.filled() and x.mask.")
    if not hasattr(leaf, "__array__") and not isinstance(leaf, int | float):
        raise ArgumentTypeError(
            f"A jitted function takes arrays, numbers and pytrees of them, not {leaf!r:.40} "
            f"({type(leaf).__name__}). List that argument in static_argnums or static_argnames."
        )
    array = np.asarray(leaf)
    return np.asarray(array, dtypes.canonical(array.dtype), order="C")


def static_key(value: Any) -> tuple[Any, ...]:
    """Tells apart what only Python calls equal: 1, 1.0 and True; 0.0 and -0.0."""
    if isinstance(value, float):
        return type(value), struct.pack("d", value)
    if isinstance(value, np.generic):
        return type(value), value.tobytes()
    if isinstance(value, tuple):
        return type(value), *map(static_key, value)
    if isinstance(value, frozenset):
        return frozenset, frozenset(map(static_key, value))
    try:
        hash(value)
    except TypeError:
        raise ArgumentTypeError(
            f"A static argument must be hashable, and {type(value).__name__} is not. Use a tuple "
            "or a frozen dataclass, or pass an array as an ordinary argument."
        ) from None
    if dataclasses.is_dataclass(type(value)):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return value, *(static_key(field) for field in fields if isinstance(field, Hashable))
    return type(value), value


class Statics:
    """Which arguments are static, whether they come by position or by name."""

    def __init__(
        self, function: Callable[..., Any], numbers: int | Iterable[int], names: str | Iterable[str]
    ) -> None:
        self._numbers = {numbers} if isinstance(numbers, int) else set(numbers)
        self._names = {names} if isinstance(names, str) else set(names)
        try:
            parameters = [*inspect.signature(function).parameters.values()]
        except (TypeError, ValueError):  # a built-in, such as a ufunc
            return
        kinds = {parameter.kind for parameter in parameters}
        positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        unknown: list[Any] = []
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            unknown += self._names - {parameter.name for parameter in parameters}
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            unknown += [n for n in self._numbers if not -len(positional) <= n < len(positional)]
            self._numbers = {n + len(positional) if n < 0 else n for n in self._numbers}
        if unknown:
            raise ArgumentError(
                f"Static arguments {unknown} are not among the parameters "
                f"{inspect.signature(function)}."
            )
        for number, name in enumerate(positional):
            if number in self._numbers or name in self._names:
                self._numbers.add(number)
                self._names.add(name)

    def includes(self, number: int) -> bool:
        return number in self._numbers

    def split(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any], dict[Any, Any]]:
        """The arguments with None in each static one's place, and the static ones by place."""
        static: dict[Any, Any] = {
            number: value
            for number, value in enumerate(args)
            if number in self._numbers or number - len(args) in self._numbers
        }
        static |= {name: value for name, value in kwargs.items() if name in self._names}
        others = [None if number in static else value for number, value in enumerate(args)]
        return others, {name: None if name in static else v for name, v in kwargs.items()}, static
