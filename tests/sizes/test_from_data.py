"""Jitted functions whose sizes depend on their data."""

import numpy as np
import pytest

import npujit
from npujit import errors, lax
from tests.sizes.harness import assert_same
from tests.support import normal

FUNCTIONS = {
    "mask": lambda x: x[x > 0] * 2,
    "rows": lambda x: x[x[:, 0] > 0, 1:].sum(1),
    "flag": lambda x: x[x.sum() > 0],
    "assignment": lambda x: npujit.numpy.asarray(x).at[x > 0].set(-x[x > 0]),
    "nonzero": lambda x: np.nonzero(x > 0),
    "where": lambda x: np.where(x[0] > 0),
    "argwhere": lambda x: np.argwhere(x),
    "extract": lambda x: np.extract(x > 0, x),
    "compress": lambda x: np.compress(x[:, 0] > 0, x, 0),
    "trim_zeros": lambda x: np.trim_zeros(np.maximum(x[:, 0], 0)),
    "unique": lambda x: np.unique(x, True, True, True),
    "unique rows": lambda x: np.unique(x > 0, return_inverse=True, axis=0),
    "unique NaN": lambda x: np.unique(np.where(x > 0, np.nan, x)),
    "intersect1d": lambda x: np.intersect1d(x[0], x[1]),
    "repeat": lambda x: np.repeat(x, np.maximum(x[:, 0], 0).astype(int), 0),
    "repeat all": lambda x: np.repeat(x, (x > 0).sum()),
    "bincount": lambda x: np.bincount(x[x > 0].astype(int)),
    "delete a mask": lambda x: np.delete(x, x[0] > 0, 1),
    "delete positions": lambda x: np.delete(x, np.where(x[:, 0] > 0)[0], 0),
    "delete one": lambda x: np.delete(x, x.argmax()),
    "crop": lambda x: x[x[:, 0].argmax() : (x[:, 1] > 0).sum(), -(x[0] > 0).sum() :],
    "two in a row": lambda x: np.unique(x[x > 0]) + 1,
}


def samples(rng):
    """They give counts of 0, 1 and many."""
    one = -np.ones((40, 30), np.float32)
    one[0, 0] = 1
    return [np.round(2 * normal(rng, 40, 30)), -abs(one), one, np.round(3 * normal(rng, 40, 30))]


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_numpys_result_at_every_count(rng, function):
    jitted = npujit.jit(function)
    for x in samples(rng):
        assert_same(jitted(x), function(x))


def assigned_through_slices(x, i, j):
    y = x.copy()
    tail = y[j:]
    y[i:j] += 1
    tail[::2] = 0
    return y, y[i:j], x[i:j:-2]


@pytest.mark.parametrize("axes", [None, "n"])
def test_traced_slice_bounds_may_be_negative_or_past_the_end(axes):
    jitted = npujit.jit(assigned_through_slices, dynamic_shapes=(axes, None, None))
    x = np.arange(6.0)
    for i, j in [(2, 5), (5, 2), (0, 1), (-4, -1), (-1, -9), (-9, 9), (9, 0)]:
        assert_same(jitted(x, i, j), assigned_through_slices(x, i, j))


def test_a_slice_that_moves_compiles_nothing():
    function = npujit.jit(lambda x, i: x[i : i + 3] * x[-i:].sum())
    x = np.arange(20.0)
    for i in range(3, 15):
        assert_same(function(x, i), x[i : i + 3] * x[-i:].sum())
    assert function.cache_info().misses == 1


def test_too_many_traced_slice_bounds_are_refused(monkeypatch):
    monkeypatch.setattr("npujit.tracing.size_reads._MOST_INTEGERS", 4)
    function = npujit.jit(lambda x, ends: sum(x[:end].sum() for end in ends))
    assert function(np.ones(9), np.array([2, 3, 4])) == 9
    with pytest.raises(errors.ConcretizationError, match="at most 4 slice bounds"):
        function(np.ones(9), np.arange(2, 8))


def test_new_counts_and_lengths_compile_nothing(rng):
    npujit.device_context.ascend.op_debug.debug_option("oom")
    function = npujit.jit(lambda x: np.tanh(x[x[:, 0] > 0]), dynamic_shapes="n, _")
    for length in range(40, 100, 3):
        x = normal(rng, length, 3)
        assert_same(function(x), np.tanh(x[x[:, 0] > 0]))
    assert function.cache_info().misses <= 2


def test_python_may_branch_and_loop_on_a_count():
    def function(x):
        while (large := x[x > 1]).size:
            x = large / 2
        return x if x.size < 3 else -x

    jitted = npujit.jit(function)
    for x in (np.float32([1, 2, 9]), np.float32([3, 4, 4, 1]), np.float32([0])):
        assert_same(jitted(x), function(x))


def test_a_wrong_guess_raises_nothing_and_a_real_misfit_does():
    function = npujit.jit(lambda x: x[x > 0].reshape(3, 1))
    x = np.zeros(2000, np.float32)
    x[:3] = 1
    assert function(x).shape == (3, 1)
    with pytest.raises(errors.ShapeError):
        function(x + 1)


def test_a_size_is_not_taken_for_another_before_both_are_read(rng):
    """Two guards on the count imply that both lengths are equal, which nothing checks earlier."""

    def function(a, b):
        joined = np.concatenate([a, b])
        kept = joined[joined > 0]
        return kept * a + b if kept.shape == a.shape == kept.shape == b.shape else kept

    jitted = npujit.jit(function, dynamic_shapes=("m", "n"))
    for m, n in ((4, 4), (4, 9), (9, 4)):
        a, b = np.ones(m, np.float32), -np.ones(n, np.float32)
        assert_same(jitted(a, b), function(a, b))


def test_the_policy_decides_what_is_counted():
    def function(x):
        squares = x * x
        return np.flatnonzero(np.isinf(squares)), squares

    x = np.float32([1, 300, 2])
    assert npujit.jit(function)(x)[0].size == 0
    found, squares = npujit.jit(function, policy="force_fp16")(x)
    assert found.tolist() == [1] and squares.tolist() == [1, np.inf, 4]


def test_a_policy_may_name_an_op_that_a_wrong_guess_does_not_reach():
    def jitted(op_type):
        policy = npujit.Policy("force_fp16", keep_dtype=[f"OpType::{op_type}"])
        return npujit.jit(lambda x: np.exp((2 * x)[x > 0].reshape(3)), policy=policy)

    x = np.zeros(2000, np.float32)
    x[:3] = 10
    assert np.isfinite(jitted("Exp")(x)).all()
    with pytest.raises(errors.NpujitError, match="Log"):
        jitted("Log")(x)


def test_gradients_flow_through_a_mask(rng):
    gradient = npujit.jit(npujit.grad(lambda x: (x[np.sin(x) > 0] ** 2).sum()))
    for x in samples(rng):
        assert_same(gradient(x), np.where(np.sin(x) > 0, 2 * x, 0))


def test_a_count_that_differs_by_sample_or_by_step_is_refused(rng):
    x = normal(rng, 3, 4)
    for function in (
        npujit.vmap(lambda row: row[row > 0].sum()),
        lambda x: lax.fori_loop(0, 2, lambda _, y: y + y[y > 0].sum(), x),
    ):
        with pytest.raises(errors.ConcretizationError, match="samples of vmap, or steps"):
            npujit.jit(function)(x)
    shared = npujit.jit(lambda x, mask: npujit.vmap(lambda row: row[mask])(x))
    assert_same(shared(x, x[0] > 0), x[:, x[0] > 0])
    with pytest.raises(errors.ConcretizationError, match="export"):
        npujit.export(lambda x: x[x > 0], x)


@pytest.mark.parametrize("count", [2**38, 2**50])
def test_a_size_beyond_the_memory_is_refused(count):
    function = npujit.jit(lambda x, counts: np.repeat(x, counts))
    x = np.float32([1, 2])
    with pytest.raises(errors.OutOfMemoryError):
        function(x, np.array([count, 1]))
    assert function(x, np.array([2, 1])).tolist() == [1, 1, 2]


def test_a_change_to_what_any_path_captures_is_seen():
    offsets = {"few": 1.0}
    function = npujit.jit(lambda x: y + offsets["few"] if (y := x[x > 0]).size < 2 else y)
    x = np.float32([1, 2])
    assert function(x).tolist() == [1, 2] and function(x - 1).tolist() == [2]
    offsets["few"] = 5.0
    assert function(x - 1).tolist() == [6]


def test_streams_profiles_and_lowering(rng, tmp_path):
    function = npujit.jit(lambda x: np.exp(x[x > 0]))
    x, y = normal(rng, 2, 2000)
    compiled = function.lower(x).compile()
    assert "u0" in function.lower(x).as_text()
    assert_same(compiled(y), np.exp(y[y > 0]))
    with npujit.profile(tmp_path) as profile, npujit.Stream():
        queued = function(npujit.jit(np.negative)(x))
    assert_same(queued, np.exp(-x[x < 0]))
    assert "Calls: 3." in profile.summary()  # Each segment is one.


def test_counts_whose_sum_wraps_round_do_not_fit_in_memory():
    with pytest.raises(npujit.errors.OutOfMemoryError):
        npujit.jit(np.repeat)(np.ones(4, np.float32), np.full(4, 2**62))


def test_a_shape_error_gives_the_values_of_its_symbols():
    function = npujit.jit(lambda x: x + x[x > 0], dynamic_shapes=("n",))
    with pytest.raises(npujit.errors.ShapeError, match=r"In this call, n is 3 and u0 is 2\."):
        function(np.float32([1, -1, 2]))
