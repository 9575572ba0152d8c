import itertools

import numpy as np
import pytest

import npujit
from npujit import numpy as xp
from npujit.numpy.ufuncs import Ufunc
from tests.numpy.expressions import INPUTS, assert_same, check, each, numpy_result

UFUNCS = sorted({f.__name__ for f in vars(xp).values() if isinstance(f, Ufunc)})
DTYPES = ["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8"]
ZERO_SIGN_IS_OPEN = {"maximum", "minimum", "fmax", "fmin"}  # NumPy's depends on the platform


@pytest.mark.parametrize("name", UFUNCS)
def test_every_ufunc_promotes_as_numpy(name):
    ours, theirs = getattr(xp, name), getattr(np, name)
    samples = [np.array([1, 2, 3], dtype) for dtype in DTYPES]
    for args in itertools.product([*samples, True, 2, 1.5], repeat=theirs.nin):
        try:
            wanted = numpy_result(theirs, *args)
        except TypeError:
            with pytest.raises(npujit.errors.DTypeError, match=name):
                ours(*args)
        else:
            assert_same(ours(*args), wanted)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in UFUNCS
        if "ff->" in str(getattr(np, name).types) or "f->" in str(getattr(np, name).types)
    ],
)
def test_every_float_ufunc_at_special_values(name):
    arguments = ", ".join(["left", "right"][: getattr(np, name).nin])
    check(f"xp.{name}({arguments})", atol=1e-44, signed_zeros=name not in ZERO_SIGN_IS_OPEN)


@each("""
    i64 < u64, i64 <= u64, i64 == u64, u64 != i64, u64 > i64, i8 >= u64
    u8 < 300, u8 > -1, u8 == 256, i8 != 128, -129 < i8, u64 > -1, i64 < 2**63, b == 2
    i64 < 2**70, u64 > -(2**70), i8 == 10**400, u64 == 2**64 - 1
    i8 // -1, i64 // -1, i64 % -1, abs(i8), -i8, divmod(i8, 7), divmod(100, i8), xp.sign(i8)
    i8 << 7, i8 << 8, i8 >> 9, u8 >> u8, u8 << u8, 1 << u8, i64 >> 64, u64 << 63
    xp.gcd.outer(i8, i8), xp.lcm.outer(i8, i8), xp.gcd(u8, np.uint8([144, 233])[:, None])
    xp.gcd(u64 * 0 + 7540113804746346429, 12200160415121876738), xp.lcm(i64, 6), xp.gcd(k, 0)
    [xp.bitwise_count(x) for x in (i8, u8, k, i64, u64, b, i64.astype("i2"))]
    i8**3, u8**u8, (-2) ** abs(k), 2.0**k, xp.reciprocal(i8 | 1), xp.float_power(i8, 2)
    xp.floor(i8), xp.ceil(u64), xp.trunc(b), xp.fix(m), xp.rint(i8), xp.isnan(i), xp.isinf(b)
    xp.round(d, 2), xp.round(m * 100, -1), xp.round(i * 25, -2), xp.around(i64, 3), m.round(1)
    xp.clip(m, -0.5, 0.5), xp.clip(m, None, v), xp.clip(m, min=0), m.clip(max=0), xp.clip(m, 1, 0)
    xp.clip(u8, -5, 300), xp.clip(i, 0.5, 2), xp.clip(left, right, 1), xp.clip(h, -1, 1)
    xp.where(b, m, v), xp.where(i, 1, 0.5), xp.where(b, i8, u8), xp.where(left, 1, 2)
    xp.select([m > 1, m > 0], [m, v], -1), xp.select([b], [u8], -1)
    xp.clip(m, None, None), xp.clip(b, False, b[0]), xp.clip(n, 0, 1)
    xp.nan_to_num(left), xp.nan_to_num(left, nan=1, posinf=2, neginf=3), xp.nan_to_num(i)
    xp.isclose(left, right), xp.isclose(left, right, equal_nan=True), xp.isclose(i, 1, atol=1)
    xp.allclose(m, m + 1e-9), xp.allclose(m, v), xp.array_equal(m, m), xp.array_equal(m, v)
    xp.array_equal(left, left), xp.array_equal(left, left, equal_nan=True)
    xp.isposinf(left), xp.isneginf(left), xp.real(m), xp.imag(m), m.conj(), m.imag, xp.sinc(d)
    xp.add(i8, i8, dtype="i4"), xp.sqrt(i, dtype="f4"), xp.add(m, m, dtype=int, casting="unsafe")
    m.view("i4"), m.view("u1"), d.view("u2"), square.view("u8"), b.view("u1"), i8.view("u1")
    m.astype(int), i.astype(bool), left.astype(bool), xp.astype(b, "f2"), +m, ~b, b ^ b[0]
    xp.add.outer(v, m), xp.subtract.outer(k, v), xp.less.outer(v, w)
""")
def test_like_numpy(expression):
    check(expression)


def test_where_wraps_a_python_int_that_does_not_fit():
    """NumPy 2.4 does too, but 2.6 refuses it, so the installed one is no reference."""

    def masked(x):
        return xp.where(x > 1, x, -1)

    for function in (masked, npujit.jit(masked)):
        np.testing.assert_array_equal(function(np.uint8([1, 2])), np.uint8([255, 2]), strict=True)


@each("""
    xp.nextafter(left, right), xp.nextafter(h, 0), xp.nextafter(d, d[0])
    xp.frexp(left), xp.frexp(d * 1e-310), xp.frexp(h), xp.modf(left)
    xp.ldexp(left, k[:, None] * 70), xp.ldexp(d, i * 270), xp.ldexp(h, i * 5), xp.ldexp(v, i64)
""")
def test_functions_of_the_representation_are_exact(expression):
    check(expression, rtol=0, atol=0, signed_zeros=True)


def test_cube_roots_of_cubes_are_exact():
    roots = np.float64([-1e50, -3, 0.5, 2, 10, 2.0**300])
    np.testing.assert_allclose(npujit.jit(np.cbrt)(roots**3), roots, rtol=3e-16)


def test_bfloat16_rounds_after_each_op_and_promotes_as_float16_does():
    x = INPUTS["m"].astype(xp.bfloat16)
    results = npujit.jit(lambda x, h: (x * x + x, x * 2.5, x + h, x.sum(), np.isnan(x)))(
        x, INPUTS["h"]
    )
    assert [str(y.dtype) for y in results] == [
        "bfloat16",
        "bfloat16",
        "float32",
        "bfloat16",
        "bool",
    ]
    np.testing.assert_array_equal(results[0], x * x + x)
    assert results[3] == x.astype(np.float32).sum().astype(xp.bfloat16)
    assert xp.finfo(x).bits == 16
    assert xp.isdtype(xp.bfloat16, "real floating")
    assert xp.issubdtype(x.dtype, xp.floating)
    assert xp.add(INPUTS["m"], 1, dtype=xp.bfloat16).dtype == xp.bfloat16
    assert xp.nextafter(xp.ones((), xp.bfloat16), 2) == 1 + 2.0**-7
