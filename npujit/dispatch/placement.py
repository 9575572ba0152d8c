"""Places a call. Its arguments' devices and the current stream come in, and one device goes out."""

from __future__ import annotations

from collections.abc import Sequence

from npujit.runtime.base.errors import ACL_INVALID_PARAMETER, DeviceError
from npujit.runtime.devices import Device, default_device
from npujit.runtime.stream import entered_streams
from npujit.tracing.array import Array
from npujit.tracing.semantics import in_force


def choose_device(pinned: Device | None, arrays: Sequence[Array]) -> Device:
    if in_force().is_jax:  # As in JAX, what was put nowhere in particular follows the rest.
        arrays = [array for array in arrays if array.device is not default_device()]
    home = arrays[0].device if arrays else None
    for array in arrays:
        if home and array.device is not home:
            raise DeviceError(
                f"The arguments live on both {home.describe()} and {array.device.describe()}. "
                "Move them to one device with npujit.device_put.",
                ACL_INVALID_PARAMETER,
            )
    return pinned or unpinned_device(home)


def unpinned_device(home: Device | None) -> Device:
    """Returns the current stream's device, or else the arguments', or else the default one."""
    if streams := entered_streams():
        return streams[-1].device
    return home or default_device()
