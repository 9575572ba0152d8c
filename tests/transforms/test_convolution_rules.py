import itertools

import numpy as np
import pytest

import npujit
from npujit import nn
from tests.convolutions import Case, assert_close
from tests.support import normal

CASE = Case((5, 6), (3, 2), groups=2, stride=(2, 1), dilation=(1, 2), padding=((1, 0), (2, 1)))
FUNCTIONS = {
    "conv": lambda x, w: CASE.conv(x, w),
    "transposed": lambda x, w: nn.conv_transpose2d(x, w[:6], w[6:].sum((0, 2, 3)), stride=2),
    "gradient of a gradient": lambda x, w: sum(
        (part**2).sum() for part in npujit.grad(lambda *a: (CASE.conv(*a) ** 2).sum(), (0, 1))(x, w)
    ),
    "max pool": lambda x, w: nn.max_pool2d(x, 3, 2, 1),
    "tiled max pool": lambda x, w: nn.max_pool2d(x, 2),
    "average pool": lambda x, w: nn.avg_pool2d(x, 3, 2, 1, True, False),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_agree_with_central_differences(name, rng):
    def loss(x, w):
        return (FUNCTIONS[name](x, w) ** 2).sum()

    point, direction = CASE.arrays(rng, float)[:2], CASE.arrays(rng, float)[:2]
    ahead, behind = (
        np.asarray(loss(*(p + step * d for p, d in zip(point, direction, strict=True))))
        for step in (1e-6, -1e-6)
    )
    gradients = npujit.jit(npujit.grad(loss, (0, 1)))(*point)
    slope = sum(np.vdot(np.asarray(g), d) for g, d in zip(gradients, direction, strict=True))
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)
    assert float(npujit.jvp(loss, tuple(point), tuple(direction))[1]) == pytest.approx(slope)


def test_the_first_of_equal_elements_gets_a_max_pools_gradient():
    x = np.array([[[[0, 7, 1, 1], [7, 7, 1, 1]]]], np.float32)
    gradient = npujit.jit(npujit.grad(lambda x: nn.max_pool2d(x, 2).sum()))(x)
    np.testing.assert_array_equal(gradient, [[[[0, 1, 1, 0], [0, 0, 0, 0]]]])


@pytest.mark.parametrize("direction", ["fprop", "dgrad", "wgrad"])
@pytest.mark.parametrize("axes", [*itertools.product([0, None], repeat=3)][:-1])
def test_vmap_over_any_of_the_operands(direction, axes, rng):
    shared = CASE.arrays(rng)
    examples = [
        [a if axis is None else normal(rng, *a.shape) for a, axis in zip(shared, axes, strict=True)]
        for _ in range(3)
    ]
    stacks = map(np.stack, zip(*examples, strict=True))
    arrays = [s[0] if axis is None else s for s, axis in zip(stacks, axes, strict=True)]
    want = np.stack([CASE.reference(*example)[direction] for example in examples])
    assert_close(npujit.vmap(CASE.function(direction), axes)(*arrays), want)


def test_vmap_over_no_examples(rng):
    x, w, dy = CASE.arrays(rng)
    assert npujit.vmap(CASE.conv)(x[None][:0], w[None][:0]).shape == (0, *dy.shape)


def test_gradients_for_each_example(rng):
    def loss(w, image):
        return nn.max_pool2d(CASE.conv(image[None], w), 2).sum()

    x, w, _ = CASE.arrays(rng, float)
    want = np.stack([npujit.grad(loss)(w, image) for image in x])
    assert_close(npujit.jit(npujit.vmap(npujit.grad(loss), (None, 0)))(w, x), want, 1e-12)
