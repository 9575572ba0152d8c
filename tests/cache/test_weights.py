import os

import numpy as np
import pytest

from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.cache import store, weights
from tests.support import run_python


def named_arrays():
    return ((f"w{fill}", np.full((700, 701), fill, np.float32)) for fill in range(1, 6))


@pytest.mark.parametrize("limit", ["0", ""])
def test_spilled_weights_come_back_whole_with_or_without_the_store(limit, monkeypatch):
    monkeypatch.setenv("NPUJIT_WEIGHT_CACHE_BYTES", limit)
    spilled = weights.spilled(named_arrays())
    assert not spilled["w5"].flags.writeable
    assert bool(store.WEIGHTS.entries()) == (limit != "0")
    store.WEIGHTS.clear()
    for (name, got), (wanted_name, want) in zip(spilled.items(), named_arrays(), strict=True):
        weights.release_pages(got.T[3:])
        assert name == wanted_name
        np.testing.assert_array_equal(got, want)


def test_a_full_disk_loses_nothing():
    code = """
        import resource
        from tests.cache.test_weights import named_arrays, weights
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        print(*(weight.mean() for weight in weights.spilled(named_arrays()).values()))
    """
    assert run_python(code).stdout == "1.0 2.0 3.0 4.0 5.0\n"


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:5000], lambda b: b[:5000] + b"!" + b[5001:]]
)
def test_a_damaged_weight_is_dropped_and_can_be_saved_again(damage):
    weight = weights.Weight("key", np.arange(5000, dtype=np.float32))
    type = TensorType(weight.values.shape, weight.values.dtype)
    assert weights.save(weight)
    (entry,) = store.WEIGHTS.entries()
    entry.path.write_bytes(damage(entry.path.read_bytes()))
    assert weights.find("key", type) is None
    assert weights.save(weight)
    np.testing.assert_array_equal(weights.find("key", type), weight.values)


def test_mapped_weights_hold_no_file_descriptors():
    before = len(os.listdir("/dev/fd"))
    spilled = weights.spilled((str(n), np.full(2**16, n, np.float32)) for n in range(40))
    assert not spilled["39"].flags.writeable
    assert len(os.listdir("/dev/fd")) <= before
