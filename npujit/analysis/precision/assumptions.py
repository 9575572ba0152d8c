"""Lists what a verdict rests on that no source confirms.

The ops and their decisions come in, and a sentence for each assumption goes out.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping

from npujit.analysis.precision import stepping
from npujit.analysis.precision.records import OpRow, counted
from npujit.analysis.precision.trials import Decisions
from npujit.lowering.ir.graph import Node

# No op can record this one, since it is about a rewrite that does not take place.
_NO_RMS_NORM = "ATC has no pass that fuses a spelled-out RMSNorm, so each of its ops rounds."


def assumptions(rows: Mapping[Node, OpRow], decisions: Decisions) -> Iterator[str]:
    """Each sentence is followed by the ops that rest on it."""
    resting: dict[str, list[str]] = collections.defaultdict(list)
    for node, row in rows.items():
        for sentence in decisions[node].precision.assumptions:
            resting[sentence].append(row.name)
        if _is_mean_square(node):
            resting[_NO_RMS_NORM].append(row.name)
    for sentence, (first, *others) in resting.items():
        more = f" and {counted(len(others), 'more op')}" if others else ""
        yield f"{sentence} This bears on {first}{more}."


def _is_mean_square(node: Node) -> bool:
    """Says whether ATC has built the op, and it is the mean of some squares."""
    origin = node.origin
    is_mean = origin.has_atc_names and origin.op_type in ("ReduceMean", "ReduceMeanD")
    return is_mean and stepping.source(node.args[0]).origin.op_type in ("Square", "Pow")
