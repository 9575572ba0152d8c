import math

import numpy as np
import pytest

import npujit
from npujit import Policy, errors, lax, nn, precision_report
from npujit.analysis.precision import native
from npujit.lowering.ir import interpreter
from tests.analysis.precision import cases
from tests.analysis.precision.cases import MASK, W, X, error_of, normal


def fp16(function, *args, **kwargs):
    return precision_report(function, *args, policy="force_fp16", **kwargs)


def names(rows):
    return [row.name for row in rows]


def test_each_figure_is_what_numpy_gives():
    x = normal(40_001, scale=3)  # over two blocks
    x[:3] = -30
    (first, second) = (report := fp16(lambda x: np.exp(np.minimum(x, 9)), x)).ops

    def half(values):
        return values.astype(np.float16).astype(np.float64)

    exact = np.exp(np.minimum(x, 9).astype(np.float64))
    found = half(np.exp(half(np.minimum(x, 9))))
    error = np.linalg.norm(found - exact) / np.linalg.norm(exact)
    assert report.ok and report.culprits == () and report.verdict.startswith("Passes")
    assert report.error == second.accumulated_error == pytest.approx(error, rel=1e-2)
    assert 1 - second.cosine == pytest.approx(
        1 - found @ exact / np.linalg.norm(found) / np.linalg.norm(exact), rel=1e-2
    )
    assert second.max_abs_error == pytest.approx(np.abs(found - exact).max(), rel=1e-2)
    assert second.largest == pytest.approx(math.exp(9))
    assert second.headroom == pytest.approx(65504 / math.exp(9))
    assert (second.overflows, second.nans, second.flushes) == (0, 0, np.sum(found == 0))
    assert (first.op_type, first.operand_format, first.reason) == (
        "Minimum",
        "float16",
        "force_fp16",
    )
    assert "test_report.py:" in first.source


def test_own_error_leaves_out_what_came_before():
    report = fp16(lambda x: ((x + 1000) - 1000) * 3, X)
    last = report.ops[-1]
    assert last.own_error < 1e-3 and last.accumulated_error == report.error > 0.1
    assert [(op.name, op.followers) for op in report.culprits] == [("Add_1", ("Sub_1",))]


def test_a_harmless_overflow_is_not_blamed():
    report = fp16(cases.harmless_then_norm, X)
    assert next(op.name for op in report.ops if op.overflows) == "gelu/Pow_1"
    assert names(report.culprits) == ["norm/Pow_1"]
    error = error_of(cases.harmless_then_norm, X, policy="force_fp16")
    assert (report.error, report.outputs[0].overall_error) == (math.inf, pytest.approx(error))
    assert "all zeros" in report.verdict and "norm/Pow_1 (Pow)" in report.verdict
    assert "no harm by itself: gelu/Pow_1" in str(report)


@pytest.mark.parametrize("overflow", ["inf_nan", "saturate"])
@pytest.mark.parametrize(
    ("function", "culprit"), [(cases.residual, "Add_3"), (cases.large_product, "MatMul_1")]
)
def test_a_result_that_overflows_is_blamed_and_its_readers_are_not(function, culprit, overflow):
    policy = Policy("force_fp16", overflow=overflow)
    report = precision_report(function, X, policy=policy, tolerance=1e-3)
    assert names(report.culprits) == [culprit]
    assert report.culprits[0].overflows and report.culprits[0].headroom < 1
    assert "its result reaches" in report.verdict


@pytest.mark.parametrize("mode", ["force_fp16", "allow_mix_precision_bf16"])
def test_a_constant_that_the_format_cannot_hold_is_named(mode):
    def function(x, mask):
        return cases.masked(x, mask @ np.eye(32, dtype=np.float32))

    report = precision_report(function, X, MASK[None], policy=mode)
    culprit = report.culprits[0]
    assert (report.error, culprit.op_type, culprit.nans) == (math.inf, "Mul", 30)
    assert [each.value for each in culprit.unholdable] == [np.finfo(np.float32).min]
    assert report.outputs[0].max_abs_error == math.inf
    assert "NaN" in report.verdict and "-3.4e+38" in report.verdict


def test_a_constant_that_becomes_zero_is_named():
    report = fp16(lambda x: 1 / np.sqrt(x + 1e-12), np.float32([0, 1]))
    assert "1e-12 is zero in float16" in report.verdict


def test_independent_culprits_are_ranked_by_effect():
    def function(x):
        return 0.1 * cases.norm(400 * x) + cases.norm(500 * x[::-1])

    culprits = fp16(function, X).culprits
    assert names(culprits) == ["Pow_2", "Pow_1"]
    assert [op.effect for op in culprits] == pytest.approx([1, 0.1], rel=0.05)


def test_errors_that_only_add_up_are_said_to():
    def function(x):
        return sum(np.tanh(x * (1 + number / 7)) for number in range(4))

    tolerance = 0.9 * error_of(function, X, policy="force_fp16")
    report = fp16(function, X, tolerance=tolerance)
    assert not report.ok and "add up" in report.verdict and report.culprits


def test_ops_in_loops_and_branches_are_measured_over_all_steps():
    def function(x):
        def step(total, row):
            grown = lax.cond(row[0] > -9, lambda: cases.norm(row * 400), lambda: np.sin(row))
            return total + grown, total

        total, history = lax.scan(step, np.zeros(32, np.float32), x, reverse=True)
        return {"total": total, "history": history}

    report = fp16(function, X)
    (culprit,) = report.culprits
    assert culprit.op_type == "Pow" and "Sin" not in [op.op_type for op in report.ops]
    assert culprit.overflows == np.sum(np.square(X * 400) >= 65520)
    overall = max(output.overall_error for output in report.outputs)
    assert culprit.effect == pytest.approx(overall, rel=1e-2)


def test_a_loop_that_never_ends_in_float16_is_given_up():
    report = fp16(
        lambda x: lax.while_loop(lambda y: y < 2060, lambda y: y + 1, x), np.float32(2040)
    )
    assert not report.ok and "loop does not end" in report.verdict
    assert names(report.culprits) == ["Add_1"] and report.find_fix().ok


def test_an_index_that_goes_astray_is_a_failure():
    report = fp16(lambda x, at: x[(at * 1.5).astype(np.int32)], normal(4096), np.float32([2730.5]))
    assert not report.ok and "out of bounds" in report.verdict and report.culprits


def test_a_gradient_is_reported_on():
    gradient = npujit.grad(lambda x: np.sum(np.tanh(x @ W)) * 1e-7)
    report = fp16(gradient, X)
    assert not report.ok and report.culprits and any(op.flushes for op in report.ops)


@pytest.mark.parametrize("mode", ["force_fp32", "force_fp16", "allow_mix_precision_bf16"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_op_by_op_agrees_with_the_whole_program(mode, dtype):
    def function(x):
        w = W.astype(dtype).astype(x.dtype)
        return np.tanh(nn.gelu(x @ w).T * 3 + 1).reshape(-1).astype(np.float32)

    x = X.astype(dtype)
    found = np.asarray(npujit.jit(function, policy=mode)(x), np.float64)
    wanted = np.asarray(npujit.jit(function, device="cpu")(x.astype(np.float32)), np.float64)
    report = precision_report(function, x, policy=mode)
    assert report.error == pytest.approx(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))
    assert report.ops[-1].accumulated_error == pytest.approx(report.error, rel=1e-3)
    assert any("16 bits" in note for note in report.notes) == (dtype == np.float16)


def test_the_policy_wins_over_the_functions_own_and_none_leaves_that():
    jitted = npujit.jit(cases.large_product, policy="force_fp16")
    assert precision_report(jitted, X, policy="origin").error == 0
    assert not precision_report(jitted, x=X, policy=None).ok
    model = npujit.export(cases.large_product, X, policy="origin")
    assert names(fp16(model, X).culprits) == ["MatMul_1"]


def test_tf32_on_the_gpu():
    function = npujit.jit(np.matmul, device="gpu")
    report = precision_report(function, X, W, policy=Policy(matmul_allow_tf32=True), tolerance=1e-5)
    assert [op.operand_format for op in report.culprits] == ["tf32"]


@pytest.mark.parametrize(
    ("function", "args", "statement"),
    [
        (np.log, [X], "reference itself is not finite"),
        (np.tanh, [X[:0]], "input is empty"),
        (lambda x, w: np.sum(x @ w) + 1, [X[:0], W], "input is empty"),
        (lambda x: None, [X], "no output"),
        (lambda x: x @ x, [np.arange(4)], "no floating-point op"),
        (np.tanh, [np.float64(X)], "float64"),
        (npujit.jit(np.tanh, device="cpu"), [X], "no policy applies"),
    ],
)
def test_what_cannot_be_judged_does_not_pass(function, args, statement):
    report = fp16(function, *args)
    assert not report.ok and not report.is_conclusive and report.find_fix() is None
    assert statement in report.verdict and statement in report._repr_html_().replace("&quot;", '"')
    with pytest.raises(errors.NpujitError, match=statement):
        npujit.find_policy(function, *args)


@pytest.mark.parametrize("tolerance", [-1, math.nan, math.inf, "1e-2", None])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(ValueError, match="tolerance must be"):
        fp16(np.tanh, X, tolerance=tolerance)


def test_a_path_is_not_taken_for_a_model():
    with pytest.raises(TypeError, match=r"npujit\.load"):
        fp16("model.onnx", X)


def test_nothing_comes_from_the_interpreter(monkeypatch):
    apply = interpreter.apply

    def constants_only(op, operands, attrs):
        assert all(np.size(x) != X.size for x in operands)
        return apply(op, operands, attrs)

    monkeypatch.setattr(interpreter, "apply", constants_only)
    assert fp16(cases.residual, X).culprits


def test_memory_does_not_grow_with_the_number_of_ops(monkeypatch):
    def cost(count):
        def chain(x):
            for _ in range(count):
                x = np.sin(x)
            return x

        monkeypatch.setattr(native, "_memory", memory := native.Memory("The host", 2**32))
        assert len(fp16(chain, normal(256, 256)).ops) == count
        return memory.stats()["peak_bytes_in_use"]

    assert 0 < cost(60) == cost(6)


@pytest.mark.parametrize("finish", [np.negative, np.sum])
@pytest.mark.parametrize("batch_size", [None, 1, 2])
def test_a_count_that_16_bits_change_cannot_be_judged(finish, batch_size):
    def function(x):
        return finish(x[x + 2048 > 2048])

    x = np.float16([[4, 8, -4], [0.5, 4, 8]])  # In float16, 2048.5 is 2048.
    report = fp16(function, x, batch_size=batch_size)
    assert not report.is_conclusive
    assert "changes a size that depends on data" in report.verdict
    assert fp16(function, x[:1]).ok


def test_casts_are_not_ops_written_in_16_bits():
    report = fp16(lambda x: (x.astype(np.float32) * 2).astype(np.float16), X.astype(np.float16))
    assert not any("16 bits" in note for note in report.notes)


def test_a_refusal_names_the_format_that_no_policy_narrows():
    policy = Policy("force_fp16", soc_version="Ascend950PR_9579")
    report = precision_report(np.square, X.astype(npujit.numpy.float8_e5m2), policy=policy)
    assert "every op computes in float8_e5m2," in report.verdict
