"""Defines the `shard_map` op, which runs its body once on each device of a mesh.

`unrolled` says what it computes: a graph with that op comes in, and an ordinary graph goes out,
which has every rank's ops. Tools that look at one program, such as the report, take that graph.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npujit.lowering.ir import collectives, ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Kind, Node, Op
from npujit.lowering.ir.interpreter import evaluate
from npujit.runtime.base.dtypes import NDArray, Shape, TensorType

# For each axis of an array, a spec has the axes of the mesh that cut it, the outermost first.
Spec: TypeAlias = tuple[tuple[str, ...], ...]


class Layout(NamedTuple):
    """A mesh as plain data. A device's position in `devices` is its rank."""

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    devices: tuple[str, ...] = ()

    @property
    def ranks(self) -> range:
        return range(math.prod(self.sizes))

    def size_of(self, axes: Sequence[str]) -> int:
        return math.prod(self.sizes[self.names.index(name)] for name in axes)

    def in_order(self, axes: frozenset[str]) -> tuple[str, ...]:
        return tuple(name for name in self.names if name in axes)

    def index_of(self, rank: int, axes: Sequence[str]) -> int:
        """Returns a rank's position in its group along these axes."""
        index = 0
        for position in map(self.names.index, axes):
            size, stride = self.sizes[position], math.prod(self.sizes[position + 1 :])
            index = index * size + rank // stride % size
        return index

    def _lines(self, axes: Sequence[str]) -> NDArray:
        """Returns a row for each set of ranks that differ only along these axes."""
        others = [name for name in self.names if name not in axes]
        order = [self.names.index(name) for name in (*others, *axes)]
        grid = np.array(self.ranks).reshape(self.sizes).transpose(order)
        return grid.reshape(-1, self.size_of(axes))

    def groups(self, collective: Node) -> list[list[int]]:
        """Returns the ranks of each group that takes part in a collective."""
        lines = self._lines(collective.attrs["axes"])
        if subgroups := collective.attrs.get("subgroups"):
            lines = lines[:, np.array(subgroups)]
        groups: list[list[int]] = lines.reshape(-1, collective.attrs["size"]).tolist()
        return groups

    def teams(self, control: Node) -> Iterator[tuple[Layout, list[int]]]:
        """Yields the ranks that must take one way through a loop or a branch, and their mesh.

        Ranks that meet in none of its collectives are free to differ, as pipeline stages do.
        """
        inside = [node for body in control.bodies() for node in body.walk()]
        used = [node.attrs["axes"] for node in inside if node.op in collectives.EXCHANGES]
        axes = self.in_order(axes_of(tuple(used)))
        sizes = tuple(self.size_of([name]) for name in axes)
        for ranks in self._lines(axes).tolist():
            yield Layout(axes, sizes), ranks

    def block_of(self, rank: int, spec: Spec) -> tuple[int, ...]:
        """Returns which part of each of an array's axes a rank has."""
        return tuple(self.index_of(rank, axes) for axes in spec)

    def slices_of(self, rank: int, spec: Spec, part: Shape) -> tuple[slice, ...]:
        """Returns where a rank's part lies in the whole array."""
        rows = zip(self.block_of(rank, spec), part, spec, strict=True)
        return tuple(slice(at * n, (at + 1) * n) if axes else slice(None) for at, n, axes in rows)

    def part_shape(self, whole: Shape, spec: Spec) -> Shape:
        return tuple(n // self.size_of(axes) for n, axes in zip(whole, spec, strict=True))

    def whole_shape(self, part: Shape, spec: Spec) -> Shape:
        return tuple(n * self.size_of(axes) for n, axes in zip(part, spec, strict=True))


def axes_of(spec: Spec) -> frozenset[str]:
    return frozenset(itertools.chain(*spec))


def _shard_map_type(
    *_: TensorType, body: Graph, mesh: Layout, in_specs: Sequence[Spec], out_specs: Sequence[Spec]
) -> list[TensorType]:
    pairs = zip(body.outputs, out_specs, strict=True)
    return [TensorType(mesh.whole_shape(node.shape, spec), node.dtype) for node, spec in pairs]


def _shard_map(*operands: NDArray, **attrs: Any) -> list[NDArray]:
    build = Builder()
    inputs = [build.parameter(TensorType(x.shape, x.dtype)) for x in operands]
    graph = build.finish(build.results(build(shard_map, *inputs, **attrs)))
    return evaluate(unrolled(without_marks(graph)), operands)


shard_map = Op("shard_map", Kind.CONTROL, "ShardMap", _shard_map_type, _shard_map)


def has_mesh(graph: Graph) -> bool:
    return any(node.op is shard_map for node in graph.walk())


def without_marks(graph: Graph) -> Graph:
    """Drops `vary`, for a graph of which no more derivatives are taken."""
    return rewrite(graph, lambda node, _: node.args[0], collectives.vary)


def unrolled(graph: Graph) -> Graph:
    return rewrite(graph, _unroll, shard_map)


def _unroll(node: Node, build: Builder) -> list[Node]:
    mesh, attrs = node.attrs["mesh"], node.attrs
    pairs = zip(node.args, attrs["in_specs"], strict=True)
    operands = [_parts(build, x, mesh, spec) for x, spec in pairs]
    results = _on_each_rank(build, attrs["body"], mesh, operands)
    build.origin = node.origin
    wholes = []
    for parts, spec in zip(results, attrs["out_specs"], strict=True):
        blocks = {mesh.block_of(rank, spec): parts[rank] for rank in reversed(mesh.ranks)}
        wholes.append(_joined(build, blocks, [*map(mesh.size_of, spec)]))
    return wholes


def _parts(build: Builder, whole: Node, mesh: Layout, spec: Spec) -> list[Node]:
    shape = mesh.part_shape(whole.shape, spec)
    blocks = [mesh.block_of(rank, spec) for rank in mesh.ranks]
    parts = dict.fromkeys(blocks, whole)
    for block in parts if axes_of(spec) else ():
        ranges = tuple(range(at * n, (at + 1) * n) for at, n in zip(block, shape, strict=True))
        parts[block] = build(ops.strided_slice, whole, ranges=ranges)
    return [parts[block] for block in blocks]


def _joined(
    build: Builder, blocks: Mapping[Shape, Node], counts: Sequence[int], start: Shape = ()
) -> Node:
    """Concatenates the blocks whose positions begin with `start`."""
    axis = len(start)
    if axis == len(counts):
        return blocks[start]
    pieces = [_joined(build, blocks, counts, (*start, at)) for at in range(counts[axis])]
    return pieces[0] if len(pieces) == 1 else build(ops.concatenate, *pieces, axis=axis)


def _on_each_rank(
    build: Builder, body: Graph, mesh: Layout, inputs: Sequence[Sequence[Node]]
) -> list[Sequence[Node]]:
    """Each value has a node for every rank. Ranks with the same operands share one."""
    values = dict(zip(body.inputs, inputs, strict=True))
    widened: dict[Node, list[Sequence[Node]]] = {}
    for node in body.nodes[len(inputs) :]:
        build.origin = node.origin
        if node.op is ops.result and node.args[0] in widened:
            values[node] = widened[node.args[0]][node.attrs["position"]]
        elif node.op in collectives.EXCHANGES:
            results: dict[int, Node] = {}
            for group in mesh.groups(node):
                parts = [values[node.args[0]][rank] for rank in group]
                results.update(zip(group, collectives.exchange(build, node, parts), strict=True))
            values[node] = [results[rank] for rank in mesh.ranks]
        elif collectives.communicates(node):
            by_rank: dict[int, Sequence[Node]] = {}
            for team, ranks in mesh.teams(node):
                own = [[values[arg][rank] for rank in ranks] for arg in node.args]
                by_rank.update(zip(ranks, _for_all_ranks(build, node, team, own), strict=True))
            widened[node] = [*zip(*(by_rank[rank] for rank in mesh.ranks), strict=True)]
            values[node] = widened[node][0]
        else:
            operands = [tuple(values[arg][rank] for arg in node.args) for rank in mesh.ranks]
            copies = {args: build.like(node, args) for args in dict.fromkeys(operands)}
            values[node] = [copies[args] for args in operands]
    return [values[node] for node in body.outputs]


def _for_all_ranks(
    build: Builder, node: Node, mesh: Layout, operands: Sequence[Sequence[Node]]
) -> list[list[Node]]:
    """Builds one loop or branch with the values of all ranks. Returns each rank's results."""
    count = len(mesh.ranks)

    def widened(body: Graph, steers: bool = False) -> Graph:
        inner = Builder()
        inputs = [[inner.parameter(type) for _ in mesh.ranks] for type in body.input_types]
        outputs = _on_each_rank(inner, body, mesh, inputs)
        if steers:
            inner.origin = node.origin
            return inner.finish([_agreed(inner, outputs[0])])
        return inner.finish([*itertools.chain(*outputs)])

    attrs = dict(node.attrs)
    args = [*itertools.chain(*operands)]
    if node.op is ops.switch:
        attrs["branches"] = tuple(map(widened, attrs["branches"]))
        args = [_agreed(build, args[:count]), *args[count:]]
    else:
        attrs["body"] = widened(attrs["body"])
        attrs["fixed"] *= count
        if node.op is ops.scan:
            attrs["carried"] *= count
        else:
            attrs["condition"] = widened(attrs["condition"], steers=True)
    results = build.results(build(node.op, *args, **attrs))
    return [results[rank::count] for rank in mesh.ranks]


def _agreed(build: Builder, choices: Sequence[Node]) -> Node:
    """Returns the way that all ranks take. The program stops if they differ."""
    choice, *others = dict.fromkeys(choices)
    for other in others:
        choice = build(ops.check, choice, build(ops.equal, choice, other), failure="CheckRanks")
    return choice
