"""Each metric is what NumPy gives, and the culprits and the fix follow it."""

import math

import hypothesis
import hypothesis.strategies as st
import numpy as np
import onnx.parser
import pytest

import npujit
from npujit import errors, find_policy, precision_report
from npujit.analysis.precision.comparison import Pair
from npujit.analysis.precision.metrics import Rank
from tests.analysis.precision.cases import W, X, norm, normal

SCORES = normal(60, 10, scale=0.05)


def fp16(function, *args, **kwargs):
    return precision_report(function, *args, policy="force_fp16", **kwargs)


def shifted(x):
    """The shift hides from the relative error that float16 has lost the differences."""
    return x * 2 + 200


def reranker(x):
    return shifted(x[:, :1])


def changed_pairs(before, after):
    upper = np.triu_indices(before.size, 1)
    signs = [np.sign(np.subtract.outer(x.ravel(), x.ravel()))[upper] for x in (before, after)]
    return np.mean(signs[0] != signs[1])


def least_cosine(a, b):
    return np.min(np.sum(a * b, -1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1))


IN_NUMPY = {
    "l2": lambda a, b: np.linalg.norm(a - b) / np.linalg.norm(a),
    "max_abs": lambda a, b: np.abs(a - b).max(),
    "cosine": lambda a, b: 1 - least_cosine(a, b),
    "top1": lambda a, b: np.mean(a.argmax(-1) != b.argmax(-1)),
    "rank": changed_pairs,
}


def in_numpy(metric, function, x, policy="force_fp16"):
    found = npujit.jit(function, policy=policy)(x)
    return IN_NUMPY[metric](np.float64(function(x)), np.asarray(found, np.float64))


@pytest.mark.parametrize("batch_size", [None, 1, 7])
@pytest.mark.parametrize("metric", IN_NUMPY)
def test_a_metric_is_what_numpy_gives_in_any_batches(metric, batch_size):
    function = reranker if metric == "rank" else shifted
    report = fp16(function, SCORES, metric=metric, batch_size=batch_size, tolerance=1)
    assert report.ok and report.metric == metric and report.samples == len(SCORES)
    assert report.error == pytest.approx(in_numpy(metric, function, SCORES), rel=1e-5)


@pytest.mark.parametrize(
    ("function", "metric"), [(shifted, "top1"), (shifted, "max_abs"), (reranker, "rank")]
)
def test_what_the_relative_error_hides_fails_and_is_mended(function, metric):
    passing = fp16(function, SCORES)
    report = fp16(function, SCORES, metric=metric)
    assert passing.ok and passing.outputs[0].metrics[metric] == report.error > 0.05
    assert not report.ok and report.culprits[0].op_type == "Add"
    assert report.find_fix().kept == ("Add_1",)
    assert in_numpy(metric, function, SCORES, report.fix.policy) <= 1e-2


def test_each_output_shows_the_metrics_that_suit_it_and_its_worst_sample():
    report = fp16(lambda x: (shifted(x), reranker(x), np.argmax(x, 1)), SCORES)
    assert [[*output.metrics] for output in report.outputs] == [
        ["l2", "max_abs", "cosine", "top1"],
        ["l2", "max_abs", "rank"],
        ["l2", "max_abs"],
    ]
    x = normal(50, 8)
    x[31, 0] = 1000.25
    assert fp16(lambda x: x + 1, x, metric="max_abs").outputs[0].worst_sample == "sample 31"


@hypothesis.given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 40)), min_size=2))
def test_rank_counts_reversals_and_ties_as_a_loop_over_pairs_does(scores):
    before, after = np.float32(scores).T
    rank = Rank(0)
    rank.add(Pair(before, after, 0))
    assert rank.value == pytest.approx(changed_pairs(before, after))


@pytest.mark.parametrize("batch_size", [None, 64])
@pytest.mark.parametrize("metric", ["l2", "max_abs", "cosine"])
def test_good_samples_do_not_dilute_a_slightly_bad_one(metric, batch_size):
    def function(x):
        return (x + x[:, :1] * 100)[:, 1:] - x[:, :1] * 100

    x = normal(3000, 16) * (np.arange(16) > 0)
    x[1234, 0] = 3
    tolerance = 1e-3 if metric == "cosine" else 1e-2
    judge = {"metric": metric, "tolerance": tolerance, "batch_size": batch_size}
    alone, among_many = fp16(function, x[1234:1235], **judge), fp16(function, x, **judge)
    assert not alone.ok and among_many.error == pytest.approx(alone.error)
    assert among_many.worst_samples[0].number == 1234 and "1234" in among_many.verdict
    assert fp16(function, x[:1234], **judge).ok


@pytest.mark.parametrize("metric", IN_NUMPY)
def test_no_metric_passes_an_output_that_turns_to_inf(metric):
    x = normal(500, 1 if metric == "rank" else 4)
    x[3] = 300
    assert fp16(np.square, x, metric=metric, tolerance=0.5).error == math.inf


@pytest.mark.parametrize(
    ("function", "metric", "message"),
    [
        (reranker, "top1", "last axis that is longer than 1.*'output 0' has shape"),
        (reranker, "cosine", "last axis that is longer than 1"),
        (shifted, "rank", "one score for each sample"),
        (shifted, "accuracy", "not a metric.*top1"),
    ],
)
def test_a_metric_that_does_not_suit_is_refused(function, metric, message):
    with pytest.raises(errors.ArgumentError, match=message):
        fp16(function, SCORES, metric=metric)


def test_one_score_has_no_order():
    assert not fp16(reranker, SCORES[:1], metric="rank").is_conclusive


@pytest.mark.parametrize("batch_size", [None, 16])
def test_a_users_metric_gets_each_batch_with_its_inputs_and_the_worst_counts(batch_size):
    seen = []

    def wrong_labels(reference, outputs, inputs):
        assert type(outputs) is tuple and inputs[0] is inputs["x"]
        seen.append(np.mean(outputs[0].argmax(-1) != inputs[0].argmax(-1)))
        reference[0][...] = 0
        return seen[-1]

    judge = {"metric": wrong_labels, "batch_size": batch_size}
    report = fp16(shifted, SCORES, tolerance=1, **judge)
    assert report.error == max(seen) > 0 and len(seen) == (4 if batch_size else 1)
    assert "the metric wrong_labels gives" in report.verdict
    assert "Add_1" in find_policy(shifted, SCORES, **judge).keep_dtype


@pytest.mark.parametrize("batch_size", [None, 16])
@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        (lambda a, b: 1 / 0, "raises ZeroDivisionError .division by zero"),
        (lambda a, b: math.nan, "returns NaN"),
        (lambda a, b: None, "returns None"),
        (lambda a, b: np.allclose(a[0], b[0]), "returns False"),
    ],
)
def test_a_metric_that_gives_no_number_is_never_a_pass(metric, cause, batch_size):
    report = fp16(shifted, SCORES, metric=metric, batch_size=batch_size)
    assert not report.ok and not report.is_conclusive and report.atc_command is None
    with pytest.raises(errors.ArgumentError, match=cause):
        find_policy(shifted, SCORES, metric=metric, batch_size=batch_size)


def tokens_and_mask():
    """There are as many tokens as features, and the padding overflows."""
    x, mask = normal(6, 4, 4), np.arange(4) < np.array([4, 1, 2, 3, 4, 2])[:, None]
    x[~mask] = 300
    return x, mask


@pytest.mark.parametrize("batch_size", [None, 4])
@pytest.mark.parametrize("metric", ["l2", "cosine", "top1"])
def test_padding_is_not_judged(metric, batch_size):
    x, mask = tokens_and_mask()
    judge = {"metric": metric, "batch_size": batch_size}
    assert not fp16(lambda x, mask: x * x, x, mask, **judge).ok
    report = fp16(lambda x, mask: x * x, x, mask, padding_from="mask", **judge)
    assert report.error == pytest.approx(in_numpy(metric, np.square, x[mask]), rel=1e-4)


def test_features_are_not_taken_for_padding():
    x, mask = tokens_and_mask()
    x[1, 0, 3] = 300
    assert not fp16(lambda x, mask: np.square(x[:, 0]), x, mask, padding_from="mask").ok


def test_a_mask_that_is_missing_or_hides_everything_is_no_pass():
    x, mask = tokens_and_mask()
    with pytest.raises(errors.ArgumentError, match="no 'masks' among 'x', 'mask'"):
        fp16(lambda x, mask: x * x, x, mask, padding_from="masks")
    assert not fp16(lambda x, mask: x * x, x, mask & False, padding_from="mask").is_conclusive


def two_heads(x):
    return {"logits": x @ W, "probe": norm(400 * x)}


@pytest.mark.parametrize("batch_size", [None, 3])
@pytest.mark.parametrize("outputs", ["logits", ["output 0"], 0, [-2]])
def test_only_the_outputs_that_are_named_are_judged(outputs, batch_size):
    report = fp16(two_heads, X, outputs=outputs, batch_size=batch_size)
    assert report.ok and len(report.outputs) == 1


def test_an_unknown_output_lists_the_real_ones():
    with pytest.raises(errors.ArgumentError, match=r"no output 'logit'.*'logits', 'probe'"):
        fp16(two_heads, X, outputs="logit")
    with pytest.raises(errors.ArgumentError, match="names no output"):
        fp16(two_heads, X, outputs=[])


def model(outputs, nodes):
    header = '<ir_version: 9, opset_import: ["": 17]>'
    text = f"{header} g (float[N, 32] x) => ({outputs}) {{ {nodes} }}"
    return npujit.load(onnx.parser.parse_model(text))


@pytest.mark.parametrize("batch_size", [None, 3])
def test_a_reference_is_matched_by_name_and_refused_by_name(batch_size):
    nodes = "a = Tanh(x) b = Abs(x)"
    judged = model("float[N, 32] a, float[N, 32] b", nodes)
    swapped = model("float[N, 32] b, float[N, 32] a", nodes)
    assert fp16(judged, X, reference=swapped, batch_size=batch_size).ok
    narrow = model("float[N, 32] a, float[N, 1] b", "a = Tanh(x) b = ReduceMean<axes = [1]>(x)")
    with pytest.raises(errors.ShapeError, match=r"output 'b' has shape \(\d, 32\)"):
        fp16(judged, X, reference=narrow, batch_size=batch_size)
    assert fp16(judged, X, reference=narrow, outputs="a", batch_size=batch_size).ok


@pytest.mark.parametrize("batch_size", [None, 3])
def test_no_op_is_blamed_for_a_difference_from_the_reference_itself(batch_size):
    judge = {"reference": lambda x: np.tanh(x) * 1.05, "batch_size": batch_size}
    report = precision_report(lambda x: np.tanh(x), X, **judge)
    assert report.error == pytest.approx(0.05 / 1.05, rel=1e-4) and not report.culprits
    assert "at full precision too" in report.verdict and not report.find_fix().ok
    report = fp16(lambda x: norm(400 * x), X, reference=norm, batch_size=batch_size)
    assert report.culprits[0].op_type == "Pow" and report.find_fix().ok


def test_a_keyword_that_names_an_input_still_goes_to_the_function():
    def distance(x, reference, metric):
        return (x - reference) @ metric

    assert fp16(distance, X, reference=X[::-1], metric=W).metric == "l2"
    assert fp16(distance, X, X[::-1], W, metric="cosine").metric == "cosine"


def test_an_empty_cache_can_be_judged():
    past, new = np.zeros((1, 0, 4), np.float32), np.full((1, 3, 4), 300, np.float32)
    report = fp16(lambda a, b: (np.concatenate([a, b * b], axis=1), a), past, new)
    assert report.is_conclusive and report.culprits[0].op_type == "Mul"
