"""Runs the batches of a data set, at full precision or under a policy.

A model comes in, and functions from a batch to its outputs go out. Where it can, a runner calls the
model as `infer` does, so that a new length costs no more than it does there.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import cachetools
import numpy as np

from npujit.analysis.precision import batches, calls, native, widening
from npujit.analysis.precision.calls import Call
from npujit.analysis.precision.runs import Runs, failing_on_bad_values, with_policy
from npujit.analysis.precision.stepping import Stepper
from npujit.dispatch.function import Function
from npujit.dispatch.jit import Jitted
from npujit.dispatch.lowered import TracedCall
from npujit.importers.onnx import draws
from npujit.inference import inputs
from npujit.inference.model import Model
from npujit.lowering import compiler
from npujit.lowering.ir import ops
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.cache import weights

Run = Callable[[Sequence[NDArray], int], list[NDArray]]  # It takes a batch and its number.

_MOST_SHAPES = 64


class Runner:
    """A model that cannot be called is traced for each shape, as a single call of it would be.

    That is so for a model in 16 bits, whose reference has to be widened, and for a model with a
    `while_loop`, which may never end under a policy. A model whose sizes depend on its data is
    traced for each batch.
    """

    def __init__(self, model: Model, first_batch: Sequence[NDArray]) -> None:
        self.model = model
        self._is_function = model.definition.source.kind == "function"
        self.function: Any = _as_function(model) if self._is_function else model
        self.first = self.trace(first_batch)
        self._is_traced = bool(self.first.size_checks) or any(
            node.op is ops.while_loop or widening.has_16_bits(node)
            for node in self.first.graph.walk()
        )
        self._exact_programs = cachetools.LRUCache[Hashable, native.Compiled](_MOST_SHAPES)
        self._on_host = Model(model.definition.overlaid(Overlay.of(Policy())), "cpu")

    def trace(self, arrays: Sequence[NDArray]) -> TracedCall:
        traced: TracedCall = self.function.trace(*arrays)
        return traced

    def exact(self, arrays: Sequence[NDArray], number: int) -> list[NDArray]:
        # The model of a function that is the reference has the shapes of the first batch.
        is_misfit = self._is_function and not all(map(inputs.fits, self.model.inputs, arrays))
        if not (self._is_traced or is_misfit):
            return _called(self._on_host, arrays, number)
        if (key := self._key(arrays)) not in self._exact_programs:
            call = Call(self.function, arrays, {})
            self._exact_programs[key] = calls.exact_program(call, self.trace(arrays))
        return self._exact_programs[key](batches.program_inputs(self.model, arrays, number))

    def under(self, policy: Policy, stepper: Stepper, *, checks_entries: bool) -> Run:
        """A fix may keep ops of `postprocess`, which the check of a model's entries would miss."""
        if not self._is_traced:
            if checks_entries and self._is_function:
                # The model of a function knows no ops, so lowering has to check the entries.
                compiler.lower(self.first.graph, with_policy(self.first, policy).options)
                checks_entries = False
            overlay = Overlay.of(policy)
            overlay = overlay if checks_entries else overlay.with_names_checked()
            model = Model(self.model.definition.overlaid(overlay), self.first.device)
            return failing_on_bad_values()(functools.partial(_called, model))
        by_shape = cachetools.LRUCache[Hashable, Runs](_MOST_SHAPES)

        def run(arrays: Sequence[NDArray], number: int) -> list[NDArray]:
            if (key := self._key(arrays)) not in by_shape:
                by_shape[key] = Runs(with_policy(self.trace(arrays), policy), stepper)
            given = batches.program_inputs(self.model, arrays, number)
            return by_shape[key].on(given).whole(policy)

        return run

    def _key(self, arrays: Sequence[NDArray]) -> Hashable:
        if self.first.size_checks:
            return tuple((x.shape, weights.content_key(np.asarray(x, order="C"))) for x in arrays)
        return tuple(x.shape for x in arrays)


def _as_function(model: Model) -> Jitted:
    """Unlike the model that stands for it, a function can be traced again on wider arrays."""

    def function(*arrays: Any) -> Any:
        return model.definition.source(*arrays)

    return Jitted(Function(function, None), model.definition.overlay, model.device)


def _called(model: Model, arrays: Sequence[NDArray], number: int) -> list[NDArray]:
    draw = draws.draw(0, number) if model.definition.source.is_random else None
    checked = inputs.checked(model.definition, arrays, {})
    return [np.asarray(output) for output in model.run(checked, draw)]
