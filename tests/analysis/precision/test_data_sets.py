"""A data set streams. Its worst samples are named and studied, and a fix is checked on all."""

import tracemalloc

import numpy as np
import onnx.parser
import pytest

import npujit
from npujit import errors, find_policy, lax, precision_report
from tests.analysis.precision.cases import norm, normal

NORM = """
<ir_version: 9, opset_import: ["": 17]>
norm (float[N, L, 4] x) => (float[N, L, 4] y) {
    [square] s = Mul(x, x)
    [mean] m = ReduceMean<axes = [2]>(s)
    [root] r = Sqrt(m)
    [scale] y = Div(x, r)
}
"""


def fp16(function, *args, **kwargs):
    return precision_report(function, *args, policy="force_fp16", **kwargs)


def ragged(count=40, bad=23):
    samples = [normal(2 + number % 3, 4, seed=number) for number in range(count)]
    samples[bad][1, 0] = 300
    return samples


@pytest.mark.parametrize("form", [list, iter])
@pytest.mark.parametrize("subject", ["model", "function"])
def test_the_bad_one_among_samples_of_many_lengths_is_named_and_mended(subject, form):
    judged = npujit.load(onnx.parser.parse_model(NORM)) if subject == "model" else norm
    report = fp16(judged, form(ragged()), batch_size=4)
    assert not report.ok and "is ruined in Sample 23 " in report.verdict
    assert (report.samples, report.outputs[0].ruined) == (40, (23,))
    assert sum(each.samples for each in report.spread) == 40
    assert report.culprits[0].largest == 300**2
    fix = report.find_fix()
    assert fix.ok and len(fix.kept) == 2 and fix.found_on[0] == "Sample 23"
    assert f"checked on those and on the other {40 - len(fix.found_on)}." in str(fix)
    assert precision_report(judged, ragged(), policy=fix.policy, batch_size=4).error == fix.error


def test_a_fault_that_the_worst_samples_lack_is_found_by_checking_the_others():
    def function(x):
        return norm(x[:, :4]) + 0.1 * norm(x[:, 4:])

    x = normal(200, 8)
    x[:20, 0], x[150, 4] = 300, 300
    policy = find_policy(function, x, batch_size=16)
    assert {"Pow_1", "Pow_2"} <= set(policy.keep_dtype)
    np.testing.assert_allclose(npujit.jit(function, policy=policy)(x), function(x), atol=1e-2)


@pytest.mark.parametrize("metric", ["top1", "rank"])
@pytest.mark.parametrize("batch_size", [1, 50])
def test_a_share_is_mended_over_all_samples(metric, batch_size):
    def function(x):
        return np.tanh(x) + 100

    x = normal(200, 1 if metric == "rank" else 10)
    report = fp16(function, x, metric=metric, batch_size=batch_size)
    assert not report.ok and report.culprits[0].op_type == "Add"
    assert report.find_fix().ok and report.fix.kept == ("Add_1",)


def test_the_policy_wins_over_a_jitted_functions_own():
    x = np.full((6, 4), 300, np.float32)
    assert not fp16(npujit.jit(norm, policy="origin"), x, batch_size=2).ok
    assert not precision_report(npujit.jit(norm, policy="fp16"), x, policy=None, batch_size=2).ok


def test_a_model_with_one_batch_size_is_padded_and_the_padding_is_not_judged():
    model = npujit.load(onnx.parser.parse_model(NORM), input_shapes={"x": (4, 2, 4)})
    x = normal(10, 2, 4)
    x[9, :, 0] = 300
    report = fp16(model, x, batch_size=4)
    assert (report.samples, report.outputs[0].ruined) == (10, (9,)) and report.find_fix().ok


def test_samples_in_16_bits_are_compared_with_float32():
    assert not fp16(lambda x: x / 100_000, np.float16([[300, 400]] * 4), batch_size=2).ok


@pytest.mark.slow
def test_a_loop_that_never_ends_on_one_sample_is_given_up():
    def function(x):
        return lax.while_loop(lambda y: y[0] < x[0] + 20, lambda y: y + 1, x)

    report = fp16(function, np.float32([1, 2, 2040, 3]), batch_size=1)
    assert "loop does not end" in report.verdict and "Row 2 " in report.verdict
    assert report.find_fix().ok


def test_a_late_sample_with_no_finite_reference_cannot_be_judged():
    report = fp16(lambda x: np.log(x), np.float32([[1, 2], [3, 4], [5, -6]]), batch_size=1)
    assert not report.is_conclusive and "starts with Row 2 " in report.verdict


def test_data_that_changes_before_the_fix_is_checked_is_refused():
    x = np.full((6, 4), 300, np.float32)
    report = fp16(norm, x, batch_size=2)
    x[...] = 1
    with pytest.raises(errors.ArgumentError, match="data has changed"):
        report.find_fix()


def test_the_ops_of_a_data_set_that_passes_are_measured_on_request():
    report = fp16(norm, normal(100, 8), batch_size=10)
    assert report.ok and report.to_dict()["ops"] == []
    assert len(report.ops) == len(report.to_dict()["ops"]) == 5
    assert report.worst_samples[0].name in report.notes[0]


def test_preprocess_and_postprocess_apply_to_the_model_and_to_its_reference():
    steps = {
        "preprocess": lambda number: {"x": np.full((2, 4), number, np.float32)},
        "postprocess": lambda outputs, inputs: outputs[0].sum(axis=1),
    }
    model, other = (npujit.load(onnx.parser.parse_model(NORM)) for _ in range(2))
    report = fp16(model, [1, 2, 300, 4], reference=other, **steps)
    assert report.outputs[0].ruined == (2,) and report.find_fix().ok


@pytest.mark.slow
def test_memory_does_not_grow_with_the_data():
    def peak(count):
        tracemalloc.start()
        report = fp16(norm, (normal(256, seed=seed) for seed in range(count)), batch_size=32)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert report.ok and report.samples == count
        return most

    peak(64)
    assert peak(10_000) < peak(1_000) + 2**20  # The larger set takes 10 MiB.


def test_a_function_as_the_reference_takes_every_length():
    report = fp16(norm, ragged(8, bad=5), reference=lambda x: norm(x / 2), batch_size=2)
    assert report.outputs[0].ruined == (5,)


def test_an_entry_that_matches_no_op_of_a_function_is_refused():
    policy = npujit.Policy("force_fp16", keep_dtype=["Pow_9"])
    with pytest.raises(errors.ArgumentError, match="'Pow_9' matches no op"):
        precision_report(norm, normal(4, 4), policy=policy, batch_size=2)


@pytest.mark.parametrize("metric", ["l2", lambda a, b: np.abs(a[0] - b[0]).max()])
@pytest.mark.parametrize("nothing", [np.float32([]), np.float32([-1, -2])])
def test_samples_with_no_results_do_not_stop_the_others_from_being_judged(nothing, metric):
    def detector(x):
        return x[x > 0] ** 2

    def judged(*samples):
        return fp16(detector, [*samples], batch_size=1, metric=metric)

    assert judged(nothing, np.float32([1, 2, 3]), nothing).ok
    assert judged(nothing, np.float32([1, 2, 300]), nothing).culprits[0].op_type == "Pow"
    assert not judged(nothing, nothing).is_conclusive
