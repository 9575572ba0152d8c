"""A call's arguments, as native code reads them and as the caches know them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy import ndarray

from npujit import tree
from npujit.dispatch.statics import static_key
from npujit.runtime import dtypes
from npujit.runtime.dtypes import NDArray, TensorType
from npujit.runtime.errors import ArgumentError, ArgumentTypeError, IntegerOverflowError
from npujit.tracing.array import Array
from npujit.tracing.bind import Signature
from npujit.tracing.trace import Tracer

_PYTHON_SCALARS = {bool: dtypes.BOOL, int: dtypes.INT64, float: dtypes.FLOAT64}
_STRINGS = frozenset([str])
_DEEPEST = 200


def gather(
    nodes: Collection[Any],
    key: list[Any],
    buffers: list[NDArray],
    arrays: list[Array],
    depth: int = 0,
) -> None:
    """Walks pytrees in the order of `tree.flatten`, and appends to the three lists.

    `key` gets all that tracing can see, `buffers` each leaf's values, and `arrays` the leaves that
    live on a device. This runs on every call, so the common cases make no further Python call.
    """
    for node in nodes:
        kind = type(node)
        if kind is Array:
            arrays.append(node)
            node = node.buffer
            key += node.shape, node.dtype
            buffers.append(node if node.flags.c_contiguous else as_buffer(node))
        elif kind is ndarray and node.flags.c_contiguous and (dtype := node.dtype).isnative:
            key += node.shape, dtype
            buffers.append(node)
        elif kind in _PYTHON_SCALARS:
            key.append(kind)
            buffers.append(as_buffer(node))
        elif node is None:
            key.append(None)
        elif (children := take_apart(node, key)) is not None:
            if depth > _DEEPEST:
                raise ArgumentError(f"A pytree may nest {_DEEPEST} deep. Does one contain itself?")
            key += kind, len(children)
            gather(children, key, buffers, arrays, depth + 1)
        else:
            buffers.append(buffer := as_buffer(node))
            key += buffer.shape, buffer.dtype


def take_apart(node: Any, key: list[Any]) -> Collection[Any] | None:
    """A container's children, or None for a leaf. Its static data goes into `key`."""
    kind = type(node)
    if kind is dict and _STRINGS.issuperset(map(type, node)):
        key += node
        return [*map(node.__getitem__, sorted(node))]
    if kind is tuple or kind is list:
        return node  # type: ignore[no-any-return]
    children, root = tree.flatten(node, lambda inner: inner is not node)
    if root.container is None:
        return None
    key.append(static_key(root.data))
    return children


def as_buffer(leaf: Any) -> NDArray:
    """C-contiguous and of a supported dtype. It may share memory with `leaf`."""
    if type(leaf) in _PYTHON_SCALARS:
        try:
            return np.array(leaf, _PYTHON_SCALARS[type(leaf)])
        except OverflowError:
            raise IntegerOverflowError(
                f"An argument of {leaf.bit_length()} bits does not fit in int64. "
                "Pass a float or a NumPy scalar."
            ) from None
    if isinstance(leaf, Tracer):
        raise leaf.leak_error()
    if type(leaf) is not ndarray and isinstance(leaf, ndarray) and np.ma.isMaskedArray(leaf):
        raise ArgumentTypeError("A masked array would lose its mask. Pass x.filled() and x.mask.")
    if not hasattr(leaf, "__array__") and not isinstance(leaf, int | float):
        raise ArgumentTypeError(
            f"Expected arrays, numbers and pytrees of them, not {leaf!r:.40} "
            f"({type(leaf).__name__}). To jit for such an argument, list it in static_argnums or "
            "static_argnames."
        )
    array = np.asarray(leaf)
    return np.asarray(array, dtypes.canonical(array.dtype), order="C")


def signature(leaf: Any, buffer: NDArray) -> Signature:
    spec = TensorType(buffer.shape, dtypes.canonical(buffer.dtype))
    return Signature(spec, is_weak=type(leaf) in _PYTHON_SCALARS)
