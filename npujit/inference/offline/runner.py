"""What a job asks of whatever runs its batches: local streams, or a cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeAlias

from npujit.inference.model import Model
from npujit.inference.offline.dataset import Batch
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.devices import DeviceLike

Choice: TypeAlias = Iterable[DeviceLike] | DeviceLike | None


class Seat(NamedTuple):
    """A device, as another process can name it."""

    worker: str | None  # its Dask address
    kind: str
    device_index: int
    device_id: int


class Finished(NamedTuple):
    outputs: list[NDArray]
    seat: Seat
    milliseconds: float
    was_compiled: bool  # and so the time includes that


class Runner(Protocol):
    @property
    def seats(self) -> list[Seat]:
        """The devices that are known before they finish a batch."""

    @property
    def capacity(self) -> int:
        """How many batches it takes to keep it busy."""

    def submit(self, batch: Batch) -> Callable[[], Finished]:
        """Returns at once, with a function that waits."""

    def close(self) -> None: ...


def named_devices(model: Model, choice: Choice) -> list[DeviceLike] | None:
    """None stands for all that are visible."""
    choice = model.device if choice is None else choice
    if choice is None:
        return None
    return [*choice] if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
