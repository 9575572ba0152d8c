import collections
import math

import numpy as np
import pytest

import npujit
from npujit import (
    errors,
    grad,
    hessian,
    jacfwd,
    jacrev,
    jit,
    jvp,
    lax,
    nn,
    value_and_grad,
    vjp,
    vmap,
)
from npujit import numpy as xp
from tests.support import normal
from tests.transforms.checks import assert_close, check_derivatives

Layer = collections.namedtuple("Layer", "w b")


def loss(layer, x):
    return np.mean(np.tanh(x @ layer.w + layer.b) ** 2)


def test_gradients_have_their_arguments_nesting(rng):
    layer, x = Layer(rng.normal(size=(3, 2)), rng.normal(size=2)), rng.normal(size=(5, 3))
    y = np.tanh(x @ layer.w + layer.b)
    inner = 2 * y * (1 - y * y) / y.size
    wanted = Layer(x.T @ inner, inner.sum(0)), inner @ layer.w.T
    for wrap in (jit, lambda f: f):
        assert_close(wrap(grad(loss))(layer, x), wanted[0])
        assert_close(wrap(grad(loss, -1))(layer, x), wanted[1])
        assert_close(wrap(value_and_grad(loss, (0, 1)))(layer, x), (loss(layer, x), wanted))


def test_aux_and_other_arguments_pass_through():
    def f(x, mode, *, scale):
        return (x * x * scale if mode == "square" else x), {"root": np.sqrt(x), "n": 3}

    assert_close(grad(f, has_aux=True)(0.0, "square", scale=2), (0.0, {"root": 0.0, "n": 3}))
    (value, aux), gradient = value_and_grad(f, has_aux=True)(4.0, "square", scale=2)
    assert (value, aux["root"], gradient) == (32, 2, 16)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_gradient_has_its_arguments_dtype(dtype):
    x = xp.asarray([0.5, 1.0, 2.0]).astype(dtype)
    gradient = jit(grad(lambda x: (nn.gelu(x) * np.float32(2) + x**2 / 3).sum()))(x)
    assert gradient.dtype == x.dtype
    np.testing.assert_allclose(gradient.astype(float), [2.0683, 2.8333, 3.5038], rtol=1e-2)


def test_a_python_number_stays_weak():
    result, _ = vjp(lambda t: t * np.ones(2, np.float32), 2.0)
    assert result.dtype == np.float32


def test_higher_derivatives():
    f = np.sin
    for want in [math.cos(1), -math.sin(1), -math.cos(1), math.sin(1)]:
        f = grad(f)
        assert float(f(1.0)) == pytest.approx(want)


def test_nested_derivatives_do_not_confuse_their_variables():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: x * jvp(lambda y: x * y, (x,), (1.0,))[1])(3.0) == 6


def test_unused_and_integer_arguments_get_zeros():
    gradient = grad(lambda p: p["a"] * p["n"], allow_int=True)({"a": 2.0, "b": np.ones(2), "n": 3})
    assert_close(gradient, {"a": 3.0, "b": np.zeros(2), "n": 0})


def test_stop_gradient():
    f = lambda x: x * lax.stop_gradient({"x": x})["x"]  # noqa: E731
    assert (grad(f)(3.0), jvp(f, (3.0,), (1.0,))[1], grad(grad(f))(3.0)) == (3, 3, 0)


def test_python_may_branch_on_values_outside_jit():
    def f(x):
        while x < 10:
            x = x * x if x > 1 else x + 2
        return x

    assert (grad(f)(2.0), grad(grad(f))(2.0)) == (32, 48)
    assert_close(grad(lambda x: x[x > 0].sum())(np.array([-1.0, 2.0])), np.array([0.0, 1.0]))
    with pytest.raises(errors.ConcretizationError, match=r"lax\.cond"):
        jit(grad(f))(2.0)


@pytest.mark.parametrize("escape", [float, math.sin, np.asarray, lambda x: x.item()])
def test_leaving_the_trace_never_loses_a_gradient_silently(escape):
    with pytest.raises(errors.ConcretizationError, match="stop_gradient"):
        grad(lambda x: x * escape(x * 2))(1.0)
    with pytest.raises(errors.ConcretizationError, match="stop_gradient"):
        grad(lambda x: lax.cond(True, lambda: x * escape(x), lambda: x))(1.0)
    assert grad(lambda x: x * escape(lax.stop_gradient(x)))(1.0) == escape(np.float64(1))


def test_printing_shows_a_value_where_there_is_one(capsys):
    def noisy(x):
        print(x, f"{x.sum():.2f}")
        return x.sum()

    npujit.grad(noisy)(np.ones(2))
    assert capsys.readouterr().out == "[1. 1.] 2.00\n"
    npujit.eval_shape(noisy, np.ones(2))
    assert capsys.readouterr().out.count("Traced<f64") == 2


def test_a_pullback_can_be_reused_and_passed_through_jit():
    y, pullback, aux = vjp(lambda x: ({"y": x * x}, x + 1), np.arange(3.0), has_aux=True)
    assert_close((y, aux), ({"y": np.array([0.0, 1, 4])}, np.array([1.0, 2, 3])))
    assert_close(pullback({"y": np.ones(3)}), (np.array([0.0, 2, 4]),))
    assert_close(jit(lambda back, g: back(g))(pullback, y), (np.array([0.0, 2, 16]),))


@pytest.mark.parametrize("jacobian", [jacrev, jacfwd])
def test_jacobians_are_trees_of_trees(jacobian, rng):
    w, x = rng.normal(size=(2, 3)), rng.normal(size=3)

    def f(w, x):
        return {"product": w @ x, "total": x.sum()}, x.size

    want = {
        "product": (np.einsum("ij,k->ijk", np.eye(2), x), w),
        "total": (np.zeros((2, 3)), np.ones(3)),
    }
    assert_close(jacobian(f, (0, 1), has_aux=True)(w, x), (want, 3))
    assert_close(jit(jacobian(lambda x: f(w, x)[0]["product"]))(x), w)
    assert jacobian(np.sin)(np.zeros(0)).shape == (0, 0)


def test_hessian(rng):
    a, x = rng.normal(size=(4, 4)), rng.normal(size=4)

    def f(x):
        return x @ a @ x + np.exp(x).sum()

    want = a + a.T + np.diag(np.exp(x))
    for second in (hessian(f), jit(hessian(f)), jacrev(jacrev(f)), jacrev(jacfwd(f))):
        assert_close(second(x), want)


def test_transforms_nest_in_any_order(rng):
    layer, xs = Layer(normal(rng, 3, 2), normal(rng, 2)), normal(rng, 4, 3)
    want = npujit.tree.map(lambda *rows: np.stack(rows), *(grad(loss)(layer, x) for x in xs))
    for each in (jit(vmap(grad(loss), (None, 0))), vmap(jit(grad(jit(loss))), (None, 0))):
        assert_close(each(layer, xs), want, 1e-6)
    summed = grad(lambda layer: vmap(loss, (None, 0))(layer, xs).sum())(layer)
    assert_close(summed, npujit.tree.map(lambda rows: rows.sum(0), want), 1e-6)


def test_a_jitted_function_keeps_its_policy_under_a_transform(rng):
    x = normal(rng, 8)
    half = jit(lambda x: (x * x * x).sum(), policy="force_fp16")
    assert_close(grad(half)(x), jit(grad(half))(x), 0)
    assert 1e-5 < np.abs(grad(half)(x) - 3 * x * x).max() < 1e-2
    with npujit.precision("force_fp16"):
        assert_close(grad(lambda x: (x * x * x).sum())(x), grad(half)(x), 0)


def test_backward_ops_keep_the_name_line_and_precision_of_forward_ones(rng):
    def f(x):
        with npujit.scope("head"), npujit.precision("force_fp16"):
            y = np.tanh(x)
        return y.sum()

    graph = jit(grad(f)).lower(normal(rng, 4)).graph
    products = [node for _, node in graph.nodes(data=True) if node["op_type"] == "Mul"]
    assert {(n["name"], n["source"].line, n["precision"].result_format) for n in products} == {
        ("head/Tanh_1", f.__code__.co_firstlineno + 2, "float16")
    }


@pytest.mark.parametrize("narrow", ["Maximum", "Minimum", "ReduceMax", "Scatter"])
def test_the_winner_gets_its_gradient_where_only_some_ops_round(narrow):
    def f(x):
        raised = x.at[np.array([0])].max(x[2:]).sum()
        return np.maximum(x, 1).sum() + np.minimum(x, 1).sum() + x.max() + raised

    lists = {"white-list": {"to-add": [narrow]}, "black-list": {"to-add": ["Equal"]}}
    policy = npujit.Policy("allow_mix_precision", modify_mixlist=lists)
    assert jit(grad(f), policy=policy)(np.float32([0.1, 1.1, 2.1])).tolist() == [1, 2, 4]


def test_the_backward_pass_has_no_spare_products(rng):
    def f(weights, x):
        for w in weights:
            x = nn.gelu(x @ w)
        return x.sum()

    graph = jit(value_and_grad(f)).lower([normal(rng, 4, 4)] * 3, normal(rng, 2, 4)).graph
    assert [op_type for _, op_type in graph.nodes(data="op_type")].count("MatMul") == 3 + 3 + 2


def test_overlapping_reads_of_one_array_add_up(rng):
    indices = np.array([0, 3, 3])
    check_derivatives(lambda x: x[1:4] * x[::-2] + x[indices] * x[2] + x[:3], rng.normal(size=6))


@pytest.mark.slow
def test_a_graph_of_ten_thousand_ops():
    def f(x):
        for _ in range(5000):
            x = np.sin(x) + x
        return x

    assert np.isfinite(vmap(grad(f))(np.array([0.5, 1.0]))).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: grad(np.sin)(np.ones(3)), TypeError, r"scalar result.*f64\[3\].*jacrev"),
        (lambda: jit(grad(np.sin))(np.ones(1)), TypeError, "scalar result"),
        (lambda: grad(lambda x: (x, x))(1.0), TypeError, "has_aux=True"),
        (lambda: grad(lambda x: None)(1.0), TypeError, "scalar result.*None"),
        (lambda: grad(np.sin, has_aux=True)(1.0), TypeError, "must return a pair"),
        (lambda: grad(np.sin)(2), TypeError, r"argument 0 holds i64\[\].*Write 2.0"),
        (lambda: grad(lambda x: x > 0)(1.0), TypeError, "floating-point result"),
        (lambda: grad(np.sin, 1)(1.0), TypeError, "argnums=1.*called with 1"),
        (lambda: grad(np.add, (0, -2))(1.0, 2.0), ValueError, "distinct"),
        (lambda: grad(np.sin)("1"), TypeError, "arrays, numbers and pytrees"),
        (lambda: grad(lambda x: "loss")(1.0), TypeError, "result of <lambda>"),
        (lambda: grad(2.0), TypeError, "takes a function"),
        (lambda: grad(np.sin, "x"), TypeError, "argnums is an int"),
        (lambda: jvp(np.sin, 1.0, 1.0), TypeError, "as tuples"),
        (lambda: jvp(np.sin, (np.ones(2),), (np.ones(3),)), ValueError, r"f64\[2\].*f64\[3\]"),
        (lambda: jvp(np.sin, (np.ones(2),), (np.ones(2, "f"),)), TypeError, "astype"),
        (lambda: vjp(np.sin, 1.0)[1]((1.0, 1.0)), TypeError, "cotangent must match"),
        (lambda: jacrev(np.argmax)(np.ones(2)), TypeError, "floating-point results"),
    ],
)
def test_mistakes_are_explained_at_the_users_line(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert caught.value.source[:2] == (__file__, call.__code__.co_firstlineno)
