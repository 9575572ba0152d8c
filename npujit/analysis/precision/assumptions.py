"""Lists what a verdict rests on that no source confirms.

The ops and their decisions come in, and a sentence for each assumption goes out.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator

import numpy as np

from npujit.analysis.precision import statistics, stepping
from npujit.analysis.precision.records import counted, limit_of, written_name
from npujit.analysis.precision.runs import Decisions
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Node
from npujit.lowering.precision import fusion_switches
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base import dtypes

# No op can record these, since they are about rewrites that do not take place.
_NO_RMS_NORM = "ATC has no pass that fuses a spelled-out RMSNorm, so each of its ops rounds."
_UNCLIPPED = (
    "ATC does not clip a constant that the model itself stores in 16 bits or narrows with a Cast, "
    "so its infinities stay."
)


def assumptions(nodes: Iterable[Node], decisions: Decisions, policy: Policy) -> Iterator[str]:
    """Each sentence is followed by the ops that rest on it."""
    resting: dict[str, list[str]] = collections.defaultdict(list)
    for node in nodes:
        name = written_name(node.origin)
        for sentence in decisions[node].precision.assumptions:
            resting[sentence].append(name)
        if _is_mean_square(node):
            resting[_NO_RMS_NORM].append(name)
        if policy.is_weight_clip and _has_unclipped_constant(node):
            resting[_UNCLIPPED].append(name)
    for sentence, (first, *others) in resting.items():
        more = f" and {counted(len(others), 'more op')}" if others else ""
        yield f"{sentence} This bears on {first}{more}."
    if passes := fusion_switches.switched_on_in_vain(policy.fusion_switch_file):
        listed = ", ".join(passes)
        yield f"The passes that are switched on but not emulated change no result: {listed}."


def _has_unclipped_constant(node: Node) -> bool:
    """A small constant has been cast at import. A large one still has its Cast."""
    if not node.origin.has_atc_names:
        return False
    constants = [x for x in map(stepping.source, node.args) if x.op is ops.constant]
    if node.op is ops.cast and constants and dtypes.is_narrow_float(node.dtype):
        return statistics.largest(constants[0].attrs["value"].value()) > limit_of(node.dtype.name)
    narrow = (x.attrs["value"] for x in constants if dtypes.is_narrow_float(x.dtype))
    return any(np.isinf(constant.value()).any() for constant in narrow)


def _is_mean_square(node: Node) -> bool:
    """Says whether ATC has built the op, and it is the mean of some squares."""
    origin = node.origin
    is_mean = origin.has_atc_names and origin.op_type in ("ReduceMean", "ReduceMeanD")
    return is_mean and stepping.source(node.args[0]).origin.op_type in ("Square", "Pow")
