"""Says what a model does with the rows of a batch. The inputs' types come in, and no data.

`RowAnalysis.layout` gives the axes of the outputs that hold the rows. `RowAnalysis.obstacle` says
why a batch may not run at another size than its own, if there is a reason.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from npujit.inference import inputs
from npujit.inference.batching import row_tracking
from npujit.inference.batching.row_tracking import RowFlow
from npujit.inference.definition import Definition
from npujit.inference.inputs import Static
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import NpujitError
from npujit.tracing.bind import Operand

_Answer = TypeVar("_Answer")
_MOST_ANSWERS = 256
_MOST_GRAPHS = 4
_LARGE_BATCH = 257  # stands for all larger ones, whose masks and indices would take much memory


class OutputRows(NamedTuple):
    name: str
    type: TensorType
    axes: tuple[int, ...]  # several where it pairs rows up
    depends_on_batch: bool


class BatchLayout(NamedTuple):
    outputs: tuple[OutputRows, ...]
    mixing: str | None  # why the rows are not independent


class _Argument(NamedTuple):
    value: TensorType | Static  # of one row, if it is batched
    is_batched: bool


_Arguments: TypeAlias = tuple[_Argument, ...]


def large_batch(sizes: Iterable[int]) -> int:
    """A batch size that has to be split onto `sizes`, and is judged in place of larger ones."""
    return max(_LARGE_BATCH, max(sizes) + 1)


class RowAnalysis:
    """The latest answers are kept, since tracing a large model costs as much as running a batch."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        follow = functools.lru_cache(_MOST_GRAPHS)(functools.partial(_follow, definition))
        judge = _Judge(definition, follow)
        self._flow = _kept(definition, "flow", judge.flow)
        self._obstacle = _kept(definition, "obstacle", judge.obstacle)

    def layout(
        self, arrays: Sequence[Operand], is_batched: Sequence[bool], size: int
    ) -> BatchLayout:
        """For inputs like these, with `size` rows in those that are batched."""
        return self._flow(self._arguments(arrays, is_batched), size)

    def obstacle(
        self, arrays: Sequence[Operand], is_batched: Sequence[bool], count: int, sizes: set[int]
    ) -> str | None:
        """Why `count` rows must not be padded or split onto `sizes`, as a clause."""
        count = min(count, large_batch(sizes)) or 1
        return self._obstacle(self._arguments(arrays, is_batched), count, frozenset(sizes))

    def _arguments(self, arrays: Sequence[Operand], is_batched: Sequence[bool]) -> _Arguments:
        definition = self._definition
        return tuple(
            _Argument(Static.of(x), False)
            if definition.is_static(input)
            else _Argument(TensorType(x.shape[1:] if batched else x.shape, x.dtype), batched)
            for input, x, batched in zip(definition.inputs, arrays, is_batched, strict=True)
        )


def _kept(
    definition: Definition, question: str, answer: Callable[..., _Answer]
) -> Callable[..., _Answer]:
    @functools.lru_cache(_MOST_ANSWERS)
    def kept(*arguments: object) -> _Answer:
        return definition.remembered((question, arguments), lambda: answer(*arguments))

    return kept


def _follow(definition: Definition, arguments: _Arguments, size: int) -> RowFlow:
    sized = [
        TensorType((size, *value.shape), value.dtype) if is_batched else value
        for value, is_batched in arguments
    ]
    is_batched = [argument.is_batched for argument in arguments]
    return row_tracking.follow(inputs.traced(definition, sized), is_batched, size)


class _Judge(NamedTuple):
    definition: Definition
    follow: Callable[[_Arguments, int], RowFlow]

    def flow(self, arguments: _Arguments, size: int) -> BatchLayout:
        flow = self.follow(arguments, size)
        batched = zip(self.definition.inputs, arguments, strict=True)
        leading = [i.shape[0] for i, argument in batched if argument.is_batched and i.shape]
        names = {name for name in leading if isinstance(name, str)}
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

    def obstacle(self, arguments: _Arguments, count: int, sizes: frozenset[int]) -> str | None:
        try:
            flows = [self.follow(arguments, size) for size in sorted(sizes)]
        except NpujitError:
            if self._if_it_runs(arguments, count) is None:
                raise
            return "the model does not run at that size"
        if self.definition.source.kind == "traced":
            return self._obstacle_in_export(arguments, count, flows)
        true_flow = self._if_it_runs(arguments, count)
        if true_flow is None:  # its exporter fixed the size, so there is no other result to match
            return _first(row_tracking.mixing(flow) for flow in flows if flow.size > 1)
        return _first(
            row_tracking.obstacle(flow, true_flow) for flow in flows if flow.size != count
        )

    def _obstacle_in_export(
        self, arguments: _Arguments, count: int, flows: Sequence[RowFlow]
    ) -> str | None:
        """An export has no graph for `count` rows. `export` compared other sizes while it could."""
        declared = self.definition.batch_sizes
        largest = self.follow(arguments, declared[-1]) if declared else flows[-1]
        tried = self.definition.irregular_sizes
        irregular = set(tried or ())
        if 1 not in (count, *(flow.size for flow in flows)):
            irregular.discard(1)  # a lone row is often special, as for squeeze()
        if largest.mixers and (largest.size > 1 or tried is None):
            return row_tracking.mixing(largest)
        if irregular:
            return f"the function treats a row otherwise in a batch of {min(irregular)}"
        smaller = [self.follow(arguments, size) for size in declared[-2:-1] if size > 1]
        others = [flow for flow in (*smaller, *flows) if flow.size != largest.size]
        return _first(row_tracking.obstacle(largest, flow) for flow in others)

    def _at_another_size(self, arguments: _Arguments, size: int) -> RowFlow | None:
        if self.definition.source.kind == "traced":
            others = [other for other in self.definition.batch_sizes if other != size]
            return self.follow(arguments, others[-1]) if others else None
        return self._if_it_runs(arguments, size + 1)

    def _if_it_runs(self, arguments: _Arguments, size: int) -> RowFlow | None:
        """None if the model's inputs or ops do not allow that many rows."""
        for input, argument in zip(self.definition.inputs, arguments, strict=True):
            if argument.is_batched and input.shape and isinstance(input.shape[0], int):
                return None
        try:
            return self.follow(arguments, size)
        except NpujitError:
            return None


def _first(causes: Iterable[str | None]) -> str | None:
    return next(filter(None, causes), None)
