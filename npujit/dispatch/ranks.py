"""Holds the streams of one call that spans devices. Work goes in, and at most one error comes out.

The first failure on any device stops the work of all the others.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Sequence

from npujit.dispatch.program import Program
from npujit.runtime import timeout
from npujit.runtime.base.errors import (
    ACL_AICORE_TIMEOUT,
    CancelledError,
    ExecutionTimeoutError,
    NpujitError,
    Source,
)
from npujit.runtime.devices import Device
from npujit.runtime.stream import Stream, Task
from npujit.tracing.array import Array


class _RankStream(Stream):
    """This stream tells the call that it serves of a failure, as soon as there is one."""

    ranks: Ranks | None = None

    def submit(
        self,
        work: Callable[[], object],
        needs: Sequence[Task] = (),
        size: int = 0,
        call_site: Source | None = None,
    ) -> Task:
        ranks = self.ranks

        def watched() -> None:
            try:
                work()
            except Exception as error:
                if ranks:
                    ranks.fail(error, self.device)
                raise

        return super().submit(watched, needs, size, call_site)


class _IdleStreams(threading.local):
    """Each thread keeps its own streams, so that stopping one call leaves the others be."""

    def __init__(self) -> None:
        self.by_device: dict[Device, _RankStream] = {}


_idle = _IdleStreams()


class Ranks:
    """An error in its `with` block stops every device, and gives way to the first failure."""

    def __init__(self) -> None:
        self._streams: dict[Device, _RankStream] = {}
        self._failures: list[tuple[Exception, Device]] = []
        self._deadline = time.monotonic() + (timeout.seconds or float("inf"))

    def stream(self, device: Device) -> Stream:
        if device not in self._streams:
            stream = _idle.by_device.pop(device, None) or _RankStream(device)
            stream.ranks = self
            self._streams[device] = stream
        return self._streams[device]

    def launch(self, program: Program, inputs: Sequence[Array], device: Device) -> Sequence[Array]:
        """Queues a program on the device's stream, behind the work that makes its inputs."""
        self._stop_if_failed()
        buffers = tuple(x.buffer for x in inputs)
        outputs: Sequence[Array] = self.stream(device).call(program.launch, buffers, inputs, device)
        return outputs

    def wait(self) -> None:
        for stream in self._streams.values():
            stream.synchronize()

    def fail(self, error: Exception, device: Device) -> None:
        if not isinstance(error, CancelledError):
            self._failures.append((error, device))
        self._cancel()

    def check_time(self, op_name: str, devices: Sequence[Device]) -> None:
        """A loop that the host drives has the timeout of a kernel."""
        self._stop_if_failed()
        if time.monotonic() > self._deadline:
            raise ExecutionTimeoutError(
                f"{op_name} ran on {_listed(devices)} for longer than the execute timeout of "
                f"{timeout.seconds} s and was stopped. If it needs longer, call "
                "device_context.ascend.op_debug.execute_timeout.",
                ACL_AICORE_TIMEOUT,
            )

    def _stop_if_failed(self) -> None:
        if self._failures:
            raise CancelledError("Another device has failed.")

    def _cancel(self) -> None:
        for stream in [*self._streams.values()]:
            stream._cancel()

    def __enter__(self) -> Ranks:
        return self

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._abandon()
        for stream in self._streams.values():
            stream.ranks = None
        _idle.by_device.update(self._streams)

        if isinstance(error, KeyboardInterrupt):
            error.add_note(f"The call was stopped on {_listed([*self._streams]) or 'the host'}.")
        elif self._failures:
            failure, device = self._failures[0]
            if isinstance(failure, NpujitError) and device.describe() not in failure.args[0]:
                failure.args = (f"On {device.describe()}: {failure.args[0]}", *failure.args[1:])
            raise failure from None

    def _abandon(self) -> None:
        """Stops all devices, and takes their failures, which nobody else is to meet later."""
        self._cancel()
        for stream in self._streams.values():
            with contextlib.suppress(Exception):
                stream.synchronize()


def _listed(devices: Sequence[Device]) -> str:
    return ", ".join(device.describe() for device in devices)
