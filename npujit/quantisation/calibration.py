"""Runs a model on its calibration data, on the host and in floats, and watches each layer's input.

A model, its layers and a stream of batches come in, and a histogram for each layer goes out.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from npujit.analysis import layers
from npujit.analysis.layers import Key
from npujit.analysis.precision import batches, loops, stepping
from npujit.analysis.precision.stepping import Stepper, Versions
from npujit.inference import inputs
from npujit.inference.definition import Definition, Source
from npujit.inference.model import Model
from npujit.lowering.ir.graph import Node, Precision
from npujit.lowering.precision.decide import Decision
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.quantisation.ranges import Histogram
from npujit.quantisation.samples import Samples
from npujit.runtime.base import progress
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentError
from npujit.tracing.trace import Tracer
from npujit.tracing.trace_context import active_trace

_Note: TypeAlias = Callable[[Iterable[Key], NDArray], None]  # These layers have read these values.

_AS_TRACED = Decision(Precision("float32", "float32", "calibration"))


def histograms(samples: Samples, wanted: Collection[Key]) -> dict[Key, Histogram]:
    found = {key: Histogram() for key in wanted}
    watcher = _Watcher(samples.model.definition)
    with progress.bar("Calibrating", samples.count) as advance:
        for number, batch in enumerate(samples.batches()):

            def note(keys: Iterable[Key], values: NDArray, where: str = batch.where) -> None:
                for key in filter(found.__contains__, keys):
                    found[key].add(values)
                    if not math.isfinite(found[key].largest):
                        raise ArgumentError(
                            f"The input of the layer {key.name!r} holds inf or NaN{where}, so it "
                            "has no range. Calibrate on finite data, or skip that layer."
                        )

            watcher.run(batch.arrays, number, note)
            advance(batch.samples)
    return found


class _Watcher:
    def __init__(self, definition: Definition) -> None:
        exact = Overlay.of(Policy())
        self._model = Model(dataclasses.replace(definition, policy=exact), "cpu")
        self._source = _LayerInputs(definition)
        watched = Definition(cast(Source, self._source), definition.inputs, (), policy=exact)
        self._watched = Model(watched, "cpu")

    def run(self, arrays: Sequence[NDArray], number: int, note: _Note) -> None:
        """A random model draws by the batch's number, so calibration repeats."""
        given = batches.program_inputs(self._model, arrays, number)
        draw = given[-1] if self._model.definition.source.is_random else None
        if not self._source.has_inner_layers:
            (by_keys,) = self._watched.run(arrays, draw)
        if self._source.has_inner_layers:
            self._step(arrays, given, note)
            return
        for (_, *keys), values in by_keys.items():
            note(map(Key._make, keys), np.asarray(values))

    def _step(self, arrays: Sequence[NDArray], given: Sequence[NDArray], note: _Note) -> None:
        """No program returns what a loop or a branch reads inside, so this runs op by op."""
        graph = self._model.trace(*arrays).graph
        by_op, stepper = {layer.op: layer for layer in layers.find(graph)}, Stepper()

        def visit(node: Node, operands: list[Versions]) -> list[Versions] | None:
            if node.op in loops.CONTROL_FLOW:
                return None
            values = [operand.arrays[0] for operand in operands]
            if layer := by_op.get(node):
                position = stepping.operands(node.args).index(stepping.source(layer.x))
                note([layer.key], values[position])
            return [*map(Versions, stepper.run(node, _AS_TRACED, values))]

        stepper.walk(graph, [*map(Versions, given)], visit, [False])


class _LayerInputs:
    """This `Source` is a model whose one output is a dict of its layers' inputs, by their keys.

    As a model, it compiles once for all sizes. All but its call is the original's.
    """

    def __init__(self, original: Definition) -> None:
        self.original = original
        self.has_inner_layers = False  # A trace has found a layer in a loop or a branch.

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "original").source, name)

    def __call__(self, *arrays: Any, draw: Any = None) -> tuple[dict[Any, Tracer]]:
        trace = active_trace.get()
        assert trace is not None
        outputs = inputs.applied(self.original, *arrays, *([] if draw is None else [draw]))
        graph = trace.builder.finish([*map(trace.node_of, outputs)])
        outermost = {node: number for number, node in enumerate(graph.nodes)}
        readers = collections.defaultdict(list)
        for layer in layers.find(graph):
            self.has_inner_layers |= layer.op not in outermost
            readers[layer.x].append(tuple(layer.key))
        if self.has_inner_layers:
            return ({},)
        # A layer that is called twice has two inputs, which their positions tell apart.
        return ({(outermost[x], *keys): Tracer(trace, x) for x, keys in readers.items()},)
