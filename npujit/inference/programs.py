"""A model's compiled programs. Checked inputs go in, and `jit`'s machinery runs them.

A model differs from a jitted function in two ways: a random model takes a draw, and a model from a
file finds its programs on disk without being traced.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from npujit import tree
from npujit.dispatch.arguments import Call, stand_in
from npujit.dispatch.cache import CacheInfo
from npujit.dispatch.dynamic_shapes import Names
from npujit.dispatch.function import Compilation, Function, Stages
from npujit.dispatch.jit import Jitted
from npujit.dispatch.lowered import Lowered, Staged, TracedCall
from npujit.dispatch.traces import Conditions
from npujit.importers.onnx.draws import Draws, draw
from npujit.inference import inputs
from npujit.inference.definition import Definition
from npujit.lowering import compiler
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.devices import Device, DeviceLike, Split
from npujit.runtime.native import support
from npujit.tracing.tensor import Operand, Signature
from npujit.tracing.trace_context import active_trace

_FIXED_DRAW = draw(0, 0)


class Programs:
    """`function` takes one array for each of the model's inputs, and then any draw."""

    def __init__(
        self, function: Callable[..., Any], definition: Definition, device: DeviceLike | None
    ) -> None:
        self._definition, self._draws = definition, Draws()
        staged = _ModelFunction(function, definition, device if isinstance(device, Split) else ())
        self._jitted = Jitted(staged, definition.overlay, device)

    def run(self, *arrays: Operand, draw: NDArray | None = None) -> Any:
        if not self._definition.source.is_random:
            return self._jitted(*self._arguments(arrays))
        if active_trace.get() is not None:  # A draw would become a constant of that function.
            return self._jitted(*self._arguments(arrays)[:-1])
        return self._jitted(*self._arguments(arrays, self._draws.next() if draw is None else draw))

    def lower(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Lowered:
        args = [stand_in(x) for x in args]
        kwargs = {name: stand_in(x) for name, x in kwargs.items()}
        lowered = self._jitted.lower(*self._checked_arguments(args, kwargs))
        return lowered.wrapping_compiled(functools.partial(_CompiledModel, self._run_arguments))

    def trace(self, args: Sequence[Any], kwargs: dict[str, Any]) -> TracedCall:
        return self._jitted.trace(*self._checked_arguments(args, kwargs))

    def prepare(self, arrays: Sequence[Operand]) -> None:
        self._jitted.prepare(*self._arguments(arrays))

    def cache_info(self) -> CacheInfo:
        return self._jitted.cache_info()

    def is_built(self, arrays: Sequence[Operand]) -> bool:
        """Returns whether a call would find its program in memory or in the disk cache."""
        return self._jitted.is_built(*self._arguments(arrays))

    def _checked_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        """Only a run uses up a draw. All else gets the same one, so that reports repeat."""
        return self._arguments(inputs.checked(self._definition, args, kwargs))

    def _run_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        arrays = inputs.checked(self._definition, args, kwargs)
        is_random = self._definition.source.is_random
        return self._arguments(arrays, self._draws.next() if is_random else _FIXED_DRAW)

    def _arguments(self, arrays: Sequence[Operand], draw: NDArray = _FIXED_DRAW) -> Sequence[Any]:
        return [*arrays, draw] if self._definition.source.is_random else arrays


class _ModelFunction(Function):
    recompile_advice = "Pad it to a few fixed shapes."

    def __init__(
        self, function: Callable[..., Any], definition: Definition, split: Sequence[Device] = ()
    ) -> None:
        def model(*arguments: Any) -> Any:
            return function(*arguments)

        super().__init__(model, None)
        self._definition, self.split = definition, split

    def lasting_name(self, call: Call) -> object:
        identity = self._definition.identity
        return identity and (identity, call.signatures, len(self.split))

    def compile(self, stages: Stages) -> Compilation | None:
        if self.split:
            return None
        name, options, values = self.lasting_name(stages.call), stages.options, stages.call.sizes
        if name is None:
            return super().compile(stages)
        artifact, guards = compiler.find(name, options, values), {}
        if artifact is None:
            if self._has_plan(stages):
                return None
            support.compile_ahead()
            if stages.traced.stops:
                return None
            guards = dict(stages.traced.conditions.guards)
            artifact = compiler.compile_by_name(
                name, options, values, lambda: (stages.lowering(), guards)
            )
        results = tree.structure((0,) * len(artifact.outputs))
        return Compilation(artifact, results, Conditions(None, None, guards))

    def is_on_disk(self, stages: Stages) -> bool:
        if (name := self.lasting_name(stages.call)) is None:
            return super().is_on_disk(stages)
        return bool(compiler.find(name, stages.options, stages.call.sizes)) or self._has_plan(
            stages
        )

    def _has_plan(self, stages: Stages) -> bool:
        plans = compiler.find_plans(self.lasting_name(stages.call), stages.options)
        return any(plan.reaches(0, stages.call.sizes) for plan in plans)

    def axis_names(self, call: Call) -> list[Names] | None:
        """Declared gears are the only sizes that a chip would take, so each has its own program."""
        definition = self._definition
        if definition.gears:
            return None
        names = [*map(inputs.axis_names, definition.inputs, call.types)]
        if not any(map(any, names)):
            return None
        return names + [[None] * len(draw.shape) for draw in call.types[len(names) :]]

    def as_reported(self, call: Call) -> Call | None:
        """Warnings name the model's inputs, and take the declared batch sizes for granted."""
        definition = self._definition
        names = [input.name for input in definition.inputs]
        arguments, _ = call.structure.unflatten(call.signatures)
        given = arguments[: len(names)]  # A draw may follow them.
        is_declared = [
            definition.is_batched(input) and signature.type.shape[0] in definition.batch_sizes
            for input, signature in zip(definition.inputs, given, strict=True)
        ]
        if definition.gear_shapes or (any(is_declared) and definition.fixed_signatures()):
            return None
        key = call.key
        if any(is_declared):
            rows = [x.type.shape[1:] if b else x for x, b in zip(given, is_declared, strict=True)]
            key = tuple(rows)
        named = (), dict(zip(names, given, strict=True))
        signatures, structure = tree.flatten(named, lambda node: isinstance(node, Signature))
        return Call(structure, tuple(signatures), {}, {}, key)


class _CompiledModel(Staged):
    """One compiled program, which takes its inputs as the model does."""

    def __init__(self, to_arguments: Callable[..., Sequence[Any]], compiled: Staged) -> None:
        self._to_arguments, self._compiled = to_arguments, compiled

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(*self._to_arguments(args, kwargs))

    def __repr__(self) -> str:
        return repr(self._compiled)
