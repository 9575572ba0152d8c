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

from npujit import errors, lax, mstx, nn, numpy, onnx, random, tree, tree_util
from npujit.dispatch.cache import clear_caches
from npujit.dispatch.jit import disable_jit, jit
from npujit.dispatch.transfer import block_until_ready, device_put
from npujit.lowering.precision.policy import Policy
from npujit.runtime.devices import Device, default_device, devices, on_device, set_device
from npujit.runtime.profiler.profile import profile
from npujit.runtime.stream import Event, Stream, synchronize
from npujit.tracing.array import Array
from npujit.tracing.surroundings import precision, scope
from npujit.transforms import (
    ShapeDtypeStruct,
    custom_jvp,
    custom_vjp,
    eval_shape,
    grad,
    hessian,
    jacfwd,
    jacrev,
    jvp,
    value_and_grad,
    vjp,
    vmap,
)

__version__ = "0.1.0"

# Most programs need none of these, so their modules are imported on first use.
_LAZY = {
    "acl": (),
    "analysis": ("Benchmark", "PrecisionReport", "benchmark", "find_policy", "precision_report"),
    "device_context": (),
    "inference": ("Model", "export", "load"),
    "inference.offline.arrays": ("infer",),
}

if TYPE_CHECKING:
    from npujit import acl, device_context
    from npujit.analysis import Benchmark, PrecisionReport, benchmark, find_policy, precision_report
    from npujit.inference import Model, export, load
    from npujit.inference.offline.arrays import infer
else:

    def __getattr__(name: str) -> object:
        for place, names in _LAZY.items():
            if name == place or name in names:
                module = importlib.import_module(f"npujit.{place}")
                return module if name == place else getattr(module, name)
        raise AttributeError(f"module 'npujit' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Array",
    "Benchmark",
    "Device",
    "Event",
    "Model",
    "Policy",
    "PrecisionReport",
    "ShapeDtypeStruct",
    "Stream",
    "acl",
    "benchmark",
    "block_until_ready",
    "clear_caches",
    "custom_jvp",
    "custom_vjp",
    "default_device",
    "device_context",
    "device_put",
    "devices",
    "disable_jit",
    "errors",
    "eval_shape",
    "export",
    "find_policy",
    "grad",
    "hessian",
    "infer",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "lax",
    "load",
    "mstx",
    "nn",
    "numpy",
    "on_device",
    "onnx",
    "precision",
    "precision_report",
    "profile",
    "random",
    "scope",
    "set_device",
    "synchronize",
    "tree",
    "tree_util",
    "value_and_grad",
    "vjp",
    "vmap",
]
