import functools

import numpy as np
import pytest

from npujit import custom_jvp, custom_vjp, grad, hessian, jit, jvp, lax, vmap
from tests.transforms.checks import assert_close


@custom_vjp
def scaled(x, weight=1.0):
    return x * weight


# Ten times the true derivative, so that tests can tell that the rule was used.
scaled.defvjp(
    lambda x, weight: (scaled(x, weight), (x, weight)),
    lambda saved, g: (10 * g * saved[1], 10 * g * saved[0]),
)


@functools.partial(custom_vjp, nondiff_argnums=(0,))
def fixed_point(step, a):
    return lax.while_loop(lambda x: abs(step(a, x) - x) > 1e-12, lambda x: step(a, x), a)


def _fixed_point_back(step, saved, g):
    by_a, by_x = grad(step, (0, 1))(*saved)
    return (g * by_a / (1 - by_x),)


fixed_point.defvjp(lambda step, a: (x := fixed_point(step, a), (a, x)), _fixed_point_back)


def test_the_rule_is_used_in_every_nesting():
    xs = np.arange(3.0)
    assert (scaled(2.0, 3.0), jit(scaled)(2.0, weight=3.0), grad(scaled)(2.0)) == (6, 6, 10)
    assert_close(jit(grad(scaled, (0, 1)))(2.0, 3.0), (30.0, 20.0))
    assert_close(jit(vmap(grad(scaled, 1), (0, None)))(xs, 3.0), 10 * xs)
    summed = grad(lambda *args: vmap(scaled, (0, None))(*args).sum(), (0, 1))
    assert_close(jit(summed)(xs, 3.0), (np.full(3, 30.0), 30.0))
    assert jvp(scaled, (2.0, 3.0), (1.0, 0.0))[1] == 30
    assert hessian(lambda x: scaled(x, x))(2.0) == 20


def test_the_rule_is_used_inside_control_flow():
    def f(x, other):
        unvaried = lax.fori_loop(0, 2, lambda _, y: scaled(y, 2.0), other)
        twice = lax.fori_loop(0, 2, lambda _, y: lax.cond(y > 0, scaled, np.sin, y), x)
        return twice * unvaried

    assert jit(grad(f))(1.0, 1.0) == 400


def test_a_rule_can_hide_a_while_loop():
    def root(a):
        return fixed_point(lambda a, x: (x + a / x) / 2, a)

    assert_close(jit(vmap(grad(root)))(np.array([4.0, 9.0])), np.array([1 / 4, 1 / 6]))
    assert float(grad(grad(root))(4.0)) == pytest.approx(-1 / 32)


def test_none_is_a_zero_cotangent_and_trees_pass_through():
    @custom_vjp
    def clip_gradient(limits, values):
        return values

    clip_gradient.defvjp(
        lambda limits, values: (values, limits),
        lambda limits, g: (None, {name: np.clip(x, *limits) for name, x in g.items()}),
    )

    def f(limits, values):
        return 5 * clip_gradient(limits, values)["a"]

    got = grad(f, (0, 1))((-1.0, 1.0), {"a": 1.0, "b": np.ones(2)})
    assert_close(got, ((0.0, 0.0), {"a": 1.0, "b": np.zeros(2)}))


def test_a_jvp_rule_serves_both_modes_and_higher_orders():
    @functools.partial(custom_jvp, nondiff_argnums=(0,))
    def softplus(scale, x, count):
        return np.log1p(np.exp(x)) * scale * count

    @softplus.defjvp
    def _(scale, primals, tangents):
        x, count = primals
        return softplus(scale, x, count), tangents[0] * scale * count * (1 - 1 / (1 + np.exp(x)))

    def f(x):
        return softplus(2, x, 3)

    assert_close(jit(vmap(grad(f)))(np.array([0.0, 1000.0])), np.array([3.0, 6.0]))
    assert jvp(f, (1000.0,), (0.5,))[1] == 3
    assert (grad(grad(f))(0.0), hessian(f)(0.0)) == (1.5, 1.5)


def test_a_ufunc_can_be_given_a_rule():
    rounded = custom_vjp(np.rint)
    rounded.defvjp(lambda x: (rounded(x), None), lambda _, g: (g,))
    assert grad(lambda x: rounded(x) ** 2)(2.8) == 6


def with_rule(forward, backward):
    function = custom_vjp(lambda x: x)
    function.defvjp(forward, backward)
    return function


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (custom_vjp(np.sin), ValueError, "defvjp"),
        (with_rule(lambda x: x, lambda _, g: (g,)), TypeError, "pair"),
        (with_rule(lambda x: (x, None), lambda _, g: g), TypeError, "must return a tuple"),
        (with_rule(lambda x: (x, None), lambda _, g: (g, g)), TypeError, "must return a tuple"),
        (with_rule(lambda x: (x, None), lambda _, g: (g[None],)), ValueError, r"f64\[1\] for f64"),
        (
            lambda y: with_rule(lambda x: (x * y, None), lambda _, g: (g,))(y),
            TypeError,
            "closes over",
        ),
    ],
)
def test_mistakes_are_explained(function, error, message):
    with pytest.raises(error, match=message):
        grad(function)(1.0)
