"""`jit`: a Python function goes in, and one that runs compiled programs comes out."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, overload

import numpy as np

from npujit import settings, tree
from npujit.dispatch import transfer
from npujit.dispatch.arguments import Buffers, Call, is_sharded
from npujit.dispatch.cache import CacheInfo, ProgramCache
from npujit.dispatch.dynamic_shapes import DynamicShapes
from npujit.dispatch.function import Function, Stages
from npujit.dispatch.lowered import Compiled, Lowered, Staged, TracedCall
from npujit.dispatch.placement import choose_device, unpinned_device
from npujit.dispatch.program import Program
from npujit.dispatch.segmented import AnyProgram, SegmentedProgram, static_graph
from npujit.dispatch.statics import Statics
from npujit.lowering.options import Options
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime import devices
from npujit.runtime.base.environment import numerics
from npujit.runtime.base.errors import ArgumentTypeError, NpujitError, warn
from npujit.runtime.devices import Device, DeviceLike
from npujit.tracing import semantics, trace_context
from npujit.tracing.array import stands_for_tracer
from npujit.tracing.trace_context import active_trace, is_jit_disabled, precision_blocks

# Bound once, since Python makes a new bound method for each `imported_name.get()`.
_active_trace, _precision_blocks = active_trace.get, precision_blocks.get
_is_jit_disabled, _semantics = is_jit_disabled.get, semantics.block.get


class Jitted(Staged):
    """A function that is compiled for each combination of argument types and settings it meets."""

    # Slots are quicker to read than the dictionary, which holds the function's name and docstring.
    __slots__ = ("_cache", "_device", "_pinned")

    def __init__(self, function: Function, overlay: Overlay, device: DeviceLike | None) -> None:
        functools.update_wrapper(self, function.python, updated=())
        self._function, self._overlay, self._device = function, overlay, device
        self._pinned: Device | None = None  # `device`, once the first call has resolved it
        self._cache = ProgramCache(function)
        self._methods: dict[int, Jitted] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _active_trace() is not None or _is_jit_disabled():
            with (
                trace_context.pushed(precision_blocks, self._inner_block()),
                trace_context.replaced(stands_for_tracer, _active_trace() is None),
            ):
                return self._function.run_as_python(args, kwargs)
        cache = self._cache
        try:
            for variant in cache.recent:
                if inputs := variant.recognise(args, kwargs):
                    buffers, arrays, home = inputs
                    device = self._pinned or unpinned_device(home)
                    shortcut = (
                        settings.current,
                        _precision_blocks(),
                        _semantics(),
                        device,
                        numerics(),
                    )
                    if program := variant.shortcuts.get(shortcut):
                        if program.watch and program.watch.first_change() is not None:
                            break
                        cache.hits += 1
                        return program.launch(buffers, arrays, device)
            return self._call_unrecognised(args, kwargs)
        except NpujitError as error:
            error.source = error.source or trace_context.calling_line()
            raise

    def _call_unrecognised(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        call, (buffers, arrays) = self._function.inspect(args, kwargs, keeps_parts=True)
        sharded: list[Any] = [*filter(is_sharded, buffers)]
        device = choose_device(self._pin(), arrays or sharded[:1])
        program = self._loaded(call, buffers, arrays, device)
        if sharded and isinstance(program, Program | SegmentedProgram):
            wholes = {id(x): x.gathered(device) for x in sharded}
            gathered = Buffers(wholes[id(x)].buffer if id(x) in wholes else x for x in buffers)
            vars(gathered).update(vars(buffers))
            buffers, arrays = gathered, [*arrays, *wholes.values()]
        if settings.current.debugs_nans:
            return self._launch_checking_nans(program, call, buffers, arrays, device)
        return program.launch(buffers, arrays, device)

    def _launch_checking_nans(
        self, program: AnyProgram, call: Call, buffers: Any, arrays: Any, device: Device
    ) -> Any:
        from npujit.lowering.pipeline import Lowering  # A warm start imports neither of these.
        from npujit.tracing import nans

        transfer.block_until_ready(arrays)
        before = tuple(np.array(buffer) for buffer in buffers)
        results = program.launch(buffers, arrays, device)
        pairs = zip(buffers, before, strict=True)
        written = [new for new, old in pairs if not nans.has_nan([old])]
        if nans.has_nan([*tree.leaves(results), *written]):
            graph, *_ = static_graph(self._function, call, before, keeps_written=True)
            under_policy = Lowering.assign(graph, self._options(device))
            nans.explain(f"{self._function.name}()", [under_policy, graph], before)
        return results

    def prepare(self, /, *args: Any, **kwargs: Any) -> None:
        """Finds or compiles the program of a call, and loads it. It runs nothing."""
        call, (buffers, arrays) = self._function.inspect(args, kwargs)
        self._loaded(call, buffers, arrays, choose_device(self._pin(), arrays))

    def _loaded(self, call: Call, buffers: Any, arrays: Any, device: Device) -> AnyProgram:
        shortcut = settings.current, _precision_blocks(), _semantics(), device, numerics()
        variant = self._cache.find(call)
        program = variant.shortcuts.get(shortcut) if variant else None
        if program and program.is_current():
            self._cache.hits += 1
        else:
            stages = Stages(self._function, call, self._options(device), buffers)

            def offer_to_tuner() -> None:
                if stages.options.aoe and stages.traced.stops:
                    warn(f"{self._function.name} is not tuned, since its sizes depend on its data.")
                elif stages.options.aoe and stages.traced.has_mesh:
                    warn(f"{self._function.name} is not tuned, since it runs on several devices.")
                elif stages.options.aoe:
                    from npujit.dispatch import aoe  # It imports the whole pipeline.

                    transfer.block_until_ready(arrays)
                    name, graph = self._function.name, stages.traced.graph
                    inputs = [*map(np.asarray, buffers)]
                    aoe.before_compiling(TracedCall(name, graph, inputs, stages.options, device))

            program = self._compile(stages, offer_to_tuner)
            program.load_onto(device)
            if not settings.current.debugs_nans:  # A shortcut would pass the check by.
                self._cache.add_shortcut(call, shortcut, program)
        return program

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Traces and lowers for these arguments, or `ShapeDtypeStruct`s, and runs nothing."""
        call, (buffers, arrays) = self._function.inspect_types(args, kwargs)
        device = choose_device(self._pin(), arrays)
        stages, chip = Stages(self._function, call, self._options(device), buffers), device.chip

        def compile() -> Compiled:
            watch = stages.traced.conditions.watch
            is_stale = watch and watch.first_change() is not None  # The cache has today's values.
            program = self._build(stages) if is_stale else self._compile(stages)
            return Compiled(stages, program, chip, self._pinned)

        return Lowered(stages.lowering(), compile, stages.traced.conditions.guards)

    def is_built(self, /, *args: Any, **kwargs: Any) -> bool:
        """Returns whether a call would find its program in memory or in the disk cache."""
        call, (_, arrays) = self._function.inspect(args, kwargs)
        options = self._options(choose_device(self._pin(), arrays))
        return self._cache.is_built(Stages(self._function, call, options))

    def trace(self, /, *args: Any, **kwargs: Any) -> TracedCall:
        call, (buffers, arrays) = self._function.inspect(args, kwargs)
        transfer.block_until_ready(arrays)
        device = choose_device(self._pin(), arrays)
        graph, checks, on_mesh = static_graph(self._function, call, buffers)
        return TracedCall(
            self._function.name, graph, (*buffers,), self._options(device), device, checks, on_mesh
        )

    def cache_info(self) -> CacheInfo:
        return self._cache.info()

    def clear_cache(self) -> None:
        self._cache.clear()

    @property
    def overlay(self) -> Overlay:
        return self._overlay

    @property
    def device(self) -> DeviceLike | None:
        return self._device

    @property
    def dynamic_shapes(self) -> Any:
        shapes = self._function.dynamic_shapes
        return shapes and shapes.entries

    def with_overlay(self, overlay: Overlay) -> Jitted:
        """Returns the same function with this policy in place of its own."""
        return Jitted(self._function, overlay, self._device)

    def _pin(self) -> Device | None:
        self._pinned = None if self._device is None else devices.resolve(self._device)
        return self._pinned

    def _inner_block(self) -> Overlay:
        """Returns what its ops keep of its settings, when they are traced into another function."""
        if (device := self._pin()) is None:
            return self._overlay
        return dataclasses.replace(self._overlay, device=str(device), device_chip=device.chip)

    def _options(self, device: Device) -> Options:
        return settings.resolve(settings.current, (*_precision_blocks(), self._overlay), device)

    def _build(self, stages: Stages) -> AnyProgram:
        compile = functools.partial(self._function.compile, stages)
        program = Program.compiled(self._function.name, compile)
        if program is None and stages.is_traced and stages.traced.has_mesh:
            from npujit.dispatch.mesh_program import MeshProgram  # It imports the ops.

            return MeshProgram(stages)
        return program or SegmentedProgram(stages, self._cache.note_late_build)

    def _compile(self, stages: Stages, before: Callable[[], None] = lambda: None) -> AnyProgram:
        def build() -> AnyProgram:
            before()
            return self._build(stages)

        program, is_new = self._cache.program(stages, build)
        if is_new and (reported := self._function.as_reported(stages.concrete_call)):
            self._note_miss(reported, program)
        return program

    def _note_miss(self, call: Call, program: AnyProgram) -> None:
        self._cache.recompiles.note(call, program.causes if program.is_sized else None)
        if program.was_compiled and settings.current.compiles_online is False:
            types = ", ".join(str(each.type) for each in call.signatures)
            warn(
                f"{program.name} had to be compiled for ({types}), although op_compile(False) "
                "prefers code that is already built. Run it once beforehand to fill the disk "
                "cache, or declare batch sizes."
            )

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """An instance that is neither a pytree nor static is captured, like a global."""
        if instance is None:
            return self
        if id(instance) not in self._methods:
            statics = self._function.statics
            if (statics and statics.includes(0)) or _is_container(instance):
                return _BoundMethod(self, instance, instance)
            self._methods.setdefault(id(instance), self._capturing(instance))
        return _BoundMethod(self._methods[id(instance)], instance, None)

    def _capturing(self, instance: object) -> Jitted:
        """Returns a method's own `Jitted`. It holds `instance` weakly, and goes with it."""
        try:
            weakref.finalize(instance, self._methods.pop, id(instance), None)
        except TypeError:
            raise ArgumentTypeError(
                f"To have a jitted method, {type(instance).__name__} needs '__weakref__' "
                "in its __slots__, or must be registered as a pytree."
            ) from None
        reference, python = weakref.ref(instance), self._function.python
        method = functools.wraps(python)(lambda _, /, *a, **k: python(reference(), *a, **k))
        statics, dynamic_shapes = self._function.statics, self._function.dynamic_shapes
        function = Function(method, statics, dynamic_shapes, is_users=True)
        return Jitted(function, self._overlay, self._device)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function goes by its name, as it would undecorated."""
        name = getattr(self, "__qualname__", "")
        named: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            named = getattr(named, part, None)
        return name if named is self else (Jitted, (self._function, self._overlay, self._device))

    def __repr__(self) -> str:
        return f"<jitted function {self._function.name}>"


def _is_container(value: object) -> bool:
    return tree.structure(value, lambda inner: inner is not value).container is not None


class _BoundMethod(Staged):
    def __init__(self, jitted: Jitted, instance: object, first_argument: object) -> None:
        self.__self__, self.__doc__, self.__name__ = instance, jitted.__doc__, jitted._function.name
        self._jitted, self._first_argument = jitted, first_argument
        self.overlay, self.device = jitted.overlay, jitted.device

    def with_overlay(self, overlay: Overlay) -> _BoundMethod:
        return _BoundMethod(self._jitted.with_overlay(overlay), self.__self__, self._first_argument)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jitted(self._first_argument, *args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        return self._jitted.lower(self._first_argument, *args, **kwargs)

    def trace(self, /, *args: Any, **kwargs: Any) -> TracedCall:
        return self._jitted.trace(self._first_argument, *args, **kwargs)

    def cache_info(self) -> CacheInfo:
        return self._jitted.cache_info()

    def clear_cache(self) -> None:
        self._jitted.clear_cache()

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__self__, self.__name__)


@overload
def jit(
    fn: Callable[..., Any],
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    dynamic_shapes: Any = None,
    policy: Policy | str | None = None,
    device: DeviceLike | None = None,
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
) -> Jitted: ...


@overload
def jit(
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    dynamic_shapes: Any = None,
    policy: Policy | str | None = None,
    device: DeviceLike | None = None,
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    dynamic_shapes: Any = None,
    policy: Policy | str | None = None,
    device: DeviceLike | None = None,
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
) -> Any:
    """Compiles `fn` to native code, for each combination of argument types that it is called with.

    What `fn` captures becomes a constant, and a change to it compiles `fn` again. With
    `dynamic_shapes=("b, n, _", None)`, one program serves all sizes of the axes that have names.
    Donating an argument allows a call to reuse its memory. None does, so the argument stays valid.
    """

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            raise ArgumentTypeError(f"jit takes a function, not {type(function).__name__}.")
        has_statics = static_argnums not in ((), None) or bool(static_argnames)
        statics = Statics(function, static_argnums, static_argnames) if has_statics else None
        if donate_argnums not in ((), None) or donate_argnames:
            Statics(function, donate_argnums, donate_argnames)  # It checks that they exist.
        shapes = None if dynamic_shapes is None else DynamicShapes(dynamic_shapes, function)
        return Jitted(
            Function(function, statics, shapes, is_users=True), Overlay.of(policy), device
        )

    return decorate if fn is None else decorate(fn)


def disable_jit(disable: bool = True) -> contextlib.AbstractContextManager[None]:
    """In the block, jitted functions run op by op on NumPy, where no precision policy applies."""
    return trace_context.replaced(is_jit_disabled, disable)
