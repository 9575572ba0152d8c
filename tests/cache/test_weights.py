import os

import numpy as np
import pytest

from npujit.runtime import threads
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.cache import hashing, store, weights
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


@pytest.mark.parametrize("place", [0, hashing.SEGMENT_BYTES, 2 * hashing.SEGMENT_BYTES + 3, -1])
def test_damage_is_found_in_any_segment_and_spares_the_other_weights(place):
    values = np.zeros(2 * hashing.SEGMENT_BYTES + 4, np.uint8)
    type = TensorType(values.shape, values.dtype)
    weights.save(weights.Weight("damaged", values))
    (entry,) = store.WEIGHTS.entries()
    weights.save(weights.Weight("whole", values))
    content = bytearray(entry.path.read_bytes())
    content[place] ^= 1
    entry.path.write_bytes(content)
    assert not weights.are_intact(weights.map_unchecked(key, type) for key in ("whole", "damaged"))
    assert weights.map_unchecked("damaged", type) is None
    assert weights.find("whole", type) is not None


def test_a_spilled_weight_is_hashed_once(monkeypatch, rng):
    hashed, hash_bytes = [], hashing.of_bytes
    monkeypatch.setattr(hashing, "of_bytes", lambda each: hashed.append(1) or hash_bytes(each))
    monkeypatch.setattr(hashing, "of_segment", None)
    array = rng.random(10_000)
    spilled = weights.spill(array)
    key = weights.content_key(spilled)
    assert weights.are_intact([spilled]) and len(hashed) == 1
    assert key == weights.content_key(array)


def test_threads_that_write_at_once_keep_to_the_limit(monkeypatch):
    limit = 1_000_000
    monkeypatch.setenv("NPUJIT_WEIGHT_CACHE_BYTES", str(limit))
    for round in range(20):
        names = [f"{round} {number}" for number in range(4)]
        threads.in_parallel(lambda name: store.WEIGHTS.write(name, bytes(280_000)), names)
        assert sum(entry.nbytes for entry in store.WEIGHTS.entries()) <= limit


def test_llvm_still_works_after_its_pages_are_released():
    code = """
        import numpy as np, npujit
        from npujit.runtime.native import loader
        for power in (2, 3):
            print(int(npujit.jit(lambda x: (x**power).sum())(np.arange(4))))
            loader.release_llvm_pages()
    """
    assert run_python(code).stdout == "14\n36\n"
