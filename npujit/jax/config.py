"""`jax.config`. An option and its value come in, and npujit's settings change to match."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable
from typing import Any

from npujit.runtime.base.errors import ArgumentError
from npujit.tracing import semantics, trace_context
from npujit.tracing.nans import debug_nans
from npujit.tracing.semantics import in_force

# These steer XLA's own back ends, caches, logs and stricter checks. No result depends on them.
_OF_XLA = {
    "jax_check_tracer_leaks": False,
    "jax_compilation_cache_dir": None,
    "jax_enable_checks": False,
    "jax_explain_cache_misses": False,
    "jax_log_compiles": False,
    "jax_numpy_dtype_promotion": "standard",
    "jax_numpy_rank_promotion": "allow",
    "jax_persistent_cache_min_compile_time_secs": 1.0,
    "jax_persistent_cache_min_entry_size_bytes": 0,
    "jax_platform_name": "",
    "jax_platforms": None,
    "jax_traceback_filtering": "auto",
}
# npujit has only these values.
_FIXED = {"jax_default_prng_impl": "threefry2x32", "jax_threefry_partitionable": True}
_TRUE = ("1", "on", "t", "true", "y", "yes")


def _with_fields(**fields: Any) -> contextlib.AbstractContextManager[None]:
    return trace_context.replaced(semantics.block, dataclasses.replace(in_force(), **fields))


def enable_x64(new_val: bool = True) -> contextlib.AbstractContextManager[None]:
    return _with_fields(bits=64 if new_val else 32)


def default_matmul_precision(new_val: str | None) -> contextlib.AbstractContextManager[None]:
    return _with_fields(precision=new_val)


def without_effect(new_val: Any = True) -> contextlib.AbstractContextManager[None]:
    """Stands for the block of an option of XLA's."""
    return contextlib.nullcontext()


class _Config:
    def __init__(self) -> None:
        self._values: dict[str, Any] = {**_OF_XLA, **_FIXED, "jax_debug_nans": False}
        self._debugging = contextlib.ExitStack()
        self._setters: dict[str, Callable[[Any], object]] = {
            "jax_enable_x64": lambda on: semantics.change_for_process(bits=64 if on else 32),
            "jax_default_matmul_precision": lambda name: semantics.change_for_process(
                precision=name
            ),
            "jax_disable_jit": trace_context.is_jit_disabled.set,
            "jax_debug_nans": self._debug_nans,
        }

    def _debug_nans(self, is_on: bool) -> None:
        self._debugging.close()
        if is_on:
            self._debugging.enter_context(debug_nans())

    def update(self, name: str, val: Any) -> None:
        if name in _FIXED and val != _FIXED[name]:
            raise ArgumentError(
                f"npujit stands in for JAX here, and needs {name}={_FIXED[name]!r}."
            )
        if name in self._setters:
            self._setters[name](val)
        else:
            getattr(self, name)
        self._values[name] = val

    def read(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        values = self.__dict__.get("_values", {}) | {
            "jax_enable_x64": in_force().bits == 64,
            "x64_enabled": in_force().bits == 64,
            "jax_default_matmul_precision": in_force().precision,
            "jax_disable_jit": trace_context.is_jit_disabled.get(),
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
        for name in self._setters:
            if text := os.environ.get(name.upper()):
                self.update(name, text if "precision" in name else text.lower() in _TRUE)


config = _Config()
