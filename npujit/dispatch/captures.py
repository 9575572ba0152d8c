"""Noticing that a name which a function captured now stands for another value.

Only the function's own globals and closure are watched, and only where they hold arrays or floats.
"""

from __future__ import annotations

import dis
import functools
import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from npujit.runtime.errors import warn
from npujit.tracing.array import Array

_WATCHED = (np.ndarray, Array, float)


class Capture(NamedTuple):
    name: str
    now: Callable[[], Any]
    then: Callable[[], Any]


def of(function: Callable[..., Any]) -> list[Capture]:
    function = inspect.unwrap(function)
    if not isinstance(function, types.FunctionType):
        return []
    readers: dict[str, Callable[[], Any]] = {
        name: functools.partial(function.__globals__.get, name)
        for name in _global_names(function.__code__)
    }
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        readers[name] = functools.partial(_contents, cell)
    return [
        Capture(name, read, _remember(value))
        for name, read in readers.items()
        if isinstance(value := read(), _WATCHED)
    ]


def warn_if_stale(captures: list[Capture], function_name: str) -> None:
    """Warns once, and then empties `captures`."""
    for name, now, then in captures:
        value, traced = now(), then()
        if value is traced or not isinstance(value, _WATCHED):
            continue
        if not isinstance(value, float) or repr(value) != repr(traced):
            captures.clear()
            warn(
                f"{function_name} still uses the value that {name!r} had when it was traced. "
                "Pass it as an argument, or call clear_cache() on the function after changing it."
            )


def _remember(value: Any) -> Callable[[], Any]:
    """Without keeping an array alive."""
    return (lambda: value) if isinstance(value, float) else weakref.ref(value)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # deleted, or not yet assigned
        return None


def _global_names(outermost: types.CodeType) -> set[str]:
    codes = [outermost]
    for code in codes:  # the list grows as it is read
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    instructions = (each for code in codes for each in dis.get_instructions(code))
    return {each.argval for each in instructions if each.opname == "LOAD_GLOBAL"}
