"""Judges one output against its reference. The verdict, the culprits and the fix all use this.

Two arrays come in. Their error, and the samples that are ruined, go out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npujit.analysis.precision import ruin
from npujit.analysis.precision.samples import Samples
from npujit.analysis.precision.statistics import Differences
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import NDArray


class Comparison(NamedTuple):
    differences: Differences
    overall: float  # the relative L2 error or, of integers and bools, the share that differs
    ruined: ruin.Ruin

    @property
    def error(self) -> float:
        return math.inf if self.ruined.indices else self.overall


def compare(reference: NDArray, found: NDArray, samples: Samples, tolerance: float) -> Comparison:
    if not reference.size:
        return Comparison(Differences(), 0.0, ruin.Ruin())
    reference, axis = samples.arranged(reference)
    found, _ = samples.arranged(found)
    differences = Differences().add(reference, found)
    overall = (
        differences.error if dtypes.is_float(found.dtype) else float(np.mean(reference != found))
    )
    ruined = ruin.ruined_samples(reference, found, axis)
    if not ruined.indices and overall <= tolerance:
        ruined = ruin.hidden_ruin(reference, found, axis, tolerance)
    return Comparison(differences, overall, ruined)


def worst(comparisons: Sequence[Comparison]) -> float:
    return max(comparison.error for comparison in comparisons)
