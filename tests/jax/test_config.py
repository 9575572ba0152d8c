"""An option of `jax.config` acts, or is refused. The expected verdicts are JAX's."""

import numpy as np
import pytest

import npujit
from npujit import nn
from npujit import numpy as xp
from npujit.errors import NpujitWarning
from npujit.jax import api as jax


@pytest.fixture(autouse=True)
def jax_semantics():
    with npujit.semantics("jax"):
        yield


def evaluate(text):
    arrays = {"i": xp.arange(3), "f": xp.ones(3), "b": xp.ones(3, bool), "m": xp.ones((3, 3))}
    return eval(text, {"xp": xp, "np": np, "nn": nn, **arrays})


def test_rank_promotion_is_checked_in_a_function_that_is_already_compiled():
    add, args = npujit.jit(lambda a, b: a + b), (xp.ones((2, 3)), xp.ones(3))
    for _ in range(3):
        add(*args)
    with jax.numpy_rank_promotion("raise"):
        assert jax.config.jax_numpy_rank_promotion == "raise"
        with pytest.raises(ValueError, match=r"\(2, 3\) and \(3,\) differ in rank"):
            add(*args)
        evaluate("m + f[None], m * f[0], m @ f, xp.where(b, m, 0), m.var(0), nn.softmax(m)")
        with jax.numpy_rank_promotion("allow"):
            add(*args)
    with jax.numpy_rank_promotion("warn"), pytest.warns(NpujitWarning, match="differ in rank"):
        assert add(*args).shape == (2, 3)


@pytest.mark.parametrize(
    "text",
    [
        "i * 1.5",
        "b + 1",
        "b * f",
        "f * 1j",
        "f**i",
        "i < f",
        "xp.stack([i, f])",
        "m @ i",
        "f.clip(i)",
    ],
)
def test_strict_promotion_refuses_mixed_dtypes(text):
    evaluate(text)
    with jax.numpy_dtype_promotion("strict"), pytest.raises(ValueError, match="would promote"):
        evaluate(text)


def test_strict_promotion_takes_weak_values():
    with jax.numpy_dtype_promotion("strict"):
        evaluate("f * 2, b & True, i / 2, f ** i[2], f + np.ones(3), xp.where(i, f, 0), i.mean()")


def test_a_decorator_follows_the_options_of_each_call():
    ones = jax.numpy_rank_promotion("raise")(lambda: xp.ones(1))
    with jax.enable_x64():
        assert ones().dtype == np.float64


def test_what_cannot_act_is_refused(monkeypatch):
    with jax.check_tracer_leaks(False), pytest.raises(ValueError, match="leaked tracer always"):
        jax.checking_leaks()
    with pytest.raises(ValueError, match="jax_numpy_rank_promotion"):
        jax.config.update("jax_numpy_rank_promotion", "forbid")
    with pytest.raises(AttributeError):
        jax.config.jax_enable_x64 = True
    monkeypatch.setenv("JAX_DEFAULT_PRNG_IMPL", "rbg")
    with pytest.raises(ValueError, match="no other generator"):
        jax.config.read_environment()
