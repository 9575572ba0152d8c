"""Calls a model with any number of rows, using only the batch sizes that it declares.

A function and a batch come in. The batch is split and padded, and the joined results go out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit.inference.batching import split
from npujit.inference.batching.independence import RowAnalysis
from npujit.inference.batching.layout import OutputRows
from npujit.inference.batching.split import Part, Split
from npujit.inference.definition import Definition
from npujit.lowering.precision.policy import Overlay
from npujit.runtime import stream as streams
from npujit.runtime.base.dtypes import Shape
from npujit.runtime.base.errors import ShapeError
from npujit.tracing import trace_context
from npujit.tracing.array import Array
from npujit.tracing.tensor import Operand, Tensor
from npujit.tracing.trace_context import active_trace

_MOST_UNROLLED = 2  # More parts are traced as a loop, so that the program does not grow with them.
_EXACT = Overlay.of("must_keep_origin_dtype")  # Moving rows is no op, so it never rounds.

_Function = Callable[..., Sequence[Tensor]]


class Batcher:
    def __init__(self, definition: Definition, analysis: RowAnalysis) -> None:
        self._definition = definition
        self._analysis = analysis
        self._sizes = definition.batch_sizes
        self._is_batched = [definition.is_batched(input) for input in definition.inputs]
        self._axes = tuple(0 if is_batched else None for is_batched in self._is_batched)

    def row_count(self, arrays: Sequence[Operand]) -> int:
        inputs = zip(self._definition.inputs, arrays, self._is_batched, strict=True)
        counts = {input.name: array.shape[0] for input, array, batched in inputs if batched}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
            raise ShapeError(f"The inputs of a batch need the same number of rows, but {listed}.")
        return next(iter(counts.values()))

    def obstacle(self, arrays: Sequence[Operand]) -> str | None:
        """Returns a clause that says why this batch must not be padded or split, or None."""
        count = self.row_count(arrays)
        if count in self._sizes:
            return None
        parts = Split(count, self._sizes)
        sizes = {parts[0].size, parts[-1].size}
        if cause := self._analysis.obstacle(arrays, self._axes, count, sizes):
            return cause
        for output in self._outputs(arrays):
            is_shared = not output.axes and not output.depends_on_batch
            if len(output.axes) != 1 and not is_shared:
                return f"the output {output.name!r} does not have one entry for each row"
        return None

    def run(self, function: _Function, arrays: Sequence[Operand]) -> tuple[Tensor, ...]:
        """Calls `function` with declared sizes only. The arrays may be traced or concrete."""
        count = self.row_count(arrays)
        if count in self._sizes:
            return tuple(function(*arrays))
        if cause := self.obstacle(arrays):
            raise ShapeError(
                f"A batch of {count} cannot be padded or split onto the declared sizes "
                f"{list(self._sizes)} without changing its results: {cause}. Call the model with a "
                f"declared size, or export it with {count} among its batch_sizes."
            )
        parts = list(Split(count, self._sizes))
        outputs = self._outputs(arrays)
        if active_trace.get() is not None and len(parts) > _MOST_UNROLLED:
            last = parts[-1]
            all_but_last = Part(range(last.rows.start), last.rows.start)
            parts = [all_but_last, last]
            results = [
                self._run_in_loop(function, self._take(arrays, all_but_last), outputs),
                function(*self._take(arrays, last)),
            ]
        else:
            results = [function(*self._take(arrays, part)) for part in parts]
        results_by_output = zip(*results, strict=True)
        return tuple(
            _join(each, output.axes[0], parts) if output.axes else each[0]
            for each, output in zip(results_by_output, outputs, strict=True)
        )

    def _outputs(self, arrays: Sequence[Operand]) -> Sequence[OutputRows]:
        return self._analysis.layout(arrays, self._axes, self._sizes[-1]).outputs

    def _take(self, arrays: Sequence[Operand], part: Part) -> list[Operand]:
        """Returns the inputs of one part."""

        def take(array: Any) -> Any:
            return split.padded(array[part.rows.start : part.rows.stop], part.size)

        return [
            _move_rows(take, [array], (part.size, *array.shape[1:])) if is_batched else array
            for array, is_batched in zip(arrays, self._is_batched, strict=True)
        ]

    def _run_in_loop(
        self, function: _Function, arrays: Sequence[Operand], outputs: Sequence[OutputRows]
    ) -> Sequence[Tensor]:
        """Traces `function` once, for a number of rows that is a multiple of the largest size."""
        from npujit import lax

        def step(batch: dict[int, Tensor]) -> Sequence[Tensor]:
            return function(*(batch.get(number, array) for number, array in enumerate(arrays)))

        stacks = {
            number: split.stacked(array, self._sizes[-1])
            for number, array in enumerate(arrays)
            if self._is_batched[number]
        }
        results = lax.map(step, stacks)
        with trace_context.pushed(trace_context.precision_blocks, _EXACT):
            return [
                split.unstacked(stack, output.axes[0]) if output.axes else stack[0]
                for stack, output in zip(results, outputs, strict=True)
            ]


def _join(results: Sequence[Tensor], axis: int, parts: Sequence[Part]) -> Any:
    def join(*values: Any) -> Any:
        return split.joined(values, axis, parts)

    shape = list(results[0].shape)
    shape[axis] = shape[axis] * parts[-1].rows.stop // parts[0].size
    return _move_rows(join, results, tuple(shape))


def _move_rows(move: Callable[..., Any], operands: Sequence[Any], shape: Shape) -> Any:
    """Returns `move(*operands)`. On a device that is a copy, queued on the current stream."""
    if active_trace.get() is not None or not isinstance(operands[0], Array):
        with trace_context.pushed(trace_context.precision_blocks, _EXACT):
            return move(*operands)
    device = operands[0].device
    result = device.memory.allocate(shape, operands[0].dtype)

    def copy() -> None:
        result[...] = move(*map(np.asarray, operands))

    if stream := streams.current(device):
        needs = [operand.producer for operand in operands if operand.producer]
        return Array(result, device, stream.submit(copy, needs, result.nbytes))
    copy()
    return Array(result, device)
