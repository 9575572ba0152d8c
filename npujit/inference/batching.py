"""Running any number of rows on the declared batch sizes: split, pad, run, trim and join."""

from __future__ import annotations

import bisect
import functools
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit.inference.definition import Definition
from npujit.inference.flows import Flows, OutputRows
from npujit.lowering.precision.policy import Overlay
from npujit.runtime import stream as streams
from npujit.runtime.base.dtypes import Shape
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, ShapeError
from npujit.tracing import trace_context
from npujit.tracing.array import Array
from npujit.tracing.bind import Operand
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import active_trace

MOST_SIZES = 100  # as in ATC
LARGEST_SIZE = 2**31
_MOST_UNROLLED = 2  # more pieces are traced as a loop, so that the program does not grow with them
_EXACT = Overlay.of("must_keep_origin_dtype")  # moving rows is no op of the model, and never rounds


class Piece(NamedTuple):
    rows: range
    size: int  # the declared size that they are padded to


def checked_sizes(sizes: Iterable[int] | None) -> tuple[int, ...]:
    if sizes is None:
        return ()
    listed = [*sizes] if isinstance(sizes, Iterable) else [None]
    if any(isinstance(size, bool) or not isinstance(size, numbers.Integral) for size in listed):
        raise ArgumentTypeError(f"batch_sizes takes integers, as in [1, 8], not {sizes!r:.60}.")
    ascending = tuple(sorted({int(size) for size in listed if size is not None}))
    if not 0 < len(ascending) <= MOST_SIZES or ascending[0] < 1 or ascending[-1] > LARGEST_SIZE:
        raise ArgumentError(
            f"Declare 1 to {MOST_SIZES} batch sizes, each from 1 to {LARGEST_SIZE:,}, "
            f"not {listed!r:.60}."
        )
    return ascending


def plan(count: int, sizes: Sequence[int]) -> list[Piece]:
    """Pieces of the largest size, and then the smallest size that holds the rest."""
    parts = [range(count)[start : start + sizes[-1]] for start in range(0, count or 1, sizes[-1])]
    return [Piece(rows, sizes[bisect.bisect_left(sizes, len(rows))]) for rows in parts]


class Batcher:
    def __init__(self, definition: Definition, flows: Flows) -> None:
        self._definition, self._flows = definition, flows
        self._sizes = definition.batch_sizes
        self._is_batched = [*map(definition.is_batched, definition.inputs)]

    def row_count(self, arrays: Sequence[Operand]) -> int:
        inputs = zip(self._definition.inputs, arrays, self._is_batched, strict=True)
        counts = {input.name: array.shape[0] for input, array, batched in inputs if batched}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
            raise ShapeError(f"The inputs of a batch need the same number of rows, but {listed}.")
        return next(iter(counts.values()))

    def obstacle(self, arrays: Sequence[Operand]) -> str | None:
        """Why this batch must not be padded or split onto the declared sizes, as a clause."""
        count = self.row_count(arrays)
        if count in self._sizes:
            return None
        pieces = plan(count, self._sizes)
        sizes = {pieces[0].size, pieces[-1].size}
        if cause := self._flows.obstacle(arrays, self._is_batched, count, sizes):
            return cause
        for output in self._flows.of(arrays, self._is_batched, self._sizes[-1]).outputs:
            if len(output.axes) != 1 and (output.axes or output.depends):
                return f"the output {output.name!r} does not have one entry for each row"
        return None

    def run(
        self, function: Callable[..., Sequence[Tensor]], arrays: Sequence[Operand]
    ) -> tuple[Tensor, ...]:
        """Calls `function` with declared sizes only. Works on traced and on concrete arrays."""
        count = self.row_count(arrays)
        if count in self._sizes:
            return tuple(function(*arrays))
        if cause := self.obstacle(arrays):
            raise ShapeError(
                f"A batch of {count} cannot be padded or split onto the declared sizes "
                f"{[*self._sizes]} without changing its results: {cause}. Call the model with a "
                f"declared size, or export it with {count} among its batch_sizes."
            )
        pieces = plan(count, self._sizes)
        outputs = self._flows.of(arrays, self._is_batched, self._sizes[-1]).outputs
        functions = [function] * len(pieces)
        if active_trace.get() is not None and len(pieces) > _MOST_UNROLLED:
            whole = pieces[-1].rows.start
            pieces = [Piece(range(whole), whole), pieces[-1]]
            functions = [functools.partial(self._looped, function, outputs), function]
        results = [f(*self._take(arrays, p)) for f, p in zip(functions, pieces, strict=True)]
        return tuple(
            _joined(parts, pieces, output.axes) if output.axes else parts[0]
            for parts, output in zip(zip(*results, strict=True), outputs, strict=True)
        )

    def _take(self, arrays: Sequence[Operand], piece: Piece) -> list[Operand]:
        pad = functools.partial(padded, piece)
        return [
            _moved(pad, (piece.size, *array.shape[1:]), [array]) if batched else array
            for array, batched in zip(arrays, self._is_batched, strict=True)
        ]

    def _looped(
        self, function: Callable[..., Sequence[Tensor]], outputs: Sequence[OutputRows], *arrays: Any
    ) -> list[Tensor]:
        """`function` on a multiple of the largest size."""
        from npujit import lax

        size, steps = self._sizes[-1], self.row_count(arrays) // self._sizes[-1]
        stacks = {
            number: x.reshape(steps, size, *x.shape[1:])
            for number, x in enumerate(arrays)
            if self._is_batched[number]
        }
        results = lax.map(lambda rows: function(*map(rows.get, range(len(arrays)), arrays)), stacks)
        with trace_context.pushed(trace_context.precision_blocks, _EXACT):
            return [*map(_unstacked, results, outputs)]


def padded(piece: Piece, array: Any) -> Any:
    """Repeats the last row, which is valid input where zeros may not be."""
    rows, missing = array[piece.rows.start : piece.rows.stop], piece.size - len(piece.rows)
    if not missing:
        return rows
    last = rows[-1:] if piece.rows else np.zeros((), array.dtype)
    return np.concatenate([rows, np.broadcast_to(last, (missing, *array.shape[1:]))])


def _unstacked(stack: Any, output: OutputRows) -> Any:
    if not output.axes:
        return stack[0]
    shape = [n * len(stack) if a in output.axes else n for a, n in enumerate(output.type.shape)]
    return np.moveaxis(stack, 0, output.axes[0]).reshape(shape)


def _joined(parts: Sequence[Tensor], pieces: Sequence[Piece], axes: Sequence[int]) -> Any:
    def extent(shape: Shape, axis: int, rows: int, size: int) -> int:
        return shape[axis] * rows // size if axis in axes else shape[axis]

    def trimmed(part: Any, piece: Piece) -> Any:
        stops = (extent(part.shape, a, len(piece.rows), piece.size) for a in range(part.ndim))
        return part[tuple(map(slice, stops))]

    def join(*values: Any) -> Any:
        return np.concatenate([*map(trimmed, values, pieces)], axes[0])

    first, count = parts[0], pieces[-1].rows.stop
    shape = tuple(extent(first.shape, axis, count, pieces[0].size) for axis in range(first.ndim))
    return _moved(join, shape, parts)


def _moved(move: Callable[..., Any], shape: Shape, operands: Sequence[Any]) -> Any:
    """`move(*operands)`. On a device it is a copy, which keeps its place in the stream's order."""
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
