"""A report judges the graph that ATC builds against the model as it is written."""

import json
import math
from xml.etree import ElementTree

import numpy as np
import onnx.parser
import pytest

import npujit
from npujit import Policy, find_policy, precision_report

NORM = """(float[n, 4] x) => (float[n, 4] y)
    <float two = {2}, float eps = {1e-5}, float[4] g = {1, 2, 1, 1}, float[4] b = {0, 1, 0, 0}> {
    [abs] a = Abs(x)  [mean] m = ReduceMean<axes = [-1]>(a)  [sub] d = Sub(a, m)
    [pow] p = Pow(d, two)  [var] v = ReduceMean<axes = [-1]>(p)  [eps] e = Add(v, eps)
    [sqrt] s = Sqrt(e)  [div] n = Div(d, s)  [scale] k = Mul(n, g)  [shift] y = Add(k, b) }"""
MEMBERS = ("mean", "sub", "pow", "var", "eps", "sqrt", "div", "scale", "shift")
MASKED = """(float[1, 3] x, float[1, 3] mask) => (float[1, 3] y) <float low = {-3.4e38}> {
    [bias] bias = Mul(mask, low)  [add] scores = Add(x, bias)  [softmax] y = Softmax(scores) }"""
UNNAMED_RMS = """(float[1, 4] x) => (float[1, 4] y) {
    r = Relu(x)  a = Abs(r)  p = Mul(a, a)  v = ReduceMean(p)  s = Sqrt(v)  y = Div(x, s) }"""
GELU = """(float[n] x) => (float[n] y)
    <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    [div] a = Div(x, root)  [erf] e = Erf(a)  [add] g = Add(e, one)
    [mul] m = Mul(x, g)  [half] y = Mul(m, half) }"""
LARGE_SQUARE = np.float32([[400, 1, 2, 3]])


def load(graph, **options):
    text = f'<ir_version: 9, opset_import: ["": 13]> g {graph}'
    return npujit.load(onnx.parser.parse_model(text), **options)


def test_one_model_is_judged_by_each_policys_own_toolchain_and_chip():
    model = load(NORM)
    fused = precision_report(model, LARGE_SQUARE, policy="force_fp16")
    assert fused.ok and (fused.chip, fused.toolchain) == ("Ascend910B3", "atc")
    assert "Ascend910B3" in fused.verdict and '"atc"' in fused.verdict

    policy = Policy("force_fp16", toolchain="none", soc_version="Ascend910B1")
    written = precision_report(model, LARGE_SQUARE, policy=policy)
    assert not written.ok and (written.chip, written.toolchain) == ("Ascend910B1", "none")
    assert written.culprits[0].name == "pow" and not any(op.members for op in written.ops)
    assert written.assumptions == ()
    assert precision_report(model, LARGE_SQUARE, policy="origin").toolchain == "none"


def test_a_model_inside_a_function_is_still_atcs():
    model = load(NORM)
    report = precision_report(lambda x: model(x)[0] + 1, LARGE_SQUARE, policy="force_fp16")
    assert report.ok and report.toolchain == "atc"


def test_every_form_says_which_ops_were_fused_and_what_is_assumed(tmp_path):
    report = precision_report(load(NORM), LARGE_SQUARE, policy="force_fp16")
    _, norm = report.ops
    assert (norm.name, norm.op_type, norm.fused_name) == ("shift", "LayerNorm", "shift/LayerNorm")
    assert norm.members == MEMBERS and norm.fused_by == ("LayerNormONNXFusionPass",)
    assert "LayerNorm from ReduceMean, Sub, Pow, ReduceMean, Add, Sqrt, Div" in str(report)
    assert ", ".join(MEMBERS) in report.as_text(every_op=True)

    (assumed,) = [each for each in report.assumptions if "fuses LayerNorm" in each]
    assert assumed.endswith("This bears on shift.")
    assert assumed in " ".join(str(report).split())
    report.to_html(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert assumed in page and ", ".join(MEMBERS) in page
    fields = json.loads(json.dumps(report.to_dict()))
    assert assumed in fields["assumptions"] and fields["toolchain"] == "atc"
    assert fields["ops"][1]["members"] == list(MEMBERS)


def test_the_graph_and_its_picture_say_so_too():
    lowered = load(NORM, policy="force_fp16").lower(LARGE_SQUARE)
    members = {data["op_type"]: data["members"] for _, data in lowered.graph.nodes(data=True)}
    assert members["LayerNorm"] == MEMBERS and members["Cast"] == members["Abs"] == ()
    text = " ".join(ElementTree.fromstring(lowered._repr_svg_()).itertext())
    assert "fused from 9 ops" in text and "fused from pow (Pow)" in text
    assert "toolchain atc" in text


def test_a_clipped_constant_is_not_said_to_overflow():
    inputs = np.float32([[1, 2, 3]]), np.float32([[0, 0, 1]])
    report = precision_report(load(MASKED), *inputs, policy="force_fp16")
    assert report.ok and "low (-3.4e+38) is clipped to float16's 65,504" in str(report)
    unclipped = Policy("force_fp16", is_weight_clip=False)
    report = precision_report(load(MASKED), *inputs, policy=unclipped)
    assert not report.ok and "low (-3.4e+38) overflows float16" in report.culprits[0].cause


def test_unnamed_nodes_go_by_atcs_names_and_the_fix_passes():
    x = np.float32([[600, 1, 2, 3]])
    report = precision_report(load(UNNAMED_RMS), x, policy="force_fp16")
    assert "Mul_2 (Mul, run as Square)" in report.verdict
    assert any("RMSNorm" in each and "ReduceMean_3" in each for each in report.assumptions)
    fix = report.find_fix()
    assert fix.kept == ("Mul_2", "ReduceMean_3", "Sqrt_4")
    (y,) = load(UNNAMED_RMS, policy=fix.policy)(x)
    np.testing.assert_allclose(y, x / np.sqrt(np.mean(x**2)), rtol=2e-3)


def test_a_variance_that_overflows_inside_the_kernel_is_blamed_on_the_kernel():
    x = np.float32([[4000, 1, 2, 3]])
    report = precision_report(load(NORM), x, policy="force_fp16")
    (culprit,) = report.culprits
    assert culprit.members == MEMBERS and "variance in float16" in culprit.cause
    assert report.find_fix().kept == MEMBERS and report.fix.ok


def test_the_tanh_form_is_judged_against_erf_and_mended_by_switching_its_pass_off():
    x = np.linspace(-4, -2, 50, dtype=np.float32)
    policy = Policy("force_fp16", keep_dtype=["erf"])
    report = precision_report(load(GELU), x, policy=policy, tolerance=1e-3)
    exact = np.float64([value * (1 + math.erf(value / 2**0.5)) / 2 for value in x])
    by_tanh = x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * np.float64(x) ** 3))) / 2
    error = np.linalg.norm(by_tanh - exact) / np.linalg.norm(exact)
    (culprit,) = report.culprits
    assert (report.error, culprit.own_error) == pytest.approx((error, error), rel=0.01)
    assert culprit.cause == "its kernel computes with the tanh form"

    fix = report.find_fix()
    assert fix.ok and fix.also_sets == ("fusion_switch_file",) and "fusion_switch_file" in str(fix)
    found = np.asarray(load(GELU, policy=fix.policy)(x)[0])
    assert np.linalg.norm(found - exact) <= 1e-3 * np.linalg.norm(exact)


def test_a_fix_lists_every_member_of_a_fused_op():
    x = np.float32([[70_000, 1, 2, 3]])
    policy = find_policy(load(NORM), x)
    assert policy.keep_dtype == ("abs", *MEMBERS)
    np.testing.assert_allclose(load(NORM, policy=policy)(x)[0], load(NORM)(x)[0], rtol=1e-5)


def test_a_saved_fix_is_judged_on_the_chip_that_it_was_found_for(tmp_path, monkeypatch):
    x = np.float32([[600, 1, 2, 3]])
    monkeypatch.setenv("NPUJIT_SOC", "Ascend310P3")
    find_policy(load(UNNAMED_RMS), x).save(tmp_path / "p.json")
    monkeypatch.delenv("NPUJIT_SOC")
    report = precision_report(load(UNNAMED_RMS), x, policy=Policy.load(tmp_path / "p.json"))
    assert report.ok and report.chip == "Ascend310P3"


def test_the_list_has_atcs_names_though_the_fix_was_found_without_atc(tmp_path):
    x = np.float32([[600, 1, 2, 3]])
    given = Policy("force_fp16", toolchain="none", keep_dtype=["Abs_1", "OpType::Div"])
    policy = find_policy(load(UNNAMED_RMS), x, policy=given)
    assert policy.keep_dtype == ("Abs_1", "OpType::Div", "Mul_1", "ReduceMean_1", "Sqrt_1")
    policy.save_keep_dtype(path := tmp_path / "keep.cfg")
    assert path.read_text().split() == [
        "Abs_1",
        "OpType::RealDiv",
        "Mul_2",
        "ReduceMean_3",
        "Sqrt_4",
    ]
    assert precision_report(load(UNNAMED_RMS), x, policy=Policy("force_fp16", keep_dtype=path)).ok


@pytest.mark.parametrize(("low", "is_assumed"), [(-1e5, True), (-1e4, False)])
def test_a_constant_that_the_models_own_cast_overflows_is_an_assumption(low, is_assumed):
    graph = f"""(float16[1, 2] x) => (float16[1, 2] y) <float[2] mask = {{0, {low}}}> {{
        bias = Cast<to = 10>(mask)  [add] scores = Add(x, bias)  y = Softmax(scores) }}"""
    report = precision_report(load(graph), np.float16([[1, 2]]), policy="force_fp16")
    assumed = [each for each in report.assumptions if "does not clip" in each]
    assert len(assumed) == is_assumed and all(each.endswith("on add.") for each in assumed)


def test_what_is_assumed_of_the_passes_is_said():
    policy = Policy("force_fp16", fusion_switch_file={"SoftmaxFusionPass": "on"})
    report = precision_report(load(UNNAMED_RMS), np.float32([[4, 1, 2, 3]]), policy=policy)
    assumed = " ".join(report.assumptions)
    assert "makes a Square runs on this chip" in assumed and "SoftmaxFusionPass" in assumed
