"""What is transposed must be linear: a custom rule, or the function of `linear_transpose`."""

import numpy as np
import pytest

import npujit
from npujit import errors, lax, nn
from npujit import numpy as xp
from tests.transforms.checks import assert_close

A = np.array([[4.0, 1.0, 0.5], [1.0, 3.0, 0.0], [0.5, 0.0, 2.0]])
X, T = np.array([0.3, -1.2, 2.0]), np.array([1.5, -2.5, 0.25])
# Each maps `t`, which has three elements, to as many.
LINEAR = """
A @ t - t / X ; xp.where(X > 0, t, 0) - t.mean() ; xp.cumsum(t)[::-1] ; xp.einsum("ij,i->j", A, t)
xp.linalg.solve(A, t) ; xp.linalg.solve_triangular(A, t) ; xp.linalg.lstsq(A, t)[0]
xp.fft.irfft(xp.fft.rfft(t), 3) ; xp.convolve(t, X, "same") ; xp.interp(X, np.sort(X), t)
t.at[np.array([0, 0])].add(t[1:]) ; xp.diff(xp.pad(t, (1, 0))) ; xp.average(t, weights=X) * X
lax.scan(lambda c, x: (c / 2 + x, c), 0.0, t)[1] ; lax.cond(X[0] > 0, xp.negative, xp.flip, t)
npujit.vjp(nn.softmax, X)[1](t)[0] ; npujit.jvp(xp.sort, (X,), (t,))[1] ; xp.nan_to_num(t)
t.at[np.array([0, 0])].multiply(X[1:])
npujit.jvp(npujit.grad(lambda x: nn.logsumexp(nn.gelu(A @ x))), (X,), (t,))[1]
"""
NOT_LINEAR = """
xp.sign(t) ; xp.clip(t, -1, 1) ; t * t ; 1 / t ; t / xp.linalg.norm(t) ; xp.where(t > 0, t, 0)
xp.sort(t) ; t.astype(int) * 1.0 ; lax.stop_gradient(t) ; nn.relu(t) ; t - t.max() ; xp.cumprod(t)
lax.scan(lambda c, x: (c * x + x, c), 1.0, t)[1] ; lax.cond(t[0] > 0, xp.negative, xp.flip, t)
xp.linalg.solve(A + xp.diag(t), X) ; xp.asarray(X)[xp.argmax(t)] * X ; t.at[0].max(t[1])
"""


def each(text):
    return pytest.mark.parametrize("text", text.strip().replace(" ; ", "\n").splitlines())


def as_function(text):
    names = {"A": A, "X": X, "lax": lax, "nn": nn, "np": np, "npujit": npujit, "xp": xp}
    return eval(f"lambda t: {text}", names)


def with_backward_rule(rule):
    function = npujit.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, g: (rule(g),))
    return function


def with_forward_rule(rule):
    function = npujit.custom_jvp(lambda x: x)
    function.defjvp(lambda primals, tangents: (primals[0], rule(tangents[0])))
    return function


@each(LINEAR)
def test_a_linear_rule_is_transposed(text):
    rule = as_function(text)
    transpose = np.array([rule(xp.asarray(unit)) for unit in np.eye(3)])
    assert_close(npujit.jvp(with_backward_rule(rule), (X,), (T,))[1], transpose @ T)
    assert_close(npujit.vjp(with_forward_rule(rule), X)[1](T)[0], transpose @ T)
    assert_close(npujit.linear_transpose(rule, X)(T)[0], transpose @ T)


@each(NOT_LINEAR)
def test_any_other_rule_serves_only_reverse_mode(text):
    rule = as_function(text)
    assert_close(npujit.vjp(with_backward_rule(rule), X)[1](T)[0], rule(xp.asarray(T)))
    with pytest.raises(errors.UnsupportedError, match="not linear in its cotangent"):
        npujit.jvp(with_backward_rule(rule), (X,), (T,))
    with pytest.raises(errors.UnsupportedError, match="must be linear in its tangents"):
        npujit.jvp(with_forward_rule(rule), (X,), (T,))
    with pytest.raises(errors.UnsupportedError, match="needs a linear function"):
        npujit.linear_transpose(rule, X)
