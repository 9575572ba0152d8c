import numpy as np
import pytest

import npujit
from npujit import nn
from npujit import numpy as xp
from tests.convolutions import EXACT, assert_close
from tests.support import normal

BETWEEN = {
    "elementwise": lambda y: nn.gelu(y) * y,
    "batch norm": lambda y: (
        (y - y.mean((0, 2, 3), keepdims=True)) / y.std((0, 2, 3), keepdims=True)
    ),
    "softmax over channels": lambda y: nn.softmax(y, 1),
    "max pool": lambda y: nn.max_pool2d(y, 3, 2, 1),
    "average pool": lambda y: nn.avg_pool2d(y, 2),
    "squeeze and excite": lambda y: y * nn.sigmoid(y.mean((2, 3), keepdims=True)),
    "concatenate": lambda y: xp.concatenate([y[:, 4:], -y[:, :4]], 1),
    "slice and pad": lambda y: xp.pad(y[:, :, ::-2, 1:], [(0, 0), (0, 0), (1, 2), (0, 3)]),
    "upsample": lambda y: xp.broadcast_to(y[:, :, :, None, :, None], (2, 12, 6, 2, 10, 2)).reshape(
        2, 12, 12, 20
    ),
    "group norm": lambda y: ((z := y.reshape(2, 3, 4, 60)) - z.mean((2, 3), keepdims=True)).reshape(
        y.shape
    ),
}
UNSINKABLE = {
    "flatten": lambda y: y.reshape(2, -1)[:, ::-1].reshape(y.shape),
    "swap": lambda y: y.transpose(0, 1, 3, 2) + 1,
    "matmul": lambda y: y @ np.eye(10, dtype=np.float32)[::-1],
}


def network(rng, between):
    first, second = normal(rng, 12, 5, 3, 3), normal(rng, 7, 12, 2, 2)
    return lambda x: nn.conv2d(between(nn.conv2d(x, first, padding=1)), second, padding=1)


@pytest.mark.parametrize("name", BETWEEN | UNSINKABLE)
def test_ops_between_convolutions(name, rng):
    function, x = network(rng, (BETWEEN | UNSINKABLE)[name]), normal(rng, 2, 5, 6, 10)
    lowered = npujit.jit(function, policy=EXACT).lower(x)
    assert_close(lowered.compile()(x), np.asarray(function(x.astype(np.float64))))
    if name in BETWEEN:
        shapes = [output.shape for kernel in lowered.kernels for output in kernel.outputs]
        assert not any(shape[:2] == (2, 12) and shape[-1] in (10, 20) for shape in shapes)


@pytest.mark.parametrize("name", ["batch norm", "max pool", "average pool", "upsample"])
def test_their_gradients(name, rng):
    function, x = network(rng, BETWEEN[name]), normal(rng, 2, 5, 6, 10)
    gradient = npujit.grad(lambda x: (function(x) ** 2).sum())
    assert_close(npujit.jit(gradient, policy=EXACT)(x), np.asarray(gradient(x.astype(np.float64))))


def test_bias_residual_and_activation_fuse_into_the_convolution(rng):
    weights, bias = [normal(rng, 8, 8, 3, 3) for _ in range(3)], normal(rng, 8)

    def block(x):
        first = nn.relu(nn.conv2d(x, weights[0], bias, padding=1))
        second = nn.relu(nn.conv2d(first, weights[1], bias, padding=1))
        return nn.relu(nn.conv2d(second, weights[2], bias, padding=1) + first)

    x = normal(rng, 1, 8, 9, 9)
    lowered = npujit.jit(block, policy=EXACT).lower(x)
    assert [kernel.template for kernel in lowered.kernels] == ["map", "gemm", "gemm", "gemm", "map"]
    assert {"Conv2D", "BiasAdd", "Add", "Relu"} <= {op.op_type for op in lowered.kernels[3].ops}
    assert_close(lowered.compile()(x), np.asarray(block(x.astype(np.float64))))


def test_a_convolution_inside_a_loop(rng):
    w, x = normal(rng, 4, 4, 3, 3) / 6, normal(rng, 1, 4, 5, 6)

    def function(x):
        return npujit.lax.fori_loop(0, 3, lambda _, x: xp.tanh(nn.conv2d(x, w, padding=1)), x)

    assert_close(npujit.jit(function, policy=EXACT)(x), np.asarray(function(x)))
