"""The mstx interface: messages go in, and show as marks and ranges in an open profile.

With no profile open, the calls cost next to nothing.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from npujit.runtime import mstx as recorded
from npujit.runtime.mstx import Domain, domain_create, domain_destroy, get_tool_id, mark
from npujit.runtime.profiler import recording
from npujit.runtime.stream import Stream
from npujit.tracing.trace_context import active_trace, ranges

__all__ = [
    "Domain",
    "annotate",
    "domain_create",
    "domain_destroy",
    "get_tool_id",
    "mark",
    "range_end",
    "range_start",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Bound once, which spares each call a method object.
_active_trace = active_trace.get
_traced_ranges = ranges.get


def range_start(
    message: str, stream: Stream | int | None = None, domain: Domain | str = "default"
) -> int:
    """Starts a range and returns the id that ends it, or 0 if it is not being recorded.

    With a stream, the range also gets the device time of the work queued until it ends. Inside a
    jitted function it covers the kernels of the ops traced until it ends, on every run.
    """
    if _active_trace() is None:
        return 0 if recording.current is None else recorded.range_start(message, stream, domain)
    traced = recorded.annotation(message, domain)
    if traced is None:
        return 0
    ranges.set((*_traced_ranges(), traced))
    return traced.id


def range_end(range_id: int = 0, domain: Domain | str = "default", rangeId: int = 0) -> None:
    """Any thread may end a range. It waits for nothing. `rangeId` is the vendor's spelling."""
    if _traced_ranges() and _end_traced(rangeId or range_id):
        return
    if recording.current is not None:
        recorded.range_end(rangeId or range_id, domain)


def _end_traced(range_id: int) -> bool:
    """Ends a range that was started while tracing, and says whether the id was that of one."""
    before = _traced_ranges()
    ranges.set(tuple(each for each in before if each.id != range_id))
    return _traced_ranges() != before


def annotate(
    message: str = "", stream: Stream | int | None = None, domain: Domain | str = "default"
) -> _Block:
    """Puts a range around a block or, as a decorator, around each call of a function.

    Inside a jitted function it covers the kernels of the ops traced in it, on every run. As a
    decorator, its message is by default the function's name.
    """
    if callable(message):  # `@annotate`, without parentheses
        return cast(_Block, _Block("", stream, domain)(message))
    return _Block(message, stream, domain)


class _Block:
    __slots__ = ("_domain", "_entries", "_message", "_stream")

    def __init__(self, message: str, stream: Stream | int | None, domain: Domain | str) -> None:
        self._message, self._stream, self._domain = message, stream, domain
        self._entries: tuple[int, ...] = ()  # the ids of its open ranges

    def __enter__(self) -> _Block:
        if recording.current is not None or _active_trace() is not None:
            self._entries += (range_start(self._message, self._stream, self._domain),)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not self._entries:
            return
        entry, self._entries = self._entries[-1], self._entries[:-1]
        if entry:
            range_end(entry, self._domain)

    def __call__(self, function: _Function) -> _Function:
        message = self._message or getattr(function, "__name__", type(function).__name__)
        block = functools.partial(_Block, message, self._stream, self._domain)

        def annotated(*args: Any, **kwargs: Any) -> Any:
            with block():
                return function(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with block():
                return await function(*args, **kwargs)

        wrapper = awaited if inspect.iscoroutinefunction(function) else annotated
        return cast(_Function, functools.wraps(function, updated=())(wrapper))
