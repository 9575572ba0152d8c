import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import npujit
from npujit import numpy as xp
from tests.numpy.expressions import INPUTS, as_function, assert_same, check, check_ours, each


@each("""
    t[1], t[-1, 2], t[..., 3], t[None, :, None, -2]
    t[::-1, 4:1:-2, 99:], t[()], s[None], t[np.int8(1)]
    t[k], t[:, k], t[k, :, k], t[:, k, k], t[0, :, k], t[:, 0, k], t[k[:, None], k], t[k, None, k]
    t[[0, 2]], t[[]], t[:, [[0], [1]], [2, 3]]
    t[[k[0], k[1]]], t[k[0]], t[:, k[0], ..., k], m[range(2)]
    m[np.eye(5, 7, dtype=bool)], t[:, np.arange(5) > 2]
    t[[True, False, True], :, [1, 2]], m[True], m[False, 0]
    xp.tile(v, 40)[u8], xp.tile(v, 40)[i8], v[u64 % 7], empty[k[:0]], empty[:, k]
    xp.take(m, k), m.take(i, 1), xp.take(v, i8, mode="wrap")
    xp.take(v, i8, mode="clip"), xp.take(v, b)
    xp.take_along_axis(m, i, 1), xp.take_along_axis(m, k, None), xp.take_along_axis(m, i[:1], 0)
    xp.choose(i % 3, [m, v, 0]), xp.choose(i, [m, d], mode="clip"), xp.compress([0, 1, 1], m, 0)
    xp.ravel_multi_index((abs(k), 1), (3, 2)), xp.ravel_multi_index(i[:2], (3, 4), "wrap")
    m.flat[k], xp.unravel_index(t.argmax(), t.shape), xp.unravel_index(abs(k), (2, 2))
""")
def test_like_numpy(expression):
    check(expression)


def test_a_mask_that_is_computed_from_constants_has_a_static_shape():
    check_ours("v[xp.arange(7) % 2 == 0], m[xp.nonzero(xp.eye(5))], v[: xp.asarray(3)]")


@st.composite
def indices(draw):
    """A shape, and any kind of index that is valid for it."""
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=4, max_side=4))
    items = []
    for length in shape:
        positions = st.integers(-length, length - 1)
        item_shape = st.sampled_from([(), (1,), (2,), (3, 1)])
        mask = st.permutations(range(length)).map(lambda order: np.array(order) == 0)
        integer_array = arrays.arrays(np.int16, item_shape, elements=positions)
        items.append(draw(positions | st.slices(length) | integer_array | mask))
    start = draw(st.integers(0, len(items)))
    if draw(st.booleans()):
        items[start : draw(st.integers(start, len(items)))] = [...]
    else:
        del items[start + 2 :]
    for extra in draw(st.lists(st.sampled_from([None, None, True]), max_size=2)):
        items.insert(draw(st.integers(0, len(items))), extra)
    return shape, tuple(items)


def read_and_update(x, index, values):
    place = x.at[index]
    return place.get(), place.set(values), place.add(values), place.max(values)


def check_index(shape, index, run):
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    values = np.arange(np.size(x[index]))[::-1].reshape(np.shape(x[index]))
    assigned, added, largest = x.copy(), x.copy(), x.copy()
    assigned[index] = values
    places = np.ravel(x[index])  # each element is its own flat position
    np.add.at(added.reshape(-1), places, values.ravel())
    np.maximum.at(largest.reshape(-1), places, values.ravel())
    assert_same(run(x, index, values), (x[index], assigned, added, largest))


@settings(max_examples=300)
@given(indices())
def test_any_index_eagerly(case):
    check_index(*case, lambda x, *rest: read_and_update(xp.asarray(x), *rest))


@settings(max_examples=25)
@given(indices())
def test_any_index_compiled(case):
    def run(x, index, values):
        traced = {n: i for n, i in enumerate(index) if getattr(i, "dtype", None) == np.int16}
        return npujit.jit(
            lambda x, traced, values: read_and_update(
                x, tuple(traced.get(n, item) for n, item in enumerate(index)), values
            )
        )(x, traced, values)

    check_index(*case, run)


def test_updates():
    check_ours(
        "m.at[m > 0].set(0), m.at[b[:, 0]].add(v), i8.at[:].multiply(3), u8.at[k].subtract(1), "
        "v.at[1:3].min(w[None, :2]), i.at[...].set(2.7)",
        "np.where(m > 0, 0, m), m + b[:, :1] * v, i8 * 3, u8 - np.uint8([1, 0, 2, 0, 0, 0, 1]), "
        "np.r_[v[0], np.minimum(v[1:3], w[:2]), v[3:]], np.full_like(i, 2)",
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i].sum(),
        lambda x, i: x.at[i].set(0),
        lambda x, i: x.at[1:, i].add(1),
        lambda x, i: np.take_along_axis(x, i.reshape(1, 1), 1),
        lambda x, i: np.choose(i, x),
        lambda x, i: np.unravel_index(i, (2, 3))[0],
    ],
)
def test_an_index_out_of_range_raises(function):
    compiled = npujit.jit(function)
    for position in (7, -8, 2**40):
        with pytest.raises(IndexError, match="out of bounds"):
            np.asarray(compiled(INPUTS["m"], np.int64(position)))


@each("""
    m[b], m[m[:, 0] > 0, 1:], xp.nonzero(i), b.nonzero()
    xp.where(b), xp.argwhere(b), xp.flatnonzero(i)
    xp.unique(i, return_counts=True), xp.unique_all(i)
    xp.unique_counts(i).counts, xp.unique_inverse(k)
    xp.sort(xp.unique_values(i)), xp.bincount(u8)
    xp.setdiff1d(i, k), xp.extract(b, m), v.repeat(u8)
""")
def test_dynamic_shapes_work_eagerly(expression):
    (ours, args), (plain, _) = as_function(expression, xp), as_function(expression, np)
    assert_same(ours(*map(xp.asarray, args)), plain(*args))
