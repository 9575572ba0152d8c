"""What goes into tracing a call, and what comes out, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from npujit import tree
from npujit.lowering.ir.graph import Graph
from npujit.lowering.ir.stops import Stop
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.sizes.guards import Cause, Guard
from npujit.tracing.array import Array

if TYPE_CHECKING:
    from npujit.dispatch.captures.watch import Watch


class Conditions(NamedTuple):
    """What must hold at a call for a trace to give what the Python function would."""

    watch: Watch | None  # the captured values are as they were
    # It refuses a NumPy array as an input that the function updates, since Python would change it.
    check_inputs: Callable[[Sequence[NDArray], Sequence[Array]], None] | None
    guards: Mapping[Guard, Cause] = {}  # The call's sizes pass these.
    weak_results: tuple[int, ...] = ()  # The outputs at these positions become weak arrays.
    # The outputs hold more than the results. This takes them all, with the call's buffers and
    # `Array`s. It writes arguments back, runs callbacks, and returns the results.
    epilogue: Callable[[Any, Sequence[NDArray], Sequence[Array]], Any] | None = None


class Reading(NamedTuple):
    """With this, a trace may read sizes from data. `tracing/size_reads.py` says how."""

    values: tuple[int, ...] = ()  # The call's sizes, and then those that are read, in order.
    known: int = 0  # The values after so many are guesses.
    inputs: Sequence[NDArray] = ()
    unrolls: bool = False
    is_launched: bool = False  # The graph will be launched for a caller, so it has an epilogue.


class Traced(NamedTuple):
    graph: Graph
    result_structure: tree.TreeDef
    conditions: Conditions
    # If a size depends on data, the graph has further outputs and perhaps inputs, for these.
    stops: tuple[Stop, ...] = ()
    reading: Reading = Reading()  # It has all the values that the trace used.
    has_mesh: bool = False  # The graph holds a `shard_map`, which no one program can run.
