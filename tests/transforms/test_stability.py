"""Derivatives against mpmath's, by relative error, from the tiniest inputs to the largest.

Finite differences in float64 cannot see a slope that has cancelled to 0 or overflowed to NaN.
"""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest

import npujit
from npujit import lax, nn
from npujit.importers.onnx.graph import OnnxGraph
from npujit.importers.onnx.schemas import NEWEST_OPSET
from tests.onnx.models import one_node

SIZES = [1e-30, 1e-12, 1e-4, 0.03, 0.3, 0.33, 0.9999, 1.0001, 2.5, 3.1, 5.3, 9.2, 20.3, 60.3]
HUGE = [100.3, 1e4, 1e12, 1e30]
ALL = [sign * size for size in SIZES + HUGE for sign in (1, -1)]
MODERATE = [x for x in ALL if abs(x) < 100]
POSITIVE = [x for x in ALL if x > 0]
BELOW_ONE = [x for x in ALL if abs(x) < 1]
# A slope may be off by this many eps. Rounding x * x alone moves exp(-x * x) by x * x of them.
ROUNDINGS = 200


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def elu(x, alpha=1):
    return x if x > 0 else alpha * mp.expm1(x)


def selu(x):
    return mp.mpf("1.0507009873554805") * elu(x, mp.mpf("1.6732632423543772"))


def gelu(x):
    return x * mp.ncdf(x)


def tanh_gelu(x):
    return x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


def hard_sigmoid(x):
    return min(max(x / 6 + mp.mpf(0.5), 0), 1)


def mish(x):
    return x * mp.tanh(softplus(x))


def imported(op_type, **attributes):
    """The ONNX op as a function of arrays of any shape."""

    def apply(*operands):
        examples = (np.zeros(x.shape, x.dtype) for x in operands)
        opset = NEWEST_OPSET
        return OnnxGraph.load(one_node(op_type, opset, *examples, **attributes)[0])(*operands)[0]

    return apply


def of_pair(function):
    """The first result for the row [x, 0]."""
    return lambda x: function(np.stack([x, 0 * x], -1))[:, 0]


# Each function, its exact counterpart, and the values that each of its arguments takes.
CASES = {
    "add": (np.add, lambda a, b: a + b, [1e-30, -1e30], [2.5]),
    "subtract": (np.subtract, lambda a, b: a - b, [1e-30, -1e30], [2.5]),
    "multiply": (np.multiply, lambda a, b: a * b, [1e-30, -1e30], [2.5]),
    "divide": (np.divide, lambda a, b: a / b, [1e-30, 3.1, -1e30], [1e-25, -2.5, 1e25]),
    "remainder": (np.remainder, lambda a, b: a % b, [1e-12, -9.2, 100.3], [0.33, -2.5]),
    "fmod": (np.fmod, lambda a, b: a - b * int(a / b), [1e-12, -9.2, 100.3], [0.33, -2.5]),
    "power": (np.power, mp.power, [1e-12, 0.9999, 1.0001, 9.2, 1e12], [-2.5, 1e-12, 1.0001]),
    "maximum": (np.maximum, max, [1e-30, -1e30, 1e30], [2.5]),
    "minimum": (np.minimum, min, [1e-30, -1e30, 1e30], [2.5]),
    "copysign": (np.copysign, lambda a, b: abs(a) * mp.sign(b), [1e-30, -1e30], [2.5, -2.5]),
    "arctan2": (np.arctan2, mp.atan2, [1e-30, -3.1, 1e30], [-1e-25, 2.5, 1e25]),
    "hypot": (np.hypot, mp.hypot, [1e-30, -3.1, 1e30], [-1e-25, 2.5, 1e25]),
    "select": (lambda x: np.where(x > 0, x, 0), lambda x: max(x, 0), ALL),
    "cast": (lambda x: x.astype(np.float64).astype(x.dtype), lambda x: x, ALL),
    "negative": (np.negative, lambda x: -x, ALL),
    "absolute": (np.absolute, abs, ALL),
    "square": (np.square, lambda x: x * x, ALL),
    "sqrt": (np.sqrt, mp.sqrt, POSITIVE),
    "exp": (np.exp, mp.exp, MODERATE),
    "expm1": (np.expm1, mp.expm1, MODERATE),
    "log": (np.log, mp.log, POSITIVE),
    "log1p": (np.log1p, mp.log1p, POSITIVE + BELOW_ONE),
    "log2": (np.log2, lambda x: mp.log(x, 2), POSITIVE),
    "log10": (np.log10, mp.log10, POSITIVE),
    "erf": (nn.erf, mp.erf, [x for x in ALL if not 10 < abs(x) < 30]),
    "sin": (np.sin, mp.sin, ALL),
    "cos": (np.cos, mp.cos, ALL),
    "tan": (np.tan, mp.tan, ALL),
    "arcsin": (np.arcsin, mp.asin, BELOW_ONE),
    "arccos": (np.arccos, mp.acos, BELOW_ONE),
    "arctan": (np.arctan, mp.atan, ALL),
    "sinh": (np.sinh, mp.sinh, MODERATE),
    "cosh": (np.cosh, mp.cosh, MODERATE),
    "tanh": (np.tanh, mp.tanh, ALL),
    "arcsinh": (np.arcsinh, mp.asinh, ALL),
    "arccosh": (np.arccosh, mp.acosh, [x for x in ALL if x > 1]),
    "arctanh": (np.arctanh, mp.atanh, BELOW_ONE),
    "reciprocal": (np.reciprocal, lambda x: 1 / x, ALL),
    "rsqrt": (lax.rsqrt, lambda x: 1 / mp.sqrt(x), POSITIVE),
    "exp2": (np.exp2, lambda x: 2**x, MODERATE),
    "cbrt": (np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), ALL),
    "sinc": (np.sinc, mp.sincpi, [x for x in ALL if abs(x) < 10]),
    "deg2rad": (np.deg2rad, mp.radians, ALL),
    "rad2deg": (np.rad2deg, mp.degrees, ALL),
    "fmax": (np.fmax, max, [1e-30, -1e30, 1e30], [2.5]),
    "fmin": (np.fmin, min, [1e-30, -1e30, 1e30], [2.5]),
    "modf": (lambda x: np.modf(x)[0], lambda x: x - int(x), MODERATE),
    "frexp": (lambda x: np.frexp(x)[0], lambda x: mp.frexp(x)[0], ALL),
    "ldexp": (lambda x: np.ldexp(x, -20), lambda x: x / 2**20, ALL),
    "logaddexp": (np.logaddexp, lambda a, b: a + softplus(b - a), ALL, [0.25]),
    "logaddexp2": (np.logaddexp2, lambda a, b: mp.log(2**a + 2**b, 2), MODERATE, [0.25]),
    "sigmoid": (nn.sigmoid, sigmoid, ALL),
    "silu": (nn.silu, lambda x: x * sigmoid(x), ALL),
    "gelu": (nn.gelu, gelu, [x for x in ALL if x != -20.3]),
    "tanh_gelu": (lambda x: nn.gelu(x, True), tanh_gelu, [x for x in ALL if x != -20.3]),
    "elu": (nn.elu, elu, ALL),
    "selu": (nn.selu, selu, ALL),
    "softplus": (nn.softplus, softplus, ALL),
    "log_sigmoid": (nn.log_sigmoid, lambda x: -softplus(-x), ALL),
    "mish": (nn.mish, mish, ALL),
    "hard_swish": (nn.hard_swish, lambda x: x * hard_sigmoid(x), ALL),
    "softmax": (of_pair(nn.softmax), sigmoid, ALL),
    "log_softmax": (of_pair(nn.log_softmax), lambda x: -softplus(-x), ALL),
    "logsumexp": (of_pair(lambda x: nn.logsumexp(x, 1, keepdims=True)), softplus, ALL),
    "Celu": (imported("Celu", alpha=2.0), lambda x: 2 * elu(x / 2), ALL),
    "Elu": (imported("Elu", alpha=2.0), lambda x: elu(x, 2), ALL),
    "Selu": (imported("Selu", alpha=2.0, gamma=3.0), lambda x: 3 * elu(x, 2), ALL),
    "Swish": (imported("Swish", alpha=0.5), lambda x: x * sigmoid(x / 2), ALL),
    "Mish": (imported("Mish"), mish, ALL),
    "Softplus": (imported("Softplus"), softplus, ALL),
    "Softsign": (imported("Softsign"), lambda x: x / (1 + abs(x)), ALL),
    "HardSwish": (imported("HardSwish"), lambda x: x * hard_sigmoid(x), ALL),
    "SwiGLU": (imported("SwiGLU"), lambda a, b: a * sigmoid(a) * b, MODERATE, [2.5]),
    "Softmax": (of_pair(imported("Softmax")), sigmoid, ALL),
    "LogSoftmax": (of_pair(imported("LogSoftmax")), lambda x: -softplus(-x), ALL),
    "LogCumSumExp": (of_pair(lambda x: imported("LogCumSumExp", axis=1)(x)[:, 1:]), softplus, ALL),
}


def exact_slope(function, point, place):
    """Takes a central difference with digits enough for a slope of 1e-100 beside a value of 1."""
    with mp.workdps(200):
        before, (x, *after) = [*map(mp.mpf, point[:place])], map(mp.mpf, point[place:])
        step = min(abs(x), 1) * mp.mpf("1e-30")
        above, below = (function(*before, x + h, *after) for h in (step, -step))
        return float((above - below) / (2 * step))


def slopes(function, *arguments):
    """Each argument's, in reverse mode and then in forward mode."""
    result, pull_back = npujit.vjp(function, *arguments)
    ones = np.ones_like(result)

    def forward(place):
        def varied(x):
            return function(*arguments[:place], x, *arguments[place + 1 :])

        return npujit.jvp(varied, [arguments[place]], [ones])[1]

    return pull_back(ones), [*map(forward, range(len(arguments)))]


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_slopes_keep_their_digits(name, dtype, is_compiled):
    function, exact, *values = CASES[name]
    points = np.array([*itertools.product(*values)], dtype)
    run = functools.partial(slopes, function)
    found = (npujit.jit(run) if is_compiled else run)(*points.T)
    for place in range(len(values)):
        wanted = np.array([exact_slope(exact, point, place) for point in points.tolist()])
        fits = abs(wanted) < np.finfo(dtype).max
        least = 1e-35 if dtype == np.float32 else 1e-80
        for mode in found:
            got = np.asarray(mode[place])[fits]
            np.testing.assert_allclose(got, wanted[fits], ROUNDINGS * np.finfo(dtype).eps, least)


@pytest.mark.parametrize(
    "name", ["tanh", "sigmoid", "silu", "gelu", "tanh_gelu", "elu", "mish", "softmax", "arcsinh"]
)
def test_second_derivatives_are_finite(name):
    function = CASES[name][0]
    first = npujit.grad(lambda x: function(x).sum())
    assert np.isfinite(npujit.grad(lambda x: first(x).sum())(np.float32([0, *ALL]))).all()


@pytest.mark.parametrize(
    ("function", "x", "gradient"),
    [
        (np.cbrt, [0.0, -0.0, np.inf, -np.inf], [np.inf, np.inf, 0, 0]),
        (np.sinc, [0], [0]),
        (lambda x: np.interp(x, [0, 1, 2], [0, 3, 6]), [0, 0.5, 1], [3, 3, 3]),
        (np.tanh, [0, np.inf, -np.inf], [1, 0, 0]),
        (nn.sigmoid, [0, np.inf, -np.inf], [0.25, 0, 0]),
        (np.std, [2, 2], [0, 0]),
        (np.nanstd, [2, 2, np.nan], [0, 0, 0]),
        (imported("ReduceL2"), [0, 0], [0, 0]),
        (imported("LpNormalization"), [0, 0], [0, 0]),
        (imported("GlobalLpPool"), [[[0, 0]]], [[[0, 0]]]),
        (imported("LpPool", kernel_shape=[2], strides=[2]), [[[0, 0, 0, 2]]], [[[0, 0, 0, 1]]]),
        (imported("MeanVarianceNormalization", axes=[0]), [2, 2], [0, 0]),
        (imported("HardSigmoid", alpha=0.25), [-2, 0, 2], [0, 0.25, 0]),
        (imported("Det"), [[0, 1], [0, 2]], [[2, 0], [-1, 0]]),
    ],
)
def test_slopes_where_a_formula_breaks_down(function, x, gradient):
    got = npujit.grad(lambda x: function(x).sum())(np.float32(x))
    np.testing.assert_allclose(got, gradient, rtol=1e-6)
