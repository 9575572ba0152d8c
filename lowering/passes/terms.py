"""Lets a pass write a numerical method as NumPy code would, with operators, slices and loops.

Nodes come in as `Term`s, and each operation on them appends nodes to a builder.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Node, Op
from npujit.lowering.ir.ops.views import broadcast_shape
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import DType, Shape, TensorType

Number: TypeAlias = "Term | complex"


class _Body(Builder):
    """Builds a loop's body. What it reads of the graphs around it becomes a fixed operand."""

    def __init__(self, outer: Builder) -> None:
        super().__init__()
        self.origin, self.outer = outer.origin, outer
        self.captured: dict[Node, Node] = {}  # Each input here stands for a node of `outer`.


def _depth(build: Builder) -> int:
    return 1 + _depth(build.outer) if isinstance(build, _Body) else 0


def _node_in(build: Builder, x: Term) -> Node:
    if x.build is build:
        return x.node
    assert isinstance(build, _Body)
    outer = _node_in(build.outer, x)
    if outer not in build.captured:
        build.captured[outer] = build.parameter(outer.type)
    return build.captured[outer]


def _together(terms: Sequence[Term]) -> tuple[Builder, list[Node]]:
    """An op goes into the innermost body that one of its operands is in."""
    build = max((x.build for x in terms), key=_depth)
    return build, [_node_in(build, x) for x in terms]


def apply(op: Op, *terms: Term, **attrs: Any) -> Term:
    build, nodes = _together(terms)
    return Term(build, build(op, *nodes, **attrs))


def _aligned(values: Sequence[Number], *conditions: Term) -> tuple[Builder, list[Node]]:
    """Returns the conditions and then the values in one shape, and the values in one dtype."""
    terms = [x for x in values if isinstance(x, Term)]
    dtype = max((x.dtype for x in terms), key=dtypes.is_complex)
    build, _ = _together([*conditions, *terms])
    nodes = [_node_in(build, x) for x in conditions] + [
        build.cast(_node_in(build, x), dtype) if isinstance(x, Term) else build.constant(x, dtype)
        for x in values
    ]
    shape = broadcast_shape(*(node.shape for node in nodes))
    return build, [build.broadcast(node, shape) for node in nodes]


def each(op: Op, *values: Number) -> Term:
    """Applies an elementwise op. Operands are broadcast, and real ones follow complex ones."""
    build, nodes = _aligned(values)
    return Term(build, build(op, *nodes))


def where(condition: Term, yes: Number, no: Number) -> Term:
    build, nodes = _aligned([yes, no], condition)
    return Term(build, build(ops.select, *nodes))


def concatenate(parts: Sequence[Term], axis: int) -> Term:
    return parts[0] if len(parts) == 1 else apply(ops.concatenate, *parts, axis=axis)


def padded(x: Term, axis: int, before: int, after: int, fill: float = 0) -> Term:
    widths = tuple((before, after) if n == axis else (0, 0) for n in range(len(x.shape)))
    return apply(ops.pad, x, x.constant(fill), widths=widths)


def _operator(op: Op) -> Callable[..., Term]:
    return lambda *values: each(op, *values)


def _reflected(op: Op) -> Callable[..., Term]:
    return lambda x, other: each(op, other, x)


@dataclass(frozen=True, eq=False)
class Term:
    """A node, and the builder that it is in."""

    build: Builder
    node: Node

    __add__, __radd__ = _operator(ops.add), _reflected(ops.add)
    __sub__, __rsub__ = _operator(ops.subtract), _reflected(ops.subtract)
    __mul__, __rmul__ = _operator(ops.multiply), _reflected(ops.multiply)
    __truediv__, __rtruediv__ = _operator(ops.divide), _reflected(ops.divide)
    __lt__, __le__ = _operator(ops.less), _operator(ops.less_equal)
    __gt__, __ge__ = _operator(ops.greater), _operator(ops.greater_equal)
    __and__, __or__ = _operator(ops.bitwise_and), _operator(ops.bitwise_or)
    __neg__, __invert__ = _operator(ops.negative), _operator(ops.invert)
    equals, differs = _operator(ops.equal), _operator(ops.not_equal)
    sqrt, square = _operator(ops.sqrt), _operator(ops.square)
    # The value is written to memory, and not computed again by each kernel that reads it.
    stored = _operator(ops.materialise)

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def is_complex(self) -> bool:
        return dtypes.is_complex(self.dtype)

    @property
    def real(self) -> Term:
        return apply(ops.real, self) if self.is_complex else self

    @property
    def imag(self) -> Term:
        return apply(ops.imag, self) if self.is_complex else self.full(self.shape, 0)

    @property
    def mT(self) -> Term:
        rank = len(self.shape)
        return self.transpose(*range(rank - 2), rank - 1, rank - 2)

    @property
    def mH(self) -> Term:
        return self.conj().mT

    def conj(self) -> Term:
        return apply(ops.make_complex, self.real, -self.imag) if self.is_complex else self

    def __abs__(self) -> Term:
        if self.is_complex:
            return apply(ops.hypot, self.real, self.imag)
        return apply(ops.absolute, self)

    def __matmul__(self, other: Term) -> Term:
        return apply(ops.matmul, self, other)

    def __getitem__(self, index: Any) -> Term:
        """Takes slices, ints and None, for the leading axes."""
        ranges: list[range] = []
        shape: list[int] = []
        for entry in index if isinstance(index, tuple) else [index]:
            if entry is None:
                shape.append(1)
                continue
            whole = sizes.span(self.shape[len(ranges)])
            if isinstance(entry, slice):
                ranges.append(whole if entry == slice(None) else whole[entry])
                shape.append(sizes.length(ranges[-1]))
            else:
                ranges.append(range(entry, entry + 1))
        rest = self.shape[len(ranges) :]
        taken = apply(ops.strided_slice, self, ranges=(*ranges, *map(sizes.span, rest)))
        return taken.reshape(*shape, *rest)

    def _with(self, node: Node) -> Term:
        return Term(self.build, node)

    def astype(self, dtype: DType) -> Term:
        return self._with(self.build.cast(self.node, dtype))

    def reshape(self, *shape: int) -> Term:
        return self._with(self.build.reshape(self.node, shape))

    def transpose(self, *axes: int) -> Term:
        return self._with(self.build.transpose(self.node, axes))

    def broadcast_to(self, *shape: int) -> Term:
        return self._with(self.build.broadcast(self.node, shape))

    def reduce(self, op: Op, *axes: int) -> Term:
        """The axes stay, with a length of 1."""
        kept = (1 if axis in axes else length for axis, length in enumerate(self.shape))
        return apply(op, self, axes=axes).reshape(*kept)

    def sum(self, *axes: int) -> Term:
        return self.reduce(ops.reduce_sum, *axes)

    def max(self, *axes: int) -> Term:
        return self.reduce(ops.reduce_max, *axes)

    def full(self, shape: Shape, value: float, dtype: DType | None = None) -> Term:
        """Returns a new value beside this one, by default of its dtype."""
        return self._with(self.build.full(TensorType(shape, dtype or self.dtype), value))

    def constant(self, value: Any, dtype: DType | None = None) -> Term:
        return self._with(self.build.constant(value, dtype or self.dtype))

    def positions(self, axis: int) -> Term:
        """Returns the index along an axis, in a shape that broadcasts with this one's."""
        shape = [length if n == axis else 1 for n, length in enumerate(self.shape)]
        return self._with(self.build(ops.iota, length=self.shape[axis])).reshape(*shape)

    def _starts(self, axis: int, start: Term) -> list[Term]:
        return [start if n == axis else start.constant(0) for n in range(len(self.shape))]

    def at(self, axis: int, start: Term, length: int = 1) -> Term:
        """Returns a slice whose start is known only at run time."""
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return apply(ops.dynamic_slice, self, *self._starts(axis, start), sizes=shape)

    def updated(self, axis: int, start: Term, values: Term) -> Term:
        return apply(ops.dynamic_update_slice, self, values, *self._starts(axis, start))

    def take(self, *indices: Term) -> Term:
        """Works as `x[i, j]` does. The indices are broadcast together."""
        build, nodes = _aligned(indices)
        return apply(ops.gather, self, *(Term(build, node) for node in nodes))


def map_rows(function: Callable[[Term], Term], x: Term) -> Term:
    """Applies `function` to each `x[i : i + 1]` on one thread, with temporaries in its cache."""
    body = _Body(x.build)
    number = Term(body, body.parameter(ops.INDEX))
    rows = body.finish([function(x.at(0, number))[0].node])
    return Term(x.build, x.build(ops.parallel_map, *body.captured, body=rows, count=x.shape[0]))


def repeat(count: int | None, step: Callable[..., Sequence[Term]], *carry: Term) -> list[Term]:
    """Runs `carry = step(number, *carry)`. With no count, it does so while `carry[0]` holds."""
    outer, initial = _together(carry)
    body = _Body(outer)
    number, *inputs = [body.parameter(type) for type in (ops.INDEX, *(x.type for x in initial))]
    results = [_node_in(body, x) for x in step(*(Term(body, x) for x in [number, *inputs]))]
    body.inputs = [number, *body.captured.values(), *inputs]
    attrs = {"body": body.finish(results), "fixed": len(body.captured), "count": count}
    loop = outer(ops.loop, *body.captured, *initial, **attrs)
    return [Term(outer, node) for node in outer.results(loop)]
