"""A Python scalar argument is a run-time input, and must still behave as the scalar would."""

import itertools

import numpy as np
import pytest

import npujit
from npujit import errors
from tests.numpy.expressions import INPUTS, check, each


@each("""
    h * f, h + n, i8 + n, u8 * n, i8 * f, b + n, b * yes, i8 / n, u64 + n, i8**n
    h * (f * n - 1), h * -f, i8 + abs(n), i8 * (n // 2), h * (1 / n), h * n**-1, i8 + n**2
    i8 + (yes + yes), i8 + -yes, i8 * (n > 1), (n > 1) & yes, h * round(f, 1), i8 + round(f)
    h * xp.sqrt(f), i8 + xp.add(n, n), h * xp.maximum(f, 0), xp.where(yes, f, 0), xp.sum(n) + i8
    u8 < n * 200, i8 > -n * 100, u64 > -n, u8 == n + 254, n < f, n == 2**70
    xp.clip(u8, -n, n * 200), xp.clip(h, -f, f), xp.where(b, h, f), xp.full_like(i8, n)
    xp.dot(h, f), xp.stack([s, f]), xp.isclose(h, f), xp.linspace(0, f, 3), xp.quantile(m, f)
    m[n], m[n - 1, -n], xp.roll(v, n), xp.tril(m, n), xp.take(v, n)
""")
def test_like_a_python_scalar(expression):
    check(expression)


@pytest.mark.parametrize(
    ("name", "fits", "overflows"),
    [("i8", -128, 128), ("u8", 255, -1), ("u64", 2**62, -1), ("k", 2**31 - 1, 2**31)],
)
def test_an_integer_that_does_not_fit_raises_when_the_program_runs(name, fits, overflows):
    x, add = INPUTS[name], npujit.jit(lambda x, n: x + n)
    np.testing.assert_array_equal(add(x, fits), x + fits)
    with pytest.raises(errors.IntegerOverflowError, match=r"(?s)out of bounds.*x \+ n"):
        np.asarray(add(x, overflows))
    assert add.cache_info().misses == 1


def test_a_negative_integer_exponent_raises_when_the_program_runs():
    power = npujit.jit(lambda base, exponent: base**exponent)
    for base, exponent in [(10, -2), (INPUTS["k"], -1), (3, INPUTS["k"])]:
        with pytest.raises(ValueError, match="negative integer powers"):
            np.asarray(power(base, exponent))


def test_augmented_assignment_keeps_the_dtype_where_numpy_does():
    def accumulate(x, wide):
        x, total = x.copy(), x.sum()
        x += wide
        total += wide.sum()
        return x, total

    args = INPUTS["m"], INPUTS["d"]
    for got, want in zip(npujit.jit(accumulate)(*args), accumulate(*args), strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, rtol=1e-5)


EDGES = [0, 1, -1, 2, -3, 10, 19, 63, 64, 2**31, 3037000500, -(2**32), 2**62, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize(
    "text", ["a + b", "a - b", "a * b", "a // b", "a % b", "a**b", "a << b", "a >> b", "abs(a)"]
)
def test_arithmetic_on_python_ints_is_exact_or_raises(text):
    function = eval(f"lambda a, b: {text}")
    jitted, is_huge = npujit.jit(function), text in ("a**b", "a << b")
    for a, b in itertools.product(EDGES, [n for n in EDGES if not is_huge or abs(n) < 99]):
        try:
            want = function(a, b)
        except (ZeroDivisionError, ValueError):
            want = None
        try:
            assert jitted(a, b).item() == want, (a, b)
        except errors.NpujitError:
            assert type(want) is not int or abs(want) >= 2**63, (a, b)


def test_rounding_a_python_float_does_not_wrap_and_a_numpy_integer_does():
    with pytest.raises(errors.IntegerOverflowError, match="static_argnums"):
        npujit.jit(lambda f: round(f))(1e30)
    assert npujit.jit(lambda n: n * n)(np.int64(2**32)) == 0
