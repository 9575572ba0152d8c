"""Adds up the verdict's figures, batch after batch, in memory that does not grow with the data.

Each batch's expectation and outputs come in. The error goes out, with a row for each output, the
worst samples, and how the error is spread over all of them.
"""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit.analysis.precision import comparison
from npujit.analysis.precision.comparison import Label, Pair
from npujit.analysis.precision.criteria import Criteria
from npujit.analysis.precision.expectation import CannotJudgeError, Expectation
from npujit.analysis.precision.metrics import L2, METRICS, Metric
from npujit.analysis.precision.records import Bin, OutputRow, SampleRow
from npujit.inference.offline.composing import Named
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentError

MOST_WORST = 32
# Small batches are judged together, up to about this size. That is quicker, and a score that is
# about zero is then seen beside others.
_CHUNK_ELEMENTS, _CHUNK_BATCHES = 2**14, 256
_MOST_SCORES_SHOWN = 2**17  # Ranking more takes seconds, so it waits until it is asked for.
_BIN_LIMITS = np.array([0, *np.logspace(-9, 9, 18 * 4 + 1), np.finfo(float).max, math.inf])


class Spread:
    """This keeps a histogram of the samples' errors, and the worst samples."""

    def __init__(self) -> None:
        self._counts = np.zeros(len(_BIN_LIMITS), int)
        self._worst: list[tuple[float, float, Label]] = []

    def add(self, errors: NDArray, pair: Pair) -> None:
        """Among equal errors, the sample with the largest difference is the worst."""
        self._counts += np.bincount(_BIN_LIMITS.searchsorted(errors), minlength=len(_BIN_LIMITS))
        ties = pair.largest_differences
        for index in np.lexsort((-ties, -errors))[:MOST_WORST].tolist():
            self._worst.append((float(errors[index]), float(ties[index]), pair.label(index)))
        self._worst.sort(key=lambda each: (-each[0], -each[1], each[2].number))
        del self._worst[MOST_WORST:]

    @property
    def count(self) -> int:
        return int(self._counts.sum())

    @property
    def worst(self) -> tuple[SampleRow, ...]:
        return tuple(SampleRow(*label, error) for error, _, label in self._worst)

    @property
    def bins(self) -> tuple[Bin, ...]:
        bins = map(Bin, _BIN_LIMITS.tolist(), self._counts.tolist())
        return tuple(each for each in bins if each.samples)


class _OutputTally:
    def __init__(self, name: str, criteria: Criteria, is_brief: bool) -> None:
        self.name, self.spread = name, Spread()
        self._criteria, self._is_brief = criteria, is_brief
        self._chosen = "l2"
        self._metrics: dict[str, Metric] = {}
        self._pending: list[Pair] = []
        self._is_discrete = self._is_broken = False

    def add(self, pair: Pair) -> None:
        if not self._metrics:
            self._start(pair)
        if self._pending and _row_shape(self._pending[0]) != _row_shape(pair):
            self.finish()
        self._pending.append(pair)
        # Half is held back, so that the last chunk is not a small one.
        half = len(self._pending) // 2
        if half * pair.reference.size >= _CHUNK_ELEMENTS or half >= _CHUNK_BATCHES:
            self._judge(comparison.joined(self._pending[:half]))
            del self._pending[:half]

    def finish(self) -> None:
        if self._pending and self._pending[0].reference.size < _CHUNK_ELEMENTS:
            self._pending = [comparison.joined(self._pending)]
        while self._pending:
            self._judge(self._pending.pop(0))

    def _start(self, pair: Pair) -> None:
        """Labels have no direction or order, so the share that differs stands in for those."""
        asked, self._is_discrete = self._criteria.metric, pair.is_discrete
        possible = ["l2", "max_abs"] if pair.is_discrete else [*METRICS]
        self._chosen = asked if isinstance(asked, str) and asked in possible else "l2"
        names = [self._chosen] if self._is_brief else possible
        self._metrics = {name: METRICS[name](self._criteria.tolerance) for name in names}

    @np.errstate(all="ignore")
    def _judge(self, pair: Pair) -> None:
        if need := self._metrics[self._chosen].misfit(pair):
            raise ArgumentError(
                f"The metric {self._chosen!r} needs {need}, and the output {self.name!r} has shape "
                f"{pair.reference.shape}. Choose another metric, or other outputs."
            )
        errors = self._metrics[self._chosen].add(pair)
        is_broken = np.isinf(pair.largest_differences)
        self._is_broken |= bool(is_broken.any())
        if self._is_brief:
            return
        self.spread.add(np.where(is_broken | np.isnan(errors), math.inf, errors), pair)
        for name in [name for name in self._metrics if name != self._chosen]:
            if _suits(name, pair):
                self._metrics[name].add(pair)
            else:
                del self._metrics[name]

    def _value(self, name: str) -> float:
        """No metric passes an output that has turned to inf or NaN."""
        return math.inf if self._is_broken else self._metrics[name].value

    @property
    def error(self) -> float:
        return self._value(self._chosen) if self._metrics else 0.0

    @property
    def overall_error(self) -> float:
        """Unlike `error`, it stays finite where a sample is ruined."""
        chosen = self._metrics.get(self._chosen)
        return chosen.overall if isinstance(chosen, L2) else self.error

    def row(self) -> OutputRow:
        l2 = self._metrics.get("l2") or L2(0)
        assert isinstance(l2, L2)
        overflows, nans, *_ = l2.differences.counts
        ruined = sorted(l2.ruined)
        shown = [name for name in self._metrics if name != "rank" or self.spread.count > 1]
        return OutputRow(
            name=self.name,
            error=self.error,
            cosine=l2.differences.cosine,
            max_abs_error=l2.differences.max_abs_error,
            overflows=overflows,
            nans=nans,
            is_all_zeros=l2.differences.is_all_zeros,
            is_discrete=self._is_discrete,
            overall_error=l2.overall,
            ruined=tuple(label.number for label in ruined),
            ruined_axis=l2.ruined_axis,
            ruined_count=l2.ruined_count,
            ruined_names=tuple(label.name for label in ruined[:MOST_WORST]),
            metric=self._chosen,
            metrics={name: self._value(name) for name in shown},
            worst_sample="".join(sample.name for sample in self.spread.worst[:1]),
        )


def _row_shape(pair: Pair) -> object:
    shape = pair.reference.shape
    return shape[: pair.axis], shape[pair.axis + 1 :], pair.is_judged is None


def _suits(name: str, pair: Pair) -> bool:
    """Says whether a metric that was not asked for is worth showing."""
    if name in ("cosine", "top1") and not pair.has_vectors_in_samples:
        return False
    return not METRICS[name].misfit(pair) and (name != "rank" or pair.count <= _MOST_SCORES_SHOWN)


class Tally:
    """A brief tally has only its error. It serves the many trials of a search."""

    def __init__(self, criteria: Criteria, *, is_brief: bool = False) -> None:
        self.criteria, self._is_brief = criteria, is_brief
        self._outputs: list[_OutputTally] = []
        self._users_error, self._users_spread = -math.inf, Spread()

    def add(self, expectation: Expectation, results: Sequence[NDArray]) -> Tally:
        criteria = self.criteria
        pairs = expectation.pairs(results)
        if callable(criteria.metric) and any(pairs):
            error = _users_value(criteria.metric, expectation, results)
            self._users_error = max(self._users_error, error)
            if self._is_brief:
                return self
            first = next(filter(None, pairs))
            with np.errstate(all="ignore"):
                self._users_spread.add(np.full(first.count, error), first)
        if not self._outputs:
            names = [output.name for output in expectation.outputs]
            self._outputs = [_OutputTally(name, criteria, self._is_brief) for name in names]
        for output, pair in zip(self._outputs, pairs, strict=True):
            if pair:
                output.add(pair)
        return self

    def finish(self, enough: float = math.inf) -> Tally:
        """Once one output's error is above `enough`, the later outputs are left out."""
        for number, output in enumerate(self._outputs):
            output.finish()
            if output.overall_error > enough:
                del self._outputs[number + 1 :]
        if self.criteria.metric == "rank" and not self._is_brief and self.spread.count < 2:
            raise CannotJudgeError("one score has no order. Give at least two samples")
        return self

    @property
    def error(self) -> float:
        if callable(self.criteria.metric):
            return self._users_error
        return max(output.error for output in self._outputs)

    @property
    def overall_error(self) -> float:
        if callable(self.criteria.metric):
            return self._users_error
        return max(output.overall_error for output in self._outputs)

    @property
    def spread(self) -> Spread:
        """Returns that of the user's metric, or else that of the worst output."""
        if callable(self.criteria.metric):
            return self._users_spread
        return max(self._outputs, key=lambda x: (x.error, x.overall_error, x.spread.count)).spread

    def rows(self) -> tuple[OutputRow, ...]:
        return tuple(output.row() for output in self._outputs)


def _users_value(
    metric: Callable[..., Any], expectation: Expectation, results: Sequence[NDArray]
) -> float:
    keywords = {}
    with contextlib.suppress(TypeError, ValueError):  # A built-in may have no signature.
        if "inputs" in inspect.signature(metric).parameters:
            inputs = expectation.inputs
            declared = [ValueInfo(name, x.shape, x.dtype) for name, x in inputs.items()]
            keywords["inputs"] = Named.of(declared, (x.copy() for x in inputs.values()))
    reference, found = expectation.arrays(results)
    subject = f"the metric {expectation.criteria.metric_name}"
    where = expectation.where
    try:
        value = metric(reference, found, **keywords)
    except Exception as error:
        raise CannotJudgeError(
            f"{subject} raises {type(error).__name__} ({error!s:.300}){where}"
        ) from error
    # A bool may mean either "is close" or "differs", and the first would pass what is broken.
    if np.ndim(value) > 1 or np.size(value) != 1 or np.asarray(value).dtype.kind not in "iuf":
        raise CannotJudgeError(f"{subject} returns {value!r:.60}{where}, and not one number")
    number = float(np.asarray(value).item())
    if math.isnan(number) or number == -math.inf:
        is_finite = all(np.isfinite(x).all() for x in found)
        remark = "" if is_finite else ", where the outputs hold inf or NaN"
        returned = "NaN" if math.isnan(number) else number
        raise CannotJudgeError(f"{subject} returns {returned}{where}{remark}")
    return number
