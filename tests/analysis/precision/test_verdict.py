"""A broken model does not pass, and a healthy one does."""

import math

import hypothesis
import hypothesis.strategies as st
import numpy as np
import onnx.parser
import pytest

import npujit
from npujit import Policy, errors, find_policy, lax, nn, precision_report
from npujit.analysis.precision.criteria import Criteria
from npujit.analysis.precision.expectation import Expectation, Output
from npujit.analysis.precision.samples import OneBatch
from npujit.analysis.precision.tally import Tally
from npujit.runtime.base.dtypes import canonical
from tests.analysis.precision.cases import W, X, norm, normal


def fp16(function, *args, **kwargs):
    return precision_report(function, *args, policy="force_fp16", **kwargs)


def one_large(shape, index):
    x = normal(*shape)
    x[index] = 300
    return x


def judged(reference, found, tolerance=1e-2):
    criteria, outputs = Criteria(tolerance), [Output("y", 0, 0, None)]
    expectation = Expectation(criteria, outputs, [OneBatch([reference])], [reference], {})
    return Tally(criteria).add(expectation, [found]).finish().rows()[0]


MANY = one_large((30_000, 4), (17, 0))


@pytest.mark.parametrize(
    ("function", "x", "place"),
    [
        (norm, MANY, "is ruined in sample 17 "),
        (lambda x: (x + 1, norm(x).T), MANY, "(output 1) is ruined in sample 17 "),
        (lambda x: norm(x)[:, 0], MANY, "is ruined in sample 17 "),
        (lambda x: x * x, MANY, "turns to inf in sample 17,"),
        (lambda x: x * x / (x * x + 1), MANY, "turns to NaN in sample 17,"),
        (norm, one_large((200, 150, 4), (17, 5, 0)), "is ruined in sample 17 "),
        (norm, one_large((1, 30_000, 4), (0, 17, 0)), "is ruined in index 17 of axis 1 "),
    ],
)
def test_one_ruined_sample_fails_and_is_named_and_the_fix_mends_it(function, x, place):
    report = fp16(function, x)
    assert not report.ok and report.is_conclusive and report.error == math.inf
    assert place in report.verdict and report.outputs[-1].ruined == (17,)
    assert report.culprits[0].op_type in ("Pow", "Mul")

    policy = find_policy(function, x)
    found, wanted = npujit.jit(function, policy=policy)(x), function(x)
    if isinstance(wanted, tuple):
        found, wanted = found[-1], wanted[-1]
    if "inf" not in place:
        np.testing.assert_allclose(found, wanted, atol=1e-2)
    assert np.isfinite(found).all()


def test_a_sample_that_saturates_is_not_averaged_away():
    report = precision_report(norm, MANY, policy=Policy("force_fp16", overflow="saturate"))
    assert not report.ok and report.outputs[0].ruined == (17,)
    assert report.outputs[0].overall_error < 1e-2


@pytest.mark.parametrize("size", [1, 3, 4])
def test_a_sample_keeps_its_number_where_the_model_runs_in_batches(size):
    x = one_large((7, 4), ([0, 5], 0))
    report = fp16(npujit.export(norm, x, batch_sizes=[size]), x)
    assert report.outputs[0].ruined == (0, 5) and "samples 0, 5 " in report.verdict


@hypothesis.given(
    st.sampled_from([(2,), (5000,), (3, 7), (4000, 3), (50, 6, 5)]),
    st.sampled_from([0, -1, 3, np.nan, np.inf]),
    st.sampled_from([1e-20, 1, 1e20]),
    st.integers(0, 2**20),
)
def test_exactly_the_damaged_sample_is_found(shape, factor, scale, seed):
    reference = normal(*shape, seed=seed, scale=scale)
    found = reference * (1 + normal(*shape, seed=seed + 1, scale=1e-3))
    assert judged(reference, found).error < 1e-2
    sample = seed % shape[0]
    reference[sample] = scale
    found[sample] = scale * factor
    assert judged(reference, found).ruined == (sample,)


def test_a_huge_sample_hides_no_other():
    reference = normal(1000, 8)
    reference[0] *= 1e4
    found = reference.copy()
    found[5] = 0
    assert judged(reference, found).ruined == (5,)


def about_zero(share):
    x = normal(2000, 32)
    x[: int(share * len(x))] *= 1e-9
    return x


@pytest.mark.parametrize("mode", ["force_fp16", "allow_mix_precision_bf16"])
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x @ W, about_zero(0.001)),
        (lambda x: x @ W, about_zero(0.999)),
        (lambda x: x @ W[0], normal(20_000, 32)),  # some scores cancel
        (lambda x: nn.relu(x @ W[0] - 0.5), normal(20_000, 32)),
        (lambda x: nn.sigmoid(x[:, 0] * 8 - 20), normal(20_000, 2)),  # most underflow
        (lambda x: nn.relu(x @ W).reshape(-1, 16, 2), normal(2000, 32)),
    ],
)
def test_samples_that_are_about_zero_are_no_false_alarm(function, x, mode):
    report = precision_report(function, x, policy=mode)
    assert report.ok and report.error == report.outputs[0].overall_error


@pytest.mark.parametrize(("changed", "ok"), [(1, True), (30, False), (200, False)])
@pytest.mark.parametrize(
    "function", [lambda x: np.argmax(x * 2, axis=1) + 2**60, lambda x: x[:, 1] > x[:, 0]]
)
def test_integers_and_bools_are_judged_by_the_share_that_differs(function, changed, ok):
    scores = np.tile(np.float32([1, 2]), (200, 1))
    scores[:changed, 1] = 1.0002
    report = fp16(function, scores)
    assert (report.ok, report.error) == (ok, changed / 200)
    assert f"differs in {changed / 2:g}% of its elements" in report.verdict
    assert report.find_fix().error == (report.error if ok else 0)


def test_a_sample_whose_labels_are_all_wrong_is_ruined():
    reference = np.ones((1000, 64), np.int64)
    found = reference.copy()
    found[3], found[4, :5] = 0, 0
    assert judged(reference, found).ruined == (3,)


def in_a_loop(x):
    return lax.scan(lambda total, row: (total + norm(row), norm(row)), np.zeros(4, x.dtype), x)[1]


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(norm, np.float16), (in_a_loop, np.float16), (lambda x: norm(x.astype(np.float16)), "f4")],
)
def test_a_model_written_in_16_bits_is_compared_with_float32(function, dtype):
    x = one_large((6, 4), (2, 0)).astype(dtype)
    report = precision_report(function, x, policy="origin")
    assert report.outputs[0].ruined == (2,)
    assert [op.op_type for op in report.culprits] == ["Pow"]
    with pytest.raises(errors.ArgumentError, match="No set of ops"):
        find_policy(function, x)


def test_a_number_that_float16_loses_is_whole_in_the_reference():
    report = fp16(lambda xs: xs["x"] / 100_000, {"x": np.float16([[300, 400]])})
    assert not report.ok and "all zeros in sample 0. " in report.verdict


def test_a_function_that_takes_only_16_bits_is_judged():
    def total(x):
        assert x.dtype == np.float16
        return x @ x.T

    assert 0 < fp16(total, np.float16(X)).error < 1e-3


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_error_of_a_healthy_model_in_16_bits_is_that_against_numpys_float32(dtype):
    x, w = X.astype(canonical(dtype)), W.astype(canonical(dtype))

    def function(x):
        return abs(np.tanh(x @ w) * 3)

    found = np.asarray(npujit.jit(function)(x), np.float32)
    wanted = abs(np.tanh(x.astype(np.float32) @ w.astype(np.float32)) * 3)
    report = precision_report(function, x, policy=None)
    error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
    assert report.ok and report.error == pytest.approx(error, rel=1e-2)


def scaled(x):
    h = x @ W / np.sqrt(64)
    return norm(h)


def scaled_in_a_loop(x):
    return lax.map(lambda row: (row * np.sqrt(2)).astype(np.float32), x)


def ignoring_block(x):
    with npujit.precision("force_fp16"):
        return np.exp(x)


@pytest.mark.parametrize(
    ("function", "args", "line"),
    [
        (scaled, [X], "x @ W / np.sqrt(64)"),
        (lambda x: np.tanh(scaled(x).astype(np.float32)), [X], "x @ W / np.sqrt(64)"),
        (npujit.export(scaled, X), [X], "test_verdict.py:"),
        (scaled_in_a_loop, [X], "row * np.sqrt(2)"),
        (lambda x, mask: np.tanh(x) * mask, [X, np.arange(32)], "np.tanh(x) * mask"),
        (lambda x: nn.layer_norm(x + 1, np.ones(32)), [X], "np.ones(32)"),
        (lambda x, w: x @ np.tanh(w), [np.float64(X), W], "x @ np.tanh(w)"),
        (lambda x, y: (np.tanh(x), np.exp(y)), [X, np.float64(X)], "np.exp(y)"),
        (lambda x: np.exp(((x / 255) @ W).astype(np.float32)), [np.arange(32)], "x / 255"),
        (lambda x: np.exp(x.astype(np.float64)), [X], "np.exp(x.astype"),
        (npujit.jit(lambda x: np.exp(x), device="gpu"), [X], "np.exp(x)"),
    ],
)
def test_a_policy_that_was_not_applied_cannot_be_judged(function, args, line):
    report = fp16(function, *args)
    assert not report.ok and not report.is_conclusive
    assert report.verdict.startswith("Cannot be judged") and line in report.verdict
    with pytest.raises(errors.ArgumentError, match="No policy can be checked"):
        find_policy(function, *args)


def test_a_mode_that_the_gpu_ignores_in_a_block_cannot_be_judged():
    report = precision_report(npujit.jit(ignoring_block, device="gpu"), X, policy=None)
    assert not report.is_conclusive and "return np.exp(x)" in report.verdict


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (lambda x, scale: x @ W * (scale / 2), [X, 0.5]),
        (lambda x: np.tanh(x.astype(np.float32) @ W), [np.float64(X)]),
        (lambda x: np.mean(abs(x @ W), dtype=np.float64), [X]),
        (lambda x: np.tanh(((x @ W).astype(np.float64) * 2).astype(np.float32)), [X]),
        (lambda x: np.where(x > np.float64(9), 0, x @ W), [X]),
    ],
)
def test_float64_that_was_asked_for_or_goes_no_further_is_judged(function, args):
    assert fp16(function, *args).ok


def with_batches_of_four(nodes, outputs="float[4, 4] y"):
    header = '<ir_version: 9, opset_import: ["": 17]>'
    return npujit.load(
        onnx.parser.parse_model(f"{header} g (float[4, 4] x) => ({outputs}) {{ {nodes} }}")
    )


@pytest.mark.parametrize("count", [3, 6])
def test_padding_that_would_reach_a_real_row_is_refused(count):
    model = with_batches_of_four("mean = ReduceMean<axes = [0]>(x) y = Sub(x, mean)")
    with pytest.raises(errors.ShapeError, match=r"ReduceMean.*Give a multiple of 4 samples"):
        fp16(model, normal(count, 4))
    assert fp16(model, normal(8, 4)).ok


@pytest.mark.parametrize("count", [3, 5, 8])
def test_padding_is_no_part_of_the_error(count):
    """Both axes of the output are as long as the batch, and the second holds the samples."""
    model = with_batches_of_four("square = Mul(x, x) y = Transpose(square)")
    x = normal(count, 4)
    rounded = np.square(x.astype(np.float16)).astype(np.float64)
    expected = np.linalg.norm(rounded - x * x) / np.linalg.norm(x * x)
    assert fp16(model, x).error == pytest.approx(expected, rel=1e-6)
    x[-1, 0] = 300
    assert fp16(model, x).outputs[0].ruined == (count - 1,)


@pytest.mark.parametrize("scale", [1e-1, 1e-2, 1e-4])
def test_a_small_sample_that_turns_to_zeros_is_ruined(scale):
    reference = normal(500, 8)
    reference[7] *= scale
    found = reference * (1 + normal(500, 8, seed=1, scale=3e-3))
    assert not judged(reference, found).ruined
    found[7] = 0
    assert judged(reference, found).ruined == (7,)


def test_a_quiet_sample_that_underflows_on_the_way_fails():
    x = normal(500, 16)
    x[7] *= 3e-5
    report = fp16(lambda x: np.sqrt(x * x), x.clip(-4, 4))
    assert not report.ok and report.outputs[0].ruined == (7,)
