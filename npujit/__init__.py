"""A JAX-like compiler for a CPU-emulated Ascend NPU."""

# ruff: noqa: F403, F401
from npujit import device_context, errors, lax, mstx, nn, numpy, random, tree
from npujit.analysis import *
from npujit.dispatch import *
from npujit.dispatch.cache import clear_caches
from npujit.dispatch.jit import disable_jit, jit
from npujit.lowering.precision.policy import Policy
from npujit.runtime.devices import Device, default_device, devices, on_device, set_device
from npujit.runtime.stream import Stream, synchronize
from npujit.tracing.array import Array
from npujit.tracing.surroundings import precision, scope
from npujit.transforms import *
