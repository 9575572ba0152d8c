"""Holds the rule tables, and the types that rules take and return. Rules use ordinary ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.runtime.base.dtypes import Shape, TensorType
from npujit.tracing.tensor import Tensor
from npujit.transforms.primitives import broadcast, zeros


class Patch(NamedTuple):
    """A cotangent that is zero outside a part. Adding it to a total touches only that part."""

    add_to: Callable[[Tensor], Tensor]
    alone: Callable[[], Tensor] | None = None  # where that is cheaper than adding it to zeros


Cotangent: TypeAlias = Tensor | Patch


def added(total: Tensor | None, part: Cotangent, type: TensorType) -> Tensor:
    if not isinstance(part, Patch):
        return part if total is None else total + part
    if total is None:
        return part.alone() if part.alone else part.add_to(zeros(type))
    return part.add_to(total)


class Mapped(NamedTuple):
    """A value under vmap. If it is batched, axis 0 runs over the `size` examples."""

    value: Tensor
    is_batched: bool
    size: int

    @property
    def shape(self) -> Shape:
        """This is the shape of one example."""
        return self.value.shape[1:] if self.is_batched else self.value.shape

    def spread(self) -> Tensor:
        """Returns the value with a batch axis, whether or not it differs between examples."""
        return broadcast(self.value, (self.size, *self.shape))


# rule(cotangent, result, *operands, **attrs) gives the operands' cotangents. It may leave off
# those of trailing integer operands, and what nobody needs is pruned. jvp is derived from it.
VJP: dict[Op, Callable[..., Sequence[Cotangent | None]]] = {}

# rule(tangent, *results, **attrs) gives the tangents of a factorisation's results.
JVP: dict[Op, Callable[..., Sequence[Tensor]]] = {}

# By op type, for named ops whose bodies have a wasteful or overflowing derivative. These rules get
# no attributes, so the op type must mean one function, also in ONNX. They return one named op.
NAMED_VJP: dict[str, Callable[..., Sequence[Cotangent | None]]] = {}

# Their results are not floats, or are constant between steps.
NO_DERIVATIVE = frozenset([ops.argsort, *(op for op in ops.ELEMENTWISE if not op.derivative)])

# rule(*operands, **attrs) takes `Mapped` values, of which one at least is batched, and gives the
# result with the batch on axis 0. Elementwise ops need none.
BATCHING: dict[Op, Callable[..., Tensor]] = {}
