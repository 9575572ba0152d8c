"""Checks an expression, written as text, against NumPy.

In it `xp` is the namespace under test, and each name in `INPUTS` is an argument.
"""

import ast
import textwrap
import warnings

import numpy as np
import pytest

import npujit

_rng = np.random.default_rng(0)
_SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.5, 1e-40, 3e38, np.inf, -np.inf, np.nan]


def _normal(*shape):
    return _rng.standard_normal(shape).astype(np.float32)


INPUTS = {
    "s": np.float32(1.5),
    "v": _normal(7),
    "w": _normal(7),
    "m": _normal(5, 7),
    "square": _normal(4, 4),
    "t": _normal(3, 5, 7),
    "d": _rng.standard_normal((5, 7)),
    "h": _normal(5, 7).astype(np.float16),
    "gaps": np.where(np.tri(5, 7, -1), np.nan, _normal(5, 7)),
    "holes": np.float32([[np.nan] * 4, [1, np.nan, -3, 2], [np.inf, 4, np.nan, -np.inf]]),
    "left": np.repeat(np.float32(_SPECIAL), len(_SPECIAL)),
    "right": np.tile(np.float32(_SPECIAL), len(_SPECIAL)),
    "empty": _normal(0, 3),
    "i": _rng.integers(-5, 5, (5, 7)),
    "k": np.int32([2, 0, -1, 2]),
    "i8": np.int8([-128, -127, -1, 0, 1, 100, 127]),
    "u8": np.uint8([0, 1, 2, 127, 128, 200, 255]),
    "i64": np.int64([-(2**63), -1, 0, 2**53 + 1, 2**63 - 1, 5, 2**62]),
    "u64": np.uint64([2**63, 2**64 - 1, 0, 2**53, 2**63 - 1, 4, 2**62 + 1]),
    "b": _rng.random((5, 7)) < 0.5,
    "n": 2,
    "f": 0.25,
    "yes": True,
}
_TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-12}


def as_function(expression, namespace):
    """The function, and its arguments."""
    names = {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}
    used = [name for name in INPUTS if name in names]
    function = eval(f"lambda {', '.join(used)}: ({expression})", {"xp": namespace, "np": np})
    return function, [INPUTS[name] for name in used]


def numpy_result(function, *args):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return function(*args)


def assert_same(results, wanted, rtol=None, atol=None, signed_zeros=False):
    results, wanted = npujit.tree.leaves(results), npujit.tree.leaves(wanted)
    for number, pair in enumerate(zip(results, wanted, strict=True)):
        (got, want), label = map(np.asarray, pair), f"result {number}"
        assert (got.shape, got.dtype) == (want.shape, want.dtype), label
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, label)
            continue
        usual = _TOLERANCES[want.dtype.name]
        tolerances = (usual if value is None else value for value in (rtol, atol))
        np.testing.assert_allclose(got.astype(float), want.astype(float), *tolerances, True, label)
        if signed_zeros:
            np.testing.assert_array_equal(*(np.signbit(x[want == 0]) for x in (got, want)), label)


def check(expression, **tolerances):
    """Eagerly through npujit.numpy, and compiled through plain NumPy calls."""
    plain, args = as_function(expression, np)
    ours, _ = as_function(expression, npujit.numpy)
    wanted = numpy_result(plain, *args)
    with npujit.disable_jit():
        assert_same(numpy_result(npujit.jit(ours), *args), wanted, **tolerances)
    assert_same(npujit.jit(plain)(*args), wanted, **tolerances)


def check_ours(expression, reference=None):
    """For what plain NumPy cannot trace, or spells as `reference`."""
    ours, args = as_function(expression, npujit.numpy)
    plain, plain_args = as_function(reference or expression, np)
    wanted = numpy_result(plain, *plain_args)
    with npujit.disable_jit():
        assert_same(npujit.jit(ours)(*args), wanted)
    assert_same(npujit.jit(ours)(*args), wanted)


def each(lines):
    """Runs a test for each line of text. A line that is indented further continues the last."""
    joined = textwrap.dedent(lines).strip().replace("\n    ", " ")
    return pytest.mark.parametrize("expression", joined.splitlines())
