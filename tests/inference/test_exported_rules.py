"""A model holds no custom derivative rules, so a derivative that would need one is refused."""

import numpy as np
import pytest

import npujit
from npujit import grad, jit, lax, vmap
from npujit.errors import UnsupportedError

X = np.float32([0.3, 1.6])


@npujit.custom_jvp
def straight_through(x):
    return np.round(x)


straight_through.defjvp(lambda primals, tangents: (straight_through(*primals), tangents[0]))


@pytest.fixture(params=["live", "loaded", "exported again"])
def model(request, tmp_path):
    model = npujit.export(lambda x: lax.map(straight_through, x), X)
    if request.param == "loaded":
        model.save(tmp_path / "m")
        return npujit.load(tmp_path / "m")
    return npujit.export(model, X) if request.param == "exported again" else model


def test_every_way_to_differentiate_it_is_refused(model):
    for differentiate in [
        lambda: grad(lambda x: model(x)[0].sum())(X),
        lambda: npujit.jvp(model, (X,), (X,)),
        lambda: jit(grad(lambda xs: vmap(model)(xs)[0].sum()))(X[None]),
    ]:
        with pytest.raises(UnsupportedError, match="holds no such rules"):
            differentiate()


def test_it_runs_under_grad_where_no_derivative_passes_through_it(model):
    gradient = jit(grad(lambda w, x: (w * model(x)[0]).sum()))
    assert gradient(X, X).tolist() == model(X)[0].tolist() == [0, 2]


def test_an_exported_gradient_follows_the_rule():
    model = npujit.export(grad(lambda x: (3 * straight_through(x)).sum()), X)
    assert model(X)[0].tolist() == [3, 3]
