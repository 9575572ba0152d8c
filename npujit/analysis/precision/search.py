"""Searches for the fewest ops that must keep their dtype.

The trials and each op's own error come in, and a `Fix` goes out. `bisection` chooses the sets to
try. Each trial runs only the descendants of the ops in question, from the values that cross the
cut before them.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from npujit.analysis.precision import bisection, kinds, pytorch
from npujit.analysis.precision.records import Fix, written_names
from npujit.analysis.precision.runs import Checkpoint, Decisions, Runs, numerics
from npujit.analysis.precision.trials import Trials
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind, Node, Origin
from npujit.lowering.ir.ops.convolution import CONVOLUTIONS
from npujit.lowering.precision import blocks, vendor_files
from npujit.lowering.precision.modes import MODES
from npujit.lowering.precision.names import as_atc_matches, keep_dtype_names
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base.errors import ArgumentError

_NEAR_BEST = 1.1  # where the tolerance is out of reach, the goal is this times the least error
# The whole program sums in another order than its ops do alone, and may miss a goal that they met.
_MARGINS = (1, 0.9, 0.5)
# This pass changes a formula, from erf to the tanh form, and keep_dtype does not change it back.
_INEXACT_PASS = "GeluONNXFusionPass"


def search(trials: Trials, own_errors: Mapping[Node, float]) -> Fix:
    harm = {node.origin.name: error for node, error in own_errors.items()}
    policy, fix = trials.policy, _by_keeping(trials, harm)
    if not fix.ok and any(_INEXACT_PASS in node.origin.fused_by for node in trials.ops):
        switches = {**(policy.fusion_switch_file or {}), _INEXACT_PASS: "off"}
        unfused = trials.under(dataclasses.replace(policy, fusion_switch_file=switches))
        with contextlib.suppress(ArgumentError):  # Another entry needs the fused op.
            fix = min(fix, _by_keeping(unfused, harm), key=lambda each: each.error)
    fix = _by_whole_modules(trials, fix)
    given, found = policy.fields(), fix.policy.fields()
    changed = [name for name in given if name != "keep_dtype" and found[name] != given[name]]
    return dataclasses.replace(fix, policy=to_save(fix.policy, trials), also_sets=tuple(changed))


def _by_whole_modules(trials: Trials, fix: Fix) -> Fix:
    """PyTorch can keep a module in float32, and not one op of it. So that is what is checked."""
    modules = pytorch.modules_of(trials.ops, fix.kept)
    if not (fix.ok and modules):
        return fix
    others = [entry for entry in fix.policy.keep_dtype if entry not in modules]
    kept = [*others, *pytorch.outermost(modules.values())]
    policy = dataclasses.replace(fix.policy, keep_dtype=kept)
    error = trials.verified(policy)
    if error > trials.tolerance:
        return fix
    share = _narrow_share(trials, trials.decisions(policy))
    return dataclasses.replace(fix, policy=policy, error=error, narrow_flops=share)


def as_given(trials: Trials, error: float) -> Fix:
    """Returns the fix that changes nothing."""
    share = _narrow_share(trials, trials.decisions(trials.policy))
    return Fix(to_save(trials.policy, trials), (), error, error <= trials.tolerance, share)


def to_save(policy: Policy, trials: Runs) -> Policy:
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


def _by_keeping(trials: Trials, harm: Mapping[str, float]) -> Fix:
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
        fix = chosen.verified(chosen.fewest(max(least, goal * margin), harm), tolerance)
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
        self._enough = math.inf  # No goal is above this, so no larger error needs to be exact.
        self._given = given = trials.decisions(self._policy)
        refused = {x.origin.name for x in trials.ops if not given[x].can_keep}
        names = dict.fromkeys(x.origin.name for x in trials.ops if x.origin.name not in refused)
        self._all_kept = trials.decisions(self._keeping(names))
        self._has_grey_ops = _has_grey_ops(trials)
        self._flops: collections.Counter[str] = collections.Counter()
        for node in trials.ops:
            if numerics(given[node]) != numerics(self._all_kept[node]):
                self._flops[node.origin.name] += _flops(node) * trials.counts[node]
        self.names = [name for name in names if name in self._flops]

    @property
    def least_error(self) -> float:
        return self.error(frozenset(self.names), self._trials.start)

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

    def fewest(self, goal: float, harm: Mapping[str, float]) -> list[str]:
        """Returns the names that have to stay kept for the error to meet `goal`."""
        self._enough = max(self._trials.tolerance, self.least_error * _NEAR_BEST)
        node_of = {node.origin.name: node for node in self._trials.ops}
        grouped = kinds.grouped((node_of[name] for name in self.names), self._trials.kind_of)
        named = [[node.origin.name for node in kind] for kind in grouped]
        harmless_first = [sorted(kind, key=lambda name: harm.get(name, 0)) for kind in named]
        experiment = _FromCheckpoint(self, self._trials.start)
        kept = bisection.fewest(harmless_first, experiment, goal, self._flops.__getitem__)
        return [name for name in self.names if name in kept]

    def error(self, kept: frozenset[str], start: Checkpoint) -> float:
        if kept not in self._errors:
            self._errors[kept] = self._trials.error(self._decisions(kept), start, self._enough)
        return self._errors[kept]

    def checkpoint(self, group: set[str], kept: frozenset[str], start: Checkpoint) -> Checkpoint:
        """Whichever of these ops are handed back, only their descendants can change."""
        nodes = {node for node in self._trials.ops if node.origin.name in group}
        return self._trials.checkpoint(nodes, self._decisions(kept), start, rounds=True)

    def verified(self, kept: Sequence[str], tolerance: float) -> Fix:
        policy = self._keeping(kept)
        error = self._trials.verified(policy)
        share = _narrow_share(self._trials, self._decisions(set(kept)))
        return Fix(policy, self._entries(kept), error, error <= tolerance, share)

    def _decisions(self, kept: Collection[str]) -> Decisions:
        """Deciding anew takes longer than a trial. Only a grey op needs it, to follow the rest."""
        if self._has_grey_ops:
            return self._trials.decisions(self._keeping(sorted(kept)))
        return {
            node: self._all_kept[node] if node.origin.name in kept else decision
            for node, decision in self._given.items()
        }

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


class _FromCheckpoint(NamedTuple):
    search: _Search
    start: Checkpoint

    def error(self, kept: frozenset[str]) -> float:
        return self.search.error(kept, self.start)

    def focused(self, group: Collection[str], kept: frozenset[str]) -> _FromCheckpoint:
        return self._replace(start=self.search.checkpoint(set(group), kept, self.start))


def _has_grey_ops(trials: Trials) -> bool:
    """A `precision` block within the function may have a mixed mode of its own."""
    opened = {node.origin.precision_blocks for node in trials.ops}
    settings = (blocks.settings_within(each, trials.policy, trials.chip, None) for each in opened)
    return any(MODES[policy.precision_mode].white is not None for policy, _ in settings)


def _narrow_share(trials: Trials, decisions: Decisions) -> float | None:
    flops: collections.Counter[bool] = collections.Counter()
    for node, decision in decisions.items():
        is_narrow = decision.precision.operand_format in ("float16", "bfloat16")
        flops[is_narrow] += _flops(node) * trials.counts[node]
    return flops[True] / flops.total() if flops.total() else None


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
