"""`npujit.semantics("jax")` in this process. test_differential.py holds it against JAX itself."""

import threading

import numpy as np
import pytest

import npujit
from npujit import lax, nn, random
from npujit import numpy as xp
from npujit.errors import ArgumentError, IndexingError

VALUES = np.arange(4, dtype=np.float32)


def scaled(x):
    return x * xp.arange(4) / xp.sqrt(4)


def picked(x, index):
    return x[index], x.at[index].set(-1), (x * 1e10).astype(np.int32)


def test_an_integer_over_zero_is_what_xla_gives():
    def divided(x, y):
        return x // y, x % y, lax.div(x, y), lax.rem(x, y), x.astype("uint8") // y.astype("uint8")

    x, y = np.int32([7, 0, -7, -7]), np.int32([0, 0, 0, 2])
    want = [[-2, -1, -2, -4], [0, 0, 0, 1], [-1, -1, -1, -3], [7, 0, -7, -1], [255, 255, 255, 124]]
    with npujit.semantics("jax"):
        np.testing.assert_array_equal(npujit.jit(divided)(x, y), want)
    np.testing.assert_array_equal(npujit.jit(divided)(x, y)[0], [0, 0, 0, -4])


def test_one_function_has_a_program_for_each_semantics():
    function = npujit.jit(scaled)
    for _ in range(3):  # The third round takes the quick path.
        assert function(VALUES).dtype == np.float64
        with npujit.semantics("jax"):
            assert function(VALUES).dtype == np.float32
            assert function(VALUES.astype(np.float64)).dtype == np.float32
            assert function(VALUES.astype(np.float16)).dtype == np.float16
            with npujit.semantics("jax_x64"):
                assert function(VALUES.astype(np.float64)).dtype == np.float64
    assert function.cache_info().misses == 4


def test_a_weak_result_stays_weak_as_an_argument():
    double, times = npujit.jit(lambda x: 2 * x), npujit.jit(xp.multiply)
    half = VALUES.astype(np.float16)
    with npujit.semantics("jax"):
        for _ in range(3):
            assert times(double(1.5), half).dtype == np.float16
            assert times(double(np.float32(1.5)), half).dtype == np.float32


def test_dicts_come_back_sorted_and_share_a_program():
    function = npujit.jit(lambda pair: {"z": pair["a"] - pair["b"], "y": pair["a"]})
    with npujit.semantics("jax"):
        for pair in [{"a": 3.0, "b": 1.0}, {"b": 1.0, "a": 3.0}] * 2:
            assert [*map(float, function(pair).values())] == [3, 2]
    assert function.cache_info().misses == 1


def test_a_block_is_its_own_threads():
    found = []
    with npujit.semantics("jax"):
        thread = threading.Thread(target=lambda: found.append(xp.zeros(1).dtype))
        thread.start()
        thread.join()
    assert found == [np.float64]


def test_an_unknown_name_is_refused():
    with pytest.raises(ArgumentError, match="'numpy', 'jax'"):
        npujit.semantics("torch")


def test_a_saved_export_keeps_its_meaning(tmp_path):
    inside, outside = np.int32([1, 2]), np.int32([3, 9])
    with npujit.semantics("jax"):
        npujit.export(picked, VALUES, inside).save(tmp_path / "jax.om")
    npujit.export(picked, VALUES, inside).save(tmp_path / "numpy.om")
    read, written, converted = npujit.load(tmp_path / "jax.om")(VALUES, outside)
    assert read.tolist() == [3, 3]
    assert written.tolist() == [0, 1, 2, -1]
    assert converted.tolist() == [0, *[2**31 - 1] * 3]
    with npujit.semantics("jax"), pytest.raises(IndexingError):
        npujit.load(tmp_path / "numpy.om")(VALUES, outside)


@pytest.mark.parametrize("seed", range(10))
def test_dropped_updates_leave_the_valid_ones(seed):
    generator = np.random.default_rng(seed)
    rows, columns = generator.integers(-6, 6, (2, 7))
    values, want = generator.standard_normal(7, np.float32), np.zeros((3, 4), np.float32)
    for row, column, value in zip(rows, columns, values, strict=True):
        if -3 <= row < 3 and -4 <= column < 4:
            want[row, column] = value
    with npujit.semantics("jax"):
        np.testing.assert_array_equal(xp.zeros((3, 4)).at[rows, columns].set(values), want)


def test_sizes_stay_symbolic():
    def function(x):
        return x[xp.arange(x.shape[0]) + 1].at[x.shape[0]].set(0) / x.shape[0]

    jitted = npujit.jit(function, dynamic_shapes="n")
    with npujit.semantics("jax"):
        for n in (20, 31):
            got = jitted(np.arange(n))
            assert got.dtype == np.float32
            np.testing.assert_allclose(got, np.minimum(np.arange(n) + 1, n - 1) / n, 1e-6)
    assert jitted.cache_info().misses == 1


def test_side_effects_of_a_trace_are_lost_as_in_jax():
    calls = [0]

    @npujit.jit
    def counted(state):
        calls[0] += 1
        state["unused"] += 1
        return state["x"] + calls[0]

    with npujit.semantics("jax"):
        assert [float(counted({"x": 1.0, "unused": VALUES})) for _ in range(2)] == [2, 2]


def test_arrays_on_the_default_device_follow_the_others():
    with npujit.semantics("jax"):
        total = npujit.jit(xp.add)(xp.ones(4), npujit.device_put(VALUES, 1))
    assert total.device is npujit.devices()[1]


def test_the_report_judges_a_program_that_would_otherwise_be_float64():
    with npujit.semantics("jax"):
        report = npujit.precision_report(scaled, VALUES / 3, policy="force_fp16")
    assert report.ok
    assert 0 < report.error < 1e-2


def test_precision_holds_a_policy_back():
    x = np.full((4, 4), 1 + 2.0**-15, np.float32)

    def corner(precision, policy):
        def product(x):
            return lax.dot(x, np.eye(4, dtype=np.float32), precision)

        return float(npujit.jit(product, policy=policy)(x)[0, 0])

    hf32 = npujit.Policy(matmul_allow_hf32=True)
    assert [corner(None, "force_fp16"), corner("high", hf32)] == [1, 1]
    assert [corner("high", "force_fp16"), corner(lax.Precision.HIGHEST, hf32)] == [x[0, 0]] * 2


def test_draws_are_jaxs_only_under_its_semantics():
    """The figures are those that JAX 0.10 prints."""
    with npujit.semantics("jax"):
        np.testing.assert_allclose(random.normal(random.key(0), (2,)), [1.6226422, 2.0252647], 1e-6)
    np.testing.assert_allclose(random.normal(random.key(0), (2,)), [-0.4098659, -1.4289227], 1e-6)
    weights = nn.initializers.normal(1.0)(random.key(0), (2,))
    np.testing.assert_allclose(weights, [1.6226422, 2.0252647], 1e-6)


def test_a_checkpoint_keeps_only_the_carry_of_a_scan():
    def kept(wrap):
        def loss(x):
            step = wrap(lambda c, _: (xp.sin(xp.outer(c, c)).mean(0), None))
            return lax.scan(step, x, length=8)[0].sum()

        pullback = npujit.vjp(loss, np.ones(32, np.float32))[1]
        return sum(x.size for x in npujit.tree.leaves(pullback)), pullback(1.0)[0]

    (few, recomputed), (many, stored) = kept(npujit.checkpoint), kept(lambda step: step)
    assert few <= 8 * 32 * 2 < many
    np.testing.assert_allclose(recomputed, stored, 1e-5)


def test_a_donated_argument_must_exist_and_stays_valid():
    x = xp.asarray(VALUES)
    assert npujit.jit(lambda x: x + 1, donate_argnums=0)(x).tolist() == [1, 2, 3, 4]
    assert npujit.device_get({"x": x})["x"].tolist() == [0, 1, 2, 3]
    with pytest.raises(ArgumentError, match="not among the parameters"):
        npujit.jit(lambda x: x, donate_argnames="y")


def test_a_compiled_function_is_called_without_its_static_arguments():
    function = npujit.jit(lambda x, n, y, m: x * n + y * m, static_argnums=1, static_argnames="m")
    with npujit.semantics("jax"):
        compiled = function.lower(VALUES, 2, VALUES, m=3).compile()
        assert compiled(VALUES, VALUES).tolist() == [0, 5, 10, 15]
        assert compiled(VALUES, 2, VALUES, m=3).tolist() == [0, 5, 10, 15]


@pytest.mark.parametrize(
    ("bounds", "want"),
    [((0, 256), [0, 0, 0]), ((300, 400), [44, 100, 144]), ((9, 99), [9, 99, 99])],
)
def test_clip_wraps_a_python_integer_into_the_arrays_dtype(bounds, want):
    pixels = np.uint8([0, 100, 255])
    with npujit.semantics("jax"):
        traced = npujit.jit(lambda x, low, high: x.clip(low, max=high))(pixels, *bounds)
        for got in (traced, xp.clip(pixels, *bounds)):
            np.testing.assert_array_equal(got, np.uint8(want), strict=True)


def test_a_variance_with_no_degree_of_freedom_is_nan():
    @npujit.jit
    def spreads(x):
        return x.var(ddof=4), x.std(ddof=7), x.var(ddof=2, where=x > 1), x.var(ddof=3)

    assert np.array(spreads(VALUES)).tolist() == [np.inf, np.inf, np.inf, 5]
    with npujit.semantics("jax"):
        np.testing.assert_array_equal(spreads(VALUES), [np.nan, np.nan, np.nan, 5])
