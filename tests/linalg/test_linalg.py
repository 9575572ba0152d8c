"""`np.linalg` gives NumPy's and SciPy's values and errors, batched and with derivatives."""

import warnings

import numpy as np
import pytest
import scipy.linalg

import npujit
from npujit import numpy as xp
from npujit.errors import UnsupportedError
from npujit.numpy.linalg import scipy as xs
from tests.linalg.common import (
    adjoint,
    assert_close,
    assert_compiles_like,
    assert_derivatives,
    draw,
    positive,
)

slow = pytest.mark.slow

# `a` is square, `p` positive definite, `t` tall, and `b` has two right-hand sides.
OF_NUMPY = """
L.solve(a, b) ; L.solve(a, b[:, 0]) ; L.solve(xp.stack([a, p]), b)
L.solve(a, xp.stack([b, 2 * b])) ; L.inv(a) ; L.det(a) ; L.slogdet(a) ; L.cholesky(p)
L.cholesky(p, upper=True) ; L.qr(t) ; L.qr(t.T) ; L.qr(t, "r") ; L.eigvalsh(p)
L.eigvalsh(p + xp.triu(a, 1), "U") ; L.svdvals(t) ; L.svdvals(t.T) ; L.pinv(t) ; L.pinv(t.T)
L.pinv(p, hermitian=True) ; L.lstsq(t, t[:, 0] ** 2)[:2] ; L.cond(t) ; L.lstsq(t.T, b)[0]
L.cond(a, 1) ; L.cond(a, "fro") ; L.cond(a, -2) ; L.norm(t, 2) ; L.norm(t, -2)
L.norm(xp.stack([t, t * t]), "nuc", (2, 0), True) ; L.matrix_power(a, -2) ; L.tensorinv(a, 1)
L.tensorsolve(a.reshape(4, 2, 2), b[:, 0]) ; rebuilt(*L.svd(t, False)) ; rebuilt(*L.svd(t.T, False))
(lambda w, v: rebuilt(v, w * w, adjoint(v)))(*L.eigh(p))
"""
OF_SCIPY = """
S.solve_triangular(a, b) ; S.solve_triangular(a, b[:, 0], "C", True) ; S.lu(a) ; S.lu(t) ; S.lu(t.T)
S.solve_triangular(a, b, 1, unit_diagonal=True) ; S.cho_solve(S.cho_factor(p), b) ; S.cholesky(p)
S.cho_solve(S.cho_factor(p, True), b[:, 0]) ; S.lu(t, permute_l=True) ; S.lu_factor(a)[0]
S.lu_solve(S.lu_factor(a), b) ; S.lu_solve(S.lu_factor(a), b, 2) ; S.solve(p, b, assume_a="pos")
S.toeplitz(a[0]) ; S.toeplitz(a[0], t[:, 0]) ; S.block_diag(a, t) ; S.qr(t, mode="economic")
S.expm(a) ; S.expm(a / 100)
"""
WITHOUT_DERIVATIVE = """
L.qr(t, "complete") ; L.matrix_rank(t @ adjoint(t)) ; L.matrix_rank(t, 2.0) ; L.lstsq(t, t)[2:]
L.lstsq(t.T, b)[1] ; S.lu_factor(a)[1] ; S.lu(a, p_indices=True) ; L.det(a[:0, :0])
L.inv(a[:0, :0]) ; L.cond(a * 0, 1) ; L.slogdet(a * 0) ; L.qr(t[:, :0], "complete") ; L.pinv(t[:0])
L.matrix_rank(b[0])
"""


def expressions(*texts):
    return [
        each for text in texts for line in text.strip().splitlines() for each in line.split(" ; ")
    ]


def rebuilt(u, s, vh):
    return (u * s[..., None, :]) @ vh


def function_of(text, namespace=xp, scipys=xs):
    def function(a, p, t, b):
        names = {"xp": namespace, "L": namespace.linalg, "S": scipys}
        return eval(text, {**globals(), **names, "a": a, "p": p, "t": t, "b": b})

    return function


def operands(rng, dtype):
    a, t, b = (draw(rng, *shape, dtype=dtype) for shape in [(4, 4), (6, 4), (4, 2)])
    return a, positive(rng, 4, 4, dtype=dtype), t, b


@pytest.mark.parametrize("text", expressions(OF_NUMPY, OF_SCIPY, WITHOUT_DERIVATIVE))
def test_eager_functions_match_numpy_and_scipy(text, rng):
    for dtype in ("float32", "complex128"):
        args = operands(rng, dtype)
        want = function_of(text, np, scipy.linalg)(*args)
        assert_close(function_of(text)(*map(xp.asarray, args)), want, ulps=1000)


@pytest.mark.parametrize("dtype", [pytest.param("float64", marks=slow), "complex128"])
@pytest.mark.parametrize("text", expressions(OF_NUMPY, OF_SCIPY))
def test_derivatives_match_finite_differences(text, dtype, rng):
    assert_derivatives(rng, function_of(text), *operands(rng, dtype))


@slow
@pytest.mark.parametrize("name", ["solve", "slogdet", "cholesky", "qr", "eigvalsh", "pinv"])
def test_second_derivatives_and_vmap(name, rng):
    def function(p):
        return getattr(xp.linalg, name)(*[p] * (2 if name == "solve" else 1))

    batch = positive(rng, 2, 3, 3)
    assert_derivatives(rng, function, batch[0], order=2)
    assert_close(npujit.vmap(function)(batch), function(batch))


def test_a_jacobian_and_mapped_right_hand_sides_share_one_factorisation(rng):
    a, b = draw(rng, 4, 4), draw(rng, 4)
    jacobian = npujit.jit(npujit.jacrev(xp.linalg.solve, 1))
    assert_close(jacobian(a, b), np.linalg.inv(a))
    loops = [
        f.lower(a, b).as_text("simplify").count("= loop")
        for f in (jacobian, npujit.jit(xp.linalg.solve))
    ]
    assert loops == [3, 3]


def test_derivatives_at_singular_matrices_and_repeated_values(rng):
    singular = np.array([[1.0, 2.0], [2.0, 4.0]])
    assert_close(npujit.grad(xp.linalg.det)(singular), np.array([[4.0, -2.0], [-2.0, 1.0]]))
    assert_derivatives(rng, xp.linalg.pinv, np.eye(4, 3))
    assert_derivatives(rng, lambda a: xp.linalg.lstsq(a, np.arange(4.0))[0], np.eye(4, 3))
    with pytest.raises(UnsupportedError, match="full_matrices=False"):
        npujit.grad(lambda a: xp.linalg.svd(a).U.sum())(draw(rng, 3, 2))


@pytest.mark.parametrize(("n", "factor"), [(1, 1), (2, 1), (3, 1j), (4, 1), (5, 1 + 1j)])
def test_the_gradient_of_a_determinant_is_its_cofactors_at_any_rank(n, factor, rng):
    a = rng.choice([-1.0, 0.0, 0.0, 2.0], (100, n, n))
    a = np.concatenate([a, [np.eye(n, k=1), np.zeros((n, n))]]) * factor
    want = np.zeros_like(a)
    for i, j in np.ndindex(n, n):
        want[:, i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 1), j, 2))
    gradient = npujit.grad(lambda a: xp.linalg.det(a).sum().real)
    assert_close((npujit.jit(gradient) if n == 4 else gradient)(a), want)


SIZES = [
    ("float32", 5),
    pytest.param("float64", 70, marks=slow),
    pytest.param("complex64", 70, marks=slow),
]


@pytest.mark.parametrize(("dtype", "n"), SIZES)
def test_compiled_triangular_factorisations(dtype, n, rng):
    def function(p, a, b):
        return np.linalg.cholesky(p), np.linalg.solve(a, b), np.linalg.slogdet(a)

    a = draw(rng, 2, n, n, dtype=dtype) + np.eye(n, dtype=dtype)[::-1] * (3 * n**0.5)
    assert_compiles_like(
        function, positive(rng, 2, n, n, dtype=dtype), a, a[:, :, :3] * a[:, :, 3:4], ulps=500
    )


def test_compiled_lu_pivots_as_lapack_does():
    tied = np.array([[0, 1, 1, 2], [1, 1, 0, 2], [1, -1, 0, 1], [-1, 1, 2, 0], [2, 0, 0, 0.0]])
    matrices = [tied, tied.T, tied * [1, 0, 1, 1]]
    found = npujit.jit(lambda matrices: [*map(xs.lu, matrices)])(matrices)
    assert_close(found, [*map(scipy.linalg.lu, matrices)])


def assert_backward_stable(product, a):
    """Reflections promise an error that is small beside the norm, and not beside each element."""
    assert abs(product - a).max() <= 50 * np.finfo(a.dtype).eps * np.linalg.norm(a, 2)


@pytest.mark.parametrize(("dtype", "n"), SIZES)
def test_compiled_orthogonal_factorisations(dtype, n, rng):
    """The batch has a random matrix, some of low rank, and one whose squares overflow."""
    t = draw(rng, n + 3, n, dtype=dtype)
    huge = t * np.finfo(dtype).max ** 0.75
    batch = np.stack([t, t[:, :2] @ t[:2], 0 * t, 0 * t + 1, huge])
    hermitian = batch[:, :n] + adjoint(batch[:, :n])

    def function(t, h):
        return np.linalg.qr(t, "complete"), np.linalg.svd(t), np.linalg.eigh(h)

    found = npujit.tree.map(np.asarray, npujit.jit(function)(batch, hermitian))
    (q, r), (u, s, vh), (w, v) = found
    assert_close((q[0], r[0]), np.linalg.qr(t, "complete"), 300)
    for k in range(len(batch)):
        assert_backward_stable(q[k] @ r[k], batch[k])
        assert_backward_stable(rebuilt(u[k, :, :n], s[k], vh[k]), batch[k])
        assert_backward_stable(rebuilt(v[k], w[k], adjoint(v[k])), hermitian[k])
        assert_close((s[k], w[k]), (np.linalg.svdvals(batch[k]), np.linalg.eigvalsh(hermitian[k])))
        for basis in (q[k], u[k], vh[k], v[k]):
            assert_close(adjoint(basis) @ basis, np.eye(len(basis), dtype=dtype))


@slow
def test_repeated_and_clustered_eigenvalues_keep_orthogonal_vectors(rng):
    n = 50
    place, (q, _) = np.arange(n), np.linalg.qr(draw(rng, n, n))
    spectra = [place % 2, 1 + 1e-15 * place, 0.3**place]
    wilkinson = np.diag(abs(place - n // 2)) + np.eye(n, k=1) + np.eye(n, k=-1)
    batch = np.stack([np.eye(n), wilkinson, *(rebuilt(q, w, q.T) for w in spectra)])
    for a, w, v in zip(batch, *map(np.asarray, npujit.jit(np.linalg.eigh)(batch)), strict=True):
        assert_close((w, rebuilt(v, w, v.T), v.T @ v), (np.linalg.eigvalsh(a), a, np.eye(n)))


SINGULAR = np.array([[1, 2], [2, 4]], np.float32)
FAILING = [
    ("inv", SINGULAR),
    ("cholesky", -SINGULAR),
    ("eigvalsh", SINGULAR * np.nan),
    ("svdvals", SINGULAR * np.inf),
]


@pytest.mark.parametrize(("name", "bad"), FAILING)
def test_a_bad_matrix_raises_numpys_error_or_gives_jaxs_nan(name, bad):
    batch, function = np.stack([np.eye(2, dtype=np.float32), bad]), getattr(xp.linalg, name)
    for run in (function, npujit.jit(function)):
        with pytest.raises(np.linalg.LinAlgError):
            run(batch)
        with npujit.semantics("jax"):
            good, failed = np.asarray(run(batch))
        assert np.isfinite(good).all()
        assert not np.isfinite(failed.flat[0])


def test_shapes_that_do_not_fit_raise_numpys_error():
    with pytest.raises(np.linalg.LinAlgError, match="square matrices"):
        xp.linalg.inv(np.ones((2, 3)))
    with pytest.raises(np.linalg.LinAlgError, match=r"b\[..., None\]"):
        xp.linalg.solve(np.ones((5, 2, 2)), np.ones((5, 2)))


def test_no_policy_narrows_a_factorisation_and_check_puts_it_on_the_ai_cpu(rng):
    a = draw(rng, 6, 4, dtype="float32")

    def function(a):
        return np.linalg.pinv(a), npujit.vjp(xp.linalg.pinv, a)[1](np.eye(4, 6, dtype="f"))

    want = function(a)
    with npujit.precision("force_fp16"):
        assert_close(npujit.jit(function)(a), want)
    checked = npujit.check(lambda a: (np.linalg.qr(a), np.fft.rfft(a) * 2j), a)
    assert checked.ok
    assert [problem.kind for problem in checked.problems] == ["ai_cpu"] * 3


def test_one_program_serves_every_batch(rng):
    def function(p):
        return np.linalg.solve(p, np.fft.fft(p)), np.linalg.eigvalsh(p)

    jitted = npujit.jit(function, dynamic_shapes=("b, _, _",))
    for batch in (20, 21, 37):
        p = positive(rng, batch, 3, 3)
        assert_close(jitted(p), function(p))
    assert jitted.cache_info().misses == 1


@slow
def test_infer_may_pad_a_batch_of_matrices(rng):
    def function(p):
        return np.linalg.eigvalsh(p), np.linalg.inv(p), np.linalg.cholesky(p), np.fft.fft(p)

    p = positive(rng, 5, 3, 3)
    assert_close(npujit.infer(npujit.export(function, p[:2]), p, batch_size=2), function(p))


@pytest.mark.parametrize("shape", [(3, 3), (2, 3), (3, 2)])
def test_tiny_matrices_have_lapacks_pivots(shape, rng):
    """Small integers give ties, zero pivots and singular matrices."""
    a = rng.choice([-2.0, -1.0, 0.0, 1.0, 2.0], (200, *shape))
    a = a * 1j if shape == (3, 2) else a
    with warnings.catch_warnings(action="ignore", category=scipy.linalg.LinAlgWarning):
        want = [np.stack(each) for each in zip(*map(scipy.linalg.lu_factor, a), strict=True)]
    assert_close(npujit.jit(xs.lu_factor)(a), want)
