"""Which device a call runs on."""

from __future__ import annotations

from collections.abc import Sequence

from npujit.runtime.devices import Device, default_device
from npujit.runtime.errors import ACL_INVALID_PARAMETER, DeviceError
from npujit.runtime.stream import entered_streams
from npujit.tracing.array import Array


def choose_device(pinned: Device | None, arrays: Sequence[Array]) -> Device:
    """The function's own, else the current stream's, else the arguments', else the default."""
    home = None
    for array in arrays:
        if array.device is not home:
            if home is not None:
                raise DeviceError(
                    f"The arguments live on both {home.describe()} and {array.device.describe()}. "
                    "Move them to one device with npujit.device_put.",
                    ACL_INVALID_PARAMETER,
                )
            home = array.device
    if pinned is not None:
        return pinned
    if streams := entered_streams():
        return streams[-1].device
    return home or default_device()
