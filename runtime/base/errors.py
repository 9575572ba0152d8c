"""The errors that npujit raises, and `warn`, through which it gives every warning.

Each error is an `NpujitError` and also the built-in exception that fits it.
"""

from __future__ import annotations

import contextlib
import contextvars
import linecache
import sys
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple


class Source(NamedTuple):
    """Points to a line of the user's program, or of the one that a model was exported from."""

    file: str
    line: int
    module: str = ""  # in an imported model, the path of the layer
    code: str | None = None  # the line's text, where the file is not to be opened

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file else ""
        return f"{self.module} ({place})" if self.module and place else self.module or place

    def quote(self) -> str:
        code = linecache.getline(self.file, self.line).strip() if self.code is None else self.code
        return f"{self}: {code}" if code else str(self)


class NpujitError(Exception):
    """The base of all npujit errors. `source` is the user's line, where one is known."""

    source: Source | None = None
    queued_at: Source | None = None  # the call, if the work failed later on a stream

    def _message(self) -> str:
        return " ".join(map(str, self.args))

    def __str__(self) -> str:
        places = {"at": self.source, "queued at": self.queued_at}
        lines = [f"  {label} {place.quote()}" for label, place in places.items() if place]
        return "\n".join([self._message(), *lines])


class NpujitWarning(UserWarning):
    """The category of all npujit warnings."""


_NOT_THE_USER = {"npujit", *sys.stdlib_module_names}
_collectors = contextvars.ContextVar[tuple[list[str], ...]]("npujit_warnings", default=())


@contextlib.contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Notes the warnings that the block gives, so that a cache can give them again on a hit."""
    messages: list[str] = []
    token = _collectors.set((*_collectors.get(), messages))
    try:
        yield messages
    finally:
        _collectors.reset(token)


def collect_warning(message: str) -> None:
    """Notes a warning for the caches without giving it, as when the user has already seen it."""
    for messages in _collectors.get():
        if message not in messages:
            messages.append(message)


def warn(message: str) -> None:
    """Attributes the warning to the innermost caller outside npujit and the standard library."""
    collect_warning(message)
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, NpujitWarning, stacklevel=level)


class ArgumentError(NpujitError, ValueError):
    """An argument or setting has the right type and an unusable value."""


class ArgumentTypeError(NpujitError, TypeError):
    """An argument or setting has the wrong type."""


class ShapeError(NpujitError, ValueError):
    """Operand shapes do not fit the op or each other."""


class AxisError(NpujitError, ValueError, IndexError):
    """An axis that the array does not have."""


class DTypeError(NpujitError, TypeError):
    """A dtype that the op, or npujit, does not take."""


class IntegerOverflowError(NpujitError, OverflowError):
    """A Python integer does not fit the dtype that it has to take."""


class IndexingError(NpujitError, IndexError):
    """An index is out of range or malformed."""


class ConcretizationError(NpujitError, TypeError):
    """Python asked for the value of a traced array, which has none until the program runs."""


class LeakedTracerError(NpujitError, RuntimeError):
    """A traced value was used after, or outside of, the trace that made it."""


class UnsupportedError(NpujitError, NotImplementedError, TypeError):
    """A function, argument or feature that npujit cannot compile."""


class ModelError(NpujitError, ValueError):
    """A model file is damaged, of another kind, or past a limit."""


class ModelNotFoundError(NpujitError, FileNotFoundError):
    """There is no model file at a path."""


class FileError(NpujitError, OSError):
    """A file cannot be read or written."""


class CompileError(NpujitError, RuntimeError):
    """Generated code could not be built or loaded."""


class ClusterError(NpujitError, RuntimeError):
    """A Dask cluster cannot be reached, or cannot run a job."""


class DeviceError(NpujitError, RuntimeError):
    """A failure of an emulated device. `code` is the number that ACL gives it."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message, code)
        self.code = code

    def _message(self) -> str:
        return f"{self.args[0]} (ACL error {self.code})"


class OutOfMemoryError(DeviceError, MemoryError):
    """The device has no room for an allocation."""


class ExecutionTimeoutError(DeviceError, TimeoutError):
    """An op ran for longer than the execute timeout."""


class CancelledError(NpujitError, RuntimeError):
    """Queued work was abandoned, because of Ctrl-C."""


class ProfilerError(NpujitError, RuntimeError):
    """A profile is opened inside another, or read before it is finished."""


# Tracebacks and pickles name a class by its module. The public one stays when this file moves.
for _class in [*globals().values()]:
    if isinstance(_class, type) and issubclass(_class, NpujitError | NpujitWarning):
        _class.__module__ = "npujit.errors"

ACL_INVALID_PARAMETER = 107000
ACL_INVALID_DEVICE = 107001
ACL_EVENT_NOT_RECORDED = 107006
ACL_OUT_OF_MEMORY = 207001
ACL_NO_DEVICE = 207004
ACL_AICORE_TIMEOUT = 507014
ACL_AICORE_EXCEPTION = 507015
