import numpy as np
import pytest

import npujit
import npujit.numpy as xp
from npujit import lax, nn
from npujit.analysis.check import roofline
from npujit.runtime.base import chips
from tests.analysis.check.models import check, typed
from tools import fit_chip_speed
from tools.chip_speed import published


def ratio(time):
    result = npujit.check(time.function, *time.args, policy=time.policy)
    assert result.problems == (), time.label
    return result.estimated_ms * 1e3 / time.microseconds


@pytest.mark.parametrize(
    ("function", "args", "bound"),
    [
        (xp.matmul, [typed("float16", 4096, 4096)] * 2, "cube"),
        (xp.matmul, [typed("float16", 1, 8192), typed("float16", 8192, 8192)], "memory"),
        (nn.softmax, [typed("float16", 4096, 4096)], "vector"),
        (xp.add, [typed("float16", 4096, 4096)] * 2, "memory"),
        (xp.add, [typed("float16", 4)] * 2, "launch"),
        (xp.add, [typed("float64", 4)] * 2, "ai_cpu"),
    ],
)
def test_each_op_says_what_bounds_it(function, args, bound):
    result = check(function, *args, chip="910B2")
    assert [op.bound for op in result.ops] == [bound]
    assert result.estimated_ms == result.ops[0].estimated_ms


def test_narrower_formats_and_larger_chips_are_faster():
    def milliseconds(chip="910B3", **fields):
        policy = npujit.Policy(soc_version=f"Ascend{chip}", **fields)
        return npujit.check(
            xp.matmul, *[typed("float32", 4096, 4096)] * 2, policy=policy
        ).estimated_ms

    in_float16 = milliseconds(precision_mode="force_fp16")
    assert milliseconds() > 1.5 * milliseconds(matmul_allow_hf32=True) > 2.5 * in_float16
    assert milliseconds("310P3", precision_mode="force_fp16") > 3 * in_float16


def test_elementwise_ops_and_a_transposed_factor_join_the_product():
    result = check(lambda x, w: nn.relu(x @ w.T + 1), typed("float16"), typed("float16"))
    assert [(op.op_type, len(op.fused)) for op in result.ops] == [("MatMul", 2)]


def test_convolutions_change_the_layout_only_at_their_ends():
    w = np.ones((16, 16, 3, 3), np.float16)
    result = check(
        lambda x: nn.conv2d(nn.max_pool2d(nn.conv2d(x, w), 2), w), typed("float16", 1, 16, 32, 32)
    )
    types = [op.op_type for op in result.ops]
    assert types == ["TransData", "Conv2D", "MaxPool", "Conv2D", "TransData"]


def test_a_loop_takes_the_time_of_all_its_steps():
    def milliseconds(steps):
        def scanned(x):
            return lax.scan(lambda carry, _: (carry @ carry, None), x, length=steps)[0]

        return check(scanned, typed("float16", 512, 512)).estimated_ms

    assert milliseconds(100) == pytest.approx(10 * milliseconds(10), rel=0.05)
    unknown = check(lambda x: lax.while_loop(lambda c: c.sum() < 9, xp.exp, x), typed("float16"))
    assert "takes one step" in unknown.assumptions[0]


def test_a_lookup_reads_only_its_rows():
    lookup = check(lambda w, i: w[i], typed("float16", 2**20, 1024), typed("int64", 8))
    assert lookup.ops[0].bound == "launch"


@pytest.mark.parametrize("chip", chips.ASCEND_CHIPS.values(), ids=chips.ASCEND_CHIPS)
def test_every_chip_has_an_estimate_and_says_what_it_borrows(chip):
    result = npujit.check(xp.exp, typed("float16"), policy=npujit.Policy(soc_version=chip.name))
    assert result.range_ms[0] < result.estimated_ms < result.range_ms[1]
    is_known = chips.hardware_of(chip).name == chip.name and chip.family in roofline.FITS
    assert (result.assumptions == ()) == is_known


def test_published_kernels_are_within_the_range():
    ratios = np.array([*map(ratio, published.kernels())])
    assert np.mean((ratios > 0.5) & (ratios < 2)) >= 0.95


@pytest.mark.slow
def test_published_models_are_within_the_range():
    """Each model is tried on each chip at its smallest and its largest batch."""
    times = {}
    for time in published.models():
        times.setdefault((time.label.partition(",")[0], time.policy.soc_version), []).append(time)
    ends = [
        time for each in times.values() for time in {0: each[0], len(each) - 1: each[-1]}.values()
    ]
    assert [time.label for time in ends if not 0.5 < ratio(time) < 2] == []


@pytest.mark.slow
def test_the_script_reproduces_the_constants():
    fit = fit_chip_speed.fitted([*map(fit_chip_speed.sample_of, published.kernels())])
    assert fit == pytest.approx(roofline.FITS["910B"], rel=0.15)
