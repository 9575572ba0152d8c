"""Inspects a call. Its arguments come in, and go out as buffers to run on and types to trace."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from npujit import tree
from npujit.dispatch.statics import static_key
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.base.errors import ArgumentTypeError, IntegerOverflowError
from npujit.tracing.array import Array, WeakArray, is_tracer
from npujit.tracing.semantics import NUMPY, Semantics
from npujit.tracing.tensor import Signature

PYTHON_SCALARS = {
    bool: dtypes.BOOL,
    int: dtypes.INT64,
    float: dtypes.FLOAT64,
    complex: dtypes.COMPLEX128,
}

# Each leaf's values, and the leaves that live on a device.
Inputs = tuple[tuple[NDArray, ...], list[Array]]


class Buffers(tuple[NDArray, ...]):
    """The values of a call's leaves, some of which may be copies."""

    leaves: list[Any]


def given_leaves(inputs: Sequence[NDArray], arrays: Sequence[Array]) -> list[Any]:
    """Returns the leaves as the caller passed them. A recogniser makes no copy of an array."""
    if isinstance(inputs, Buffers):
        return inputs.leaves
    on_device = {id(array.buffer): array for array in arrays}
    return [on_device.get(id(buffer), buffer) for buffer in inputs]


class Call(NamedTuple):
    """All that tracing can see of a call."""

    structure: tree.TreeDef  # of (args, kwargs), with None in place of the static ones
    signatures: tuple[Signature, ...]
    static: dict[Any, Any]  # by position or name
    static_keys: dict[Any, Hashable]  # of the values that those had when the call was made
    key: Any  # equal for calls that trace alike
    sizes: tuple[int, ...] = ()  # The value of each symbol in the signatures.
    semantics: Semantics = NUMPY

    def with_signatures(self, signatures: tuple[Signature, ...], sizes: tuple[int, ...]) -> Call:
        key = self.key and (self.key[0], signatures, *self.key[2:])
        return self._replace(signatures=signatures, sizes=sizes, key=key)

    @property
    def types(self) -> list[TensorType]:
        return [each.type for each in self.signatures]

    def describe(self) -> dict[Any, str]:
        """Describes each argument, by its position or name."""
        args, kwargs = self.structure.children
        names = [*range(len(args.children)), *sorted(kwargs.data)]
        types = iter(f"{'weak ' * is_weak}{spec}" for spec, is_weak in self.signatures)
        described = {
            name: ", ".join(next(types) for _ in range(argument.num_leaves)) or repr(argument)
            for name, argument in zip(names, args.children + kwargs.children, strict=True)
        }
        return described | {place: repr(value) for place, value in self.static.items()}


def inspect(
    dynamic: tuple[Any, dict[str, Any]],
    static: dict[Any, Any],
    semantics: Semantics = NUMPY,
    keeps_parts: bool = False,
) -> tuple[Call, Inputs]:
    """A sharded array is gathered on the host or, with `keeps_parts`, stands for its buffer."""
    leaves, structure = tree.flatten(dynamic)
    buffers = Buffers(
        leaf
        if keeps_parts and is_sharded(leaf) and semantics.narrowed(leaf.dtype) == leaf.dtype
        else as_buffer(leaf, semantics)
        for leaf in leaves
    )
    buffers.leaves = leaves
    signatures = tuple(
        Signature(TensorType(buffer.shape, buffer.dtype), is_weak(leaf, semantics))
        for leaf, buffer in zip(leaves, buffers, strict=True)
    )
    nodes = [structure]
    for node in nodes:  # breadth first: the list grows as it is read
        nodes += node.children
    nesting = tuple(node.container and root_key(node) for node in nodes)
    static_keys: dict[Any, Hashable] = {place: static_key(v) for place, v in static.items()}
    key = nesting, signatures, semantics, *static_keys.items()
    arrays = [leaf for leaf in leaves if isinstance(leaf, Array) and not is_sharded(leaf)]
    call = Call(structure, signatures, static, static_keys, key, semantics=semantics)
    return call, (buffers, arrays)


def is_sharded(leaf: Any) -> bool:
    """Asking this way does not import the meshes."""
    return isinstance(leaf, Array) and hasattr(leaf, "parts")


def is_weak(leaf: Any, semantics: Semantics) -> bool:
    return type(leaf) in PYTHON_SCALARS or (type(leaf) is WeakArray and semantics.is_jax)


def positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = signature(function).parameters.values()
    except (TypeError, ValueError):  # a built-in
        return []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def root_key(structure: tree.TreeDef) -> tuple[Any, ...]:
    return structure.container, len(structure.children), static_key(structure.data)


def as_buffer(leaf: Any, semantics: Semantics = NUMPY) -> NDArray:
    """Returns a C-contiguous array of a supported dtype, which may share memory with `leaf`."""
    if type(leaf) in PYTHON_SCALARS:
        dtype = semantics.narrowed(PYTHON_SCALARS[type(leaf)])
        try:
            return np.array(leaf, dtype)
        except OverflowError:
            raise IntegerOverflowError(
                f"An argument of {leaf.bit_length()} bits does not fit in {dtype}. "
                "Pass a float or a NumPy scalar."
            ) from None
    if isinstance(leaf, Array):
        if semantics.narrowed(leaf.dtype) == leaf.dtype:
            return np.asarray(leaf.buffer, order="C")
    elif type(leaf) is not np.ndarray:
        _check_is_array_like(leaf)
    array = np.asarray(leaf)
    return np.asarray(array, semantics.narrowed(dtypes.canonical(array.dtype)), order="C")


def stand_in(leaf: Any) -> Any:
    """Returns an array for a `ShapeDtypeStruct`. Its pages are untouched, so it takes no memory."""
    is_type = hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not hasattr(leaf, "__array__")
    return np.zeros(leaf.shape, leaf.dtype) if is_type else leaf


def _check_is_array_like(leaf: Any) -> None:
    if is_tracer(leaf):
        raise leaf.leak_error()
    if isinstance(leaf, np.ndarray) and np.ma.isMaskedArray(leaf):
        raise ArgumentTypeError("A masked array would lose its mask. Pass x.filled() and x.mask.")
    if isinstance(leaf, np.matrix):
        raise ArgumentTypeError(
            "An np.matrix would lose its own meaning of * and **. Pass np.asarray(x), and use @."
        )
    if not hasattr(leaf, "__array__") and not isinstance(leaf, int | float | complex):
        raise ArgumentTypeError(
            f"Expected arrays, numbers and pytrees of them, not {leaf!r:.40} "
            f"({type(leaf).__name__}). To jit for such an argument, list it in static_argnums or "
            "static_argnames."
        )
