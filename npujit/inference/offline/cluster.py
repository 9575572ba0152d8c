"""Running batches on the workers of a Dask cluster. Only this file imports `distributed`.

The client sends the saved model to the scheduler, and each worker fetches it from there at its
first batch. It travels in pieces, since one Dask message cannot hold 4 GiB.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import IO, Any

import dask.config
import distributed
from distributed.client import ClosedClientError

from npujit import settings
from npujit.inference import archive
from npujit.inference.definition import Definition
from npujit.inference.model import Model
from npujit.inference.offline import composing
from npujit.inference.offline.local import Around, Streams
from npujit.inference.offline.runner import Choice, DeviceAddress, Runner, named_devices
from npujit.runtime.base.errors import ArgumentTypeError, ClusterError, NpujitError
from npujit.runtime.devices import DeviceLike

WORKER_WAIT_SECONDS = 60  # with no worker at all, the job fails after this
_POLL_SECONDS = 2
_BATCHES_A_THREAD = 2  # one computes while the next arrives
_PIECE_BYTES = 32 * 2**20


class _Stored(distributed.SchedulerPlugin):
    """It keeps a job's model on the scheduler, for as long as the job's client is connected."""

    def __init__(self, job: str, client: str) -> None:
        self._job, self._client = job, client
        self.pieces: list[bytes] = []

    def remove_client(self, scheduler: distributed.Scheduler, client: str) -> None:
        """A client that was killed cannot clean up, so the scheduler does."""
        if client == self._client:
            task = asyncio.create_task(_release(self._job, scheduler))
            _releasing.add(task)
            task.add_done_callback(_releasing.discard)


_releasing: set[asyncio.Task[None]] = set()  # the event loop holds its tasks only weakly


def _add_piece(job: str, piece: bytes, dask_scheduler: Any) -> None:
    dask_scheduler.plugins[job].pieces.append(piece)


def _piece(job: str, number: int, dask_scheduler: Any) -> bytes:
    """Returns no bytes after the last piece."""
    pieces = dask_scheduler.plugins[job].pieces
    return pieces[number] if number < len(pieces) else b""


async def _release(job: str, dask_scheduler: Any) -> None:
    """Drops the job's model from the scheduler and from every worker."""
    if job in dask_scheduler.plugins:
        dask_scheduler.remove_plugin(job)
    if job in dask_scheduler.worker_plugins:
        await dask_scheduler.unregister_worker_plugin(None, job)


class _Installed(distributed.WorkerPlugin):
    """It keeps the model on a worker. Late and restarted workers get a plugin too."""

    def __init__(
        self,
        job: str,
        choice: list[DeviceLike] | None,
        rebuild: Callable[..., Definition],
        around: Around | None,
    ) -> None:
        """`rebuild` makes the model of its saved part, which a function does not have."""
        self._job, self._choice, self._rebuild, self._around = job, choice, rebuild, around
        self._conv_algorithms = settings.current.conv_algorithms  # the client's
        self._runner: Runner[Any, Any] | None = None

    def setup(self, worker: distributed.Worker) -> None:
        self._lock, self._address = threading.Lock(), worker.address

    def runner(self) -> Runner[Any, Any]:
        """Loads in a task's thread, since `setup` would hold up the worker's heartbeat."""
        with self._lock:
            if self._runner is None:
                model = Model(self._rebuild(self._fetch()))
                streams = Streams(model, self._choice, self._address)
                self._runner = self._around(streams) if self._around else streams
            self._check_algorithms(self._runner.addresses[0].kind)
            return self._runner

    def _check_algorithms(self, kind: str) -> None:
        """They change results, and are settings of the whole worker, which other jobs share."""
        if kind == "gpu" and settings.current.conv_algorithms != self._conv_algorithms:
            raise ClusterError(
                f"The client has {self._conv_algorithms}, and the worker {self._address} has "
                f"{settings.current.conv_algorithms}. Choose the same convolution algorithms on "
                "every worker, with Client.run or `dask worker --preload`."
            )

    def _fetch(self) -> Definition | None:
        client: Any = distributed.get_client()
        with _temporary_file(f"the worker {self._address}") as file:
            for number in itertools.count():
                with _talking():
                    piece = client.run_on_scheduler(_piece, self._job, number)
                if not piece:
                    break
                file.write(piece)
            return archive.read(file, "The model that the client sent") if number else None


@contextlib.contextmanager
def _temporary_file(machine: str) -> Iterator[IO[bytes]]:
    """The saved model passes through it, so that no second copy is held in memory."""
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except NpujitError:
        raise
    except OSError as error:
        raise ClusterError(
            f"The model cannot be written to a temporary file on {machine}: {error.strerror}. "
            "Set TMPDIR there to a folder that has room for it."
        ) from None


def _run_on_worker(job: str, work: object) -> Any:
    plugin: Any = distributed.get_worker().plugins[job]
    return plugin.runner().submit(work)()


class Cluster:
    def __init__(self, model: Model, choice: Choice, scheduler: Any, around: Around | None) -> None:
        self.addresses: list[DeviceAddress] = []
        self._job = f"npujit-{uuid.uuid4().hex}"
        with contextlib.ExitStack() as cleanup:
            self._client: Any = scheduler
            if not isinstance(scheduler, distributed.Client):
                self._client = _connect(scheduler)
                cleanup.callback(self._client.close)
            self._count_threads()
            cleanup.callback(self._uninstall)
            # Workers have their own settings, so the model takes the policy and the chip with it.
            self._install(model.resolved(), named_devices(model, choice), around)
            self._cleanup = cleanup.pop_all()

    def submit(self, work: object) -> Callable[[], Any]:
        if time.monotonic() > self._next_count:
            self._count_threads()
        # A batch goes through the scheduler, so that it outlives the worker that was to run it.
        quiet = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
        with dask.config.set(quiet), _talking():
            future = self._client.submit(_run_on_worker, self._job, work, pure=False)

        def wait() -> Any:
            with _talking():
                while True:
                    try:
                        return future.result(_POLL_SECONDS)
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

    def _install(
        self, definition: Definition, choice: list[DeviceLike] | None, around: Around | None
    ) -> None:
        saved, rebuild = composing.taken_apart(definition)
        with _temporary_file("the client") as file:
            if saved:
                archive.write(saved, file)
            file.seek(0)
            with _talking():
                self._client.register_plugin(_Stored(self._job, self._client.id), name=self._job)
                while piece := file.read(_PIECE_BYTES):
                    self._client.run_on_scheduler(_add_piece, self._job, piece)
                installed = _Installed(self._job, choice, rebuild, around)
                self._client.register_plugin(installed, name=self._job)

    def _uninstall(self) -> None:
        with contextlib.suppress(ClusterError), _talking():  # it may be the cluster that failed
            if self._client.status == "running":
                self._client.run_on_scheduler(_release, self._job)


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
