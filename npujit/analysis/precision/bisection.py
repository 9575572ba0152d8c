"""Finds a small set of items that must be kept for an error to stay within a goal.

The items come in by kind, with an experiment that gives the error of any set of them. The set goes
out. Nothing here knows what keeping an item means: an op may keep its dtype, or a layer its floats.

It starts with every item kept, and gives items up for as long as the error allows. So it finds
items that only help together, such as an op that overflows and its readers. The number of trials
grows with the number of kinds, and only with the logarithm of a kind's size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Generic, Protocol, TypeVar

from npujit.runtime.base import progress

Item = TypeVar("Item", bound=Hashable)

# Harmless items go first, on this share of the budget, so that no one item uses it all up early.
_FIRST_SHARE = 0.25
# Each trial of a deeper model takes longer, so the last stage has a budget of trials times items.
_BUDGET, _FEWEST_TRIALS, _MOST_TRIALS = 20_000, 16, 64


class Experiment(Protocol[Item]):
    def error(self, kept: frozenset[Item]) -> float: ...

    def focused(self, group: Collection[Item], kept: frozenset[Item]) -> Experiment[Item]:
        """Returns an experiment for the sets that differ from `kept` only in items of `group`.

        It may compute once what those cannot affect. Returning `self` is always right.
        """


def fewest(
    kinds: Sequence[Sequence[Item]],
    experiment: Experiment[Item],
    goal: float,
    cost: Callable[[Item], float] = lambda _: 0,
) -> frozenset[Item]:
    """Returns the items that have to stay kept. With all of them, the error must meet `goal`.

    A kind has items that are alike, such as one op in each layer, with the most harmless first.
    Items that `cost` the most to keep are given up first.
    """
    trimming = _Trimming(kinds, experiment, cost)
    least = experiment.error(trimming.kept)
    first_goal = least + _FIRST_SHARE * (goal - least)
    for label, allowed in [("Searching for a fix", first_goal), ("Trimming the fix", goal)]:
        trimming.by_halves(label, trimming.remaining(kinds), allowed)
        repeated = [kind for kind in trimming.remaining(kinds) if len(kind) > 1]
        with progress.bar(f"{label}, layer by layer", len(repeated)) as advance:
            for kind in repeated:
                trimming.harmless_ones(kind, allowed)
                advance(1)
    singles = [[item] for kind in kinds if len(kind) > 1 for item in kind]
    most_trials = single_trials(sum(map(len, kinds)))
    trimming.by_halves("Trying them singly", trimming.remaining(singles), goal, most_trials)
    return trimming.kept


def single_trials(items: int) -> int:
    """Returns how many trials to spend on single items of repeated layers."""
    return min(max(_BUDGET // max(items, 1), _FEWEST_TRIALS), _MOST_TRIALS)


class _Trimming(Generic[Item]):
    def __init__(
        self,
        kinds: Sequence[Sequence[Item]],
        experiment: Experiment[Item],
        cost: Callable[[Item], float],
    ) -> None:
        self.kept = frozenset(item for kind in kinds for item in kind)
        self._experiment, self._cost = experiment, cost
        self._harm = dict.fromkeys(self.kept, 0.0)  # the error of the last trial without each

    def remaining(self, groups: Sequence[Sequence[Item]]) -> list[list[Item]]:
        """Returns what is still kept of each group, in the order in which to try them."""
        kept = ([item for item in group if item in self.kept] for group in groups)
        return sorted(filter(None, kept), key=lambda x: (-self._cost(x[0]), self._harm[x[0]]))

    def by_halves(
        self, label: str, groups: list[list[Item]], allowed: float, most_trials: float = math.inf
    ) -> None:
        """Gives up whole groups. One trial can clear many of them."""
        pending = [(groups, self._experiment)] if groups else []
        with progress.bar(label, len(groups)) as advance:
            while pending and most_trials > 0:
                most_trials -= 1
                tried, experiment = pending.pop()
                items = [item for group in tried for item in group]
                error = experiment.error(self.kept.difference(items))
                if error <= allowed:
                    self.kept = self.kept.difference(items)
                elif len(tried) > 1:
                    experiment = experiment.focused(items, self.kept)
                    middle = len(tried) // 2
                    pending += [(tried[middle:], experiment), (tried[:middle], experiment)]
                    continue
                self._harm.update(dict.fromkeys(items, error))
                advance(len(tried))

    def harmless_ones(self, kind: list[Item], allowed: float) -> None:
        """Gives up the longest start of a kind that the error allows. The whole has failed."""
        experiment = self._experiment.focused(kind, self.kept)
        middle = 1  # Often not even one can go, which takes only this trial to learn.
        while len(kind) > 1:
            fewer = self.kept.difference(kind[:middle])
            if experiment.error(fewer) <= allowed:
                self.kept, kind = fewer, kind[middle:]
            else:
                kind = kind[:middle]
            middle = len(kind) // 2
