"""`jit`, and its cache of programs."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, overload

import cachetools
import numpy as np

from npujit import tree
from npujit.dispatch import arguments as arguments_of
from npujit.dispatch import settings
from npujit.dispatch.arguments import Arguments, Statics, static_key
from npujit.dispatch.launch import choose_device, launch
from npujit.dispatch.lowered import Lowered, Program
from npujit.lowering import pipeline
from npujit.lowering.options import Options
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime import memory
from npujit.runtime.devices import Device, DeviceLike
from npujit.runtime.errors import ArgumentTypeError, NpujitError
from npujit.runtime.native import object_cache
from npujit.tracing import promotion, surroundings
from npujit.tracing.bind import Operand, tensor, trace_function
from npujit.tracing.surroundings import precision_blocks
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import active_trace

MOST_PROGRAMS = 256  # for one function; the least recently compiled is dropped

_is_disabled = contextvars.ContextVar("npujit_disabled", default=False)
_functions: weakref.WeakSet[Jitted] = weakref.WeakSet()


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    compiles: int  # programs for which LLVM ran
    currsize: int


class _Call(NamedTuple):
    arguments: Arguments
    static: dict[Any, Any]  # by position or name
    key: Hashable  # equal for calls that trace alike


class Jitted:
    """A function that is compiled for each combination of argument types and settings it meets."""

    def __init__(
        self,
        function: Callable[..., Any],
        statics: Statics | None,
        overlay: Overlay,
        device: DeviceLike | None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._statics, self._device = function, statics, device
        self._name = getattr(function, "__name__", type(function).__name__)
        self._overlay = overlay
        self._methods: dict[int, Jitted] = {}
        self._lock = threading.RLock()
        self.clear_cache()
        _functions.add(self)

    def clear_cache(self) -> None:
        self._programs: cachetools.FIFOCache[Hashable, Program] = cachetools.FIFOCache(
            MOST_PROGRAMS
        )
        # In front of `_programs`, keyed on what is quick to hash and needs no resolving.
        self._shortcuts: dict[Hashable, Program] = {}
        self._hits = self._misses = self._compiles = 0

    def cache_info(self) -> CacheInfo:
        return CacheInfo(self._hits, self._misses, self._compiles, len(self._programs))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if active_trace.get() is not None or _is_disabled.get():
            return self._run_as_python(args, kwargs)
        try:
            call = self._prepare(args, kwargs)
            device = choose_device(self._device, call.arguments.arrays)
            shortcut = call.key, settings.current, precision_blocks.get(), device
            if program := self._shortcuts.get(shortcut):
                self._hits += 1
            else:
                program = self._program(call, device, shortcut)
            return program.result_structure.unflatten(
                launch(program.executable, call.arguments, device)
            )
        except NpujitError as error:
            error.source = error.source or surroundings.calling_line()
            raise

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """An instance that is neither a pytree nor static is captured, like a global."""
        if instance is None:
            return self
        jitted = self._for_instance(instance)
        return _BoundMethod(jitted, instance, instance if jitted is self else None)

    def _for_instance(self, instance: object) -> Jitted:
        if tree.structure(instance) != tree.LEAF or (self._statics and self._statics.includes(0)):
            return self
        with self._lock:
            if id(instance) not in self._methods:
                try:
                    weakref.finalize(instance, self._methods.pop, id(instance), None)
                except TypeError:
                    raise ArgumentTypeError(
                        f"To have a jitted method, {type(instance).__name__} needs '__weakref__' "
                        "in its __slots__, or must be registered as a pytree."
                    ) from None
                reference, function = weakref.ref(instance), self._function
                method = functools.wraps(function)(
                    lambda _, *a, **k: function(reference(), *a, **k)
                )
                self._methods[id(instance)] = Jitted(
                    method, self._statics, self._overlay, self._device
                )
            return self._methods[id(instance)]

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function goes by its name, as it would undecorated."""
        module: Any = sys.modules.get(self.__module__)
        name = getattr(self, "__qualname__", "")
        if (
            functools.reduce(
                lambda owner, part: getattr(owner, part, None), name.split("."), module
            )
            is self
        ):
            return name
        device = str(self._device) if isinstance(self._device, Device) else self._device
        return Jitted, (self._function, self._statics, self._overlay, device)

    def __repr__(self) -> str:
        return f"<jitted function {self._name}>"

    def lower(self, *args: Any, **kwargs: Any) -> Lowered:
        """Traces and lowers for these arguments, without running anything."""
        call = self._prepare(args, kwargs)
        options = self._options(choose_device(self._device, call.arguments.arrays))
        lowering, result_structure = self._lower(call, options)

        def compile() -> Callable[..., Any]:
            with self._lock:
                program = self._compile(call, lowering, result_structure)
            return functools.partial(self._run_exactly, program, call, options)

        return Lowered(lowering, compile)

    def _run_exactly(
        self, program: Program, lowered: _Call, options: Options, /, *args: Any, **kwargs: Any
    ) -> Any:
        call = self._prepare(args, kwargs)
        device = choose_device(self._device, call.arguments.arrays)
        if call.key != lowered.key or device.chip != options.chip:
            expected, found = (
                ", ".join(str(s.type) for s in c.arguments.signatures()) for c in (lowered, call)
            )
            raise ArgumentTypeError(
                f"{self._name} was compiled for ({expected}) on {options.chip.name} and called "
                f"with ({found}) on {device.chip.name}. Types, nesting and static arguments must "
                "be the same; call the jitted function itself for others."
            )
        return program.result_structure.unflatten(
            launch(program.executable, call.arguments, device)
        )

    def _run_as_python(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Inside another trace, which takes in its ops, or eagerly under `disable_jit`."""

        def as_tensor(leaf: Any) -> Any:
            return tensor(leaf) if isinstance(leaf, np.ndarray) else leaf

        static: dict[Any, Any] = {}
        if self._statics:
            args, kwargs, static = self._statics.split(args, kwargs)
        with surroundings.pushed(precision_blocks, self._overlay):
            args, kwargs = tree.map(as_tensor, (args, kwargs))
            return self._invoke(args, kwargs, static)

    def _invoke(self, args: Sequence[Any], kwargs: dict[str, Any], static: dict[Any, Any]) -> Any:
        args = [static.get(number, value) for number, value in enumerate(args)]
        return self._function(*args, **{name: static.get(name, v) for name, v in kwargs.items()})

    def _prepare(self, args: Sequence[Any], kwargs: dict[str, Any]) -> _Call:
        if self._statics is None:
            arguments = arguments_of.gather(args, kwargs)
            return _Call(arguments, {}, arguments[:2])
        args, kwargs, static = self._statics.split(args, kwargs)
        arguments = arguments_of.gather(args, kwargs)
        return _Call(arguments, static, (arguments[:2], *map(static_key, static.values())))

    def _options(self, device: Device) -> Options:
        return settings.resolve(settings.current, (*precision_blocks.get(), self._overlay), device)

    def _program(self, call: _Call, device: Device, shortcut: Hashable) -> Program:
        options = self._options(device)
        with self._lock:
            if program := self._programs.get((call.key, options)):
                self._hits += 1
            else:
                self._misses += 1
                program = self._compile(call, *self._lower(call, options))
            if len(self._shortcuts) >= 8 * MOST_PROGRAMS:
                self._shortcuts.clear()
            self._shortcuts[shortcut] = program
            return program

    def _lower(self, call: _Call, options: Options) -> tuple[pipeline.Lowering, tree.TreeDef]:
        result_structure = tree.LEAF

        def flat(*tracers: Tensor) -> list[Operand]:
            nonlocal result_structure
            results, result_structure = tree.flatten(
                self._invoke(*call.arguments.unflatten(tracers), call.static)
            )
            return [self._as_result(result) for result in results]

        with contextlib.ExitStack() as outside:  # what surrounds the call is no part of the graph
            for stack in surroundings.STACKS:
                outside.enter_context(surroundings.replaced(stack, ()))
            outside.enter_context(surroundings.replaced(active_trace, None))
            graph, _ = trace_function(flat, call.arguments.signatures(), self._name)
        return pipeline.Lowering(graph, options), result_structure

    def _as_result(self, result: Any) -> Operand:
        if not isinstance(result, Tensor | int | float) and not hasattr(result, "__array__"):
            raise ArgumentTypeError(
                f"{self._name}() returned a {type(result).__name__}. A jitted function returns "
                "arrays, numbers, and tuples, lists, dicts or registered pytrees of them."
            )
        return promotion.operand(result)

    def _compile(
        self, call: _Call, lowering: pipeline.Lowering, structure: tree.TreeDef
    ) -> Program:
        executable, was_compiled = lowering.executable()
        self._compiles += was_compiled
        if len(self._programs) == MOST_PROGRAMS:
            self._shortcuts.clear()
        program = self._programs[call.key, lowering.options] = Program(executable, structure)
        return program


class _BoundMethod:
    def __init__(self, jitted: Jitted, instance: object, first_argument: object) -> None:
        self.__self__, self.__doc__, self.__name__ = instance, jitted.__doc__, jitted._name
        self._call = functools.partial(jitted, first_argument)
        self.lower = functools.partial(jitted.lower, first_argument)
        self.cache_info = jitted.cache_info

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)


@overload
def jit(
    fn: Callable[..., Any],
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    policy: Policy | str | None = None,
    device: DeviceLike | None = None,
) -> Jitted: ...


@overload
def jit(
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    policy: Policy | str | None = None,
    device: DeviceLike | None = None,
) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    policy: Policy | str | None = None,
    device: DeviceLike | None = None,
) -> Any:
    """Compiles `fn` to native code, for each combination of argument types that it is called with.

    Arrays that `fn` closes over are read once, when it is traced, and become constants.
    """

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            raise ArgumentTypeError(f"jit takes a function, not {type(function).__name__}.")
        has_statics = static_argnums not in ((), None) or bool(static_argnames)
        statics = Statics(function, static_argnums, static_argnames) if has_statics else None
        return Jitted(function, statics, Overlay.of(policy), device)

    return decorate if fn is None else decorate(fn)


def disable_jit(disable: bool = True) -> contextlib.AbstractContextManager[None]:
    """In the block, jitted functions run op by op on NumPy, where no precision policy applies."""
    return surroundings.replaced(_is_disabled, disable)


def clear_caches() -> None:
    """Drops all compiled programs and idle memory. The disk cache stays."""
    for function in list(_functions):
        function.clear_cache()
    pipeline.clear_caches()
    object_cache.forget_recent()
    memory.release_idle()
