"""Implements eval_shape. A function and its arguments' types come in, and its result's go out."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

from npujit import tree
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import DType, Shape, TensorType
from npujit.tracing.arguments import normalise_shape
from npujit.tracing.tensor import Signature
from npujit.transforms.functions import (
    at_users_line,
    name_of,
    require_callable,
    signature_of,
    trace_tree,
)


@dataclasses.dataclass(frozen=True, init=False)
class ShapeDtypeStruct:
    """Stands for an array where only its shape and dtype matter."""

    shape: Shape
    dtype: DType

    def __init__(self, shape: Iterable[int], dtype: Any) -> None:
        object.__setattr__(self, "shape", normalise_shape("ShapeDtypeStruct", shape))
        object.__setattr__(self, "dtype", dtypes.canonical(dtype))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def _signature(leaf: Any) -> Signature:
    if isinstance(leaf, ShapeDtypeStruct):
        return Signature(TensorType(leaf.shape, leaf.dtype))
    return signature_of(leaf, "The arguments of eval_shape")


def eval_shape(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Returns `fun`'s result as `ShapeDtypeStruct`s, which the arguments may also hold."""
    with at_users_line():
        require_callable("eval_shape", fun)
        leaves, structure = tree.flatten((args, kwargs))
        signatures = [*map(_signature, leaves)]
        traced = trace_tree(lambda a, k: fun(*a, **k), signatures, structure, name_of(fun))
    return traced.structure.unflatten([ShapeDtypeStruct(*s.type) for s in traced.signatures])
