"""`jax.config`. An option and its value come in, and npujit's settings change to match."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from npujit import settings
from npujit.runtime.base.errors import ArgumentError
from npujit.tracing import semantics, trace_context
from npujit.tracing.arguments import choice
from npujit.tracing.nans import debug_nans
from npujit.tracing.semantics import in_force

# These steer XLA's back ends, caches, logs and checks of itself. None of those exists here.
_OF_XLA = {
    "jax_compilation_cache_dir": None,
    "jax_enable_checks": False,
    "jax_explain_cache_misses": False,
    "jax_log_compiles": False,
    "jax_persistent_cache_min_compile_time_secs": 1.0,
    "jax_persistent_cache_min_entry_size_bytes": 0,
    "jax_platform_name": "",
    "jax_platforms": None,
    "jax_traceback_filtering": "auto",
}
# npujit has only these values, for the reasons given.
_FIXED = {
    "jax_check_tracer_leaks": (False, "A leaked tracer always raises here, where it is used"),
    "jax_default_prng_impl": ("threefry2x32", "It has no other generator"),
    "jax_threefry_partitionable": (True, "It has no other stream of random bits"),
}
# Each of these is a field of the semantics.
_FIELDS = {
    "jax_default_matmul_precision": "precision",
    "jax_numpy_dtype_promotion": "dtype_promotion",
    "jax_numpy_rank_promotion": "rank_promotion",
}
_CHOICES = {
    "jax_numpy_dtype_promotion": ("standard", "strict"),
    "jax_numpy_rank_promotion": ("allow", "warn", "raise"),
}
_TRUE = ("1", "on", "t", "true", "y", "yes")

_Block = contextlib.AbstractContextManager[None]


def _check(name: str, value: Any) -> None:
    if name in _CHOICES:
        choice("jax.config", name, value, _CHOICES[name])
    if name in _FIXED and value != _FIXED[name][0]:
        only, reason = _FIXED[name]
        raise ArgumentError(f"npujit stands in for JAX here, and needs {name}={only!r}. {reason}.")


@contextlib.contextmanager
def _with_fields(**fields: Any) -> Iterator[None]:
    """The other fields are read on entry, which for a decorator is at each call."""
    with trace_context.replaced(semantics.block, dataclasses.replace(in_force(), **fields)):
        yield


def _with_option(name: str, new_val: Any) -> _Block:
    _check(name, new_val)
    return _with_fields(**{_FIELDS[name]: new_val})


default_matmul_precision = functools.partial(_with_option, "jax_default_matmul_precision")
numpy_dtype_promotion = functools.partial(_with_option, "jax_numpy_dtype_promotion")
numpy_rank_promotion = functools.partial(_with_option, "jax_numpy_rank_promotion")


def enable_x64(new_val: bool = True) -> _Block:
    return _with_fields(bits=64 if new_val else 32)


def check_tracer_leaks(new_val: bool = True) -> _Block:
    _check("jax_check_tracer_leaks", new_val)
    return contextlib.nullcontext()


def log_compiles(new_val: bool = True) -> _Block:
    """The log would be XLA's."""
    return contextlib.nullcontext()


class _Config:
    # `config.jax_enable_x64 = True` must fail, as it does in JAX, since it would change nothing.
    __slots__ = ("_debugging", "_setters", "_values")

    def __init__(self) -> None:
        self._values: dict[str, Any] = {**_OF_XLA}
        self._debugging = contextlib.ExitStack()
        self._setters: dict[str, Callable[[Any], object]] = {
            "jax_enable_x64": lambda on: semantics.change_for_process(bits=64 if on else 32),
            "jax_disable_jit": trace_context.is_jit_disabled.set,
            "jax_debug_nans": self._debug_nans,
        }

    def _debug_nans(self, is_on: bool) -> None:
        self._debugging.close()
        if is_on:
            self._debugging.enter_context(debug_nans())

    def update(self, name: str, val: Any) -> None:
        _check(name, val)
        if name in _FIELDS:
            semantics.change_for_process(**{_FIELDS[name]: val})
        elif name in self._setters:
            self._setters[name](val)
        elif name in _OF_XLA:
            self._values[name] = val
        else:
            self.read(name)

    @property
    def x64_enabled(self) -> bool:
        return in_force().bits == 64

    def __getattr__(self, name: str) -> Any:
        return self.read(name)

    def read(self, name: str) -> Any:
        values = {
            **({} if name.startswith("_") else self._values),
            **{option: only for option, (only, _) in _FIXED.items()},
            **{option: getattr(in_force(), field) for option, field in _FIELDS.items()},
            "jax_enable_x64": self.x64_enabled,
            "jax_disable_jit": trace_context.is_jit_disabled.get(),
            "jax_debug_nans": settings.current.debugs_nans,
        }
        if name not in values:
            raise AttributeError(
                f"npujit stands in for JAX here, and has no option {name}. It has: "
                f"{', '.join(sorted(values))}."
            )
        return values[name]

    def parse_flags_with_absl(self) -> None:
        """npujit's options are no flags, so there is nothing to parse."""

    config_with_absl = parse_flags_with_absl

    def read_environment(self) -> None:
        for name in (*self._setters, *_FIELDS, *_FIXED):
            if text := os.environ.get(name.upper()):
                is_flag = isinstance(self.read(name), bool)
                self.update(name, text.lower() in _TRUE if is_flag else text)


config = _Config()
