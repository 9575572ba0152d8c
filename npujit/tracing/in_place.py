"""Gives `x += y` a meaning on immutable arrays, and refuses it where NumPy's would differ.

Here it binds `x` to a new array. NumPy writes into the old one, which other names, views and the
caller see. So a traced value remembers which `Storage` NumPy would give it, and an update is noted
there. Reading an element that NumPy would have overwritten is then refused.
"""

from __future__ import annotations

import dataclasses
import dis
import functools
import types
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Node
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import Source, UnsupportedError

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_FAST_STORE_FAST", "STORE_FAST_LOAD_FAST")


class Update(NamedTuple):
    """One augmented assignment of the user's."""

    target: Node
    result: Storage  # NumPy's would be the target's
    symbol: str  # such as "-="
    source: Source


@dataclasses.dataclass(eq=False)
class Storage:
    """The memory that NumPy would share between an array and its views."""

    root: Node
    updates: list[Update] = dataclasses.field(default_factory=list)

    def check_read(self, view: Node) -> None:
        if update := self.first_update(view):
            raise lost(
                "another name, a container or a view still holds the old values, and they are "
                "read later. NumPy would have changed those too",
                f"Write `x = x {update.symbol[:-1]} y` to keep them. To change them, rebuild "
                f"what holds them: `params = [p {update.symbol[:-1]} g for p in params]`, or "
                "for a part of an array `x = x.at[index].add(y)`.",
                update.source,
            )

    def first_update(self, view: Node) -> Update | None:
        """Returns the first update that would have overwritten an element of `view`."""
        return next((each for each in self.updates if self._overlap(view, each.target)), None)

    def latest(self) -> Node | None:
        """Returns the array after all its updates, or None if one of them went through a view."""
        storage = self
        while update := storage.first_update(storage.root):
            if update.target is not storage.root:
                return None
            storage = update.result
        return storage.root

    def _overlap(self, first: Node, second: Node) -> bool:
        """NumPy decides whether two views overlap, on a stand-in whose pages are not touched."""
        if first is second or (self.root in (first, second) and self._are_views(first, second)):
            return 0 not in (*first.shape, *second.shape)  # This fixes no symbolic size.
        memory = np.empty(self.root.shape, np.uint8)
        views = self._view(first, memory), self._view(second, memory)
        return np.shares_memory(*views)

    def _are_views(self, *nodes: Node) -> bool:
        """NumPy may copy only to reshape what is no longer contiguous."""
        steps = ([step.op is ops.reshape for step in self._steps(node)] for node in nodes)
        return all(each == sorted(each, reverse=True) for each in steps)

    def _steps(self, node: Node) -> list[Node]:
        steps = []
        while node is not self.root:
            steps.append(node)
            node = node.args[0]
        return steps[::-1]

    def _view(self, node: Node, memory: NDArray) -> NDArray:
        for step in self._steps(node):
            memory = step.op.reference(memory, **step.attrs)
        return memory


def lost(cause: str, way_out: str, source: Source | None) -> UnsupportedError:
    error = UnsupportedError(
        f"An update in place would be lost, since npujit arrays are immutable: {cause}. {way_out}"
    )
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
