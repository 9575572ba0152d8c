"""Running batches on the workers of a Dask cluster. Only this file imports `distributed`."""

from __future__ import annotations

import contextlib
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any, cast

import dask.config
import distributed
from distributed.client import ClosedClientError

from npujit.inference.model import Model
from npujit.inference.offline.dataset import Batch
from npujit.inference.offline.local import Streams
from npujit.inference.offline.runner import Choice, Finished, Seat, named_devices
from npujit.runtime.devices import DeviceLike
from npujit.runtime.errors import ArgumentTypeError, ClusterError, NpujitError

WORKER_WAIT_SECONDS = 60  # with no worker at all, the job fails after this
_POLL_SECONDS = 2
_BATCHES_A_THREAD = 2  # one computes while the next arrives


class _Installed(distributed.WorkerPlugin):
    """The model on a worker. The scheduler hands a plugin to late and restarted workers too."""

    def __init__(self, pickled_model: bytes, choice: list[DeviceLike] | None) -> None:
        self._pickled_model, self._choice = pickled_model, choice
        self._streams: Streams | None = None

    def setup(self, worker: distributed.Worker) -> None:
        self._lock, self._address = threading.Lock(), worker.address

    def streams(self) -> Streams:
        """Loads in a task's thread, since `setup` would hold up the worker's heartbeat."""
        with self._lock:
            if self._streams is None:
                model = pickle.loads(self._pickled_model)
                self._streams = Streams(model, self._choice, self._address)
                self._pickled_model = b""
            return self._streams


def _run_on_worker(job: str, batch: Batch) -> Finished:
    plugin: Any = distributed.get_worker().plugins[job]
    finished: Finished = plugin.streams().submit(batch)()
    return finished


class Cluster:
    def __init__(self, model: Model, choice: Choice, scheduler: Any) -> None:
        self.seats: list[Seat] = []
        self._job = f"npujit-{uuid.uuid4().hex}"
        # Workers have their own settings, so the model takes the policy and the chip with it.
        plugin = _Installed(pickle.dumps(Model(model.resolved())), named_devices(model, choice))
        with contextlib.ExitStack() as cleanup:
            self._client: Any = scheduler
            if not isinstance(scheduler, distributed.Client):
                self._client = _connect(scheduler)
                cleanup.callback(self._client.close)
            self._count_threads()
            cleanup.callback(self._uninstall)
            with _talking():
                self._client.register_plugin(plugin, name=self._job)
            self._cleanup = cleanup.pop_all()

    def submit(self, batch: Batch) -> Callable[[], Finished]:
        if time.monotonic() > self._next_count:
            self._count_threads()
        # A batch goes through the scheduler, so that it outlives the worker that was to run it.
        quiet = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
        with dask.config.set(quiet), _talking():
            future = self._client.submit(_run_on_worker, self._job, batch, pure=False)

        def wait() -> Finished:
            with _talking():
                while True:
                    try:
                        return cast(Finished, future.result(_POLL_SECONDS))
                    except TimeoutError as error:
                        if isinstance(error, NpujitError):  # the device's timeout, and not ours
                            raise
                        self._count_threads()

        return wait

    def close(self) -> None:
        self._cleanup.close()

    def _count_threads(self) -> None:
        """Workers come and go. With none, it waits for one."""
        deadline = time.monotonic() + WORKER_WAIT_SECONDS
        with _talking():
            while not (threads := sum(self._client.nthreads().values())):
                if time.monotonic() > deadline:
                    raise ClusterError(
                        f"The Dask cluster has had no worker for {WORKER_WAIT_SECONDS} s. "
                        "Start one with `dask worker ADDRESS`."
                    )
                time.sleep(_POLL_SECONDS / 10)
        self.capacity = _BATCHES_A_THREAD * threads
        self._next_count = time.monotonic() + _POLL_SECONDS

    def _uninstall(self) -> None:
        with contextlib.suppress(ClusterError), _talking():  # it may be the cluster that failed
            if self._client.status == "running":
                self._client.unregister_worker_plugin(self._job)


def _connect(address: object) -> distributed.Client:
    if not isinstance(address, str) or not address.strip():  # Dask would start its own cluster
        raise ArgumentTypeError(
            f'scheduler takes a distributed.Client or an address such as "tcp://127.0.0.1:8786", '
            f"not {address!r:.60}."
        )
    try:
        return distributed.Client(address.strip(), set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"No Dask scheduler answers at {address!r} ({error}). Is `dask scheduler` running?"
        ) from None


@contextlib.contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except NpujitError:
        raise
    except distributed.KilledWorker as error:
        raise ClusterError(
            f"A batch was on {error.allowed_failures + 1} workers when they died. They may have "
            "run out of memory: see their logs, or use a smaller batch."
        ) from None
    except (OSError, CancelledError, ClosedClientError, ImportError) as error:
        raise ClusterError(
            f"The Dask cluster failed ({type(error).__name__}: {error}). Check that the scheduler "
            "is running, and that it and every worker have npujit installed."
        ) from None
