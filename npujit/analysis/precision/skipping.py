"""Searches for the few quantised layers that must stay in floats for the error to meet a goal.

Trials come in whose reference has the original layers, and the names of layers go out.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from npujit.analysis.precision import bisection, kinds
from npujit.analysis.precision.runs import Checkpoint, Decisions
from npujit.analysis.precision.trials import Trials
from npujit.lowering.ir.graph import Node

_NEAR_BEST = 1.1  # Where the goal is out of reach, it becomes this times the least error.


class _Experiment(NamedTuple):
    trials: Trials
    start: Checkpoint
    errors: dict[frozenset[str], float]  # All the experiments of one search share these.

    def error(self, kept: frozenset[str]) -> float:
        if kept not in self.errors:
            self.errors[kept] = self.trials.error(self._decisions(kept), self.start)
        return self.errors[kept]

    def focused(self, group: Collection[str], kept: frozenset[str]) -> _Experiment:
        nodes = {node for node in self.trials.originals if node.origin.name in group}
        start = self.trials.checkpoint(nodes, self._decisions(kept), self.start, rounds=True)
        return self._replace(start=start)

    def _decisions(self, kept: Collection[str]) -> Decisions:
        trials = self.trials
        in_floats = {x: each for x, each in trials.originals.items() if x.origin.name in kept}
        return {**trials.decisions(trials.policy), **in_floats}


def fewest(trials: Trials, own_errors: Mapping[Node, float], goal: float) -> list[str]:
    """The layers with the largest weights are the first to be quantised."""
    node_of = {node.origin.name: node for node in trials.originals}
    experiment = _Experiment(trials, trials.start, {})
    least = experiment.error(frozenset(node_of))
    harmless_first = sorted(node_of.values(), key=lambda node: own_errors.get(node, 0))
    grouped = kinds.grouped(harmless_first, trials.kind_of)
    kept = bisection.fewest(
        [[node.origin.name for node in kind] for kind in grouped],
        experiment,
        goal if least <= goal else least * _NEAR_BEST,
        cost=lambda name: node_of[name].args[1].type.size,
    )
    return [name for name in node_of if name in kept]
