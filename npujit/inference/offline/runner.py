"""A runner, which is local streams or a cluster, takes a job's batches and gives their results."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from npujit.inference.model import Model
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import UnsupportedError
from npujit.runtime.devices import DeviceLike, Split

Choice: TypeAlias = Iterable[DeviceLike] | DeviceLike | None


class DeviceAddress(NamedTuple):
    """This names a device in a way that another process understands."""

    worker: str | None  # its Dask address
    kind: str
    device_index: int
    device_id: int


class Finished(NamedTuple):
    outputs: list[NDArray]
    device: DeviceAddress
    milliseconds: float
    was_compiled: bool  # and so the time includes that


_Work = TypeVar("_Work", contravariant=True)
_Result = TypeVar("_Result", covariant=True)


class Runner(Protocol[_Work, _Result]):
    """Its unit of work is a batch, or a window of samples that are still to be prepared."""

    @property
    def addresses(self) -> list[DeviceAddress]:
        """Lists the devices that are known before they finish a batch."""

    @property
    def capacity(self) -> int:
        """Says how many units it takes to keep it busy."""

    def submit(self, work: _Work, /) -> Callable[[], _Result]:
        """Queues the work, and returns a function that waits."""

    def close(self) -> None: ...


def named_devices(model: Model, choice: Choice) -> list[DeviceLike] | None:
    """Returns the chosen devices, or None for all that are visible."""
    if isinstance(model.device, Split) and choice is None:
        raise UnsupportedError("A split model runs in one process. Leave out the scheduler.")
    choice = model.device if choice is None else choice
    if choice is None:
        return None
    return [*choice] if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
