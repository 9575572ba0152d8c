import collections
import dataclasses
import functools
import gc
import pickle
import weakref

import numpy as np
import pytest

import npujit
from npujit.dispatch import cache
from npujit.errors import NpujitError, NpujitWarning
from tests.runtime.helpers import held

X = np.arange(4, dtype=np.float32)
Pair = collections.namedtuple("Pair", "first second")


@npujit.tree.register_dataclass
@dataclasses.dataclass
class Scaled:
    value: object
    factor: object = dataclasses.field(metadata={"static": True})

    @npujit.jit
    def apply(self, x):
        return x * self.factor + self.value


class Layer:
    def __init__(self, bias):
        self.bias = bias

    @npujit.jit
    def apply(self, x):
        return x + self.bias


@npujit.jit
def negate(x):
    """Flips the sign."""
    return -x


def test_pytrees_keep_their_nesting():
    tree = {"b": [X, None, (2.0,)], "a": Pair(X[:2], np.int8(3)), "c": Scaled(X, 2)}
    identity = npujit.jit(lambda tree: tree)
    for _ in range(2):
        result = identity(tree)
        assert npujit.tree.structure(result) == npujit.tree.structure(tree)
        npujit.tree.map(np.testing.assert_array_equal, result, tree)
    assert npujit.jit(lambda: None)() is None and npujit.jit(lambda: ())() == ()


def test_keywords_in_any_order():
    f = npujit.jit(lambda self, a=0, b=0: self + 10 * a + 100 * b)
    for _ in range(2):
        results = [f(1, a=2, b=3), f(1, b=3, a=2), f(b=3, self=1, a=2), f(1, 2, b=3), f(1, b=3)]
        assert [*map(int, results)] == [321, 321, 321, 321, 301]


def test_any_layout_shares_one_program():
    f, wide = npujit.jit(np.negative), np.arange(12, dtype=np.float32).reshape(3, 4)
    unaligned = np.frombuffer(bytes(1) + X.tobytes(), np.float32, offset=1)
    on_device = npujit.device_put(wide)[1, ::-1]
    for x in [X, X[::-1], wide.T[:, 1], X.astype(">f4"), unaligned, on_device] * 2:
        np.testing.assert_array_equal(f(x), -np.asarray(x))
    assert f.cache_info()[:2] == (11, 1)


def test_python_scalars_are_weak_inputs():
    scale = npujit.jit(lambda x, factor: x * factor)
    for factor in [2.0, 3.0, -0.0, np.float64(2), 2, True]:
        result, wanted = np.asarray(scale(X, factor)), X * factor
        assert (result.dtype, result.tobytes()) == (wanted.dtype, wanted.tobytes())
    assert scale.cache_info().misses == 4


@dataclasses.dataclass(frozen=True)
class Config:
    value: object


@pytest.mark.parametrize(
    "wrap", [lambda v: v, lambda v: (v,), lambda v: {"k": [v]}, lambda v: frozenset([v]), Config]
)
def test_static_values_are_keyed_on_type_and_bits(wrap):
    traced = []
    f = npujit.jit(lambda static: traced.append(static), static_argnums=0)
    values = [1, 1.0, True, np.float32(1), 0.0, -0.0]
    for value in [*values, float("nan"), *values]:
        f(wrap(value))
    assert repr(traced) == repr([wrap(value) for value in [*values, float("nan")]])


def test_nan_hits_the_cache():
    f = npujit.jit(lambda x, fill: x + fill, static_argnames="fill")
    f(X, float("nan")), f(X, float("nan"))
    assert f.cache_info().misses == 1


def test_a_pytrees_static_data_is_keyed_exactly():
    results = [Scaled(1, factor).apply(np.arange(2)) for factor in (1, 1.0, 1, 1.0)]
    assert [result.dtype.kind for result in results] == ["i", "f", "i", "f"]


def test_a_changed_static_object_is_noticed():
    @dataclasses.dataclass(unsafe_hash=True)
    class Mutable:
        value: int

    listed, box = [1], Mutable(10)
    f = npujit.jit(lambda listed, box: sum(listed) + box.value, static_argnums=(0, -1))
    assert int(f(listed, box)) == 11
    listed.append(2)
    assert int(f(listed, box)) == 13
    box.value = 20
    assert int(f(listed, box=box)) == int(f(listed, box)) == 23


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: negate("text"), TypeError, "static_argnums"),
        (lambda: negate(np.ma.array([1])), TypeError, "mask"),
        (lambda: negate(np.array(["a"])), TypeError, "cannot compute"),
        (lambda: negate(2**70), OverflowError, "int64"),
        (lambda: npujit.jit(lambda: "text")(), TypeError, "returned a str"),
        (lambda: npujit.jit(abs, static_argnums=0)(X), TypeError, "hashable"),
        (lambda: npujit.jit(lambda x: x, static_argnames="y"), ValueError, "'y'"),
        (lambda: npujit.jit(lambda x: x, static_argnums="x"), TypeError, "static_argnames"),
        (lambda: npujit.jit(3), TypeError, "function"),
    ],
)
def test_bad_calls(call, error, message):
    negate(1)
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, NpujitError)
    assert caught.value.source is None or caught.value.source.file == __file__


def test_each_instance_has_its_own_method_and_is_not_kept_alive():
    first, second = Layer(1), Layer(2)
    assert [int(layer.apply(1)) for layer in (first, second, first)] == [2, 3, 2]
    assert first.apply.cache_info()[:2] == (1, 1) and len(first.apply.lower(1).kernels) == 1
    reference = weakref.ref(first)
    del first
    gc.collect()
    assert reference() is None


def test_pickling():
    assert pickle.loads(pickle.dumps(negate)) is negate and negate.__doc__ == "Flips the sign."
    add = npujit.jit(functools.partial(np.add, 1), policy="force_fp16", device=1)
    for original in [add, Layer(1).apply]:
        result, copied = original(X / 3), pickle.loads(pickle.dumps(original))(X / 3)
        assert result.device is copied.device
        np.testing.assert_array_equal(result, copied)


def test_a_compiled_function_takes_only_what_it_was_lowered_for():
    f = npujit.jit(lambda x, n: x * n, static_argnames="n")
    compiled = f.lower(X, n=2).compile()
    f.clear_cache()
    for x in [X, X.astype(">f4"), npujit.device_put(X, 1)]:
        np.testing.assert_array_equal(compiled(x, n=2), 2 * X)
    with pytest.raises(TypeError, match=r"compiled for \(f32\[4\]; n=2\).*f32\[2\]"):
        compiled(X[:2], n=2)
    with pytest.raises(TypeError, match="n=3"):
        compiled(X, n=3)


def test_cache_info_and_clearing():
    f = npujit.jit(lambda x: x * 1.2345)
    f.lower(X).compile()
    f(X), f(X), f(npujit.device_put(X, 1))
    assert f.cache_info() == (3, 1, 1, 1)
    npujit.clear_caches()
    f(X)
    assert f.cache_info() == (0, 1, 0, 1)  # from the disk cache


def test_the_cache_is_bounded_and_names_the_argument_that_changes(monkeypatch):
    monkeypatch.setattr(cache, "MOST_VARIANTS", 9)
    f = npujit.jit(lambda x, rows: x)
    with pytest.warns(NpujitWarning, match="'rows'") as caught:
        for size in range(12):
            f(X, np.ones(size))
    assert len(caught) == 1 and f.cache_info().currsize == 9


def test_a_queued_call_outlives_its_function():
    with npujit.Stream() as stream, held(stream):
        result = npujit.jit(lambda x: x + X)(X)
        npujit.clear_caches()
        gc.collect()
    np.testing.assert_array_equal(result, 2 * X)


def test_nested_and_disabled_jit():
    assert len(npujit.jit(lambda x: negate(x) + 1).lower(X).kernels) == 1
    branching = npujit.jit(lambda x: x if x.sum() > 0 else -x)
    with npujit.disable_jit():
        np.testing.assert_array_equal(branching(-X), X)
    assert branching.cache_info().misses == 0


def test_plain_numpy_gives_arrays_only_inside_a_function_whose_jit_is_disabled():
    f = npujit.jit(lambda x: (np.exp(x).at[0].set(0), np.cumsum(x).at[0].set(np.exp(x[1]))))
    with npujit.disable_jit():
        first, second = f(np.zeros(2))
        assert (first.tolist(), second.tolist()) == ([0, 1], [1, 0])
        assert (type(np.exp(first)), type(np.exp(first[0]))) == (np.ndarray, np.float64)


def test_lowering_for_a_shape_and_a_dtype():
    lowered = npujit.jit(np.negative).lower(npujit.ShapeDtypeStruct((2, 3), np.float32))
    compiled, x = lowered.compile(), np.ones((2, 3), np.float32)
    np.testing.assert_array_equal(compiled(x), -x)
    assert "lowered for (f" in repr(lowered) and "compiled negative(" in repr(compiled)
