"""Finds the ops that are to blame, by their effect on the outputs.

The trials and a policy's decisions come in, and the ops go out with the worst first.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from npujit.analysis.precision import stepping
from npujit.analysis.precision.records import written_names
from npujit.analysis.precision.trials import Checkpoint, Decisions, Trials, numerics
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Node
from npujit.runtime.base import progress


class Blame(NamedTuple):
    node: Node
    effect: float
    followers: Sequence[Node] = ()


def alone(trials: Trials, decisions: Decisions) -> list[Blame]:
    """Finds the ops that break the tolerance while every other op runs at full precision."""
    tolerance = trials.tolerance

    def effect(nodes: Collection[Node], start: Checkpoint | None = None) -> float:
        return trials.effect({node: decisions[node] for node in nodes}, start)

    suspects = [x for x in trials.ops if numerics(decisions[x]) != numerics(trials.exact[x])]
    effects: dict[Node, float] = {}
    with progress.bar("Finding the culprits", len(suspects)) as advance:
        pending = [(suspects, trials.start)] if suspects else []
        while pending:  # by halves, so that one run clears many ops
            group, start = pending.pop()
            error = effect(group, start)
            if error > tolerance and len(group) > 1:
                start = trials.checkpoint(set(group), {}, start, rounds=False)
                middle = len(group) // 2
                pending += [(group[middle:], start), (group[:middle], start)]
                continue
            if error > tolerance:
                effects[group[0]] = error
            advance(len(group))
    return _ranked(_without_followers(effects, effect, tolerance))


def _without_followers(
    effects: dict[Node, float], effect: Callable[[list[Node]], float], tolerance: float
) -> list[Blame]:
    """An op that is handed values which its format cannot hold breaks the outputs too.

    If it adds nothing to the harm that the ops before it do, the blame is theirs.
    """
    leaders: dict[Node, Node] = {}
    followers: dict[Node, list[Node]] = collections.defaultdict(list)
    for node in effects:
        sources = [x.args[0] if x.op is ops.result else x for x in stepping.operands(node.args)]
        before = [x for x in sources if x in effects]
        if before and effect([*before, node]) <= max(effects[x] for x in before) + tolerance:
            leaders[node] = leaders[max(before, key=effects.__getitem__)]
            followers[leaders[node]].append(node)
        else:
            leaders[node] = node
    return [Blame(x, effects[x], followers[x]) for x, leader in leaders.items() if x is leader]


def together(trials: Trials, decisions: Decisions, kept: Collection[str]) -> list[Blame]:
    """Ranks the ops of the fix by the error without each, for when no op is to blame alone."""
    listed = set(kept)
    others = {
        x: each for x, each in decisions.items() if listed.isdisjoint(written_names(x.origin))
    }
    nodes = [node for node in trials.ops if node not in others and trials.runs[node]]
    return _ranked([Blame(x, trials.effect(others | {x: decisions[x]})) for x in nodes])


def _ranked(blames: list[Blame]) -> list[Blame]:
    """Among effects that are about equal, the earliest op leads."""
    return sorted(blames, key=lambda blame: -float(f"{blame.effect:.3g}"))
