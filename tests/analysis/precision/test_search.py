import dataclasses

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

import npujit
from npujit import Policy, errors, find_policy, lax, nn, precision_report
from npujit.analysis.precision import api
from npujit.analysis.precision.calls import Call
from npujit.analysis.precision.criteria import Criteria
from tests.analysis.precision import cases
from tests.analysis.precision.cases import MASK, W, X, error_of, normal


def assert_is_minimal_fix(function, *args, policy, tolerance=1e-2):
    assert error_of(function, *args, policy=policy) <= tolerance
    for name in policy.keep_dtype:
        fewer = dataclasses.replace(policy, keep_dtype=set(policy.keep_dtype) - {name})
        assert not error_of(function, *args, policy=fewer) <= tolerance


@pytest.mark.parametrize(
    ("function", "args", "kept"),
    [
        (cases.residual, [X], ("Add_3", "RmsNorm_1")),
        (cases.large_product, [X], ("MatMul_1", "RmsNorm_1")),
        (cases.masked, [X, MASK], ("Mul_1",)),
        (cases.norm, [X], ()),
    ],
)
def test_keeps_the_culprit_and_the_readers_that_need_it(function, args, kept):
    policy = find_policy(function, *args)
    assert policy == Policy("force_fp16", keep_dtype=kept, soc_version="Ascend910B3")
    assert_is_minimal_fix(function, *args, policy=policy)


def test_leaves_a_harmless_overflow_and_the_products_narrow():
    fix = precision_report(cases.harmless_then_norm, X, policy="force_fp16").find_fix()
    assert fix.ok and fix.narrow_flops == 1 and all(name.startswith("norm/") for name in fix.kept)
    assert fix.error == pytest.approx(error_of(cases.harmless_then_norm, X, policy=fix.policy))
    assert_is_minimal_fix(cases.harmless_then_norm, X, policy=fix.policy)


def test_grey_ops_that_follow_a_kept_op_are_not_listed():
    def function(x):
        return nn.softmax(np.square(300 * (x @ W)) * 1e-5)

    assert find_policy(function, X, policy="allow_mix_precision").keep_dtype == ("Square_1",)
    assert find_policy(function, X).keep_dtype == ("Square_1", "Mul_2")


def test_what_the_policy_already_keeps_stays():
    given = Policy("force_fp16", keep_dtype=["OpType::RmsNorm"], overflow="saturate")
    policy = find_policy(cases.large_product, X, policy=given)
    kept = ["OpType::RmsNorm", "MatMul_1"]
    assert policy == dataclasses.replace(given, keep_dtype=kept, soc_version="Ascend910B3")


def test_fixes_a_sum_that_stalls_inside_a_loop():
    def total(x):
        return lax.scan(lambda sum, each: (sum + np.abs(each), None), np.float32(2048), x)[0]

    assert find_policy(total, normal(200, scale=0.5)).keep_dtype == ("Add_1",)


def test_switches_off_hf32_and_cheap_variants_where_keeping_is_not_enough():
    def function(x):
        return np.tanh(x @ W)

    given = Policy(matmul_allow_hf32=True, op_precision_mode={"Tanh": "high_performance"})
    policy = find_policy(function, X, policy=given, tolerance=1e-6)
    assert policy.op_precision_mode["ByNodeName"] == {
        "MatMul_1": "enable_float_32_execution",
        "Tanh_1": "high_precision",
    }
    assert error_of(function, X, policy=policy) <= 1e-6


def test_refuses_and_the_report_has_the_best_where_the_chip_has_no_float32_convolution():
    def function(x):
        return npujit.nn.conv2d(x, x) ** 2

    x = np.full((1, 1, 2, 2), 9.1, np.float32)
    given = Policy("force_fp16", soc_version="Ascend310P3")
    with pytest.raises(errors.ArgumentError, match="No set of ops meets the tolerance"):
        find_policy(function, x, policy=given, tolerance=1e-6)
    policy = precision_report(function, x, policy=given, tolerance=1e-6).find_fix().policy
    assert policy.keep_dtype == ("Pow_1",)
    assert 1e-6 < precision_report(function, x, policy=policy).error < 1e-2


def test_saves_as_a_policy_file_and_as_the_vendors_list(tmp_path):
    policy = find_policy(cases.residual, X)
    policy.save(tmp_path / "policy.json")
    policy.save_keep_dtype(tmp_path / "keep.cfg")
    assert (tmp_path / "keep.cfg").read_bytes() == b"Add_3\nRmsNorm_1\n"
    from_list = Policy("force_fp16", keep_dtype=tmp_path / "keep.cfg", soc_version="Ascend910B3")
    assert Policy.load(tmp_path / "policy.json") == from_list == policy


LAYERS = {
    "product": lambda x: x @ W,
    "grow": lambda x: x * 300,
    "norm": cases.norm,
    "residual": lambda x: x + x[::-1],
    "shift": lambda x: (x + 500) - 500,
}


@pytest.mark.slow
@hypothesis.settings(max_examples=15)
@hypothesis.given(
    st.lists(st.sampled_from([*LAYERS]), min_size=2, max_size=5),
    st.sampled_from([Policy("force_fp16"), Policy("fp16", overflow="saturate"), "mixed_float16"]),
)
def test_any_chain_of_layers_is_fixed(layers, given):
    def function(x):
        for layer in layers:
            x = LAYERS[layer](x)
        return x

    report = precision_report(function, X, policy=given)
    assert report.ok == (error_of(function, X, policy=given) <= 1e-2) == (not report.culprits)
    assert_is_minimal_fix(function, X, policy=report.find_fix().policy)


def branching(x):
    """Views, several results, a loop and an early output all lie on some cut."""
    early = np.exp(x @ W)
    carry, rows = lax.scan(lambda total, row: (total + row * row, np.tanh(total)), early[0], x)
    return early.reshape(-1), cases.norm(rows * carry) + np.sin(x).reshape(8, 1, 32).mean(1)


@pytest.mark.parametrize("mode", ["force_fp16", "allow_mix_precision_fp16"])
def test_a_trial_from_a_checkpoint_equals_the_whole_run(mode, rng):
    trials = api.of_call(Call(branching, [X], {}), Criteria(), None).trials(Policy())
    names = list(dict.fromkeys(op.origin.name for op in trials.ops))
    all_kept = trials.decisions(Policy(mode, keep_dtype=names))
    for _ in range(6):
        start, group = trials.start, list(rng.permutation(names))
        while group := group[: len(group) // 2]:
            nodes = {op for op in trials.ops if op.origin.name in group}
            start = trials.checkpoint(nodes, all_kept, start, rounds=True)
            decisions = trials.decisions(Policy(mode, keep_dtype=set(names) - set(group)))
            assert trials.error(decisions, start) == trials.error(decisions)
        assert len(start.graph.nodes) < len(trials.graph.nodes)


def test_a_search_leaves_only_kernels_in_the_disk_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NPUJIT_CACHE_DIR", str(tmp_path))
    npujit.clear_caches()
    weights = normal(32, 256, seed=2)
    assert find_policy(lambda x: cases.residual(x) @ weights, X).keep_dtype
    assert {path.suffix for path in tmp_path.rglob("[!.]*") if path.is_file()} == {".kernel"}
