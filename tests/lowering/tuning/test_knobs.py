"""Every setting that the tuner may try gives the right result."""

import numpy as np
import pytest

import npujit
from npujit import nn
from npujit.lowering import knobs
from npujit.lowering.knobs import Knobs
from npujit.lowering.pipeline import Lowering
from npujit.lowering.tuning.timing import Candidate
from npujit.lowering.tuning_cache import Choices
from tests.support import normal

RNG = np.random.default_rng(0)
WEIGHT, FILTERS = normal(RNG, 600, 70), normal(RNG, 16, 8, 3, 3)


class Everywhere(dict):
    def __init__(self, values):
        self.values = values

    def get(self, key):
        return self.values


def program(x, image):
    hidden = np.tanh(x @ WEIGHT / 25)
    attended = nn.attention(x[:, :20], x[:, 20:40], x[:, 40:60])
    return nn.layer_norm(hidden), attended, x.T @ x, x[:1] @ x.T.copy(), nn.conv2d(image, FILTERS)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 14))]
)
def test_random_settings(seed):
    rng = np.random.default_rng(seed)

    def draw(*tables):
        return Knobs(
            {
                k: int(rng.choice(v)) for t in tables for k, v in t.items() if rng.random() < 0.7
            }.items()
        )

    args = normal(rng, 410, 600), normal(rng, 2, 8, 12, 12)
    _, graph, inputs, options, *_ = npujit.jit(program, device="cpu").trace(*args)
    algorithms = {"Conv2D_1": str(rng.choice(knobs.CONVOLUTION_ALGORITHMS))}
    choices = Choices(draw(knobs.GRAPH), algorithms, Everywhere(draw(knobs.GEMM, knobs.NEST)))
    outputs = Candidate(Lowering(graph, options, choices), inputs, 0).outputs
    for got, want in zip(outputs, program(*(x.astype(float) for x in args)), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())
