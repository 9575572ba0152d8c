"""Writes a call's assignments back. Its arguments and their new values come in.

A NumPy argument gets its new values when the call ends. An `Array` stays as it is.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit.dispatch.arguments import given_leaves
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import Source, UnsupportedError
from npujit.tracing.array import Array
from npujit.tracing.trace import Tracer


class Assigned(NamedTuple):
    """An argument whose items the function assigns."""

    position: int  # among the leaves
    source: Source | None
    is_read: bool  # A result depends on new values of it.

    @classmethod
    def among(cls, parameters: Sequence[Tracer], results: Sequence[Any]) -> tuple[Assigned, ...]:
        views = [(n, x.place) for n, x in enumerate(parameters) if x.place and x.place.values]
        if not views:
            return ()
        trace = parameters[0].owner
        read = trace.builder.finish([*map(trace.node_of, results)]).nodes_read()
        read |= trace.history.read
        return tuple(
            cls(n, view.assigned_at, not read.isdisjoint(view.values)) for n, view in views
        )


class WriteBack(NamedTuple):
    function_name: str
    assigned: tuple[Assigned, ...]
    in_c_order: tuple[int, ...]  # The trace took these arguments to have C's order in memory.
    # The NumPy arrays that the function captures, by name. They are constants of its program.
    captured: tuple[tuple[str, weakref.ref[NDArray]], ...] = ()

    def check(self, inputs: Sequence[NDArray], arrays: Sequence[Array]) -> None:
        """Refuses a call in which an assignment would be lost, or would differ from NumPy's."""
        leaves = given_leaves(inputs, arrays)
        for each in self.assigned:
            if problem := _problem(each, leaves) or self._captured_too(leaves[each.position]):
                error = UnsupportedError(
                    f"{self.function_name}() assigns to an argument (leaf {each.position}) that "
                    f"{problem}"
                )
                error.source = each.source
                raise error
        for position in self.in_c_order:
            if isinstance(leaf := leaves[position], np.ndarray) and not leaf.flags.c_contiguous:
                raise UnsupportedError(
                    f"{self.function_name}() assigns items and reshapes an argument (leaf "
                    f"{position}) that is not C-contiguous, where NumPy may copy in place of a "
                    "view. Pass np.ascontiguousarray(x)."
                )

    def _captured_too(self, leaf: Any) -> str:
        for name, reference in self.captured if isinstance(leaf, np.ndarray) else ():
            if (array := reference()) is not None and np.shares_memory(leaf, array):
                return f"it also captures, as {name}, which would not see the change. Use one name."
        return ""

    def write(self, values: Sequence[Any], inputs: Sequence[NDArray], arrays: Any) -> None:
        leaves = given_leaves(inputs, arrays)
        computed = [*map(np.asarray, values)]  # If the call has failed, nothing is written.
        for each, value in zip(self.assigned, computed, strict=True):
            if isinstance(leaves[each.position], np.ndarray):
                np.copyto(leaves[each.position], value)


def _problem(assigned: Assigned, leaves: Sequence[Any]) -> str:
    leaf = leaves[assigned.position]
    if isinstance(leaf, Array):
        lost = "is an immutable Array, and no result uses the new values. Return it, or pass "
        return "" if assigned.is_read else lost + "np.array(x)."
    if not isinstance(leaf, np.ndarray):
        return f"is a {type(leaf).__name__}. Pass a NumPy array, or assign to x.copy()."
    if not leaf.flags.writeable:
        return "is read-only. Pass np.array(x), or assign to x.copy()."
    for position, other in enumerate(leaves):
        is_other = position != assigned.position and isinstance(other, np.ndarray)
        if is_other and np.shares_memory(leaf, other):
            return (
                f"shares memory with another (leaf {position}), which would not see the change. "
                "Pass the array once, and take its views inside the function."
            )
    return ""
