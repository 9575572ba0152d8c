"""Marks and ranges that show in profiles. With no profile open they cost next to nothing."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from npujit.runtime.mstx import (
    Domain,
    annotation,
    domain_create,
    domain_destroy,
    get_tool_id,
    mark,
    range_end,
    range_start,
)
from npujit.runtime.profiler import recording
from npujit.runtime.stream import Stream
from npujit.tracing.surroundings import ranges
from npujit.tracing.trace import active_trace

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
_active_trace = active_trace.get  # bound once, which spares each block a method object


def annotate(
    message: str = "", stream: Stream | int | None = None, domain: Domain | str = "default"
) -> _Block:
    """A range around a block or, as a decorator, around each call of a function.

    Inside a jitted function it covers the kernels of the ops traced in it, on every run.
    As a decorator, its message is by default the function's name.
    """
    if callable(message):  # `@annotate`, without parentheses
        return cast(_Block, _Block("", stream, domain)(message))
    return _Block(message, stream, domain)


class _Block:
    __slots__ = ("_domain", "_entries", "_message", "_stream")

    def __init__(self, message: str, stream: Stream | int | None, domain: Domain | str) -> None:
        self._message, self._stream, self._domain = message, stream, domain
        self._entries: tuple[Any, ...] = ()  # ids of ranges or, while tracing, tokens of `ranges`

    def __enter__(self) -> _Block:
        if _active_trace() is not None:
            traced = annotation(self._message, self._domain)
            self._entries += (ranges.set((*ranges.get(), traced)) if traced else 0,)
        elif recording.current is not None:
            self._entries += (range_start(self._message, self._stream, self._domain),)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not self._entries:
            return
        entry, self._entries = self._entries[-1], self._entries[:-1]
        if type(entry) is not int:
            ranges.reset(entry)
        elif entry:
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
