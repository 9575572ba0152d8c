"""Groups samples into batches with little padding. Their shapes go in, and positions come out.

A window is a run of samples that are grouped among themselves, which bounds the memory. Windows and
batches depend on the data alone, so they are the same on any devices, and in a resumed job.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from npujit.data.samples import Sample

_WINDOW_BYTES = 2**27  # A window ends early once its samples take this much.
_NUMBER_BYTES = 32  # In a Python list.
# A batch ends at this many tokens of padding, which is about what one more batch costs. In MiniLM
# that was measured as 20 tokens on one core, and more cores gain less on small batches.
_MOST_PADDING = 48
# More tokens run no faster. Only a long job would gather so many, and take more memory for them.
_MOST_TOKENS = 1024


def windows(samples: Iterable[Sample], first: int, largest: int) -> Iterator[list[Sample]]:
    """Each has twice the samples of the one before, so that even a short job keeps its work."""
    window: list[Sample] = []
    count, taken = first, 0
    for sample in samples:
        window.append(sample)
        taken += _size(sample.content)
        if len(window) == count or taken > _WINDOW_BYTES:
            yield window
            window, count, taken = [], min(2 * count, largest), 0
    if window:
        yield window


def _size(content: Any) -> int:
    if isinstance(content, Mapping):
        return sum(map(_size, content.values()))
    if isinstance(content, np.ndarray):
        return content.nbytes
    if isinstance(content, list) and content:  # Its first entry stands for all.
        return len(content) * max(_NUMBER_BYTES, _size(content[0]))
    return len(content) if isinstance(content, str | bytes) else 0


def batches(
    shapes: Mapping[int, tuple[Hashable, int]], size: int, fills: bool
) -> Iterator[list[int]]:
    """Each sample has a key that a batch must share, and a length that is padded to the longest.

    With `fills`, a batch has `size` samples if there are so many, whatever padding that takes.
    """
    by_key: dict[Hashable, list[int]] = collections.defaultdict(list)
    for position, (key, _) in shapes.items():
        by_key[key].append(position)
    for positions in by_key.values():
        batch: list[int] = []
        longest = padding = 0
        for position in sorted(positions, key=lambda each: -shapes[each][1]):
            length = shapes[position][1]
            padding += longest - length
            ends_early = padding > _MOST_PADDING or (len(batch) + 1) * longest > _MOST_TOKENS
            if batch and (len(batch) == size or (ends_early and not fills)):
                yield batch
                batch = []
            if not batch:
                longest, padding = length, 0
            batch.append(position)
        yield batch
