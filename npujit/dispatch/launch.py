"""Choosing a call's device, and running its executable there."""

from __future__ import annotations

from collections.abc import Sequence

from npujit.dispatch.arguments import Arguments
from npujit.runtime import devices
from npujit.runtime.devices import Device, DeviceLike
from npujit.runtime.errors import ACL_INVALID_PARAMETER, DeviceError
from npujit.runtime.executable import Executable
from npujit.runtime.stream import entered_streams
from npujit.tracing.array import Array


def choose_device(pinned: DeviceLike | None, arrays: Sequence[Array]) -> Device:
    for array in arrays:
        if array.device is not arrays[0].device:
            raise DeviceError(
                f"The arguments live on both {arrays[0].device} and {array.device}. "
                "Move them to one device with npujit.device_put.",
                ACL_INVALID_PARAMETER,
            )
    if pinned is not None:
        return devices.resolve(pinned)
    if streams := entered_streams.get():
        return streams[-1].device
    return arrays[0].device if arrays else devices.default_device()


def launch(executable: Executable, arguments: Arguments, device: Device) -> list[Array]:
    """With no stream a call runs here and borrows its inputs. A queued one copies host inputs."""
    memory, inputs, arrays = device.memory, arguments.buffers, arguments.arrays
    outputs = executable.allocate_outputs(memory)
    streams = entered_streams.get()
    if not streams or streams[-1].device is not device:
        for array in arrays:
            if array.producer:
                array.block_until_ready()
        executable.run(inputs, outputs, memory)
        return [Array(output, device) for output in outputs]

    immutable = {id(array.buffer) for array in arrays}
    inputs = [buffer if id(buffer) in immutable else memory.copy_of(buffer) for buffer in inputs]

    def work() -> None:
        for array in arrays:
            array.block_until_ready()
        executable.run(inputs, outputs, memory)

    task = streams[-1].submit(work)
    return [Array(output, device, task) for output in outputs]
