"""A `Pair` is some samples of one output beside their reference. Every metric reads one.

Two arrays come in. The sums over them that several metrics need go out, each computed once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npujit.runtime.base import dtypes, locks
from npujit.runtime.base.dtypes import FLOAT64, NDArray


class Label(NamedTuple):
    number: int  # It counts the samples in the user's order, from 0.
    name: str  # It is the row or the file, as a message calls it.


class Pair:
    def __init__(
        self,
        reference: NDArray,
        found: NDArray,
        axis: int,
        is_judged: NDArray | None = None,
        labels: Sequence[Label] | None = None,
    ) -> None:
        """`axis` holds the samples. `is_judged` broadcasts to both, and padding is zero in them."""
        if np.iscomplexobj(reference) or np.iscomplexobj(found):
            reference, found, is_judged = _as_parts(reference, found, axis, is_judged)
        self.is_discrete = not (dtypes.is_float(reference.dtype) or dtypes.is_float(found.dtype))
        if not self.is_discrete:
            dtype = reference.dtype if dtypes.is_float(reference.dtype) else FLOAT64
            reference, found = (x.astype(dtype, copy=False) for x in (reference, found))
        self.reference, self.found = np.atleast_1d(reference, found)
        self.axis, self.is_judged, self.labels = axis, is_judged, labels
        self.count = self.reference.shape[axis]
        self.has_vectors_in_samples = axis < self.reference.ndim - 1

    def label(self, index: int) -> Label:
        return self.labels[index] if self.labels else Label(index, f"sample {index}")

    @locks.cached_property
    def difference(self) -> NDArray:
        dtype = FLOAT64 if self.is_discrete else None
        difference: NDArray = np.subtract(self.found, self.reference, dtype=dtype)
        return difference

    @locks.cached_property
    def squares(self) -> tuple[NDArray, NDArray]:
        """Returns the squared norms of the vectors along the last axis, and of their errors."""
        return dot(self.reference, self.reference), dot(self.difference, self.difference)

    def norms(self, axis: int) -> tuple[NDArray, NDArray]:
        """Returns the L2 norms of the reference and of the difference, at each index of `axis`."""
        if axis < self.reference.ndim - 1:
            others = tuple(each for each in range(self.reference.ndim - 1) if each != axis)
            sums = [x.sum(axis=others) for x in self.squares]
        else:
            columns = [x.reshape(-1, x.shape[-1]).T for x in (self.reference, self.difference)]
            sums = [dot(x, x) for x in columns]
        return np.sqrt(sums[0]), np.sqrt(sums[1])

    @locks.cached_property
    def largest_differences(self) -> NDArray:
        """Returns one for each sample. It is inf where an element is not finite."""
        rows = self.by_sample(self.difference)
        largest = np.maximum(rows.max(axis=1), -rows.min(axis=1)).astype(FLOAT64)
        return np.where(np.isnan(largest), np.inf, abs(largest))

    def by_sample(self, values: NDArray) -> NDArray:
        """Takes a value for each element or for each vector, and returns a row for each sample."""
        if values.ndim > self.axis:
            return _by_index(values, self.axis)
        return np.broadcast_to(values.ravel(), (self.count, values.size))  # All share each vector.

    def judged_counts(self, *, of_vectors: bool) -> NDArray:
        """Counts for each sample the elements, or the vectors, that are not padding."""
        is_judged: NDArray = np.ones((), bool) if self.is_judged is None else self.is_judged
        if of_vectors:
            is_judged = np.asarray(np.atleast_1d(is_judged).any(axis=-1))
        shape = self.reference.shape[:-1] if of_vectors else self.reference.shape
        counts: NDArray = self.by_sample(np.broadcast_to(is_judged, shape)).sum(axis=1)
        return counts


def _as_parts(
    reference: NDArray, found: NDArray, axis: int, is_judged: NDArray | None
) -> tuple[NDArray, NDArray, NDArray | None]:
    """The parts of a complex number count as two elements of the same vector and sample."""
    has_vectors = axis < reference.ndim - 1

    def joined(real: NDArray, imag: NDArray) -> NDArray:
        return (np.concatenate if has_vectors else np.stack)(np.atleast_1d(real, imag), axis=-1)

    if is_judged is not None:
        is_judged = joined(*[np.broadcast_to(is_judged, reference.shape)] * 2)
    return joined(reference.real, reference.imag), joined(found.real, found.imag), is_judged


def dot(a: NDArray, b: NDArray) -> NDArray:
    """Multiplies the vectors along the last axis in float64, with no copy in that dtype."""
    return np.asarray(np.einsum("...i,...i->...", a, b, dtype=FLOAT64))


def _by_index(x: NDArray, axis: int) -> NDArray:
    return x.swapaxes(axis, 0).reshape(x.shape[axis], -1)


def joined(pairs: Sequence[Pair]) -> Pair:
    """Joins batches that differ only in their number of samples."""
    if len(pairs) == 1:
        return pairs[0]
    axis = pairs[0].axis
    masks = [pair.is_judged for pair in pairs if pair.is_judged is not None]
    return Pair(
        np.concatenate([pair.reference for pair in pairs], axis),
        np.concatenate([pair.found for pair in pairs], axis),
        axis,
        np.concatenate(masks, axis) if masks else None,
        [label for pair in pairs for label in pair.labels or ()],
    )
