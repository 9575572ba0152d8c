"""Defines the metrics that a verdict can go by.

Each takes the pairs of one output, batch after batch, in memory that does not grow with them. It
gives an error for each sample at once, and its value over all of them at the end.
"""

from __future__ import annotations

import math

import numpy as np

from npujit.analysis.precision import ruin
from npujit.analysis.precision.comparison import Label, Pair, dot
from npujit.analysis.precision.statistics import Differences
from npujit.runtime.base.dtypes import NDArray

_MOST_RUINED = 10_000  # Once a data set has this many ruined samples, more are only counted.
_MOST_RANKED = 2**20  # Scores are paired within runs of this many, which take 8 MiB.


class Metric:
    """Unless a metric says otherwise, its value is the worst sample's."""

    is_share = False
    clause = ""  # It says in a verdict what happens to an output, with {value} or {percent}.

    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance
        self._worst = 0.0

    @staticmethod
    def misfit(pair: Pair) -> str | None:
        """Returns what the metric needs, if an output of this shape lacks that."""
        return None

    def add(self, pair: Pair) -> NDArray:
        """Returns each sample's error. What is not finite is the caller's to notice."""
        errors = self._errors(pair)
        self._worst = max(self._worst, float(errors.max()))
        return errors

    def _errors(self, pair: Pair) -> NDArray:
        raise NotImplementedError

    @property
    def value(self) -> float:
        return self._worst


class L2(Metric):
    """Integers and bools have no norm to speak of, so theirs is the share that differs."""

    clause = "has an error of {value}"

    def __init__(self, tolerance: float) -> None:
        super().__init__(tolerance)
        self.differences = Differences()
        self.ruined: list[Label] = []
        self.ruined_count = 0
        self.ruined_axis: int | None = None
        self._differing = Share()

    def add(self, pair: Pair) -> NDArray:
        differences = Differences().add(pair.reference, pair.found)
        self.differences.merge(differences.figures)
        if pair.is_discrete:
            differs = pair.by_sample(pair.reference != pair.found)
            judged = pair.judged_counts(of_vectors=False)
            errors = self._differing.add(differs.sum(axis=1), judged)
            overall = differs.sum() / max(judged.sum(), 1)
        else:
            errors, stands_out = ruin.sample_errors(pair, self.tolerance)
            self._worst = max(self._worst, float(errors.max(where=stands_out, initial=0)))
            overall = differences.error
        ruined = ruin.ruined_samples(pair)
        if not ruined.indices and min(overall, self.overall) <= self.tolerance:
            ruined = ruin.hidden_ruin(pair, self.tolerance)
        if ruined.axis is None:
            errors[[*ruined.indices]] = math.inf
        self._note(ruined, pair)
        return errors

    def _note(self, ruined: ruin.Ruin, pair: Pair) -> None:
        """Ruin along another axis is told only while no sample is known to be ruined."""
        if not ruined.indices or (self.ruined and ruined.axis is not None):
            return
        if ruined.axis != self.ruined_axis:
            self.ruined, self.ruined_count, self.ruined_axis = [], 0, ruined.axis
        self.ruined_count += len(ruined.indices)
        if ruined.axis is not None:
            self.ruined = [Label(index, str(index)) for index in ruined.indices]
        elif len(self.ruined) < _MOST_RUINED:
            self.ruined += map(pair.label, ruined.indices)

    @property
    def overall(self) -> float:
        return self._differing.value if self._differing.total else self.differences.error

    @property
    def value(self) -> float:
        """A sample that stands out and fails by itself is not diluted by the others."""
        if self.ruined:
            return math.inf
        return self.overall if self.overall > self.tolerance else self._worst or self.overall


class MaxAbs(Metric):
    clause = "is off by up to {value}"

    def _errors(self, pair: Pair) -> NDArray:
        return pair.largest_differences


def _lacks_vectors(pair: Pair) -> str | None:
    if pair.reference.shape[-1] == 1:
        return "a last axis that is longer than 1"
    if pair.labels and not pair.has_vectors_in_samples:
        return "a vector for each sample, along the last axis"
    return None


class Cosine(Metric):
    clause = "has a cosine distance of {value}"
    misfit = staticmethod(_lacks_vectors)

    def _errors(self, pair: Pair) -> NDArray:
        """A vector of zeros has a cosine of 0 with any other, and of 1 with itself."""
        squares, squared_distances = pair.squares
        norms = np.sqrt(squares) * np.sqrt(dot(pair.found, pair.found))
        cosines = np.where(norms > 0, dot(pair.reference, pair.found) / norms, 0)
        distances = np.where(squared_distances == 0, 0, np.clip(1 - cosines, 0, 2))
        errors: NDArray = pair.by_sample(distances).max(axis=1)
        return errors


class Share:
    def __init__(self) -> None:
        self.changed = self.total = 0

    def add(self, changed: NDArray, totals: NDArray) -> NDArray:
        """Takes two counts for each sample, and returns each sample's share."""
        self.changed += int(changed.sum())
        self.total += int(totals.sum())
        shares: NDArray = changed / np.maximum(totals, 1)
        return shares

    @property
    def value(self) -> float:
        return self.changed / max(self.total, 1)


class Top1(Metric):
    is_share = True
    clause = "changes {percent}% of its top-1 answers"
    misfit = staticmethod(_lacks_vectors)

    def __init__(self, tolerance: float) -> None:
        super().__init__(tolerance)
        self._share = Share()

    def add(self, pair: Pair) -> NDArray:
        expected, found = pair.reference, pair.found
        if pair.is_judged is not None and pair.is_judged.shape[-1] > 1:  # Padding must not win.
            expected, found = (np.where(pair.is_judged, x, -np.inf) for x in (expected, found))
        changes = pair.by_sample(np.asarray(expected.argmax(axis=-1) != found.argmax(axis=-1)))
        return self._share.add(changes.sum(axis=1), pair.judged_counts(of_vectors=True))

    @property
    def value(self) -> float:
        return self._share.value


class Rank(Metric):
    """A pair's order changes if it is reversed, and also if it becomes a tie or stops being one."""

    is_share = True
    clause = "changes the order of {percent}% of its pairs of scores"

    def __init__(self, tolerance: float) -> None:
        super().__init__(tolerance)
        self._share = Share()
        self._scores: list[NDArray] = []

    @staticmethod
    def misfit(pair: Pair) -> str | None:
        return None if pair.reference.size == pair.count else "one score for each sample"

    def add(self, pair: Pair) -> NDArray:
        """A sample's error is the share of the others that it has moved past, or is now tied to."""
        scores = np.stack([pair.reference.ravel(), pair.found.ravel()])
        if pair.is_judged is None:
            self._scores.append(scores)
        else:
            self._scores.append(scores[:, pair.is_judged.ravel()])
        if sum(each.shape[1] for each in self._scores) >= _MOST_RANKED:
            self._count_pairs()
        moves = []
        for side in ("left", "right"):
            before, after = (np.searchsorted(np.sort(x), x, side) for x in scores)
            moves.append(abs(after - before))
        errors: NDArray = np.max(moves, axis=0) / max(pair.count - 1, 1)
        return errors

    def _count_pairs(self) -> None:
        before, after = np.concatenate(self._scores, axis=1)
        self._scores = []
        pairs = math.comb(len(before), 2)
        self._share.total += pairs
        self._share.changed += pairs - _pairs_in_the_same_order(before, after)

    @property
    def value(self) -> float:
        if self._scores:
            self._count_pairs()
        return self._share.value


def _pairs_in_the_same_order(before: NDArray, after: NDArray) -> int:
    """Counts the pairs that rise in both arrays or are tied in both, in O(n log^2 n) time."""
    before, after = (np.unique(x, return_inverse=True)[1] for x in (before, after))
    _, ties = np.unique(before * len(after) + after, return_counts=True)
    count = int((ties * (ties - 1) // 2).sum())
    ranks = after[np.lexsort((-after, before))]  # Scores that were tied never rise in this order.
    for bit in range(int(ranks.max(initial=0)).bit_length()):
        # A pair is counted at the highest bit in which its ranks differ.
        grouped = ranks[np.argsort(ranks >> (bit + 1), kind="stable")]
        prefixes, is_high = grouped >> (bit + 1), (grouped >> bit) & 1 == 1
        earlier_lows = np.cumsum(~is_high) - ~is_high
        lows_in_group = earlier_lows - earlier_lows[np.searchsorted(prefixes, prefixes)]
        count += int(lows_in_group[is_high].sum())
    return count


METRICS: dict[str, type[Metric]] = {
    "l2": L2,
    "max_abs": MaxAbs,
    "cosine": Cosine,
    "top1": Top1,
    "rank": Rank,
}
