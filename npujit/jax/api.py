"""The names at the top of `jax` that npujit lacks, or gives another signature."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from npujit import transforms, tree
from npujit.dispatch.jit import Jitted
from npujit.dispatch.jit import jit as own_jit
from npujit.jax.config import (
    check_tracer_leaks,
    config,
    default_matmul_precision,
    enable_x64,
    log_compiles,
    numpy_dtype_promotion,
    numpy_rank_promotion,
)
from npujit.jax.keys import mapping_keys
from npujit.jax.types import Array, float0, typeof
from npujit.runtime import devices as own_devices
from npujit.runtime.devices import Device
from npujit.runtime.stream import synchronize
from npujit.tracing.arguments import choice
from npujit.tracing.trace_context import scope
from npujit.transforms.checkpointing import closure_convert

__all__ = [
    "Array", "__version__", "__version_info__", "check_tracer_leaks", "checking_leaks",
    "checkpoint", "checkpoint_policies", "closure_convert", "config", "custom_gradient",
    "custom_jvp", "custom_vjp", "default_backend", "default_device", "default_matmul_precision",
    "device_count", "devices", "effects_barrier", "enable_x64", "ensure_compile_time_eval",
    "float0", "jacobian", "jit", "local_device_count", "local_devices", "log_compiles",
    "make_jaxpr", "named_call", "numpy_dtype_promotion", "numpy_rank_promotion", "process_count",
    "process_index", "remat", "typeof", "vmap",
]  # fmt: skip

__version_info__ = (0, 10, 2)  # the release of JAX whose interface is followed
__version__ = ".".join(map(str, __version_info__))

jacobian = transforms.jacrev
effects_barrier = synchronize
checking_leaks = check_tracer_leaks
# What depends on constants alone has a value that Python can read, in any trace.
ensure_compile_time_eval = contextlib.nullcontext


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: Any = None,
    static_argnames: Any = None,
    donate_argnums: Any = None,
    donate_argnames: Any = None,
    keep_unused: bool = False,
    device: Any = None,
    backend: str | None = None,
    inline: bool = False,
    compiler_options: None = None,
) -> Any:
    """An inner function is always inlined, and an unused argument always kept."""
    choice("jit", "in_shardings", tree.leaves(in_shardings) or None, [None])
    choice("jit", "out_shardings", tree.leaves(out_shardings) or None, [None])
    choice("jit", "compiler_options", compiler_options or None, [None])
    decorate = own_jit(
        static_argnums=() if static_argnums is None else static_argnums,
        static_argnames=static_argnames or (),
        donate_argnums=() if donate_argnums is None else donate_argnums,
        donate_argnames=donate_argnames or (),
        device=device or backend,
    )
    return decorate if fun is None else decorate(fun)


def vmap(
    fun: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Any = None,
    axis_size: int | None = None,
    spmd_axis_name: None = None,
) -> Callable[..., Any]:
    choice("vmap", "spmd_axis_name", spmd_axis_name, [None])

    def transform(function: Callable[..., Any]) -> Callable[..., Any]:
        return transforms.vmap(function, in_axes, out_axes, axis_name, axis_size=axis_size)

    is_from_end = any(type(axis) is int and axis < 0 for axis in tree.leaves((in_axes, out_axes)))
    return mapping_keys(transform, fun) if is_from_end else transform(fun)


class checkpoint_policies:
    """Of JAX's policies, only the first keeps any inner value here."""

    everything_saveable = "everything"
    nothing_saveable = dots_saveable = checkpoint_dots = "nothing"
    dots_with_no_batch_dims_saveable = checkpoint_dots_with_no_batch_dims = "nothing"


def checkpoint(
    fun: Callable[..., Any] | None = None,
    *,
    prevent_cse: Any = True,
    policy: Any = None,
    static_argnums: int | Sequence[int] = (),
) -> Any:
    """The first two options only trade memory for time, and change no result."""
    if fun is None:
        return functools.partial(checkpoint, policy=policy, static_argnums=static_argnums)
    if policy == checkpoint_policies.everything_saveable:
        return fun
    return transforms.checkpoint(fun, static_argnums=static_argnums)


remat = checkpoint


def _nondiff(fun: Callable[..., Any], numbers: Sequence[int], names: Sequence[str]) -> list[int]:
    parameters = [*inspect.signature(fun).parameters] if names else []
    return [*numbers, *map(parameters.index, names)]


class custom_vjp(transforms.custom_vjp):
    def __init__(
        self,
        fun: Callable[..., Any],
        nondiff_argnums: Sequence[int] = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        super().__init__(fun, _nondiff(fun, nondiff_argnums, nondiff_argnames))

    def defvjp(
        self,
        fwd: Callable[..., Any],
        bwd: Callable[..., Any],
        symbolic_zeros: bool = False,
        optimize_remat: bool = False,
    ) -> None:
        """With `symbolic_zeros`, `fwd` is told that every argument may be perturbed."""

        @functools.wraps(fwd, updated=())
        def of_primals(*args: Any) -> Any:
            wrap = functools.partial(tree.map, CustomVJPPrimal)
            return fwd(*(x if n in self.nondiff_argnums else wrap(x) for n, x in enumerate(args)))

        super().defvjp(of_primals if symbolic_zeros else fwd, bwd)


class CustomVJPPrimal:
    perturbed = True

    def __init__(self, value: Any) -> None:
        self.value = value


class custom_jvp(transforms.custom_jvp):
    def __init__(
        self,
        fun: Callable[..., Any],
        nondiff_argnums: Sequence[int] = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        super().__init__(fun, _nondiff(fun, nondiff_argnums, nondiff_argnames))

    def defjvp(self, jvp: Callable[..., Any], symbolic_zeros: bool = False) -> Callable[..., Any]:
        """`symbolic_zeros` allows a rule to be given them. It is always given arrays."""
        return super().defjvp(jvp)

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Each argument has a rule `jvp(tangent, result, *args)`, or None."""

        def rule(primals: Any, tangents: Any) -> tuple[Any, Any]:
            result = self(*primals)
            pairs = zip(jvps, tangents, strict=True)
            parts = [jvp(tangent, result, *primals) for jvp, tangent in pairs if jvp]
            return result, tree.map(lambda *xs: sum(xs), *parts)

        self.defjvp(rule)


def custom_gradient(fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun` returns its result and a function from that one's cotangent to the arguments'."""
    function = custom_vjp(lambda *args: fun(*args)[0])

    def backward(args: tuple[Any, ...], cotangent: Any) -> Any:
        given = fun(*args)[1](cotangent)
        return given if isinstance(given, tuple | list) else (given,)

    function.defvjp(lambda *args: (fun(*args)[0], args), backward)
    return function


def named_call(fun: Callable[..., Any], *, name: str | None = None) -> Callable[..., Any]:
    return scope(name or fun.__name__)(fun)


def make_jaxpr(fun: Callable[..., Any], static_argnums: Any = ()) -> Callable[..., str]:
    """Makes a function that returns the traced graph as text, which is no jaxpr."""
    jitted: Jitted = jit(fun, static_argnums=static_argnums)
    return lambda *args, **kwargs: jitted.lower(*args, **kwargs).as_text("traced")


def devices(backend: str | None = None) -> list[Device]:
    return own_devices.devices(backend or default_backend())


def local_devices(process_index: int | None = None, backend: str | None = None) -> list[Device]:
    return devices(backend)


def device_count(backend: str | None = None) -> int:
    return len(devices(backend))


local_device_count = device_count


def default_backend() -> str:
    return own_devices.default_device().kind


def default_device(device: Any) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if device is None else own_devices.on_device(device)


def process_count(backend: str | None = None) -> int:
    return 1


def process_index(backend: str | None = None) -> int:
    return 0
