import numpy as np
import pytest

import npujit
from npujit import nn
from tests.support import assert_like_numpy, normal


def whole(rng, *shape, dtype=np.float32):
    """Small whole numbers, whose products and sums are exact in any order."""
    return rng.integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("m, k, n", [(1, 70, 150), (7, 5, 3), (37, 1100, 83), (200, 33, 530)])
def test_every_tail_and_block_on_every_cpu(each_cpu, rng, m, k, n):
    a, b = whole(rng, m, k), whole(rng, k, n)
    assert_like_numpy(lambda a, given: (a @ given, a @ b), a, b)


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_and_layouts(seed):
    rng = np.random.default_rng(seed)
    m, k, n = (int(2 ** rng.uniform(0, top)) for top in (8.5, 11.5, 8.5))
    batch, flips = [(), (3,), (2, 2)][seed % 3], rng.integers(2, size=2)

    def multiply(a, b):
        a, b = (x.swapaxes(-1, -2) if flip else x for x, flip in zip((a, b), flips, strict=True))
        return a @ b + 1

    shapes = [(m, k)[:: -1 if flips[0] else 1], (k, n)[:: -1 if flips[1] else 1]]
    assert_like_numpy(
        multiply, whole(rng, *batch, *shapes[0]), whole(rng, *batch[seed % 2 :], *shapes[1])
    )


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, np.float64])
def test_other_dtypes(rng, dtype):
    a, b = whole(rng, 19, 40, dtype=dtype), whole(rng, 40, 21, dtype=dtype)
    assert_like_numpy(lambda a, given: (a @ given, a @ b), a, b)


def test_a_dense_layer_is_one_kernel_on_packed_weights(rng):
    x, w, b = normal(rng, 4, 20, 96), normal(rng, 96, 200), normal(rng, 200)
    layer = npujit.jit(lambda x: nn.gelu(x @ w + b))
    (kernel,) = layer.lower(x).kernels
    assert kernel.template == "gemm"
    assert w.shape not in [operand.shape for operand in kernel.inputs]
    np.testing.assert_allclose(layer(x), nn.gelu(x.astype(float) @ w + b), atol=1e-4)


def test_heads_are_split_and_joined_without_copies(rng):
    def scores(q, k):
        q, k = (x.reshape(2, 24, 3, 16).transpose(0, 2, 1, 3) for x in (q, k))
        return q @ k.swapaxes(-1, -2)

    q, k = whole(rng, 2, 24, 48), whole(rng, 2, 24, 48)
    assert len(npujit.jit(scores).lower(q, k).kernels) == 1
    assert_like_numpy(scores, q, k)


@pytest.mark.parametrize("columns", [1, 3])
def test_a_transposed_matrix_by_a_few_columns_is_read_along_its_rows(rng, columns):
    a, b = whole(rng, 2, 300, 170), whole(rng, 2, 300, columns)
    assert_like_numpy(lambda a, b: (a.swapaxes(1, 2) @ b, a[0].T @ b[1], a.mT @ b[0]), a, b)
    kernels = npujit.jit(lambda a, b: a.T @ b).lower(a[0], b[0]).kernels
    assert kernels[0].template == "gemm"


@pytest.mark.parametrize("depth", [8192, 10007])
def test_a_deep_product_with_a_small_result_is_summed_in_parts(rng, depth):
    def gradients(x, y):
        return x[0].T @ y[0] + 1, x.swapaxes(1, 2) @ y, x.swapaxes(1, 2) @ y[0]

    x, y = whole(rng, 2, depth, 20), whole(rng, 2, depth, 17)
    assert_like_numpy(gradients, x, y)
    kernels = npujit.jit(lambda x, y: x.T @ y).lower(x[0], y[0]).kernels
    assert any(len(kernel.outputs[0].shape) == 3 for kernel in kernels)
