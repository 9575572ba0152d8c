import numpy as np
import pytest

from npujit.onnx import backend
from tests.onnx.models import one_node, parsed

MANY = 20_000


def run(op_type, *operands, **attributes):
    return backend.run_model(*one_node(op_type, 18, *operands, **attributes))


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "mean", "deviation"),
    [
        ("RandomNormal", [], {"shape": [MANY], "mean": 2.0, "scale": 3.0}, 2, 3),
        ("RandomUniformLike", [np.zeros(MANY)], {"low": 1.0, "high": 3.0}, 2, 3**-0.5),
        ("Bernoulli", [np.full(MANY, 0.1, "f4")], {}, 0.1, 0.3),
        ("Multinomial", [np.log(np.float32([[0.2, 0.8]]))], {"sample_size": MANY}, 0.8, 0.4),
        ("Dropout", [np.ones(MANY, "f4"), 0.2, True], {}, 1, 0.5),
    ],
)
def test_distributions(op_type, operands, attributes, mean, deviation):
    (y,) = run(op_type, *operands, **attributes)
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.04 * deviation)


def test_the_seed_decides_the_numbers():
    first, again, other = (run("RandomNormal", shape=[4], seed=seed)[0] for seed in (1.0, 1.0, 2.0))
    assert (first == again).all() and (first != other).all()


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_bernoulli_does_not_round_a_tiny_probability_up(dtype):
    """One float32 fraction is 0 about eight times in this many draws."""
    text = f"""g ({dtype} p) => ({dtype} y) {{
        probabilities = Expand(p, shape)
        ones = Bernoulli<seed = 1.0>(probabilities)
        y = ReduceSum<keepdims = 0>(ones)
    }}"""
    p = np.array(1e-30, "f4" if dtype == "float" else "f8")
    assert backend.run_model(parsed(text, shape=np.array([2**26])), [p])[0] == 0
