"""A model's compiled programs: `jit`'s cache, with the model's chip and its static inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from npujit import tree
from npujit.dispatch.arguments import Call, stand_in
from npujit.dispatch.function import Function
from npujit.dispatch.jit import Jitted
from npujit.dispatch.lowered import Compiled, Lowered
from npujit.dispatch.placement import choose_device
from npujit.dispatch.program import Program
from npujit.dispatch.statics import Statics
from npujit.inference import inputs
from npujit.inference.definition import Definition
from npujit.inference.inputs import Static
from npujit.lowering.options import Options
from npujit.lowering.precision.policy import Overlay
from npujit.onnx.draws import Draws, draw
from npujit.runtime.devices import Device, DeviceLike
from npujit.runtime.dtypes import NDArray
from npujit.tracing.bind import Operand, Signature
from npujit.tracing.trace import active_trace

_FIXED_DRAW = draw(0, 0)


class Programs(Jitted):
    """`function` takes one array for each of the model's inputs: NumPy's for the static ones.

    A random model's takes a draw after them.
    """

    _RECOMPILE_ADVICE = "Pad it to a few fixed shapes, or declare batch_sizes."

    def __init__(
        self, function: Callable[..., Any], definition: Definition, device: DeviceLike | None
    ) -> None:
        def model(*arguments: Any) -> Any:
            return function(*(x.array() if isinstance(x, Static) else x for x in arguments))

        self._definition, self._draws = definition, Draws()
        self._static = {n for n, i in enumerate(definition.inputs) if definition.is_static(i)}
        self._unbuilt: set[Hashable] = set()
        statics = Statics(model, self._static, ()) if self._static else None
        super().__init__(Function(model, statics), definition.policy, device)

    def run(self, *arrays: Operand, draw: NDArray | None = None) -> Any:
        if not self._definition.source.is_random:
            return self(*self._arguments(arrays))
        if active_trace.get() is not None:  # a draw would become a constant of that function
            return self(*self._arguments(arrays)[:-1])
        return self(*self._arguments(arrays, self._draws.next() if draw is None else draw))

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        args, kwargs = tuple(map(stand_in, args)), {n: stand_in(x) for n, x in kwargs.items()}
        call, device = self._inspect(self.checked_arguments(args, kwargs))
        options = self._options(device)
        lowered = self._lower(call, options)

        def compile() -> Compiled:
            program = self._compile(call, options, lambda: lowered)
            compiled = _Compiled(self._function, call, program, device.chip, self._pinned)
            compiled.programs = self
            return compiled

        return Lowered(lowered[0], compile)

    def is_built(self, arrays: Sequence[Operand]) -> bool:
        """Whether a call would find its code in memory or in the disk cache."""
        call, device = self._inspect(self._arguments(arrays))
        options, variant = self._options(device), self._cache.find(call)
        if variant and options in variant.programs:
            return True
        if (call.key, options) not in self._unbuilt:
            lowered = self._lower(call, options)
            if lowered[0].is_cached():
                self._compile(call, options, lambda: lowered)
                return True
            self._unbuilt.add((call.key, options))
        return False

    def checked_arguments(
        self, args: Sequence[Any], kwargs: dict[str, Any], *, is_run: bool = False
    ) -> Sequence[Any]:
        """Only a run uses up a draw. All else gets the same one, so that reports repeat."""
        arrays = inputs.checked(self._definition, args, kwargs)
        is_drawn = is_run and self._definition.source.is_random
        return self._arguments(arrays, self._draws.next() if is_drawn else _FIXED_DRAW)

    def _arguments(self, arrays: Sequence[Operand], draw: NDArray = _FIXED_DRAW) -> Sequence[Any]:
        if self._definition.source.is_random:
            arrays = [*arrays, draw]
        if not self._static:
            return arrays
        return [Static.of(x) if n in self._static else x for n, x in enumerate(arrays)]

    def _inspect(self, arguments: Sequence[Any]) -> tuple[Call, Device]:
        call, (_, placed) = self._function.inspect(arguments, {})
        return call, choose_device(self._pin(), placed)

    def _inner_block(self) -> Overlay:
        block, saved = super()._inner_block(), self._definition.chip
        if saved is None or (block.chip and block.chip.kind != saved.kind):
            return block
        return dataclasses.replace(block, chip=saved)

    def _options(self, device: Device) -> Options:
        options, chip = super()._options(device), self._definition.chip
        if chip is None or chip.kind != device.kind:
            return options
        return dataclasses.replace(options, chip=chip)

    def _note_miss(self, call: Call, program: Program) -> None:
        """Warnings name the model's inputs, and take the declared batch sizes for granted."""
        definition, (given, _) = self._definition, call.structure.unflatten(call.signatures)
        names = [input.name for input in definition.inputs]
        given = given[: len(names)]  # without a draw
        is_declared = [
            definition.is_batched(input) and signature.type.shape[0] in definition.batch_sizes
            for input, signature in zip(definition.inputs, given, strict=True)
        ]
        if any(is_declared) and definition.fixed_signatures():
            return
        key = call.key
        if any(is_declared):
            rows = [x.type.shape[1:] if b else x for x, b in zip(given, is_declared, strict=True)]
            key = (*rows, *call.static.values())
        named = (), dict(zip(names, given, strict=True))
        signatures, structure = tree.flatten(named, lambda node: isinstance(node, Signature))
        static = {names[number]: value for number, value in call.static.items()}
        super()._note_miss(Call(structure, tuple(signatures), static, {}, key), program)


class _Compiled(Compiled):
    """Takes its inputs as the model does."""

    programs: Programs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*self.programs.checked_arguments(args, kwargs, is_run=True))
