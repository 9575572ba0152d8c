"""Runs batches on this process's devices, which each have a stream and take turns."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from npujit import mstx
from npujit.dispatch.transfer import device_put
from npujit.inference import inputs
from npujit.inference.model import Model
from npujit.inference.offline.dataset import Batch
from npujit.inference.offline.runner import Choice, DeviceAddress, Finished, Runner, named_devices
from npujit.runtime import devices
from npujit.runtime.base import locks
from npujit.runtime.base.errors import ArgumentError, NpujitError
from npujit.runtime.devices import Device, DeviceLike, Split
from npujit.runtime.stream import Stream

# It makes a runner of other work from one of batches, in each process that computes.
Around: TypeAlias = Callable[["Streams"], Runner[Any, Any]]


def _resolved(names: list[DeviceLike] | None) -> list[Device]:
    chosen = devices.devices() if names is None else [*map(devices.resolve, names)]
    if not chosen or len(set(chosen)) < len(chosen) or len({d.kind for d in chosen}) > 1:
        raise ArgumentError(
            f"Choose at least one device, all of one kind and each once, "
            f"not [{', '.join(map(str, chosen))}]."
        )
    return chosen


class Streams:
    def __init__(self, model: Model, choice: Choice, worker: str | None = None) -> None:
        # A split model takes every batch, and has one in each of its stages at a time.
        stages = model.device if isinstance(model.device, Split) and choice is None else ()
        chosen = [*stages[-1:]] or _resolved(named_devices(model, choice))
        self.model = model if model.device is None or stages else Model(model.definition)
        self._streams = [*map(Stream, chosen)]
        self.addresses = [
            DeviceAddress(worker, device.kind, device.index, device.id) for device in chosen
        ]
        self.capacity = len(stages or chosen) + 1
        self._entry = stages[0] if stages else None
        self._turns = itertools.cycle(zip(self._streams, self.addresses, strict=True))
        self._lock = locks.Lock()  # a Dask worker submits from several threads

    def submit(self, batch: Batch) -> Callable[[], Finished]:
        first, last = batch.rows.start, batch.rows.stop - 1
        label = batch.label or f"batch {batch.number} (samples {first} to {last})"
        with self._lock:
            stream, device = next(self._turns)
            with stream:
                with mstx.annotate(f"prepare arrays from sample {first}"):
                    arrays = inputs.checked(
                        self.model.definition, device_put(batch.arrays, self._entry), {}
                    )
                self.model.prepare(arrays)  # So the batch's range and time hold no compiling.
                misses = self.model.cache_info().misses
                with mstx.annotate(label, stream):
                    start = stream.record_event()
                    outputs = self.model.run(arrays, batch.draw)
                    end = stream.record_event()
            was_compiled = self.model.cache_info().misses > misses

        def wait() -> Finished:
            milliseconds = start.elapsed_time(end)
            return Finished([*map(np.asarray, outputs)], device, milliseconds, was_compiled)

        return wait

    def close(self) -> None:
        for stream in self._streams:
            with contextlib.suppress(NpujitError):  # or a later synchronize() would raise it
                stream.synchronize()
