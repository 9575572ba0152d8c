import collections
import gc
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npujit
from npujit.dispatch import recognisers
from npujit.dispatch.function import Function
from npujit.dispatch.statics import Statics

Pair = collections.namedtuple("Pair", "first second")
X = np.arange(4.0)
LEAVES = [
    X,
    X[::-1].copy(),
    X[:2],
    X.astype("f4"),
    npujit.device_put(X + 1),
    np.float64(1),
    1.5,
    1,
    None,
]

trees = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.one_of(
        st.lists(inner, max_size=2),
        st.lists(inner, max_size=2).map(tuple),
        st.builds(Pair, inner, inner),
        st.dictionaries(st.sampled_from(["b", "a", "'\n"]), inner, max_size=3),
        st.dictionaries(st.sampled_from([1, True, 0]), inner).map(collections.OrderedDict),
    ),
    max_leaves=4,
)
calls = st.tuples(
    st.lists(trees, max_size=2).map(tuple),
    st.fixed_dictionaries(
        {}, optional={"z": trees, "static": st.sampled_from([1, 1.0]), "a": trees}
    ),
)


def anything(*args, **kwargs):
    pass


@settings(max_examples=60)
@given(st.lists(calls, min_size=4, max_size=6))
def test_a_guard_accepts_exactly_the_calls_with_its_key(examples):
    function = Function(anything, Statics(anything, (), "static"))
    inspected = [function.inspect(*example) for example in examples]
    for call, _ in inspected:
        guard = recognisers.write(call)
        for example, (other, (buffers, arrays)) in zip(examples, inspected, strict=True):
            found = guard(*example)
            assert (found is not None) == (other.key == call.key)
            if found:
                assert [x.tobytes() for x in found[0]] == [x.tobytes() for x in buffers]
                assert all(x.flags.c_contiguous for x in found[0]) and len(found[1]) == len(arrays)


def _guard_for(*args):
    return recognisers.write(Function(anything, None).inspect(args, {})[0])


def test_a_guard_turns_down_what_native_code_cannot_read_as_it_lies():
    class Subclass(np.ndarray):
        pass

    guard = _guard_for(X)
    for other in [X[::-1], X.astype(">f8"), X.view(Subclass), X.view("i8"), X[None], [*X], "text"]:
        assert guard((other,), {}) is None
    assert guard((pickle.loads(pickle.dumps(X)),), {})  # its dtype is equal, but another object


def test_a_guard_finds_the_arguments_device_and_turns_down_a_mixture():
    guard, (first, second) = _guard_for(X, X), (npujit.device_put(X, index) for index in (0, 1))
    assert guard((X, X), {})[1:] == ([], None)
    assert guard((X, second), {})[2] is second.device
    assert guard((first, second), {}) is None


@pytest.mark.parametrize("size", [4, 100_000])
def test_cached_calls_keep_no_references(size):
    pick = npujit.jit(lambda x, y, i: (x + y, x[i]))
    host = np.ones(size)
    placed = npujit.device_put(host)

    def counts_after_calls():
        gc.collect()
        for _ in range(20):
            total, _ = pick(host, placed, 1)
            with pytest.raises(IndexError, match=f"index {size} is out of bounds"):
                pick(host, placed, size)
        watched = host, placed, placed.buffer, placed.device, total, total.buffer
        return [*map(sys.getrefcount, watched), placed.device.memory_stats()["bytes_in_use"]]

    # An earlier test's thread may end and let go of the device once. A fault shows in each round.
    rounds = [counts_after_calls() for _ in range(4)]
    assert rounds[2] in (rounds[1], rounds[3])
