import numpy as np
import pytest

from npujit.data import grouping
from npujit.data.samples import Sample


@pytest.mark.parametrize("seed", range(5))
def test_batches_hold_each_sample_once_with_little_padding(seed):
    rng = np.random.default_rng(seed)
    lengths = np.minimum(rng.lognormal(3.5, 0.8, 512), 512).astype(int) + 2
    keys = rng.integers(0, 1 + seed % 2, 512)
    batches = [*grouping.batches(dict(enumerate(zip(keys, lengths, strict=True))), 32, False)]
    assert sorted(np.concatenate(batches)) == [*range(512)]
    assert all(len(batch) <= 32 and len(set(keys[batch])) == 1 for batch in batches)
    assert sum(len(batch) * lengths[batch].max() for batch in batches) < 1.15 * lengths.sum()


def test_long_texts_make_smaller_batches_unless_the_size_is_fixed():
    shapes = dict.fromkeys(range(9), ("", 250))
    assert [*map(len, grouping.batches(shapes, 8, False))] == [4, 4, 1]
    assert [*map(len, grouping.batches(shapes, 8, True))] == [8, 1]


def test_windows_double_and_end_early_on_large_samples(monkeypatch):
    def sizes(text):
        return [*map(len, grouping.windows([Sample("", {"body": text})] * 25, 2, 8))]

    monkeypatch.setattr(grouping, "_WINDOW_BYTES", 100)
    assert sizes("a") == [2, 4, 8, 8, 3]
    assert sizes("a" * 25) == [2, 4, 5, 5, 5, 4]
