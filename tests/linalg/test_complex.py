"""Complex numbers give NumPy's values, and derivatives in JAX's convention."""

import itertools

import numpy as np
import pytest

import npujit
from npujit import lax
from npujit import numpy as xp
from npujit.errors import DTypeError, NpujitWarning, UnsupportedError
from tests.linalg.common import assert_close, assert_compiles_like, assert_derivatives, draw

ANALYTIC = [
    "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh",
    "tanh", "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh", "square", "reciprocal",
    "negative", "exp2",
]  # fmt: skip

# `z` and `w` are complex matrices of shape (3, 4), `v` is a row of `z`, and `x` is real.
SMOOTH = """
z + w * x ; z / w - 2j ; x / z ; z ** w ; z ** 2 ; z ** -3 ; 2 ** z ; z ** 0.5 ; x * 1j ; abs(z)
z.conj() ; z.real ; z.imag ; xp.sign(z) ; xp.angle(z) ; xp.angle(z, deg=True) ; xp.sinc(z) ; z.sum()
z.mean(0) ; z.prod(1) ; z.var() ; z.std(0) ; z.cumsum(1) ; z.cumprod(0) ; z @ w.T ; x @ w.T
z @ x.T ; xp.vdot(z, w) ; xp.vecdot(z, w) ; xp.vecmat(v, w.T) ; xp.outer(v, v)
xp.einsum("ij,kj", z, w) ; xp.kron(z, w) ; xp.trace(z) ; xp.linalg.norm(z) ; xp.cov(z)
xp.linalg.norm(z, 1, 0) ; xp.corrcoef(z)[0, 1] ; xp.convolve(v, w[0])
xp.correlate(v, w[0], "full") ; xp.correlate(v[:2], w[0], "full") ; xp.where(x > 0, z, 1j)
z[::-1, [0, 2]] ; xp.pad(z, 1) ; xp.concatenate([z, x]) ; xp.tril(z) ; xp.diff(z) ; xp.polyval(v, w)
xp.gradient(z, axis=1) ; xp.average(z, 1, x[0] ** 2) ; xp.linspace(v[0], 2j, 4) ; xp.trapezoid(z)
xp.vander(v) ; xp.interp(x, np.arange(4) - 1.5, v) ; xp.maximum(z, w) ; z.max() ; z.min(0)
xp.sort(z)
""".strip()
OTHERS = """
z == w ; z != z ; z < w ; z >= x ; z.argmax(1) ; xp.argsort(xp.rint(z)) ; z.round(1)
xp.isclose(z, z) ; xp.isnan(holes) ; xp.isinf(holes) ; xp.isfinite(holes)
xp.nan_to_num(holes, posinf=9, neginf=-9) ; xp.nansum(holes[:3]) ; xp.nanmean(holes[:3])
xp.sort(holes) ; z.astype(bool) ; z.any() ; z.astype(np.complex128) ; x.astype(np.complex64)
z.view(x.dtype) ; x.view(z.dtype) ; xp.isreal(z * 0) ; xp.iscomplex(z) ; xp.count_nonzero(z)
xp.zeros_like(z) ; xp.full_like(z, 2j) ; x.astype(np.int8) * 1j ; x.astype(np.float16) + 1j
x.astype(np.float64) * z ; xp.logical_and(z, x) ; xp.isin(z, v) ; xp.linalg.norm(z, 0, 1)
(z * 0) ** (w * 0) ; z[:0].prod(0) ; z[:0] * 2 ; xp.searchsorted(xp.sort(v), w)
""".strip()


def expressions(text):
    return [each for line in text.splitlines() for each in line.split(" ; ")]


def function_of(texts, namespace):
    def function(z, w, x, holes=None):
        names = {"xp": namespace, "np": np, "z": z, "w": w, "x": x, "v": z[0], "holes": holes}
        return [eval(text, names) for text in texts]

    return function


def operands(rng, dtype):
    z, w = draw(rng, 2, 3, 4, dtype=dtype)
    holes = np.array([1 + 2j, complex(np.nan, 1), complex(0, np.nan), complex(1, -np.inf)], dtype)
    return z, w, draw(rng, 3, 4, dtype=z.real.dtype), holes


def assert_all_like_numpy(wrap, texts, args):
    found = wrap(function_of(texts, xp))(*map(xp.asarray, args))
    for text, got, want in zip(texts, found, function_of(texts, np)(*args), strict=True):
        assert_close(got, want, what=text)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_eager_functions_match_numpy(dtype, rng):
    assert_all_like_numpy(lambda f: f, expressions(f"{SMOOTH}\n{OTHERS}"), operands(rng, dtype))


def test_compiled_functions_match_numpy(rng):
    assert_all_like_numpy(
        npujit.jit, expressions(f"{SMOOTH}\n{OTHERS}"), operands(rng, "complex64")
    )


@pytest.mark.parametrize("text", [*expressions(SMOOTH), *(f"xp.{name}(z)" for name in ANALYTIC)])
def test_derivatives_match_finite_differences(text, rng):
    assert_derivatives(rng, function_of([text], xp), *operands(rng, "complex128")[:3])


@pytest.mark.parametrize("dtype", ["complex64", pytest.param("complex128", marks=pytest.mark.slow)])
def test_elementary_functions_keep_numpys_branch_cuts_and_digits(dtype):
    parts = [sign * x for x in (0.0, 1e-6, 0.3, 0.9, 1.5, 30.0) for sign in (1, -1)]
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    z = z[z != 0]
    found = npujit.jit(lambda z: [getattr(np, name)(z) for name in ANALYTIC])(z)
    for name, got in zip(ANALYTIC, found, strict=True):
        want = getattr(np, name)(z.astype(np.clongdouble))
        slack = 4 * np.finfo(np.longdouble).eps if name == "log1p" else 0  # NumPy's adds 1 first.
        np.testing.assert_allclose(got, want, 30 * np.finfo(dtype).eps, slack, err_msg=name)


def test_extreme_values_neither_overflow_nor_vanish():
    z = np.array([3e30 + 4e30j, -3e-30 + 4e-30j, 200 + 1j, -3e38 + 3e38j], np.complex64)

    def function(z):
        return np.sqrt(z), np.log(z[:3]), z[:3] / z[:3].conj(), abs(z[:3]), np.tanh(z[2:3])

    for got, want in zip(npujit.jit(function)(z), function(z), strict=True):
        np.testing.assert_allclose(got, want, 1e-6)


def test_gradients_follow_jaxs_convention():
    assert npujit.grad(lambda z: abs(z) ** 2)(3 + 4j) == pytest.approx(6 - 8j)
    assert npujit.grad(xp.sin, holomorphic=True)(1j) == pytest.approx(np.cos(1j))
    z = np.array([1j, 2])
    for jacobian in (npujit.jacfwd, npujit.jacrev):
        assert_close(jacobian(xp.square, holomorphic=True)(z), np.diag(2 * z))
        with pytest.raises(DTypeError, match="holomorphic=True"):
            jacobian(xp.square)(z)
    with pytest.raises(DTypeError, match="holomorphic=True"):
        npujit.grad(xp.sin)(1j)


def test_python_numbers_are_weak_and_loops_carry_complex_values(rng):
    def orbit(c, scale):
        def step(z, row):
            z = lax.cond(abs(z[0]) < 1, lambda: z * z + row, lambda: z * scale * scale.imag * 2)
            return z, z

        last, all_of_them = lax.scan(step, xp.zeros_like(c[0]), c)
        return lax.while_loop(lambda z: abs(z).max() > 0.1, lambda z: z * scale, last), all_of_them

    c, z, rows = draw(rng, 5, 3, dtype="complex64"), np.zeros(3, np.complex64), []
    for row in c:
        z = z * z + row if abs(z[0]) < 1 else z * 0.5j
        rows.append(z)
    while abs(z).max() > 0.1:
        z = z * 0.5j
    assert_close(npujit.jit(orbit)(c, 0.5j), (z, np.stack(rows)))


def test_updates_add_and_set_but_do_not_multiply_at_repeated_indices(rng):
    z, index = draw(rng, 4, dtype="complex64"), np.array([1, 1, 3])
    want = z.copy()
    np.add.at(want, index, 2j)
    assert_close(npujit.jit(lambda z, i: z.at[i].add(2j))(z, index), want)
    with pytest.raises(UnsupportedError, match="may repeat"):
        npujit.jit(lambda z, i: z.at[i].multiply(2j))(z, index)
    with pytest.raises(DTypeError, match="complex numbers into"):
        xp.ones(3).at[0].add(1j)


def test_a_saved_model_keeps_complex_constants_and_routines(rng, tmp_path):
    weights, z = draw(rng, 4, 4, dtype="complex128"), draw(rng, 2, 4, dtype="complex64")

    def function(z):
        return np.linalg.solve(weights + z[0, 0], np.fft.fft(z * 2j).T)

    npujit.export(function, z).save(tmp_path / "model.npujit")
    (got,) = npujit.tree.leaves(npujit.load(tmp_path / "model.npujit")(z))
    np.testing.assert_allclose(got, function(z), 1e-5)


def test_no_policy_narrows_a_complex_op(rng):
    z = draw(rng, 8, 8, dtype="complex64")
    with npujit.precision("force_fp16"):
        assert_compiles_like(lambda z: np.exp(z) @ z, z)


def test_dropping_the_imaginary_part_warns():
    with pytest.warns(NpujitWarning, match="discards the imaginary part"):
        assert xp.asarray(1 + 2j).astype(np.float32) == 1


@pytest.mark.slow
def test_the_report_sees_an_error_in_the_imaginary_part(rng):
    x = np.full((2, 4), 300, np.float32)
    report = npujit.precision_report(lambda x: 1 + 1j * (x * x), x, policy="force_fp16")
    assert not report.error < 0.1
    assert report.culprits


def test_the_parts_are_views_that_can_be_assigned_to(rng):
    def function(z):
        y = z * 2
        earlier = y.real
        y.imag = z.real
        y.real[0] = 7
        y[1] = 3j
        return y, earlier

    assert_compiles_like(function, draw(rng, 3, dtype="complex64"))
