"""Finds the ops that are to blame, by their effect on the outputs.

The trials, a policy's decisions and each op's own error come in, and the ops go out with the worst
first. A deep model has too many suspects to try each alone, so the ops of its repeated layers are
cleared together, and only the worst of each kind are tried singly.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from npujit.analysis.precision import bisection, kinds, stepping
from npujit.analysis.precision.records import written_names
from npujit.analysis.precision.runs import Checkpoint, Decisions, numerics
from npujit.analysis.precision.trials import Trials
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Node
from npujit.runtime.base import progress

_FEWEST_OF_A_KIND = 3  # The kinds share the single trials, but each gets this many.


class Blame(NamedTuple):
    node: Node
    effect: float
    followers: Sequence[Node] = ()
    alike: Sequence[Node] = ()  # These suspects are like it or its followers, and were not tried.


class _Inquiry:
    def __init__(self, trials: Trials, decisions: Decisions) -> None:
        self._trials, self._decisions = trials, decisions

    def effect(self, nodes: Collection[Node], start: Checkpoint | None = None) -> float:
        return self._trials.effect({node: self._decisions[node] for node in nodes}, start)

    def breaks(self, nodes: Collection[Node], start: Checkpoint | None = None) -> bool:
        trials, decided = self._trials, {node: self._decisions[node] for node in nodes}
        return trials.effect(decided, start, enough=trials.tolerance) > trials.tolerance

    def guilty(self, label: str, groups: list[list[Node]]) -> list[list[Node]]:
        """Finds the groups that break the tolerance. It goes by halves, so one run clears many."""
        trials, found = self._trials, []
        pending = [(groups, trials.start)] if groups else []
        with progress.bar(label, len(groups)) as advance:
            while pending:
                tried, start = pending.pop()
                nodes = {node for group in tried for node in group}
                breaks = self.breaks(nodes, start)
                if breaks and len(tried) > 1:
                    start = trials.checkpoint(nodes, {}, start, rounds=False)
                    middle = len(tried) // 2
                    pending += [(tried[middle:], start), (tried[:middle], start)]
                    continue
                if breaks:
                    found.append(tried[0])
                advance(len(tried))
        return found

    def without_harmless(self, kind: list[Node]) -> list[Node]:
        """Drops the longest end of a guilty kind that stays within the tolerance together."""
        guilty_from, harmless_from = 0, len(kind)
        while harmless_from - guilty_from > 1:
            middle = (guilty_from + harmless_from) // 2
            if self.breaks(kind[middle:]):
                guilty_from = middle
            else:
                harmless_from = middle
        return kind[:harmless_from]

    def singly(self, nodes: list[Node]) -> dict[Node, float]:
        """Returns the effects that break the tolerance. Each trial starts from a later cut."""
        trials, effects = self._trials, {}
        start = trials.start
        with progress.bar("Finding the culprits, op by op", len(nodes)) as advance:
            for number, node in enumerate(nodes):
                start = trials.checkpoint(set(nodes[number:]), {}, start, rounds=False)
                if (effect := self.effect([node], start)) > trials.tolerance:
                    effects[node] = effect
                advance(1)
        return effects


def alone(trials: Trials, decisions: Decisions, own_errors: Mapping[Node, float]) -> list[Blame]:
    """Finds the ops that break the tolerance while every other op runs at full precision."""
    inquiry = _Inquiry(trials, decisions)
    changed = [x for x in trials.ops if numerics(decisions[x]) != numerics(trials.exact[x])]
    guilty = inquiry.guilty("Finding the culprits", _worst_first(trials, changed, own_errors))
    repeated = [inquiry.without_harmless(kind) for kind in guilty if len(kind) > 1]
    suspects = {node for kind in repeated for node in kind}
    tried = _worst_of_each(trials, repeated)
    # An op that reads a suspect can be told from its follower only if that one is tried too.
    for node in trials.ops:
        if node in tried and suspects.intersection(_producers(node)) - tried:
            tried.remove(node)
    tried.update(kind[0] for kind in guilty if len(kind) == 1)
    effects = inquiry.singly([node for node in trials.ops if node in tried])
    blames = _ranked(_without_followers(effects, inquiry, trials.tolerance))
    return _with_alike(trials, blames, suspects - tried)


def _worst_first(
    trials: Trials, nodes: Sequence[Node], own_errors: Mapping[Node, float]
) -> list[list[Node]]:
    grouped = kinds.grouped(nodes, trials.kind_of)
    return [sorted(kind, key=lambda node: -own_errors.get(node, 0)) for kind in grouped]


def _worst_of_each(trials: Trials, repeated: Sequence[list[Node]]) -> set[Node]:
    count, most = _FEWEST_OF_A_KIND, bisection.single_trials(len(trials.ops))
    while count < most and sum(len(kind[: count + 1]) for kind in repeated) <= most:
        count += 1
    return {node for kind in repeated for node in kind[:count]}


def _producers(node: Node) -> list[Node]:
    return [x.args[0] if x.op is ops.result else x for x in stepping.operands(node.args)]


def _without_followers(
    effects: dict[Node, float], inquiry: _Inquiry, tolerance: float
) -> list[Blame]:
    """An op that is handed values which its format cannot hold breaks the outputs too.

    If it adds nothing to the harm that the ops before it do, the blame is theirs.
    """
    leaders: dict[Node, Node] = {}
    followers: dict[Node, list[Node]] = collections.defaultdict(list)
    for node in effects:
        before = [x for x in _producers(node) if x in effects]
        harm = max((effects[x] for x in before), default=0) + tolerance
        if before and inquiry.effect([*before, node]) <= harm:
            leaders[node] = leaders[max(before, key=effects.__getitem__)]
            followers[leaders[node]].append(node)
        else:
            leaders[node] = node
    return [Blame(x, effects[x], followers[x]) for x, leader in leaders.items() if x is leader]


def _with_alike(trials: Trials, blames: list[Blame], untried: Collection[Node]) -> list[Blame]:
    """Lists the suspects that were not tried under the worst culprit or follower of their kind."""
    grouped = kinds.grouped((node for node in trials.ops if node in untried), trials.kind_of)
    by_kind = {trials.kind_of[kind[0]]: kind for kind in grouped}
    for number, blame in enumerate(blames):
        labels = [trials.kind_of[node] for node in (blame.node, *blame.followers)]
        alike = [node for label in labels for node in by_kind.pop(label, ())]
        blames[number] = blame._replace(alike=alike)
    return blames


def together(
    trials: Trials, decisions: Decisions, kept: Collection[str], own_errors: Mapping[Node, float]
) -> list[Blame]:
    """Ranks the ops of the fix by the error without each, for when no op is to blame alone."""
    listed = set(kept)
    others = {
        x: each for x, each in decisions.items() if listed.isdisjoint(written_names(x.origin))
    }
    nodes = [node for node in trials.ops if node not in others and trials.counts[node]]
    tried = _worst_of_each(trials, _worst_first(trials, nodes, own_errors))
    blames = [Blame(x, trials.effect(others | {x: decisions[x]})) for x in nodes if x in tried]
    return _with_alike(trials, _ranked(blames), set(nodes) - tried)


def _ranked(blames: list[Blame]) -> list[Blame]:
    """Among effects that are about equal, the earliest op leads."""
    return sorted(blames, key=lambda blame: -float(f"{blame.effect:.3g}"))
