"""Under a precision block, code outside jit gives what the same code gives inside it."""

import numpy as np
import pytest

import npujit
import npujit.numpy as xp
from npujit import Policy, grad, jit, lax, nn, vmap
from npujit.device_context import ascend
from npujit.errors import UnsupportedError
from tests.lowering.precision.support import f32, fp16

X = f32(12, 1 / 3)
EYE = np.eye(2, dtype=np.float32)
# Each sums at most two numbers, so that the order of summation changes nothing.
FUNCTIONS = {
    "exp": xp.exp,
    "operators": lambda x: xp.asarray(x) * 7000 / 3,
    "named op": lambda x: nn.silu(x * 1),
    "grey after white": lambda x: xp.exp(xp.matmul(x[None], EYE)),
    "grey after a scalar and a view": lambda x: 7000 * xp.matmul(x[None], EYE).T,
    "grey after an argument": lambda x: xp.add(x, xp.matmul(x[None], EYE)),
    "black after white": lambda x: xp.matmul(x[None], EYE) ** 5,
    "scan": lambda x: lax.scan(lambda carry, a: (carry, a * 7000), 0, x)[1],
    "fori_loop": lambda x: lax.fori_loop(0, 2, lambda _, a: a * 90, x),
    "cond": lambda x: lax.cond(True, lambda a: a * 7000, np.negative, x),
    "vmap": vmap(lambda a: a * 7000),
    "grad": grad(lambda a: (a * a * 7000).sum()),
    "jvp": lambda x: npujit.jvp(lambda a: a * 7000, (x,), (x,))[1],
}
POLICIES = {
    "float16": Policy("force_fp16"),
    "saturating": Policy("force_fp16", overflow="saturate"),
    "mixed": Policy("mixed_float16"),
    "hf32": Policy(matmul_allow_hf32=True),
}


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_block_reaches_code_outside_jit(name, policy):
    with npujit.precision(POLICIES[policy]):
        outside, inside = FUNCTIONS[name](X), jit(FUNCTIONS[name])(X)
    assert outside.dtype == inside.dtype
    np.testing.assert_allclose(outside, inside, rtol=3e-7)


def test_float16_overflows_in_the_block_and_nowhere_else():
    ascend.op_precision.precision_mode("force_fp16")
    assert np.isfinite(xp.exp(X)).all() and np.isfinite(lax.map(np.exp, X)).all()
    with npujit.precision(overflow="saturate"):
        assert xp.exp(X).tolist() == [65504, fp16(np.exp(fp16(X[1])))]
    with npujit.precision("force_fp16"):
        assert xp.exp(X)[0] == np.inf
        assert np.isfinite(xp.exp(npujit.device_put(X, "cpu"))).all()
        with npujit.disable_jit():
            assert np.isfinite(jit(xp.exp)(X)).all()


def test_making_and_reading_arrays_rounds_nothing():
    large = xp.asarray(f32(1e5, 1 / 3))
    with npujit.precision("force_fp16"):
        assert large[::-1].reshape(2, 1)[1].item() == 1e5
        assert xp.arange(70000, dtype=np.float32)[-1].item() == 69999
        assert xp.linspace(0, 1e5, 3, dtype=np.float32).tolist() == [0, 5e4, 1e5]


def test_entries_reach_ops_by_type_and_a_name_that_may_mean_one_is_refused():
    with npujit.precision("force_fp16", keep_dtype=["OpType::Exp", "Log_1"]):
        np.testing.assert_array_equal(xp.exp(X), np.exp(X))
        with pytest.raises(UnsupportedError, match=r"'Log_1'.*outside jit"):
            xp.log(X)


def test_a_loop_with_no_block_is_exact_on_every_chip(monkeypatch):
    monkeypatch.setenv("NPUJIT_SOC", "Ascend310P3")
    rows = f32([1e5, 1 / 3])
    np.testing.assert_array_equal(lax.map(lambda row: row @ EYE, rows), rows)
