"""Runs matmul > row-wise ops > matmul over blocks of whole rows, so no score matrix is ever built.

That is attention however it is spelled. A graph comes in, and in the one that goes out each such
chain is a `parallel_map`. The ops themselves do not change, so every rounding stays.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Container
from typing import NamedTuple

from npujit.lowering.cpus import Cpu
from npujit.lowering.ir import ops
from npujit.lowering.ir.analysis import Analysis
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.ir.ops.control import INDEX
from npujit.lowering.knobs import UNTUNED, Knobs
from npujit.lowering.passes.matmuls import is_transposed
from npujit.lowering.passes.packing import packed
from npujit.runtime.base import sizes

_ROW_WISE = (Kind.ELEMENTWISE, Kind.VIEW, Kind.REDUCTION)
_MOST_NODES = 200
_FEWEST_ROWS = 48  # of a block; with fewer, packing the values costs too much
_RUN_TIME_ROWS = (96, 48, 16, 4)  # each is a class of sizes, with a program of its own
_FEWEST_BATCHES = 4  # for threads to share, where each is one block
_MOST_BLOCK_BYTES = 2**19  # of scores; a few such blocks must fit in a thread's scratch memory


class _Region(NamedTuple):
    """An attention. Each of `nodes`, which lead up to `last`, has `batches * rows` rows."""

    nodes: set[Node]
    last: Node
    batches: int
    rows: int

    def columns(self, node: Node) -> int:
        return node.type.size // (self.batches * self.rows)


class _Blocks(NamedTuple):
    rows: int  # It is 0 where the attention is not tiled.
    per_batch: int


def tile_attention(graph: Graph, cpu: Cpu, knobs: Knobs, untiled: Container[str]) -> Graph:
    """Tiles each attention, unless `untiled` has the name of its last product."""
    if not knobs.get("attention_rows", 1):
        return graph
    analysis = Analysis(graph)

    def rule(node: Node, build: Builder) -> Node | None:
        original = _region(build.original, cpu)
        if original is None or node.origin.name in untiled:
            return None
        if not analysis.cut({*original.nodes, original.last}) <= {original.last}:
            return None  # Something else, such as a gradient, needs the scores.
        region = _region(node, cpu)
        return region and _tiled(region, _blocks(region, cpu, knobs), cpu, build)

    return rewrite(graph, rule, ops.matmul)


def _region(last: Node, cpu: Cpu) -> _Region | None:
    """Matches the attention that ends in the product `last`, if tiling it would pay."""
    weights, values = last.args
    batches = math.prod(values.shape[:-2])
    # With enough heads for threads to share, tiling gains a fifth even on scores that fit in L2.
    l2_share = 4 if sizes.hint(batches) >= _FEWEST_BATCHES else 1
    is_large = sizes.hint(weights.type.nbytes) > cpu.family.l2_bytes // l2_share
    outgrows_result = sizes.hint(weights.type.size) > sizes.hint(last.type.size)
    # Scores that grow with the square of a run-time length are tiled whatever that is.
    is_unbounded = all(map(sizes.is_symbolic, weights.shape[-2:]))
    if not (is_unbounded or (is_large and outgrows_result)) or values.op is ops.constant:
        return None
    region = _Region(set(), last, batches, math.prod(weights.shape[:-1]) // batches)
    seen: set[Node] = set()

    def visit(node: Node) -> bool:
        if node not in seen and len(seen) < _MOST_NODES:
            seen.add(node)
            if node.op is ops.matmul:
                is_inside = sizes.same(node.type.size, weights.type.size)
            else:
                operands = node.args if node.op.kind in _ROW_WISE else ()
                operands_inside = [operand for operand in operands if visit(operand)]
                is_inside = bool(operands_inside)
            if is_inside:
                region.nodes.add(node)
        return node in region.nodes

    is_connected = visit(weights) and len(seen) < _MOST_NODES and values not in region.nodes
    has_reduction = any(node.op.kind is Kind.REDUCTION for node in region.nodes)
    with sizes.recording(None):  # Sizes that are equal only by chance make no attention.
        fits = has_reduction and all(_keeps_rows(node, region) for node in region.nodes)
    return region if is_connected and fits and _blocks(region, cpu).rows else None


def _keeps_rows(node: Node, region: _Region) -> bool:
    """Says whether each row of the node is computed from the same row of the scores."""
    x = node.args[0]
    if node.op is ops.matmul:
        has_same_batches = math.prod(node.args[1].shape[:-2]) == region.batches
        is_first = region.nodes.isdisjoint(node.args)
        return is_first and has_same_batches and node.shape[-1] == region.columns(node)
    if node.op.kind is Kind.REDUCTION:
        return node.attrs["axes"] == (len(x.shape) - 1,) and x.shape[-1] == region.columns(x)
    if node.op is ops.broadcast:
        return region.columns(x) == 1 and x.shape == (*node.shape[:-1], 1)
    return node.op is ops.reshape or node.op.kind is Kind.ELEMENTWISE


def _blocks(region: _Region, cpu: Cpu, knobs: Knobs = UNTUNED) -> _Blocks:
    widths = [region.columns(node) * max(node.dtype.itemsize, 4) for node in region.nodes]
    row_bytes = functools.reduce(sizes.maximum, sorted(widths, key=sizes.hint))
    if sizes.is_symbolic(region.rows, row_bytes):
        return _run_time_blocks(region, row_bytes)
    rows = _block_rows(region, row_bytes, cpu, knobs)
    return _Blocks(rows, rows and math.ceil(region.rows / rows))


def _block_rows(region: _Region, row_bytes: int, cpu: Cpu, knobs: Knobs) -> int:
    """Returns the rows whose scores and weights fill half of L2, or 0 if none fits in scratch."""
    wanted = knobs.get("attention_rows", max(_FEWEST_ROWS, cpu.family.l2_bytes // 4 // row_bytes))
    most = min(region.rows, _MOST_BLOCK_BYTES // row_bytes)
    if region.rows <= min(2 * wanted, most):
        return region.rows
    strip = cpu.family.tile_rows
    divisors = [rows for rows in range(wanted * 2 // 3, 2 * wanted) if region.rows % rows == 0]

    def strips_per_row(rows: int) -> float:
        return math.ceil(rows / strip) / rows

    fitting = min(reversed(divisors), key=strips_per_row, default=wanted)
    return min(most, fitting)


def _run_time_blocks(region: _Region, row_bytes: int) -> _Blocks:
    """A block takes all the rows if they fit. Otherwise even blocks take the most that do."""
    if region.rows * row_bytes <= _MOST_BLOCK_BYTES:
        return _Blocks(region.rows if sizes.hint(region.batches) >= _FEWEST_BATCHES else 0, 1)
    for most in _RUN_TIME_ROWS:
        if most * row_bytes <= _MOST_BLOCK_BYTES:
            count = sizes.ceil_divide(region.rows, most)
            return _Blocks(sizes.ceil_divide(region.rows, count), count)
    return _Blocks(0, 0)


def _tiled(region: _Region, split: _Blocks, cpu: Cpu, build: Builder) -> Node:
    """Where blocks do not divide the rows, the last one overlaps the one before it."""
    last, (block, blocks) = region.last, split
    tile = _Tile(region, block, blocks, cpu, build)
    body = tile.build.finish([tile.product(last)])
    stacked = build(ops.parallel_map, *tile.operands, body=body, count=region.batches * blocks)
    result = build.reshape(stacked, (region.batches, blocks * block, last.shape[-1]))
    if not sizes.same(overlap := blocks * block - region.rows, 0):
        start = (blocks - 1) * block
        parts = sizes.span(start), sizes.span(start + overlap, blocks * block)
        result = build(ops.concatenate, *(build.slice(result, 1, part) for part in parts), axis=1)
    return build.reshape(result, last.shape)


def _is_rounded_view(node: Node) -> bool:
    while node.op in ops.ROUNDINGS:
        node = node.args[0]
    return node.op is ops.transpose


class _Tile:
    """Builds the body that computes one block of rows."""

    def __init__(self, region: _Region, block: int, blocks: int, cpu: Cpu, outer: Builder) -> None:
        self._cpu = cpu
        self._region, self._block, self._blocks, self._outer = region, block, blocks, outer
        self.operands: list[Node] = []
        self.build = build = Builder()
        build.origin = outer.origin
        number, count = build.parameter(INDEX), build.size(blocks)
        self._zero, self._batch = build.constant(0), build(ops.floor_divide, number, count)
        self._row = build(ops.multiply, build(ops.fmod, number, count), build.size(block))
        self._rows_of = functools.cache(self._rows)
        self._outside_of = functools.cache(self._outside)
        self._whole_of = functools.cache(self._whole)

    def product(self, node: Node) -> Node:
        a, b = node.args
        if not sizes.same(self._blocks, 1) and is_transposed(b):  # once, not for every block
            b = packed(b, self._cpu, self._outer)
        matrices = self.build.reshape(self._whole_of(b), (self._region.batches, *b.shape[-2:]))
        return self._like(node, [self._rows_of(a), self._slice(matrices, self._zero, b.shape[-2])])

    def _rows(self, node: Node) -> Node:
        region, columns = self._region, self._region.columns(node)
        if node not in region.nodes:
            return self._outside_of(node, ())
        if node.op is ops.matmul:
            return self.product(node)
        args = [*map(self._rows_of, node.args)]
        if node.op.kind is Kind.REDUCTION:
            return self.build.reshape(self._like(node, args, axes=(1,)), (self._block, 1))
        if node.op.kind is Kind.VIEW:
            return self.build.broadcast(args[0], (self._block, columns))
        return self._like(node, args)

    def _outside(self, node: Node, views: tuple[Node, ...]) -> Node:
        """Returns the block's rows of what `views` make of a node that is not in the region.

        A mask may be large only once it is computed. So its operands are sliced, and not it.
        """
        region = self._region
        if self._outside_of.cache_info().misses < _MOST_NODES:
            if node.op.kind is Kind.VIEW:
                return self._outside_of(node.args[0], (node, *views))
            is_mask = sizes.same(node.shape[-2:], (region.rows, region.last.args[0].shape[-1]))
            if is_mask and node.op.kind is Kind.ELEMENTWISE:
                return self._like(node, [self._outside_of(arg, views) for arg in node.args])
        whole = functools.reduce(lambda x, view: self._like(view, [x]), views, self._whole_of(node))
        matrices = self.build.reshape(whole, (region.batches, region.rows, region.columns(whole)))
        return self._slice(matrices, self._row, self._block)

    def _whole(self, node: Node) -> Node:
        """Passes a value into the body. Views and constants are rebuilt there instead."""
        is_light = node.op.kind is Kind.VIEW or node.op in (ops.constant, ops.iota, ops.size)
        # A rounding of a view would be stored in the view's order, by a kernel of its own.
        is_light = is_light or (node.op in ops.ROUNDINGS and _is_rounded_view(node))
        if is_light and self._whole_of.cache_info().misses < _MOST_NODES:
            return self._like(node, [*map(self._whole_of, node.args)])
        self.operands.append(node)
        return self.build.parameter(node.type)

    def _slice(self, matrices: Node, row: Node, rows: int) -> Node:
        shape = rows, matrices.shape[-1]
        part = self.build(
            ops.dynamic_slice, matrices, self._batch, row, self._zero, sizes=(1, *shape)
        )
        return self.build.reshape(part, shape)

    def _like(self, node: Node, args: list[Node], **changed_attrs: object) -> Node:
        self.build.origin = node.origin
        return self.build.like(node, args, **changed_attrs)
