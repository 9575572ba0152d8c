"""A model's compiled programs. Checked inputs go in, and `jit`'s machinery runs them.

A model differs from a jitted function in three ways: some inputs are static, a random model takes
a draw, and a model from a file finds its programs on disk without being traced.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from npujit import tree
from npujit.dispatch.arguments import Call, stand_in
from npujit.dispatch.cache import CacheInfo
from npujit.dispatch.dynamic_shapes import Names
from npujit.dispatch.function import Compilation, Conditions, Function, Stages
from npujit.dispatch.jit import Jitted
from npujit.dispatch.lowered import Lowered, Staged, TracedCall
from npujit.dispatch.statics import Statics
from npujit.importers.onnx.draws import Draws, draw
from npujit.inference import inputs, sizes_from_data
from npujit.inference.definition import Definition
from npujit.inference.inputs import Static
from npujit.lowering import compiler
from npujit.lowering.options import Options
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.sizes.guards import Cause, Guard
from npujit.runtime.devices import DeviceLike
from npujit.tracing.tensor import Operand, Signature
from npujit.tracing.trace_context import active_trace

if TYPE_CHECKING:
    from npujit.lowering.pipeline import Lowering

_FIXED_DRAW = draw(0, 0)


class Programs:
    """`function` takes one array for each of the model's inputs: NumPy's for the static ones.

    A random model's function takes a draw after them.
    """

    def __init__(
        self, function: Callable[..., Any], definition: Definition, device: DeviceLike | None
    ) -> None:
        self._definition, self._draws = definition, Draws()
        self._static = {n for n, i in enumerate(definition.inputs) if definition.is_static(i)}
        model_function = _ModelFunction(function, definition, self._static)
        self._jitted = Jitted(model_function, definition.overlay, device)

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
        if self._definition.source.is_random:
            arrays = [*arrays, draw]
        if not self._static:
            return arrays
        return [Static.of(x) if n in self._static else x for n, x in enumerate(arrays)]


class _ModelFunction(Function):
    recompile_advice = "Pad it to a few fixed shapes."

    def __init__(
        self, function: Callable[..., Any], definition: Definition, static: set[int]
    ) -> None:
        def model(*arguments: Any) -> Any:
            return function(*(x.array() if isinstance(x, Static) else x for x in arguments))

        super().__init__(model, Statics(model, static, ()) if static else None)
        self._definition = definition

    def compile(self, stages: Stages) -> Compilation:
        if stages.call.static:
            self._check_policy(stages.concrete_call, stages.options)
        if self._definition.identity is None:
            return super().compile(stages)
        name = self._name(stages.call)
        traced_guards: dict[Guard, Cause] = {}

        def lower() -> tuple[Lowering, Iterable[Guard]]:
            traced_guards.update(stages.traced.conditions.guards)
            return stages.lowering(), traced_guards

        artifact = compiler.compile_by_name(name, stages.options, stages.call.sizes, lower)
        results = tree.structure((0,) * len(artifact.outputs))
        return Compilation(artifact, results, Conditions(None, None, traced_guards))

    def is_on_disk(self, stages: Stages) -> bool:
        if self._definition.identity is None:
            return super().is_on_disk(stages)
        return compiler.find(self._name(stages.call), stages.options, stages.call.sizes) is not None

    def axis_names(self, call: Call) -> list[Names] | None:
        """Declared gears are the only sizes that a chip would take, so each has its own program."""
        definition = self._definition
        if definition.gears or not os.environ.get("NPUJIT_DYNAMIC_MODELS"):
            return None
        given = [input for input in definition.inputs if not definition.is_static(input)]
        names = [*map(inputs.axis_names, given, call.types)]
        if not any(map(any, names)):
            return None
        return names + [[None] * len(draw.shape) for draw in call.types[len(names) :]]

    def _check_policy(self, call: Call, options: Options) -> None:
        signatures, _ = call.structure.unflatten(call.signatures)
        arguments = [
            call.static[number] if number in call.static else signatures[number].type
            for number in range(len(self._definition.inputs))
        ]
        sizes_from_data.check_policy(self._definition, arguments, options)

    def _name(self, call: Call) -> object:
        return self._definition.identity, call.signatures, call.static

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
            key = (*rows, *call.static.values())
        named = (), dict(zip(names, given, strict=True))
        signatures, structure = tree.flatten(named, lambda node: isinstance(node, Signature))
        static = {names[number]: value for number, value in call.static.items()}
        return Call(structure, tuple(signatures), static, {}, key)


class _CompiledModel(Staged):
    """One compiled program, which takes its inputs as the model does."""

    def __init__(self, to_arguments: Callable[..., Sequence[Any]], compiled: Staged) -> None:
        self._to_arguments, self._compiled = to_arguments, compiled

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(*self._to_arguments(args, kwargs))

    def __repr__(self) -> str:
        return repr(self._compiled)
