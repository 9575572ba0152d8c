import numpy as np

import npujit
from npujit import grad, jit, lax, vmap
from npujit.lowering import pipeline
from tests.transforms.checks import assert_close


def test_new_data_finds_the_same_program_and_new_code_does_not(monkeypatch):
    lowered = []
    lower = pipeline.Lowering.__init__
    monkeypatch.setattr(
        pipeline.Lowering, "__init__", lambda *a, **k: lowered.append(lower(*a, **k))
    )
    loss = jit(lambda w, batch, function: function(w * batch).sum(), static_argnums=2)
    for start, function, derivative in [
        (0, np.sin, np.cos),
        (1, np.sin, np.cos),
        (1, np.exp, np.exp),
    ]:
        batch = np.arange(start, start + 4.0)
        assert_close(grad(loss)(np.ones(4), batch, function), batch * derivative(batch))
    assert len(lowered) == 2


def test_results_stay_on_their_arguments_device():
    x = npujit.device_put(np.ones((2, 3)), npujit.devices()[1])
    results = grad(np.sum)(x), vmap(np.sum)(x), vmap(jit(np.sum))(x), lax.map(np.sum, x)
    assert {result.device for result in results} == {x.device}
