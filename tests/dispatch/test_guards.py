import collections

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import npujit
from npujit.dispatch import guards
from npujit.dispatch.function import Function
from npujit.dispatch.statics import Statics

Pair = collections.namedtuple("Pair", "first second")
X = np.arange(4.0)
LEAVES = [X, X[::-1], X[:2], X.astype("f4"), npujit.device_put(X + 1), np.float64(1), 1.5, 1, None]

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
        guard = guards.write(call)
        for example, (other, (buffers, arrays)) in zip(examples, inspected, strict=True):
            found = guard(*example)
            assert (found is not None) == (other.key == call.key)
            if found:
                assert [x.tobytes() for x in found[0]] == [x.tobytes() for x in buffers]
                assert all(x.flags.c_contiguous for x in found[0]) and len(found[1]) == len(arrays)
