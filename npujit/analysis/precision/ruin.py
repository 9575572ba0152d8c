"""Finds the samples that an output gets wrong, and that its overall error would average away.

An output and its reference come in, and the indices of those samples go out.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from npujit.analysis.precision.comparison import Pair
from npujit.runtime.base.dtypes import NDArray

# A part of an output is ruined if its relative error is above this. All zeros have an error of 1.
_RUINED = 0.5
# In an output that would pass, a sample is also ruined at this many times the tolerance, but never
# below this error.
_TOLERANCES, _LEAST_RUINED = 10, 0.1
# A relative error says nothing where the reference is about zero, so a difference must also pass a
# floor. That is this many times the usual difference, within these shares of a large part's norm.
_USUAL_DIFFERENCES, _LEAST_FLOOR, _HIGHEST_FLOOR = 20, 0.02, 0.25
_LARGE = 0.99  # a quantile and not the maximum, so that a few huge samples hide no others
_UNDERFLOW = 1e-5  # of the largest norm: the floor where nearly every part is about zero
# One label may flip at a near tie, and so may a few. It takes this many to tell ruin from that.
_FEWEST_INTEGERS = 16
# Rounding may take a few small elements to zero, as after a ReLU, but not this many of one sample.
_FEWEST_VANISHED = 4


class Ruin(NamedTuple):
    indices: tuple[int, ...] = ()
    axis: int | None = None  # set where the indices count along an axis that is not the samples'


def ruined_samples(pair: Pair) -> Ruin:
    """Finds the samples that are ruined as a whole. Integers have only `hidden_ruin`."""
    if pair.is_discrete:
        return Ruin()
    norms, distances = pair.norms(pair.axis)
    return _ruin(_exceeds(norms, distances, _RUINED) | _has_vanished(pair, norms))


def hidden_ruin(pair: Pair, tolerance: float) -> Ruin:
    """Looks closer at an output whose overall error is within the tolerance.

    The samples may lie along another axis, or one token of a sample may be all that is ruined.
    """
    if pair.is_discrete:
        differing = pair.by_sample(pair.reference != pair.found).sum(axis=1)
        judged = pair.judged_counts(of_vectors=False)
        return _ruin((judged >= _FEWEST_INTEGERS) & (differing > _RUINED * judged))

    limit = min(max(_TOLERANCES * tolerance, _LEAST_RUINED), _RUINED)
    if (is_ruined := _exceeds(*pair.norms(pair.axis), limit)).any():
        return _ruin(is_ruined)
    for axis, extent in enumerate(pair.reference.shape):
        if axis == pair.axis or extent in (1, pair.reference.size):
            continue
        if (is_ruined := _exceeds(*pair.norms(axis), _RUINED)).any():
            return _ruin(is_ruined, axis)
    *leading, length = pair.reference.shape
    if len(leading) < 2 or length == 1 or not pair.has_vectors_in_samples:
        return Ruin()
    norms, distances = map(np.sqrt, pair.squares)
    return _ruin(np.asarray(pair.by_sample(_exceeds(norms, distances, _RUINED)).any(axis=1)))


def sample_errors(pair: Pair, tolerance: float) -> tuple[NDArray, NDArray]:
    """Returns each sample's relative error, and whether it stands out above the tolerance.

    A sample that is small beside the others, and does not stand out, is measured against those.
    """
    norms, distances = pair.norms(pair.axis)
    stands_out = _exceeds(norms, distances, tolerance, min(tolerance, _LEAST_FLOOR))
    scales = np.where(stands_out, norms, np.maximum(norms, _HIGHEST_FLOOR * _large(norms)))
    return np.where(distances == 0, 0, distances / scales), stands_out


def _ruin(is_ruined: NDArray, axis: int | None = None) -> Ruin:
    return Ruin(tuple(np.flatnonzero(is_ruined).tolist()), axis)


def _exceeds(
    norms: NDArray, distances: NDArray, limit: float, least_floor: float = _LEAST_FLOOR
) -> NDArray:
    """Says for each part whether its error is above `limit` and the floor, or is not finite."""
    is_over: NDArray = ~(distances <= limit * norms)
    if not is_over.any():
        return is_over
    sound = distances[(distances <= max(limit, _LEAST_RUINED) * norms) & (norms > 0)]
    usual, large = np.median(sound) if sound.size else 0.0, _large(norms)
    floor = np.clip(_USUAL_DIFFERENCES * usual, least_floor * large, _HIGHEST_FLOOR * large)
    is_over &= ~(distances <= max(floor, _UNDERFLOW * norms.max()))
    return is_over


def _large(norms: NDArray) -> float:
    nonzero = norms[norms > 0]
    return float(np.quantile(nonzero, _LARGE) if nonzero.size > 1 else nonzero.sum())


def _has_vanished(pair: Pair, norms: NDArray) -> NDArray:
    """Says for each sample whether it turned to zeros, even if it is small beside the others."""
    others = tuple(each for each in range(pair.found.ndim) if each != pair.axis)
    is_emptied: NDArray = ~np.asarray(pair.found.any(axis=others))
    if not is_emptied.any():
        return is_emptied
    is_dense = np.count_nonzero(pair.reference, axis=others) >= _FEWEST_VANISHED
    is_emptied &= is_dense & (norms > _UNDERFLOW * norms.max())
    return is_emptied
