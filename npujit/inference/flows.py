"""Which axes of a model's outputs hold the rows of a batch."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from npujit.inference import inputs, rows
from npujit.inference.definition import Definition
from npujit.inference.inputs import Static
from npujit.inference.traced import trace_alone
from npujit.lowering.graph.nodes import Origin
from npujit.runtime.dtypes import TensorType
from npujit.tracing.bind import Operand

_MOST_KEPT = 256


class OutputRows(NamedTuple):
    name: str
    type: TensorType
    axes: tuple[int, ...]  # several where it pairs rows up
    depends: bool  # on the batch at all


class Flow(NamedTuple):
    outputs: tuple[OutputRows, ...]
    mixers: tuple[Origin, ...]


class Flows:
    """The latest are kept, since tracing a large model costs as much as running a batch."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._find = functools.lru_cache(_MOST_KEPT)(functools.partial(_find, definition))

    def of(self, arrays: Sequence[Operand], is_batched: Sequence[bool], size: int) -> Flow:
        """For inputs like these, with `size` rows in those that are batched."""
        definition = self._definition
        arguments = tuple(
            Static.of(x)
            if definition.is_static(input)
            else TensorType((size, *x.shape[1:]) if batched else x.shape, x.dtype)
            for input, x, batched in zip(definition.inputs, arrays, is_batched, strict=True)
        )
        return self._find(arguments, tuple(is_batched), size)


def _find(
    definition: Definition,
    arguments: tuple[TensorType | Static, ...],
    is_batched: tuple[bool, ...],
    size: int,
) -> Flow:
    statics = {n: x.array() for n, x in enumerate(arguments) if isinstance(x, Static)}
    graph = trace_alone(
        lambda *xs: inputs.applied(definition, *(statics.get(n, x) for n, x in enumerate(xs))),
        [TensorType(x.shape, x.dtype) for x in arguments],
    )
    followed = rows.follow(graph, is_batched, size)
    batched = zip(definition.inputs, is_batched, strict=True)
    names = {i.shape[0] for i, b in batched if b and i.shape and isinstance(i.shape[0], str)}

    outputs = []
    for output, type, axis, depends in zip(
        definition.outputs, graph.output_types, followed.axes, followed.depends, strict=True
    ):
        dimensions = enumerate(zip(output.shape or (), type.shape, strict=False))
        axes = tuple(n for n, (name, extent) in dimensions if name in names and extent == size)
        # Exporters name dimensions carelessly. But a lone row fits any axis of length 1.
        if axis is not None and (size > 1 or len(axes) != 1):
            axes = (axis,)
        outputs.append(OutputRows(output.name, type, axes, depends))
    return Flow(tuple(outputs), followed.mixers)
