"""`jit`: from a Python call to a compiled program, and on to a stream."""

from npujit.dispatch.transfer import block_until_ready, device_put
from npujit.runtime.profiler.profile import profile
from npujit.runtime.stream import Event

__all__ = ["Event", "block_until_ready", "device_put", "profile"]
