"""Finds the samples that an output gets wildly wrong, which its overall error would average away.

An output and its reference come in, and the numbers of the ruined samples go out.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT64, NDArray

# A part of an output is ruined if its relative error is above this. All zeros have an error of 1.
_RUINED = 0.5
# In an output that would pass, a sample is also ruined at this many times the tolerance, but never
# below this error.
_TOLERANCES, _LEAST_RUINED = 10, 0.1
# A relative error says nothing where the reference is about zero, so a difference must also pass a
# floor. That is this many times the usual difference, within these shares of a large part's norm.
_USUAL_DIFFERENCES, _FLOOR_SHARES = 20, (0.02, 0.25)
_LARGE = 0.99  # a quantile and not the maximum, so that a few huge samples hide no others
_UNDERFLOW = 1e-5  # of the largest norm: the floor where nearly every part is about zero
# One label may flip at a near tie, and so may a few. It takes this many to tell ruin from that.
_FEWEST_INTEGERS = 16
# Rounding may take a few small elements to zero, as after a ReLU, but not this many of one sample.
_FEWEST_VANISHED = 4


class Ruin(NamedTuple):
    indices: tuple[int, ...] = ()
    axis: int | None = None  # set where the indices count along an axis that is not the samples'


def ruined_samples(reference: NDArray, found: NDArray, sample_axis: int) -> Ruin:
    """Finds the samples that are ruined as a whole. Integers have only `hidden_ruin`."""
    if not dtypes.is_float(found.dtype):
        return Ruin()
    difference = _difference(reference, found)
    is_ruined = _is_ruined(reference, difference, sample_axis, _RUINED)
    return _ruin(is_ruined | _has_vanished(reference, found, sample_axis))


def hidden_ruin(reference: NDArray, found: NDArray, sample_axis: int, tolerance: float) -> Ruin:
    """Looks closer at an output whose overall error is within the tolerance.

    The samples may lie along another axis, or one token of a sample may be all that is ruined.
    """
    if not dtypes.is_float(found.dtype):
        differs = _by_sample(reference != found, sample_axis)
        is_long = differs.shape[1] >= _FEWEST_INTEGERS
        return _ruin(is_long & (differs.mean(axis=1) > _RUINED))

    difference = _difference(reference, found)
    limit = min(max(_TOLERANCES * tolerance, _LEAST_RUINED), _RUINED)
    if (is_ruined := _is_ruined(reference, difference, sample_axis, limit)).any():
        return _ruin(is_ruined)
    for axis, extent in enumerate(reference.shape):
        if axis == sample_axis or extent in (1, reference.size):
            continue
        if (is_ruined := _is_ruined(reference, difference, axis, _RUINED)).any():
            return _ruin(is_ruined, axis)
    *leading, length = reference.shape
    if len(leading) < 2 or length == 1 or sample_axis == len(leading):
        return Ruin()
    vectors, differences = reference.reshape(-1, length), difference.reshape(-1, length)
    is_ruined = _is_ruined(vectors, differences, 0, _RUINED).reshape(leading)
    return _ruin(np.asarray(_by_sample(is_ruined, sample_axis).any(axis=1)))


def _ruin(is_ruined: NDArray, axis: int | None = None) -> Ruin:
    return Ruin(tuple(np.flatnonzero(is_ruined).tolist()), axis)


def _difference(reference: NDArray, found: NDArray) -> NDArray:
    with np.errstate(all="ignore"):
        difference: NDArray = found.astype(reference.dtype, copy=False) - reference
    return difference


def _by_sample(x: NDArray, sample_axis: int) -> NDArray:
    return np.moveaxis(x, sample_axis, 0).reshape(x.shape[sample_axis], -1)


def _norms(x: NDArray, axis: int) -> NDArray:
    """Returns the L2 norm at each index of `axis`. It makes no copy of `x` in float64."""
    axes = [*range(x.ndim)]
    norms: NDArray = np.sqrt(np.einsum(x, axes, x, axes, [axis], dtype=FLOAT64))
    return norms


def _is_ruined(reference: NDArray, difference: NDArray, axis: int, limit: float) -> NDArray:
    """Says for each index of `axis` whether its error is above `limit`, or is not finite."""
    with np.errstate(all="ignore"):
        norms, distances = _norms(reference, axis), _norms(difference, axis)
        is_sound = distances <= limit * norms
        is_ruined: NDArray = ~is_sound & ~(distances <= _floor(norms, distances, is_sound))
    return is_ruined


def _has_vanished(reference: NDArray, found: NDArray, axis: int) -> NDArray:
    """Says for each sample whether it turned to zeros, even if it is small beside the others."""
    others = tuple(each for each in range(reference.ndim) if each != axis)
    is_emptied: NDArray = ~np.asarray(found.any(axis=others))
    if not is_emptied.any():
        return is_emptied
    norms = _norms(reference, axis)
    is_dense = np.count_nonzero(reference, axis=others) >= _FEWEST_VANISHED
    is_emptied &= is_dense & (norms > _UNDERFLOW * norms.max())
    return is_emptied


def _floor(norms: NDArray, distances: NDArray, is_sound: NDArray) -> float:
    """Returns the largest difference that rounding explains, in a part that is about zero."""
    is_nonzero = norms > 0
    if not is_nonzero.any():
        return 0.0
    large = np.quantile(norms[is_nonzero], _LARGE)
    sound = distances[is_sound & is_nonzero]
    usual = np.median(sound) if sound.size else 0.0
    floor = np.clip(_USUAL_DIFFERENCES * usual, *(share * large for share in _FLOOR_SHARES))
    return float(max(floor, _UNDERFLOW * norms.max()))
