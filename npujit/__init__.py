"""A JAX-like compiler for a CPU-emulated Ascend NPU."""

import importlib
import os
import sys
from typing import TYPE_CHECKING

if sys.platform == "win32" or not hasattr(os, "register_at_fork"):
    raise ImportError(
        "npujit runs on Linux, and is untested on macOS. It needs POSIX threads and fork, which "
        "this system lacks. On Windows, install it inside WSL 2 or a Linux container."
    )

from npujit.runtime.base import collector as _collector

# From now on `fork` waits for the imports below, which a child could never finish.
from npujit.runtime.base import locks as _locks  # noqa: F401

__version__ = "0.1.0"

# Each public name is imported at its first use, so that a process pays only for what it calls.
_MODULES = (
    *("acl", "debug", "device_context", "errors", "lax", "mstx", "nn", "numpy", "onnx", "random"),
    *("sharding", "testing", "tree", "tree_util"),
)
_NAMES_BY_MODULE = {
    "analysis": ("Benchmark", "PrecisionReport", "benchmark", "find_policy", "precision_report"),
    "analysis.check": ("ChipCheck", "check"),
    "dispatch.cache": ("clear_caches",),
    "dispatch.jit": ("disable_jit", "jit"),
    "dispatch.transfer": ("block_until_ready", "device_get", "device_put"),
    "inference.exporting": ("export",),
    "inference.loading": ("load",),
    "inference.model": ("Model",),
    "inference.offline.arrays": ("infer",),
    "inference.pytorch": ("from_torch",),
    "jax.installing": ("install_as_jax",),
    "lowering.precision.policy": ("Policy",),
    "quantisation.api": ("quantize",),
    "runtime.devices": ("Device", "default_device", "devices", "on_device", "set_device"),
    "runtime.profiler.profile": ("profile",),
    "runtime.stream": ("Event", "Stream", "synchronize"),
    "sharding": ("Mesh", "NamedSharding", "P", "make_mesh", "set_mesh"),
    "transforms.spmd": ("pmap", "shard_map"),
    "tracing.array": ("Array",),
    "tracing.nans": ("debug_nans",),
    "tracing.semantics": ("semantics",),
    "tracing.trace_context": ("named_scope", "precision", "scope"),
    "transforms": (
        *("ShapeDtypeStruct", "eval_shape", "custom_jvp", "custom_vjp", "vmap"),
        *("grad", "value_and_grad", "jvp", "vjp", "jacfwd", "jacrev", "hessian"),
        *("checkpoint", "linearize", "linear_transpose"),
    ),
}

if TYPE_CHECKING:
    from npujit import (
        acl,
        debug,
        device_context,
        errors,
        lax,
        mstx,
        nn,
        numpy,
        onnx,
        random,
        sharding,
        testing,
        tree,
        tree_util,
    )
    from npujit.analysis import Benchmark, PrecisionReport, benchmark, find_policy, precision_report
    from npujit.analysis.check import ChipCheck, check
    from npujit.dispatch.cache import clear_caches
    from npujit.dispatch.jit import disable_jit, jit
    from npujit.dispatch.transfer import block_until_ready, device_get, device_put
    from npujit.inference.exporting import export
    from npujit.inference.loading import load
    from npujit.inference.model import Model
    from npujit.inference.offline.arrays import infer
    from npujit.inference.pytorch import from_torch
    from npujit.jax.installing import install_as_jax
    from npujit.lowering.precision.policy import Policy
    from npujit.quantisation.api import quantize
    from npujit.runtime.devices import Device, default_device, devices, on_device, set_device
    from npujit.runtime.profiler.profile import profile
    from npujit.runtime.stream import Event, Stream, synchronize
    from npujit.sharding import Mesh, NamedSharding, P, make_mesh, set_mesh
    from npujit.tracing.array import Array
    from npujit.tracing.nans import debug_nans
    from npujit.tracing.semantics import semantics
    from npujit.tracing.trace_context import named_scope, precision, scope
    from npujit.transforms import (
        ShapeDtypeStruct,
        checkpoint,
        custom_jvp,
        custom_vjp,
        eval_shape,
        grad,
        hessian,
        jacfwd,
        jacrev,
        jvp,
        linear_transpose,
        linearize,
        value_and_grad,
        vjp,
        vmap,
    )
    from npujit.transforms.spmd import pmap, shard_map
else:
    # An import makes many objects that live on, so looking for cycles among them is wasted.
    @_collector.paused()
    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return importlib.import_module(f"npujit.{name}")
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"npujit.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'npujit' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Array",
    "Benchmark",
    "ChipCheck",
    "Device",
    "Event",
    "Mesh",
    "Model",
    "NamedSharding",
    "P",
    "Policy",
    "PrecisionReport",
    "ShapeDtypeStruct",
    "Stream",
    "acl",
    "benchmark",
    "block_until_ready",
    "check",
    "checkpoint",
    "clear_caches",
    "custom_jvp",
    "custom_vjp",
    "debug",
    "debug_nans",
    "default_device",
    "device_context",
    "device_get",
    "device_put",
    "devices",
    "disable_jit",
    "errors",
    "eval_shape",
    "export",
    "find_policy",
    "from_torch",
    "grad",
    "hessian",
    "infer",
    "install_as_jax",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "lax",
    "linear_transpose",
    "linearize",
    "load",
    "make_mesh",
    "mstx",
    "named_scope",
    "nn",
    "numpy",
    "on_device",
    "onnx",
    "pmap",
    "precision",
    "precision_report",
    "profile",
    "quantize",
    "random",
    "scope",
    "semantics",
    "set_device",
    "set_mesh",
    "shard_map",
    "sharding",
    "synchronize",
    "testing",
    "tree",
    "tree_util",
    "value_and_grad",
    "vjp",
    "vmap",
]
