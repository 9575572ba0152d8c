"""Refuses a function whose work would be lost, because it updates what its caller holds.

The arguments and results of a finished trace come in. Only item assignment reaches the caller's
arrays, so any other update of an argument or a captured value counts only if it is returned.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from npujit.dispatch.arguments import given_leaves
from npujit.dispatch.write_back import WriteBack
from npujit.lowering.ir.graph import Graph
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import Source, UnsupportedError
from npujit.tracing import in_place
from npujit.tracing.array import Array
from npujit.tracing.trace import Tracer
from npujit.tracing.views import Update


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


def refuse_unread(write_back: WriteBack | None) -> None:
    """An exported or analysed function has no caller to write back to."""
    for each in write_back.assigned if write_back else ():
        if not each.is_read:
            raise in_place.lost(
                "only a call writes an argument back, and no result uses its new values",
                "Return the array.",
                each.source,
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
        view = argument.shared_view()
        concerning = [each for each in view.updates if each.concerns_caller]
        update = min(concerning, key=lambda each: each.is_tolerated, default=None)
        if update is None:
            continue
        roots = view.rebound()
        is_returned = roots is not None and roots[-1].node in graph.outputs
        # Where items are assigned, the caller counts on all that NumPy would change.
        if argument.owner.history.assigns or not (is_returned or update.is_tolerated):
            updates[position] = update
    return updates


def refuse_on_host(
    function_name: str,
    updates: Mapping[int, Update],
    inputs: Sequence[NDArray],
    arrays: Sequence[Array],
) -> None:
    """Plain Python would change a NumPy argument. It only rebinds the name of an `Array`."""
    leaves = given_leaves(inputs, arrays)
    for position, update in updates.items():
        if not isinstance(leaves[position], Array):
            raise in_place.lost(
                f"NumPy would change the caller's array, and {function_name}() would not",
                update.way_out,
                update.source,
            )
