"""`x += y` gives NumPy's result, or is refused at its line."""

import copy

import numpy as np
import pytest

import npujit
from npujit import errors, lax
from npujit import numpy as xp

M = np.arange(12, dtype=np.float32).reshape(3, 4)


def function_of(body):
    namespace = {"np": np, "copy": copy, "lax": lax}
    exec(compile("def f(x):\n " + body.replace("; ", "\n "), "<body>", "exec"), namespace)
    return namespace["f"]


@pytest.mark.parametrize(
    "body",
    [
        "x += 1; x *= 2; return x",
        "h = x * 2; h += x; return h + x",
        "s = x.sum(); t = s; s += 1; return s + t",
        "h = x * 2; s = h[0, 0]; h += 1; return h + s",
        "h = x * 2; q = h[:, :2]; q *= 3; return q + h[:, 2:]",
        "q, k = np.split(x * 2, 2, axis=1); q *= 3; return q + k",
        "ps = [x * 1, x * 2]; for i in range(2):;  ps[i] -= x; return ps[1]",
        "t = x * 0; for row in x:;  t += row; return t",
        "out = []; for p in [x * 2]:;  p -= x;  out.append(p); return out[0]",
        *(
            f"y = {made}; y += 1; return y.sum() + x"
            for made in [
                *("x.copy()", "x.flatten()", "x.astype(x.dtype)", "copy.deepcopy(x)", "+x"),
                *("x[[0, 1]]", "x.T.reshape(-1)", "np.concatenate([x])", "np.tile(x, 1)"),
            ]
        ),
    ],
)
def test_an_update_that_only_rebinds_gives_numpys_result(body):
    function = function_of(body)
    np.testing.assert_array_equal(npujit.jit(function)(M), function(M.copy()))


@pytest.mark.parametrize(
    "body",
    [
        "x -= 1; return 0",
        "x -= 1; return x.sum()",
        "row = x[0]; row -= 1; return row",
        "ps = [x * 1]; for p in ps:;  p -= x; return ps[0]",
        "ps = {0: x * 1}; p = ps[0]; p -= x; return ps, p",
        "h = x * 2; old = h; h -= 1; return h + old",
        "h = x * 2; row = h[1]; row -= 1; return h",
        "h = x * 2; view = h.T; h -= 1; return view",
        "h = x * 2; flat = h.reshape(-1); flat -= 1; return h[2:].copy()",
        "h = x * 2; old = h; h -= 1; return lax.cond(True, lambda: old, lambda: h)",
    ],
)
def test_a_lost_update_is_refused_at_its_line(body):
    with pytest.raises(errors.UnsupportedError, match=r"would be lost.* - ") as caught:
        npujit.jit(function_of(body))(M)
    line = next(n for n, text in enumerate(body.split("; "), 2) if "-=" in text)
    assert caught.value.source[:2] == ("<body>", line)


def test_an_argument_that_is_an_array_is_only_rebound():
    jitted = npujit.jit(function_of("x -= 1; return x.sum()"))
    assert jitted(xp.asarray(M)) == (M - 1).sum()
    with pytest.raises(errors.UnsupportedError, match="caller's array"):
        jitted(M)


def test_a_value_stored_in_the_callers_objects_must_be_returned():
    def step(params, g, returns):
        params["w"] = params["w"] - g
        return params if returns else g

    jitted, params = npujit.jit(step, static_argnums=2), {"w": xp.asarray(M)}
    assert not jitted(params, M, True)["w"].any()
    with pytest.raises(errors.UnsupportedError, match=r"(?s)does not return it.*\] - g"):
        jitted(params, M, False)
    with pytest.raises(errors.UnsupportedError, match=r"params\['w'\]"):
        npujit.jit(lambda g: step(params, g, False))(M)


def test_a_loop_outside_jit_updates_ndarrays_and_refuses_arrays():
    def descend(params, gradients):
        for p, g in zip(params, gradients, strict=True):
            p -= g

    params = [M.copy()]
    descend(params, [xp.asarray(M)])
    assert not params[0].any() and isinstance(M - xp.asarray(M), npujit.Array)
    with pytest.raises(errors.UnsupportedError, match=r"\[p - g for p in params\]"):
        descend([xp.asarray(M)], [M])


@pytest.mark.parametrize("dtype", [np.float32, xp.bfloat16, bool])
def test_an_array_cannot_be_changed(dtype):
    x = xp.ones((2, 3), dtype).T
    for name in ("device", "buffer", "shape", "other"):
        with pytest.raises(AttributeError, match="immutable"):
            setattr(x, name, None)
        with pytest.raises(errors.NpujitError, match="immutable"):
            delattr(x, name)
    assert np.asarray(x).dtype == dtype
    with pytest.raises(ValueError, match="WRITEABLE"):
        np.asarray(x).setflags(write=True)


def test_dlpack_exports_a_copy():
    x = xp.ones(3)
    assert not np.shares_memory(np.from_dlpack(x), np.asarray(x))
    with pytest.raises(BufferError, match="copy=False"):
        np.from_dlpack(x, copy=False)


def test_an_inner_function_may_update_what_it_takes_from_the_outer_one():
    def loss(w, x):
        x = x.astype(np.float32)
        x /= 4
        return (w * x).sum()

    def loop(x):
        def body(_, total):
            y = x.copy()
            y += total
            return y

        return lax.fori_loop(0, 3, body, x)

    np.testing.assert_array_equal(npujit.jit(npujit.grad(loss))(M, M), M / 4)
    np.testing.assert_array_equal(npujit.jit(loop)(M), M * 4)
