"""Refuses a function whose work would be lost, because it updates what its caller holds.

The arguments and results of a finished trace come in. A jitted call changes neither its arguments
nor what it captures, so an update of those counts only if the function returns it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from npujit.lowering.ir.graph import Graph
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import Source, UnsupportedError
from npujit.tracing import in_place
from npujit.tracing.array import Array
from npujit.tracing.in_place import Update
from npujit.tracing.trace import Tracer


def refuse_unused(function_name: str, stored: Mapping[str, Any], graph: Graph) -> None:
    """`stored` holds what the function put into its caller's objects, by where it put it."""
    used = set(graph.nodes) if stored else set()
    for place, value in stored.items():
        if isinstance(value, Tracer) and value.node not in used:
            raise in_place.lost(
                f"{function_name}() stores a new value in {place}, and does not return it",
                "Pass the old value as an argument, return the new one, and assign that outside: "
                "`params = step(params, batch)`.",
                value.node.origin.source,
            )


def carried(function_name: str, places: set[str], source: Source | None) -> UnsupportedError:
    """Returns the error for a function that hands state from one call to the next."""
    names = ", ".join(sorted(places)[:3])
    error = UnsupportedError(
        f"{function_name}() changes {names} and computes with the new value at its "
        "next call. Python runs only while a function is traced, so that update would be lost. "
        "Pass the state as an argument, return the new one, and assign that outside: "
        "`state, y = step(state, x)`."
    )
    error.source = source
    return error


def unreturned(arguments: Sequence[Tracer], graph: Graph) -> dict[int, Update]:
    """Returns, by position, the arguments that were updated in place and are not returned."""
    updates = {}
    for position, argument in enumerate(arguments):
        storage = argument.shared_storage()
        update = storage.first_update(argument.node)
        if update and storage.latest() not in graph.outputs:
            updates[position] = update
    return updates


def refuse_on_host(
    function_name: str,
    updates: Mapping[int, Update],
    inputs: Sequence[NDArray],
    arrays: Sequence[Array],
) -> None:
    """Plain Python would change a NumPy argument. It only rebinds the name of an `Array`."""
    for position, update in updates.items():
        if not any(_is_buffer_of(array, inputs[position]) for array in arrays):
            raise in_place.lost(
                f"NumPy would change the caller's array, and {function_name}() does not return the "
                "new one",
                f"Write `x = x {update.symbol[:-1]} y`, and return `x` if the caller needs it.",
                update.source,
            )


def _is_buffer_of(array: Array, given: NDArray) -> bool:
    was_copied = not array.buffer.flags.c_contiguous and array.shape == given.shape
    return was_copied or array.buffer is given
