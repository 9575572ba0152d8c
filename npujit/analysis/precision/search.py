"""Searches for the fewest ops that must keep their dtype.

It starts with every op kept, and hands ops back to the policy, by halves, for as long as the error
allows. So it finds ops that only help together, such as an op that overflows and its readers.
Each trial runs only the descendants of the ops in question, from the values that cross that cut.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
from collections.abc import Collection, Sequence

import cachetools

from npujit.analysis.precision.comparison import worst
from npujit.analysis.precision.records import Fix, written_names
from npujit.analysis.precision.trials import (
    Checkpoint,
    Decisions,
    RunFailedError,
    Trials,
    numerics,
)
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind, Node, Origin
from npujit.lowering.ir.ops.convolution import CONVOLUTIONS
from npujit.lowering.precision import vendor_files
from npujit.lowering.precision.names import as_atc_matches, keep_dtype_names
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base import progress
from npujit.runtime.base.errors import ArgumentError

# Harmless ops go back first, on this share of the budget, so that no one op uses it all up early.
_FIRST_SHARE = 0.25
_NEAR_BEST = 1.1  # where the tolerance is out of reach, the goal is this times the least error
# The whole program sums in another order than its ops do alone, and may miss a goal that they met.
_MARGINS = (1, 0.9, 0.5)
# This pass changes a formula, from erf to the tanh form, and keep_dtype does not change it back.
_INEXACT_PASS = "GeluONNXFusionPass"


def search(trials: Trials) -> Fix:
    policy, fix = trials.policy, _by_keeping(trials)
    if not fix.ok and any(_INEXACT_PASS in node.origin.fused_by for node in trials.ops):
        switches = {**(policy.fusion_switch_file or {}), _INEXACT_PASS: "off"}
        unfused = trials.under(dataclasses.replace(policy, fusion_switch_file=switches))
        with contextlib.suppress(ArgumentError):  # Another entry needs the fused op.
            fix = min(fix, _by_keeping(unfused), key=lambda each: each.error)
    given, found = policy.fields(), fix.policy.fields()
    changed = [name for name in given if name != "keep_dtype" and found[name] != given[name]]
    return dataclasses.replace(fix, policy=_to_save(fix.policy, trials), also_sets=tuple(changed))


def _to_save(policy: Policy, trials: Trials) -> Policy:
    """Adds what the policy's files need: the chip that was judged, and ATC's names for the ops."""
    reached: dict[str, list[Origin]] = collections.defaultdict(list)
    for node in trials.ops:
        for name in keep_dtype_names(node.origin):
            reached[name].append(node.origin)
    kept = [entry.respelled(entry) for entry in policy.keep_dtype]
    for entry in kept:
        entry.for_atc = as_atc_matches(entry, reached[entry])
    chip = trials.chip.name if trials.chip.kind == "ascend" else policy.soc_version
    return dataclasses.replace(policy, keep_dtype=kept, soc_version=chip)


def _by_keeping(trials: Trials) -> Fix:
    tolerance = trials.tolerance
    plain = _Search(trials, {})
    best = plain.verified((), tolerance)
    if best.ok:
        return best
    chosen = plain
    if plain.least_error > tolerance and (modes := plain.exact_modes()):
        chosen = _Search(trials, modes)
    least = chosen.least_error
    goal = tolerance if least <= tolerance else least * _NEAR_BEST
    if goal >= best.error:
        return best
    for margin in _MARGINS:
        fix = chosen.verified(chosen.fewest(max(least, goal * margin)), tolerance)
        if fix.error <= goal:
            return fix
    everything = chosen.verified(chosen.names, tolerance)
    return min(best, everything, key=lambda fix: fix.error)


class _Search:
    def __init__(self, trials: Trials, modes: dict[str, str]) -> None:
        """`modes` are the op_precision_mode values that go with keeping each op."""
        self._trials, self._policy, self._modes = trials, trials.policy, modes
        self._members = {x.origin.name: written_names(x.origin) for x in trials.ops}
        self._errors: dict[frozenset[str], float] = {}
        # The set that stands is asked about again between any two trials.
        self._recent_decisions = cachetools.LRUCache[frozenset[str], Decisions](4)
        given = trials.decisions(self._policy)
        refused = {x.origin.name for x in trials.ops if not given[x].can_keep}
        names = dict.fromkeys(x.origin.name for x in trials.ops if x.origin.name not in refused)
        self._all_kept = self._decisions(names)
        self._flops: collections.Counter[str] = collections.Counter()
        for node in trials.ops:
            if numerics(given[node]) != numerics(self._all_kept[node]):
                self._flops[node.origin.name] += _flops(node) * trials.runs[node]
        self.names = [name for name in names if name in self._flops]

    @property
    def least_error(self) -> float:
        return self._error(frozenset(self.names), self._trials.start)

    def exact_modes(self) -> dict[str, str]:
        """keep_dtype leaves HF32 and the cheaper variants on. These entries switch them off."""
        modes = {}
        for node in self._trials.ops:
            precision = self._all_kept[node].precision
            if precision.operand_format == "hf32":
                modes[node.origin.name] = vendor_files.HF32_OFF
            elif precision.implementation == vendor_files.FAST:
                modes[node.origin.name] = vendor_files.EXACT
        return modes

    def fewest(self, goal: float) -> list[str]:
        """Returns the names that have to stay kept for the error to meet `goal`."""
        least = self.least_error
        kept = frozenset(self.names)
        harm = dict.fromkeys(self.names, 0.0)
        first_goal = least + _FIRST_SHARE * (goal - least)
        for label, allowed in [("Searching for a fix", first_goal), ("Trimming the fix", goal)]:
            names = [name for name in self.names if name in kept]
            names.sort(key=lambda name: (-self._flops[name], harm[name]))
            pending = [(names, self._trials.start)]
            with progress.bar(label, len(kept)) as advance:
                while pending:
                    group, start = pending.pop()
                    error = self._error(kept.difference(group), start)
                    if error <= allowed:
                        kept = kept.difference(group)
                    elif len(group) > 1:
                        start = self._checkpoint(set(group), kept, start)
                        middle = len(group) // 2
                        pending += [(group[middle:], start), (group[:middle], start)]
                        continue
                    harm.update(dict.fromkeys(group, error))
                    advance(len(group))
        return [name for name in self.names if name in kept]

    def _error(self, kept: frozenset[str], start: Checkpoint) -> float:
        if kept not in self._errors:
            self._errors[kept] = self._trials.error(self._decisions(kept), start)
        return self._errors[kept]

    def _checkpoint(self, group: set[str], kept: frozenset[str], start: Checkpoint) -> Checkpoint:
        """Whichever of these ops are handed back, only their descendants can change."""
        nodes = {node for node in self._trials.ops if node.origin.name in group}
        return self._trials.checkpoint(nodes, self._decisions(kept), start, rounds=True)

    def verified(self, kept: Sequence[str], tolerance: float) -> Fix:
        policy = self._keeping(kept)
        try:
            error = worst(self._trials.verified(policy))
        except RunFailedError:
            error = math.inf
        return Fix(policy, self._entries(kept), error, error <= tolerance, self._narrow_share(kept))

    def _narrow_share(self, kept: Collection[str]) -> float | None:
        flops: collections.Counter[bool] = collections.Counter()
        for node, decision in self._decisions(kept).items():
            is_narrow = decision.precision.operand_format in ("float16", "bfloat16")
            flops[is_narrow] += _flops(node) * self._trials.runs[node]
        return flops[True] / flops.total() if flops.total() else None

    def _decisions(self, kept: Collection[str]) -> Decisions:
        """Decides all ops anew, since grey ops follow the ops that are kept."""
        key = frozenset(kept)
        if key not in self._recent_decisions:
            self._recent_decisions[key] = self._trials.decisions(self._keeping(kept))
        return self._recent_decisions[key]

    def _entries(self, kept: Collection[str]) -> tuple[str, ...]:
        """Lists every member of a fused op. One would do, but only if the chip fuses as we do."""
        return tuple(dict.fromkeys(entry for name in kept for entry in self._members[name]))

    def _keeping(self, kept: Collection[str]) -> Policy:
        policy = self._policy
        modes = policy.op_precision_mode
        if by_name := {name: self._modes[name] for name in kept if name in self._modes}:
            modes = dict(modes or {})
            modes[vendor_files.BY_NAME] = {**modes.get(vendor_files.BY_NAME, {}), **by_name}
        keep_dtype = (*policy.keep_dtype, *self._entries(kept))
        return dataclasses.replace(policy, keep_dtype=keep_dtype, op_precision_mode=modes)


def _flops(node: Node) -> int:
    """Counts the FLOPs of the matrix products and convolutions in an op."""
    total = 0
    for piece in (x for x in node.primitives() if x.op.kind is Kind.CONTRACTION):
        if piece.op is ops.matmul:
            total += 2 * piece.type.size * piece.args[0].shape[-1]
        else:
            arrays = dict(zip(CONVOLUTIONS[piece.op], [*piece.args, piece], strict=True))
            total += 2 * arrays["y"].type.size * math.prod(arrays["w"].shape[1:])
    return total
