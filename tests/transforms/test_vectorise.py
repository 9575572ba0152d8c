import numpy as np
import pytest

import npujit
from npujit import ShapeDtypeStruct, eval_shape, jit, vmap
from tests.transforms.checks import assert_close


def test_axes_may_be_pytrees_and_negative(rng):
    a, b, c = rng.normal(size=(2, 5)), rng.normal(size=(5, 2)), rng.normal(size=2)

    def f(pair, rest):
        return {"sum": pair["a"] + pair["b"] + rest[0], "shared": rest[0] * 2, "label": 7}

    mapped = vmap(f, ({"a": -1, "b": 0}, None), {"sum": 1, "shared": None, "label": 0})
    want = {"sum": a + b.T + c[:, None], "shared": c * 2, "label": np.full(5, 7)}
    for each in (mapped, jit(mapped)):
        assert_close(each({"a": a, "b": b}, [c]), want)


def test_keywords_are_mapped_and_shared_arguments_may_be_anything():
    def f(table, index, mode, *, offset):
        return table[index] + offset if mode == "add" else None

    got = vmap(f, (None, 0, None))(np.arange(5.0), np.array([4, 1]), "add", offset=np.ones(2))
    assert_close(got, np.array([5.0, 2.0]))


def test_nested_maps_and_closures(rng):
    x, y = rng.normal(size=(3, 4)), rng.normal(size=(5, 4))
    distances = vmap(lambda a: vmap(lambda b: np.linalg.norm(a - b))(y))
    assert_close(jit(distances)(x), np.linalg.norm(x[:, None] - y, axis=-1))


def test_empty_batches_and_axis_size():
    def f(x):
        return npujit.lax.cond(x[0] > 0, lambda: x[np.argmax(x)], lambda: x.max())

    assert jit(vmap(f))(np.zeros((0, 3))).shape == (0,)
    assert_close(vmap(lambda: 1.5, axis_size=2)(), np.full(2, 1.5))


def test_a_shared_matrix_makes_one_product(rng):
    w, xs = rng.normal(size=(6, 4)), rng.normal(size=(9, 4))
    graph = jit(vmap(np.matmul, (None, 0))).lower(w, xs).graph
    assert "BroadcastTo" not in dict(graph.nodes(data="op_type")).values()


def test_the_result_does_not_follow_later_writes_to_the_input():
    x = np.ones(3)
    y = vmap(lambda x: x)(x)
    x[:] = 0
    assert y.tolist() == [1, 1, 1]


ROW = np.ones(3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vmap(np.add)(ROW, np.ones(4)), ValueError, r"0 of f64\[3\], axis 0 of f64\[4\]"),
        (lambda: vmap(np.sin, axis_size=2)(ROW), ValueError, "axis_size=2"),
        (lambda: vmap(np.add)(ROW, 1.0), ValueError, "scalar.*in_axes None"),
        (lambda: vmap(np.sin, 1)(ROW), ValueError, "in_axes: axis 1 is out of bounds"),
        (lambda: vmap(np.sin, 0, 2)(ROW), ValueError, "out_axes: axis 2 is out of bounds"),
        (lambda: vmap(np.sin, (0, 0))(ROW), ValueError, r"in_axes=\(0, 0\) does not fit"),
        (lambda: vmap(np.sin, 0, (0, 0))(ROW), ValueError, "out_axes.*does not fit the result"),
        (lambda: vmap(np.sin, None)(ROW), ValueError, "axis_size"),
        (lambda: vmap(np.sin, 0, None)(ROW), ValueError, "differs between examples"),
        (lambda: vmap(np.sin, axis_size=-1), ValueError, "axis_size"),
        (lambda: vmap(np.sin, "0"), TypeError, "ints or None"),
        (lambda: vmap(lambda x: x if x > 0 else -x)(ROW), TypeError, r"lax\.cond"),
    ],
)
def test_mistakes_are_explained_at_the_users_line(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert caught.value.source[:2] == (__file__, call.__code__.co_firstlineno)


def test_eval_shape_computes_nothing():
    huge = ShapeDtypeStruct([10**6, 10**6], "float32")
    got = eval_shape(lambda a, *, scale: {"y": (a @ a).sum(0) * scale, "n": 1}, huge, scale=2.0)
    assert got == {"y": ShapeDtypeStruct((10**6,), np.float32), "n": ShapeDtypeStruct((), int)}
    assert (huge.ndim, huge.size) == (2, 10**12)
    assert jit(lambda x: x.reshape(eval_shape(np.transpose, x).shape))(np.ones((2, 3))).shape == (
        3,
        2,
    )


def test_a_mapped_value_can_index_a_shared_bfloat16_table():
    table = np.arange(3).astype(npujit.numpy.bfloat16)
    picked = npujit.vmap(lambda table, i: table[i], (None, 0))(table, np.array([2, 0]))
    assert picked.tolist() == [2, 0]
