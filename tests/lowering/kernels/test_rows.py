import numpy as np
import pytest

import npujit
from tests.support import assert_like_numpy, normal, run_python


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def layer_norm(x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5)


def layer_norm_by_variance(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize("function", [softmax, layer_norm, layer_norm_by_variance])
@pytest.mark.parametrize("shape", [(3,), (5, 10), (2, 70, 131), (3, 50257)])
def test_spelled_out_row_functions_are_one_kernel(rng, function, shape):
    x = normal(rng, *shape)
    assert [kernel.template for kernel in npujit.jit(function).lower(x).kernels] == ["rows"]
    assert_like_numpy(function, x, rtol=1e-5, atol=1e-6)


def test_rows_and_columns_on_every_cpu(each_cpu, rng):
    def function(x):
        return softmax(x), layer_norm(x), x.max(axis=0), np.tanh(x.T) * 2

    assert_like_numpy(function, normal(rng, 301, 203), rtol=1e-5, atol=1e-6)


def test_a_row_computes_its_exponentials_once_a_sweep(rng):
    assert npujit.jit(softmax).lower(normal(rng, 8, 1024)).as_text("loops").count("exp(") == 1


@pytest.mark.parametrize(
    "shape, axis", [((3_000_001,), 0), ((70_001, 3), 0), ((300, 5, 301), (0, 2))]
)
def test_long_sums_stay_accurate(rng, shape, axis):
    x = rng.uniform(1, 2, shape).astype(np.float32)
    np.testing.assert_allclose(npujit.jit(lambda x: x.sum(axis))(x), x.sum(axis, float), rtol=1e-6)


def test_results_do_not_depend_on_the_thread_count():
    code = """
        import hashlib, numpy as np, npujit
        x = np.random.default_rng(0).standard_normal((700, 700), np.float32)
        results = npujit.jit(lambda x: (x.sum(), x.sum(0), x @ x, npujit.nn.softmax(x)))(x)
        print(hashlib.sha256(b"".join(np.asarray(r).tobytes() for r in results)).hexdigest())
    """
    assert len({run_python(code, NPUJIT_NUM_THREADS=count).stdout for count in "125"}) == 1


@pytest.mark.parametrize("shape", [(1, 1001, 333), (7, 5, 8000)])
def test_rows_that_are_folded_side_by_side(each_cpu, rng, shape):
    def function(x, v):
        shifted = x - x[..., :1]
        return (
            x @ v,
            (x * v[0]).sum(axis=-1),
            shifted.max(axis=-1) + x[..., 0],
            (x > 3).any(axis=-1).T,
        )

    x, v = (rng.integers(-4, 5, each).astype(np.float32) for each in (shape, shape[-1]))
    assert_like_numpy(function, x, v)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_long_runs_of_bools(rng, axis):
    rare = rng.random((300, 500)) < 0.002
    assert_like_numpy(lambda x: (x.any(axis), (~x).all(axis), x.max(axis), (~x).min(axis)), rare)
