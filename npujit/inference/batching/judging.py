"""Traces a model, to answer what `RowAnalysis` has not found in a cache.

A definition and the types of one row come in. A `BatchLayout`, or an obstacle to padding, goes out.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from npujit.importers.nodes import OtherBranchError
from npujit.inference import inputs
from npujit.inference.batching import row_tracking, split, symbolic
from npujit.inference.batching.layout import Arguments, BatchLayout, OutputRows
from npujit.inference.batching.row_tracking import RowFlow
from npujit.inference.batching.symbolic import Symbolic
from npujit.inference.definition import Definition
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Node
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import Shape, TensorType
from npujit.runtime.base.errors import ConcretizationError, NpujitError

_MOST_GRAPHS = 4
_FEW_ROWS = 3
_FROM_DATA = "a size in the model depends on its data"


def _track(definition: Definition, arguments: Arguments, size: int) -> RowFlow:
    graph = inputs.traced(definition, [argument.at_size(size) for argument in arguments])
    if definition.source.kind == "aten":
        graph = rewrite(graph, _without_assertion, ops.check)
    return row_tracking.track(graph, [argument.axis for argument in arguments], size)


def _without_assertion(check: Node, _: Builder) -> Node | None:
    """An assertion may read every row, but it changes the result of none."""
    return check.args[0] if check.attrs["failure"] == "CheckAssertion" else None


def _symbolic(definition: Definition, arguments: Arguments, size: int | None) -> Symbolic | None:
    try:
        return symbolic.trace(definition, arguments, size)
    except Exception:  # A function may raise anything at a size that it was not written for.
        return None


class Judge:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self._track = functools.lru_cache(_MOST_GRAPHS)(functools.partial(_track, definition))
        self._symbolic = functools.lru_cache(_MOST_GRAPHS)(functools.partial(_symbolic, definition))

    def track(self, arguments: Arguments, size: int) -> RowFlow:
        return self._track(tuple(each._replace(has_tokens=False) for each in arguments), size)

    def layout(self, arguments: Arguments, size: int) -> BatchLayout:
        traced = self._symbolic(arguments, None) if self._has_open_batch(arguments) else None
        takes_any_size = traced is not None
        if traced is None and any(argument.has_tokens for argument in arguments):
            traced = self._symbolic(arguments, size)
        shapes = [node.shape for node in traced.outputs or ()] if traced else []
        by_symbol = None
        if traced and shapes and sizes.is_symbolic(traced.batch):
            by_symbol = [symbolic.sample_axes(shape, traced.batch) for shape in shapes]
        names = [output.name for output in self.definition.outputs]
        try:
            flow = self.track(arguments, size)
        except ConcretizationError:
            unknown = [OutputRows(name, None, (), True, 0, None) for name in names]
            for number, axes in enumerate(by_symbol or ()):
                unknown[number] = unknown[number]._replace(axes=axes, rank=len(shapes[number]))
            return BatchLayout(tuple(unknown), _FROM_DATA)

        outputs = []
        is_made = symbolic.made_from_the_batch(traced) if traced and by_symbol else []
        for number, (name, type) in enumerate(zip(names, flow.types, strict=True)):
            depends = flow.depends_on_batch[number]
            if by_symbol and size == 1:
                type = _unsqueezed(type, shapes[number], by_symbol[number])
            shape = shapes[number] if shapes and len(shapes[number]) == len(type.shape) else None
            if by_symbol:
                axes = () if shape is None else by_symbol[number]
                depends = depends or is_made[number]
            else:
                axes = self._tracked_axes(arguments, flow, number)
            if len(axes) == 1 and _interleaves(flow, number):
                axes = ()
            tokens = self._token_axes(arguments, traced, shape, number)
            outputs.append(OutputRows(name, type, axes, depends, len(type.shape), tokens))
        return BatchLayout(tuple(outputs), row_tracking.mixing(flow), takes_any_size)

    def untied(self, arguments: Arguments, leader: int) -> dict[int, str | None]:
        """Inputs that meet only row by row, as in `mask[arange(len(ids))]`, count as tied."""
        if not self._has_open_batch(arguments):
            return {}
        try:
            found = symbolic.untied(self.definition, arguments, leader)
        except NpujitError:
            return {}
        flow = self._if_it_runs(arguments, _FEW_ROWS) if any(found.values()) else None
        if flow and not flow.mixers:
            return {number: None for number, output in found.items() if output is None}
        return found

    def needs_second_row(self, arguments: Arguments) -> bool:
        """Says whether the model takes two rows and not one, as when it squeezes that axis away."""
        if not self._has_open_batch(arguments) or not _squeezes(self.definition):
            return False
        try:
            self.track(arguments, 1)
        except (ConcretizationError, OtherBranchError):
            return False
        except NpujitError:
            flow = self._if_it_runs(arguments, 2)
            return flow is not None and not row_tracking.mixing(flow)
        return False

    def _has_open_batch(self, arguments: Arguments) -> bool:
        pairs = zip(self.definition.inputs, arguments, strict=True)
        extents = [x.shape[each.axis] for x, each in pairs if x.shape and each.axis is not None]
        return not (self.definition.is_fixed_export or int in map(type, extents))

    def _tracked_axes(self, arguments: Arguments, flow: RowFlow, number: int) -> tuple[int, ...]:
        """A model that fixes its batch size has no symbol, so the rows themselves are followed."""
        axis = flow.axes[number]
        is_ambiguous = flow.size == 1 and flow.types[number].shape.count(1) > 1
        is_unclear = axis is None or is_ambiguous
        if is_unclear and (other := self._at_another_size(arguments, flow.size)):
            return row_tracking.growing_axes(flow, other, number)
        return () if axis is None else (axis,)

    def _token_axes(
        self, arguments: Arguments, traced: Symbolic | None, shape: Shape | None, number: int
    ) -> tuple[int, ...] | None:
        if traced and traced.length is not None and shape and sizes.is_symbolic(traced.length):
            return symbolic.token_axes(shape, traced.length)
        declared = self.definition.outputs[number].shape
        is_fixed = declared is not None and all(isinstance(n, int) for n in declared[1:])
        return () if is_fixed or not any(argument.has_tokens for argument in arguments) else None

    def obstacle(self, arguments: Arguments, count: int, sizes: frozenset[int]) -> str | None:
        try:
            flows = [self.track(arguments, size) for size in sorted(sizes)]
        except ConcretizationError:
            return _FROM_DATA
        except NpujitError:
            if self._if_it_runs(arguments, count) is None:
                raise
            return "the model does not run at that size"
        if self.definition.is_fixed_export:
            return self._obstacle_in_export(arguments, count, flows)
        true_flow = self._if_it_runs(arguments, count)
        if true_flow is None:  # its exporter fixed the size, so there is no other result to match
            return _first(row_tracking.mixing(flow) for flow in flows if flow.size > 1)
        return _first(
            row_tracking.obstacle(flow, true_flow) for flow in flows if flow.size != count
        )

    def _obstacle_in_export(
        self, arguments: Arguments, count: int, flows: Sequence[RowFlow]
    ) -> str | None:
        """An export has no graph for `count` rows. `export` compared other sizes while it could."""
        declared = self.definition.batch_sizes
        largest = self.track(arguments, declared[-1]) if declared else flows[-1]
        tried = self.definition.irregular_sizes
        irregular = set(tried or ())
        if irregular and count < (large := split.large_batch(declared)):
            # What the function does only to a very large batch is no obstacle to a smaller one.
            irregular = {size for size in irregular if size <= large}
        if 1 not in (count, *(flow.size for flow in flows)):
            irregular.discard(1)  # a lone row is often special, as for squeeze()
        if largest.mixers and (largest.size > 1 or tried is None):
            return row_tracking.mixing(largest)
        if irregular:
            return f"the function treats a row otherwise in a batch of {min(irregular)}"
        smaller = [self.track(arguments, size) for size in declared[-2:-1] if size > 1]
        others = [flow for flow in (*smaller, *flows) if flow.size != largest.size]
        return _first(row_tracking.obstacle(largest, flow) for flow in others)

    def _at_another_size(self, arguments: Arguments, size: int) -> RowFlow | None:
        if self.definition.is_fixed_export:
            others = [other for other in self.definition.batch_sizes if other != size]
            return self.track(arguments, others[-1]) if others else None
        return self._if_it_runs(arguments, size + 1)

    def _if_it_runs(self, arguments: Arguments, size: int) -> RowFlow | None:
        """Returns None if the model's inputs or ops do not allow that many rows."""
        if not self._has_open_batch(arguments):
            return None
        try:
            return self.track(arguments, size)
        except NpujitError:
            return None


def _unsqueezed(type: TensorType, usual: Shape, axes: Sequence[int]) -> TensorType:
    """Gives an output of a lone row the axis for it, if that is all that squeeze() has dropped."""
    if len(axes) != 1 or len(usual) != len(type.shape) + 1:
        return type
    shape = split.with_axis(type.shape, axes[0], 1)
    pairs = zip(usual, shape, strict=True)
    fits = all(sizes.is_symbolic(wanted) or wanted == found for wanted, found in pairs)
    return TensorType(shape, type.dtype) if fits else type


def _squeezes(definition: Definition) -> bool:
    return any(op.op_type == "Squeeze" or op.aten == "squeeze" for op in definition.source.ops())


def _interleaves(flow: RowFlow, number: int) -> bool:
    """The rows of `x.T.reshape(-1)` stay apart, and yet no stretch of it belongs to one."""
    is_tracked = flow.size > 1 and not flow.mixers and flow.depends_on_batch[number]
    return is_tracked and flow.axes[number] is None and flow.types[number].size > 0


def _first(causes: Iterable[str | None]) -> str | None:
    return next(filter(None, causes), None)
