"""Under JAX's semantics, values, dtypes and gradients are JAX's."""

import types

import numpy as np
import pytest

import npujit
from npujit import numpy as xp
from npujit.jax import lax_linalg
from npujit.numpy.linalg import scipy as xs
from tests.linalg.common import assert_close, draw, positive

pytestmark = pytest.mark.slow

# `p` is nearly Hermitian, since JAX reads the mean of its triangles where NumPy reads one.
DIFFERENTIABLE = """
L.cholesky(p) ; L.cholesky(p, upper=True) ; L.eigvalsh(p) ; L.solve(p, b)
L.slogdet(p, method="lu")[1] ; L.det(p[1:, 1:] / 4) ; L.pinv(b) ; L.qr(b) ; L.svdvals(b)
L.lstsq(b, p[0])[:2] ; S.cho_solve(S.cho_factor(p), b) ; S.lu(p) ; xp.fft.irfft(b, 5)
L.pinv(p, hermitian=True) ; L.svd(p, compute_uv=False, hermitian=True)
S.cholesky(p, lower=True) ; S.solve(p.real, b, assume_a="pos") ; L.det(p / 4) ; L.det(p[2:, 2:] / 4)
L.cholesky(p, upper=True, symmetrize_input=False)
abs(X.eigh(p + main.lax.stop_gradient(p.conj().T), symmetrize_input=False)[0])
xp.fft.fft2(b, norm="ortho") ; xp.sqrt(b + 2j) * abs(b) ; xp.angle(b * 1j)
X.triangular_solve(p, b.T, lower=True, conjugate_a=True)
X.tridiagonal_solve(p[0].at[0].set(0), p[1], p[2].at[3].set(0), b)
X.triangular_solve(p, b, left_side=True, transpose_a=True)
"""
OTHERS = """
L.matrix_rank(b, 1.5) ; L.lstsq(b.T, b[0])[1] < 1 ; L.lstsq(b, p[0])[2] ; X.lu(p) ; X.qr(b)
X.eigh(p)[1] ; L.det(xp.eye(2, dtype=int)) ; L.cholesky(-p.real) ; xp.fft.fftfreq(5)
xp.fft.fft(xp.arange(4)) ; xp.arange(3) * 1j
"""


def expressions(text):
    return [each for line in text.strip().splitlines() for each in line.split(" ; ")]


def evaluate(text, library, p, b, *, differentiate):
    def function(p, b):
        names = {**vars(library), "L": library.xp.linalg, "p": p, "b": b}
        return eval(text, names)

    def loss(p, b):
        leaves = library.main.tree.leaves(function(p, b))
        return sum(library.xp.sin(y * (1 + 0.5j) / 8).real.sum() for y in leaves)

    args = library.xp.asarray(p), library.xp.asarray(b)
    return function(*args), library.main.grad(loss, (0, 1))(*args) if differentiate else ()


@pytest.mark.parametrize("text", expressions(DIFFERENTIABLE) + expressions(OTHERS))
def test_like_jax(text, rng):
    import jax
    import jax.scipy.linalg

    theirs = types.SimpleNamespace(main=jax, xp=jax.numpy, S=jax.scipy.linalg, X=jax.lax.linalg)
    ours = types.SimpleNamespace(main=npujit, xp=xp, S=xs, X=lax_linalg)
    p = positive(rng, 4, 4, dtype="complex64") + draw(rng, 4, 4, dtype="complex64") / 8
    b, differentiate = draw(rng, 4, 2, dtype="complex64"), text in expressions(DIFFERENTIABLE)
    # One program compiles sooner than each of its ops would.
    want = jax.jit(lambda p, b: evaluate(text, theirs, p, b, differentiate=differentiate))(p, b)
    with npujit.semantics("jax"):
        found = evaluate(text, ours, p, b, differentiate=differentiate)
    assert_close(found, jax.tree.map(np.asarray, want), ulps=1000)
