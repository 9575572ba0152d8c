"""Streams are first-in, first-out queues of work on one device, and events are points in them.

A function goes into `Stream.submit`, and a `Task` comes out at once, which can be waited for.

A stream's thread starts with its first task and ends when it has been idle for a while. The process
finishes all queued work before it exits, and prints the failures that nobody read.
"""

from __future__ import annotations

import atexit
import collections
import functools
import itertools
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

from npujit.runtime import devices
from npujit.runtime.base import clock, environment, locks
from npujit.runtime.base.errors import (
    ACL_EVENT_NOT_RECORDED,
    ArgumentTypeError,
    CancelledError,
    DeviceError,
    NpujitError,
    Source,
)
from npujit.runtime.native import abi

MOST_TASKS = 1024
MOST_BYTES = 256 * 2**20  # Queued tasks may hold this much in copies and results.
_MOST_FAILURES = 64  # One stream remembers this many for `synchronize`.
_MOST_PRINTED = 5
_IDLE_SECONDS = 1.0
_CANCEL_SECONDS = 5.0
_BEFORE_QUEUES_CLOSE = 100  # the finalisers of `multiprocessing` run from the highest priority down


@dataclass(eq=False)
class _Failure:
    """Holds the error of a task. All the tasks that needed its results share it."""

    error: Exception
    is_reported: bool = False

    def report(self) -> Exception:
        """Returns the error, and notes that the user has now seen it."""
        self.is_reported = True
        _unread_failures.pop(self, None)
        return self.error.with_traceback(None)


@dataclass(eq=False, slots=True)
class Task:
    """A task is one piece of queued work."""

    stream: Stream
    work: Callable[[], object] | None  # It is None once the task has finished.
    needs: Sequence[Task]
    size: int  # The task holds this many bytes while it is queued.
    call_site: Source | None
    failure: _Failure | None = None

    def poll(self) -> bool:
        """Returns whether the task has finished."""
        return self.stream.query() or self.work is None

    def join(self) -> None:
        """Waits until the task has finished, whether or not it failed."""
        if self.work is not None:
            self.stream._wait_until(lambda: self.work is None)

    def wait(self) -> None:
        """Waits until the task has finished, and raises its failure."""
        self.join()
        if self.failure:
            raise self.failure.report()

    def _run(self) -> None:
        for needed in self.needs:
            needed.join()
            self.failure = self.failure or needed.failure
        if self.failure or self.work is None:
            return
        try:
            self.work()
        except Exception as error:
            if isinstance(error, NpujitError):
                error.queued_at = self.call_site
            is_reported = isinstance(error, CancelledError)  # The user saw the Ctrl-C.
            self.failure = _Failure(error.with_traceback(None), is_reported)


class Stream:
    """Calls made inside `with stream:` are queued and return at once."""

    _ids = itertools.count(1)  # The id 0 stands for a call that runs in the calling thread.

    def __init__(self, device: devices.DeviceLike | None = None) -> None:
        self.device = devices.default_device() if device is None else devices.resolve(device)
        self.id = next(self._ids)
        self.cancelled = abi.Flag()  # Raising it stops the running task's native code.
        # What waits in the queue must leave the running task room for its temporaries.
        self._most_bytes = min(MOST_BYTES, self.device.memory.limit // 4)
        self._is_blocking = environment.integer("ASCEND_LAUNCH_BLOCKING", 0, 0, 1) == 1
        self._queue: collections.deque[Task] = collections.deque()  # The first may be running.
        self._failures: list[_Failure] = []
        self._forget_thread()
        _streams[self.id] = self

    def query(self) -> bool:
        """Returns whether all queued work has finished."""
        self._ensure_worker()
        return not self._queue

    def synchronize(self) -> None:
        """Waits for the work queued so far, and raises the first failure not yet reported."""
        self.drain()
        with self._lock:
            failures, self._failures = self._failures, []
        errors = [failure.report() for failure in failures if not failure.is_reported]
        if len(errors) > 1:
            errors[0].add_note(f"At least {len(errors) - 1} more of the stream's calls failed.")
        if errors:
            raise errors[0]

    def record_event(self, event: Event | None = None) -> Event:
        """Returns an event that completes when the work queued so far has."""
        event = Event() if event is None else _checked_event(event)
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Holds back this stream's later work, but not the caller, until `event` completes."""
        if marker := _checked_event(event)._marker:
            self.submit(marker.join)

    def submit(
        self,
        work: Callable[[], object],
        needs: Sequence[Task] = (),
        size: int = 0,
        call_site: Source | None = None,
    ) -> Task:
        """Queues `work`. It runs after the tasks that it needs, and only if they succeed."""
        task = Task(self, work, needs, size, call_site)
        self.wait_for_room(size)
        with self._lock:
            self._bytes += size
            self._queue.append(task)
        self._ensure_worker()
        self._task_queued.notify_all()
        if self._is_blocking or _is_exiting:
            task.wait()
        return task

    def wait_for_room(self, size: int) -> None:
        """Waits until the queue can take a task that holds `size` bytes.

        A large task still gets in behind one other, so that the stream need not run dry.
        """

        def has_room() -> bool:
            count = len(self._queue)
            return count < 2 or (count < MOST_TASKS and self._bytes + size <= self._most_bytes)

        if not has_room():
            self._wait_until(has_room)

    def drain(self) -> None:
        """Waits for the work queued so far, and leaves its failures to be reported later."""
        with self._lock:
            last = self._queue[-1] if self._queue else None
        if last:
            last.join()

    def _wait_until(self, is_met: Callable[[], bool]) -> None:
        try:
            self._ensure_worker()
            self._task_finished.wait_until(is_met)
        except KeyboardInterrupt:
            cancel_all()
            raise

    def _cancel(self) -> None:
        with self._lock:
            for task in self._queue:
                error = CancelledError("The call was interrupted before it finished. Repeat it.")
                error.queued_at = task.call_site
                task.failure = _Failure(error, is_reported=True)
            self.cancelled["is_raised"] = 1

    def _forget_thread(self) -> None:
        """A forked child has the queue without the thread. It redoes the work if it is asked to."""
        self._lock = locks.Lock()
        self._task_queued = locks.ConditionVariable()
        self._task_finished = locks.ConditionVariable()
        self._thread: threading.Thread | None = None
        self._bytes = sum(task.size for task in self._queue)

    def _ensure_worker(self) -> None:
        """Starts the stream's thread if work waits for one. Where none can start, the caller works.

        That is so under a limit on threads or memory and, from Python 3.12, in an exit handler.
        """
        caller = threading.current_thread()
        try:
            with self._lock:
                if self._thread or not self._queue or self._start_thread():
                    return
                self._thread = caller
            self._run_tasks(idle_seconds=0)
        except BaseException:
            if self._thread is caller:  # Ctrl-C struck while the caller worked
                self._cancel()
                self._thread = None
            raise

    def _start_thread(self) -> bool:
        thread = threading.Thread(target=self._run_tasks, name=repr(self), daemon=True)
        try:
            thread.start()
        except RuntimeError:
            return False
        self._thread = thread
        _finish_when_child_ends(os.getpid())
        return True

    def _run_tasks(self, idle_seconds: float = _IDLE_SECONDS) -> None:
        while task := self._next_task(idle_seconds):
            task._run()
            self._finish(task)

    def _next_task(self, idle_seconds: float) -> Task | None:
        """Returns None when this thread is to end."""
        self._task_queued.wait_until(lambda: self._queue, idle_seconds)
        with self._lock:
            if self._thread is not threading.current_thread():  # Ctrl-C cut its start short
                return None
            if not self._queue:
                self._thread = None
                return None
            self.cancelled["is_raised"] = 0
            return self._queue[0]

    def _finish(self, task: Task) -> None:
        with self._lock:
            if task.failure and not task.failure.is_reported:
                self._remember(task.failure)
            task.work = None
            task.needs = ()
            self._bytes -= self._queue.popleft().size
        self._task_finished.notify_all()

    def _remember(self, failure: _Failure) -> None:
        self._failures = [each for each in self._failures if not each.is_reported]
        if failure not in self._failures and len(self._failures) < _MOST_FAILURES:
            self._failures.append(failure)
            _unread_failures.setdefault(failure, self)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls a function as in a `with` block, whose exit Ctrl-C could cut short."""
        context = copy_context()
        context.run(self.__enter__)
        return context.run(function, *args)

    def __enter__(self) -> Stream:
        _entered.set((*entered_streams(), self))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _entered.set(entered_streams()[:-1])
        if kind is KeyboardInterrupt:
            cancel_all()

    def __repr__(self) -> str:
        return f"Stream({self.id}, device={self.device})"


class Event:
    """An event is a point in a stream's queue. One that was never recorded counts as complete."""

    def __init__(self) -> None:
        self._marker: Task | None = None
        self._times: list[int] = []  # It gets the time when the stream reaches the event.

    def record(self, stream: Stream | None = None) -> None:
        """Puts the event at the end of `stream`, which is by default the current one.

        With no stream, all earlier calls have finished, so the event completes at once.
        """
        stream = current() if stream is None else stream
        if not isinstance(stream, Stream | None):
            raise ArgumentTypeError(f"An event is recorded on a Stream, not on {stream!r}.")
        if stream:
            # Each recording has its own list, so that an earlier one cannot set this one's time.
            times: list[int] = []
            self._times = times
            self._marker = stream.submit(lambda: times.append(clock.now()))
        else:
            self._times = [clock.now()]
            self._marker = None

    def __repr__(self) -> str:
        return f"Event({'complete' if self.query() else 'pending'})"

    def query(self) -> bool:
        marker = self._marker
        return marker is None or marker.poll()

    def synchronize(self) -> None:
        if self._marker:
            self._marker.join()

    def elapsed_time(self, end: Event) -> float:
        """Waits for both events, and returns the milliseconds from this one to `end`."""
        for event in (self, _checked_event(end)):
            event.synchronize()
            if not event._times:
                raise DeviceError(
                    "elapsed_time needs two recorded events. Call record(stream) on both first.",
                    ACL_EVENT_NOT_RECORDED,
                )
        return (end._times[0] - self._times[0]) / 1e6


def _checked_event(event: Event) -> Event:
    if not isinstance(event, Event):
        raise ArgumentTypeError(f"Expected an Event, as record_event() gives, not {event!r}.")
    return event


_entered: ContextVar[tuple[Stream, ...]] = ContextVar("npujit_streams", default=())
entered_streams = _entered.get  # The outermost stream comes first.
_streams: weakref.WeakValueDictionary[int, Stream] = weakref.WeakValueDictionary()
# An unread failure keeps its stream alive, so that `synchronize` still finds it there.
_unread_failures: dict[_Failure, Stream] = {}
_is_exiting = False


def current(device: devices.Device | None = None) -> Stream | None:
    """Returns the innermost entered stream, unless it belongs to another device than `device`."""
    streams = entered_streams()
    return streams[-1] if streams and device in (None, streams[-1].device) else None


def is_exiting() -> bool:
    """Returns whether the program is over, and only its queued work keeps the process alive."""
    return _is_exiting


def with_id(stream_id: int) -> Stream | None:
    return _streams.get(stream_id)


def _live(device: devices.Device | None = None) -> list[Stream]:
    streams = (reference() for reference in _streams.valuerefs())  # Other threads add to it.
    return [stream for stream in streams if stream and device in (None, stream.device)]


def drain(device: devices.Device | None = None) -> None:
    for stream in _live(device):
        stream.drain()


def synchronize(device: devices.DeviceLike | None = None) -> None:
    """Waits for the queued work of one device, or of all, and raises a failure in it."""
    chosen = None if device is None else devices.resolve(device)
    streams = _live(chosen)
    drain(chosen)
    for stream in streams:
        stream.synchronize()


def cancel_all() -> None:
    """Stops running work and drops what is queued. Its results raise `CancelledError`."""
    for stream in _live():
        stream._cancel()


@atexit.register
def _finish_at_exit() -> None:
    """Finishes all queued work.

    Later exit handlers can read every result, and their calls block.
    """
    global _is_exiting
    _is_exiting = True
    # A queue with no thread was inherited through `fork`, and the parent finishes it.
    working = [stream for stream in _live() if stream._thread]
    try:
        for stream in working:
            stream.drain()
    except KeyboardInterrupt:
        print("npujit: Ctrl-C cancelled the calls that were still queued.", file=sys.stderr)
        for stream in working:  # native code must not outlive the memory that it uses
            stream._task_finished.wait_until(stream.query, _CANCEL_SECONDS)
    _print_unread_failures()


@functools.cache
def _finish_when_child_ends(_pid: int) -> None:
    """A forked child of `multiprocessing` runs that package's finalisers, and no exit handler."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, _finish_at_exit, exitpriority=_BEFORE_QUEUES_CLOSE)


def _print_unread_failures() -> None:
    unread = [
        (each, stream) for each, stream in [*_unread_failures.items()] if not each.is_reported
    ]
    for failure, stream in unread[:_MOST_PRINTED]:
        print(f"npujit: a call on {stream} failed, and nobody read its result:", file=sys.stderr)
        traceback.print_exception(failure.report())
    if len(unread) > _MOST_PRINTED:
        print(f"npujit: at least {len(unread) - _MOST_PRINTED} more calls failed.", file=sys.stderr)


def _forget_threads() -> None:
    _unread_failures.clear()  # the parent prints these
    for stream in _live():
        stream._forget_thread()


os.register_at_fork(after_in_child=_forget_threads)
