"""Reads `x += y` in the user's bytecode. A place in the code comes in, and the statement goes out.

Here it binds `x` to a new array, where NumPy writes into the old one. `views.py` refuses a read
that would show the difference, and this module finds the updates that nothing reads.
"""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Sequence
from typing import NamedTuple

from npujit.runtime.base.errors import Source, UnsupportedError

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_FAST_STORE_FAST", "STORE_FAST_LOAD_FAST")


def lost(cause: str, way_out: str, source: Source | None) -> UnsupportedError:
    error = UnsupportedError(f"An update in place would be lost: {cause}. {way_out}")
    error.source = source
    return error


class Statement(NamedTuple):
    """An augmented assignment in the user's code."""

    symbol: str
    dropped_name: str | None  # a loop variable or a parameter that gets the result and is not read


@functools.lru_cache(maxsize=1024)
def statement_at(code: types.CodeType, offset: int) -> Statement | None:
    """Returns the augmented assignment at `offset`, or None if the instruction is not one."""
    steps = _instructions(code)
    position = next((n for n, step in enumerate(steps) if step.offset == offset), None)
    if position is None:
        return None
    operation = steps[position]
    if operation.opname != "BINARY_OP" or not operation.argrepr.endswith("="):
        return None
    store = next(step for step in steps[position + 1 :] if step.opname != "EXTENDED_ARG")
    name = store.argval
    is_dropped = (
        store.opname in ("STORE_FAST", "STORE_NAME")
        and name in _borrowed_names(code, steps)
        and not _is_read_after(steps, steps.index(store, position), name)
    )
    return Statement(operation.argrepr, name if is_dropped else None)


@functools.lru_cache(maxsize=256)
def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [*dis.get_instructions(code)]


def _names(step: dis.Instruction) -> tuple[object, ...]:
    """Since Python 3.13, one instruction may load or store two variables."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _borrowed_names(code: types.CodeType, steps: Sequence[dis.Instruction]) -> set[object]:
    """Returns the parameters and loop variables, whose arrays belong to a caller or a container."""
    names: set[object] = {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    is_in_target = False
    for step in steps:
        if is_in_target and step.opname in _STORES:
            names.update(_names(step)[: step.opname.count("STORE")])
        elif step.opname not in ("UNPACK_SEQUENCE", "EXTENDED_ARG"):
            is_in_target = step.opname == "FOR_ITER"
    return names


def _is_read_after(steps: Sequence[dis.Instruction], start: int, name: str) -> bool:
    """Returns whether some path from `start` loads the variable before it is stored again."""
    positions = {step.offset: position for position, step in enumerate(steps)}
    pending, seen = [start + 1], set()
    while pending:
        position = pending.pop()
        if position in seen or position == len(steps):
            continue
        seen.add(position)
        step = steps[position]
        if step.opname.startswith(("LOAD_FAST", "LOAD_NAME")) and name in _names(step):
            return True
        if step.opname in _STORES and name in _names(step)[: step.opname.count("STORE")]:
            continue
        if step.opname == "STORE_FAST_LOAD_FAST" and name in _names(step):
            return True
        if step.opcode in dis.hasjrel:
            pending.append(positions[step.argval])
        if step.opname not in (*_ENDS, *_JUMPS):
            pending.append(position + 1)
    return False
