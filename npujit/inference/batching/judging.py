"""Traces a model at several batch sizes, to answer what `RowAnalysis` has not found in a cache.

A definition and the types of one row come in. A `BatchLayout`, or an obstacle to padding, goes out.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from npujit.inference import inputs
from npujit.inference.batching import row_tracking, split
from npujit.inference.batching.layout import Arguments, BatchLayout, OutputRows
from npujit.inference.batching.row_tracking import RowFlow
from npujit.inference.definition import Definition
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import ConcretizationError, NpujitError

_MOST_GRAPHS = 4


def _track(definition: Definition, arguments: Arguments, size: int) -> RowFlow:
    sized = [
        TensorType((size, *value.shape), value.dtype) if is_batched else value
        for value, is_batched in arguments
    ]
    is_batched = [argument.is_batched for argument in arguments]
    return row_tracking.track(inputs.traced(definition, sized), is_batched, size)


class Judge:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.track = functools.lru_cache(_MOST_GRAPHS)(functools.partial(_track, definition))

    def layout(self, arguments: Arguments, size: int) -> BatchLayout:
        flow = self.track(arguments, size)
        names = self._batch_dimension_names(arguments)
        is_ambiguous = size == 1 and any(type.shape.count(1) > 1 for type in flow.types)
        is_unclear = is_ambiguous or None in flow.axes
        other = self._at_another_size(arguments, size) if is_unclear else None

        outputs = []
        for number, output in enumerate(self.definition.outputs):
            type, axis = flow.types[number], flow.axes[number]
            dimensions = enumerate(zip(output.shape or (), type.shape, strict=False))
            axes = tuple(n for n, (name, extent) in dimensions if name in names and extent == size)
            # Exporters name dimensions carelessly. But a lone row fits any axis of length 1.
            if other and (axis is None or size == 1):
                axes = row_tracking.growing_axes(flow, other, number)
            elif axis is not None and (size > 1 or len(axes) != 1):
                axes = (axis,)
            outputs.append(OutputRows(output.name, type, axes, flow.depends_on_batch[number]))
        return BatchLayout(tuple(outputs), row_tracking.mixing(flow))

    def obstacle(self, arguments: Arguments, count: int, sizes: frozenset[int]) -> str | None:
        try:
            flows = [self.track(arguments, size) for size in sorted(sizes)]
        except ConcretizationError:
            return "a size in the model depends on its data"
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

    def _batch_dimension_names(self, arguments: Arguments) -> set[str]:
        names = set()
        for input, argument in zip(self.definition.inputs, arguments, strict=True):
            if argument.is_batched and input.shape and isinstance(input.shape[0], str):
                names.add(input.shape[0])
        return names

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
        for input, argument in zip(self.definition.inputs, arguments, strict=True):
            if argument.is_batched and input.shape and isinstance(input.shape[0], int):
                return None
        try:
            return self.track(arguments, size)
        except NpujitError:
            return None


def _first(causes: Iterable[str | None]) -> str | None:
    return next(filter(None, causes), None)
