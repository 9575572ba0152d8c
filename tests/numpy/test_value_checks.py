"""The `check` op: a bad value raises NumPy's kind of error, wherever the op ends up."""

import numpy as np
import pytest

import npujit
from npujit import lax
from npujit.errors import ArgumentError, IndexingError
from npujit.lowering.ir import ops
from tests.inference.samples import FIXTURES

NEGATIVE_POWER = "negative integer powers"


def powers_and_quantile(exponents, q):
    """The fixtures checks-v1.npum and checks-v2.npum hold this function."""
    return npujit.vmap(lambda e: 2**e)(exponents), np.quantile(exponents * 1.0, q)


def test_a_check_is_an_op_of_its_own():
    graph = npujit.jit(lambda e: 2**e).trace(np.arange(3)).graph
    used = {node.op for node in graph.walk()}
    assert ops.check in used
    assert ops.gather not in used


@pytest.mark.parametrize("source", ["checks-v1.npum", "checks-v2.npum", "today"])
def test_a_saved_model_fails_as_its_function_does_however_often_it_is_saved(source, tmp_path):
    good, half = np.arange(3), np.array(0.5)
    if source == "today":
        model = npujit.export(powers_and_quantile, good, half)
    else:
        model = npujit.load(FIXTURES / source)
    for _ in range(2):
        assert [result.tolist() for result in model(good, half)] == [[1, 2, 4], 1]
        with pytest.raises(ArgumentError, match=NEGATIVE_POWER):
            model(good - 1, half)
        with pytest.raises(ArgumentError, match="quantile must be between"):
            model(good, np.array(1.5))
        model.save(tmp_path / "again.npum")
        model = npujit.load(tmp_path / "again.npum")


@pytest.mark.parametrize("position", [0, 17, 36])
def test_a_bad_value_is_found_in_any_lane(position):
    exponents = np.ones(37, int)
    exponents[position] = -1
    with pytest.raises(ArgumentError, match=NEGATIVE_POWER):
        npujit.jit(npujit.vmap(lambda e: 2**e))(exponents)


def test_a_bad_index_and_a_bad_value_in_one_kernel_keep_their_own_errors():
    function = npujit.jit(lambda x, i, e: x[i] ** e)
    x = np.arange(4)
    with pytest.raises(IndexingError, match="index 9"):
        function(x, np.array(9), np.array(2))
    with pytest.raises(ArgumentError, match=NEGATIVE_POWER):
        function(x, np.array(1), np.array(-2))


def test_a_check_on_a_path_that_is_not_taken_does_not_fail():
    def in_branch(e):
        return lax.cond(e >= 0, lambda: 2**e, lambda: e)

    def in_loop(steps, e):
        return lax.fori_loop(0, steps, lambda _, total: total + 2**e, e)

    assert npujit.jit(npujit.vmap(in_branch))(np.array([-1, 3])).tolist() == [-1, 8]
    assert npujit.jit(in_loop)(np.array(0), np.array(-1)) == -1


def test_a_gradient_fails_where_its_function_does():
    slope = npujit.jit(npujit.grad(lambda q: np.quantile(npujit.numpy.arange(5.0), q)))
    assert slope(np.array(0.6)) == 4
    with pytest.raises(ArgumentError, match="quantile must be between"):
        slope(np.array(1.5))


@pytest.mark.parametrize("bounds", [(300, 400), (-9, -3)])
def test_a_clip_bound_that_would_apply_and_does_not_fit_never_wraps(bounds):
    pixels, clip = np.uint8([0, 100, 255]), npujit.jit(np.clip)
    assert clip(pixels, -5, 300).tolist() == [0, 100, 255]
    with pytest.raises(OverflowError, match="out of bounds"):
        clip(pixels, *bounds).tolist()
