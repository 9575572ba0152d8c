"""Public models under force_fp16, on "The quick brown fox jumps over the lazy dog."."""

import math

import numpy as np
import pytest

import npujit
from npujit import precision_report
from tools.onnx_models import model_path

pytestmark = pytest.mark.slow

TOKENS = {
    "t5-small": [37, 1704, 4216, 3, 20400, 4418, 7, 147, 8, 19743, 1782, 5, 1],
    "minilm": [101, 1996, 4248, 2829, 4419, 14523, 2058, 1996, 13971, 3899, 1012, 102],
    "distilgpt2-legacy": [464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290, 13],
}


def model_and_inputs(name):
    model, ids = npujit.load(model_path(name)), np.array([TOKENS[name]])
    return model, [ids, np.ones_like(ids), np.zeros_like(ids)][: len(model.inputs)]


def failing_report(name, toolchain="none"):
    """Also checks the fix, by loading the model with it."""
    model, inputs = model_and_inputs(name)
    policy = npujit.Policy("force_fp16", toolchain=toolchain)
    report = precision_report(model, *inputs, policy=policy)
    fix = report.find_fix()
    assert not report.ok and fix.ok and fix.narrow_flops >= 0.9
    assert len(fix.kept) < len(report.ops) / 5

    found = np.asarray(npujit.load(model_path(name), policy=fix.policy)(*inputs)[0])
    wanted = np.asarray(model(*inputs)[0])
    assert np.linalg.norm(found - wanted) <= 1e-2 * np.linalg.norm(wanted)
    return report


def test_t5_gives_zeros_because_of_a_norms_pow():
    report = failing_report("t5-small", toolchain=None)
    assert report.toolchain == "atc" and any("RMSNorm" in each for each in report.assumptions)
    assert report.outputs[0].is_all_zeros and report.error == math.inf
    assert report.culprits[0].op_type == "Pow" and "layer_norm" in report.culprits[0].source


@pytest.mark.parametrize(("name", "error"), [("minilm", 0.0024), ("distilgpt2-legacy", 0.0004)])
def test_atc_mends_what_fails_as_it_is_written(name, error):
    model, inputs = model_and_inputs(name)
    report = precision_report(model, *inputs, policy="force_fp16")
    assert report.ok and report.error == pytest.approx(error, rel=0.25)


def test_as_written_minilm_gives_nan_because_of_the_masks_constant():
    report = failing_report("minilm")
    (culprit,) = report.culprits
    assert report.error == math.inf and report.outputs[0].nans
    assert (culprit.name, culprit.unholdable[0].value) == ("/Mul", np.finfo(np.float32).min)


def test_as_written_distilgpt2_fails_in_a_layer_norm_and_not_in_the_gelu_that_overflows():
    report = failing_report("distilgpt2-legacy")
    assert "/mlp/" in next(op.name for op in report.ops if op.overflows)
    assert all(op.op_type == "Pow" and "/ln_" in op.name for op in report.culprits)
    assert report.culprits and 0.1 < report.error < 0.3


def test_resnet_passes(rng):
    image = rng.standard_normal((1, 3, 224, 224), np.float32)
    report = precision_report(npujit.load(model_path("resnet-50")), image, policy="force_fp16")
    assert report.ok and report.culprits == () and 1e-4 < report.error < 5e-3
