import dataclasses
import warnings
import zlib

import numpy as np
import pytest

import npujit
from npujit import nn
from npujit.errors import NpujitWarning
from npujit.lowering import pipeline
from npujit.lowering.options import CONV_ALGORITHMS
from tests.convolutions import EXACT, Case, assert_close, ran, select
from tests.support import normal

NAMED = [(direction, name) for direction, names in CONV_ALGORITHMS.items() for name in names[2:]]
EVERY = [*NAMED, *((direction, "normal") for direction in CONV_ALGORITHMS)]
SAME = ((1, 1), (1, 1))
ODD = Case((7, 18), padding=((1, 2), (0, 1)), groups=2)
EDGES = [
    Case((3, 3)),  # one output
    Case((1, 2), padding=((1, 1), (2, 0))),  # the kernel is larger than the input
    Case((2, 2), padding=((4, 0), (0, 5))),  # some windows meet only padding
    Case((6, 5), channels=1, filters=1, groups=19, padding=SAME),
    Case((5, 4), channels=1, filters=1, batch=1),
]


def check(direction, name, case, rng, dtype=np.float32, tolerance=1e-5):
    select(direction, name)
    arrays = case.arrays(rng, dtype)
    lowered = npujit.jit(case.function(direction), device="gpu", policy=EXACT).lower(*arrays)
    result = lowered.compile()(*arrays)
    assert result.dtype == dtype
    assert_close(result, case.reference(*arrays)[direction], tolerance)
    return lowered


@pytest.mark.parametrize(("direction", "name"), NAMED)
def test_an_algorithm_runs_and_agrees_with_the_reference(direction, name, rng):
    assert ran(check(direction, name, ODD, rng)) == {name}


@pytest.mark.parametrize("direction", CONV_ALGORITHMS)
@pytest.mark.parametrize("seed", range(6))
def test_normal_on_random_shapes(direction, seed):
    rng = np.random.default_rng(seed)
    check(direction, "normal", Case.random(rng), rng)


@pytest.mark.slow
@pytest.mark.parametrize(("direction", "name"), EVERY)
def test_random_shapes_and_edges(direction, name):
    rng = np.random.default_rng(zlib.crc32(f"{direction} {name}".encode()))
    cases = [Case.random(rng, for_winograd="winograd" in name) for _ in range(3)]
    for case in [*cases, *EDGES]:
        check(direction, name, case, rng)


@pytest.mark.slow
@pytest.mark.parametrize(("direction", "name"), EVERY)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float64, 1e-13)])
def test_other_floats(direction, name, dtype, tolerance, rng):
    check(direction, name, Case((4, 6), padding=SAME), rng, dtype, tolerance)


@pytest.mark.parametrize(("direction", "name"), EVERY)
def test_an_empty_batch(direction, name, rng):
    check(direction, name, Case((5, 5), batch=0), rng)


@pytest.mark.parametrize(("direction", "name"), EVERY)
def test_operands_are_rounded_before_they_are_transformed(direction, name, rng):
    def to_tf32(x):
        return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)

    select(direction, name)
    arrays = ODD.arrays(rng)
    result = npujit.jit(ODD.function(direction), device="gpu")(*arrays)
    assert_close(result, ODD.reference(*map(to_tf32, arrays))[direction])


@pytest.mark.parametrize("direction", CONV_ALGORITHMS)
def test_hf32_rounds_both_operands_by_default(direction, rng):
    def to_hf32(x):
        return ((x.view(np.uint32) + 0x800) & 0xFFFFF000).view(np.float32)

    case = Case((20, 20), channels=32, filters=32, padding=SAME)
    arrays = case.arrays(rng)
    result = npujit.jit(case.function(direction))(*arrays)
    assert_close(result, case.reference(*map(to_hf32, arrays))[direction])


@pytest.mark.parametrize("kernel", [1, 3])
def test_force_fp16_rounds_the_operands_and_the_result(kernel, rng):
    case = Case((10, 10), (kernel, kernel), channels=32, filters=32)
    x, w, dy = case.arrays(rng)
    result = np.asarray(npujit.jit(lambda x: case.conv(x, w), policy="force_fp16")(x))
    want = case.reference(x.astype(np.float16), w.astype(np.float16), dy)["fprop"]
    assert np.mean(result == want.astype(np.float16)) > 0.99  # the rest lie next to a tie


@pytest.mark.parametrize("name", ["normal", "direct", "fft", "winograd", "winograd_nonfused"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float32, 1e-5)])
def test_constant_filters(name, dtype, tolerance, rng):
    select("fprop", name)
    case = Case((4, 6), channels=19, filters=35, padding=SAME)
    x, w, dy = case.arrays(rng, dtype)
    result = npujit.jit(lambda x: case.conv(x, w), device="gpu", policy=EXACT)(x)
    assert_close(result, case.reference(x, w, dy)["fprop"], tolerance)


@pytest.mark.parametrize(
    "case",
    [
        Case((31, 37), channels=33, filters=40, padding=SAME),
        Case((3, 301), channels=40, filters=33),
        Case((56, 56), channels=3, filters=64, kernel=(7, 7), stride=(2, 2), padding=((3, 3),) * 2),
        Case((14, 14), channels=300, filters=70, kernel=(1, 1)),
        Case((15, 14), channels=70, filters=40, kernel=(1, 1), stride=(2, 2)),
        Case((16, 16), channels=3, filters=24, kernel=(4, 4), stride=(4, 4)),
        Case((19, 20), channels=1, filters=1, groups=70, stride=(2, 1), padding=SAME),
        Case((50, 52), channels=1, filters=1, groups=3, stride=(2, 2), padding=SAME),
        Case((9, 8), channels=4, filters=4, groups=8, padding=SAME),
        Case((1, 203), (1, 50), channels=1, stride=(1, 16), padding=((0, 0), (25, 3))),
        Case((11, 14), (2, 1), stride=(5, 4), dilation=(2, 1), padding=SAME),
    ],
)
@pytest.mark.parametrize("direction", CONV_ALGORITHMS)
def test_normal_on_layers_of_real_networks(case, direction, rng):
    check(direction, "normal", case, rng)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [(3, 3), (1, 1), (2, 3)])
def test_each_cpu(kernel, each_cpu, rng):
    case = Case((18, 22), kernel, channels=35, filters=67)
    x, w, dy = case.arrays(rng)
    result = npujit.jit(lambda x: case.conv(x, w), policy=EXACT)(x)
    assert_close(result, case.reference(x, w, dy)["fprop"])


@pytest.mark.parametrize(("channels", "groups", "kernel"), [(16, 1, 1), (1, 16, 3)])
def test_a_light_layer_converts_no_layout(channels, groups, kernel, rng):
    case = Case((12, 12), (kernel, kernel), channels, channels, groups=groups)
    assert len(check("fprop", "normal", case, rng).kernels) == 1


def test_fused_winograd_keeps_its_tiles_out_of_memory(rng):
    case = Case((40, 40), channels=32, filters=32, padding=SAME)
    fused, nonfused = (
        check("fprop", name, case, rng) for name in ("winograd", "winograd_nonfused")
    )
    assert "gemm" not in {kernel.template for kernel in fused.kernels}
    assert "gemm" in {kernel.template for kernel in nonfused.kernels}


@pytest.mark.slow
def test_winograd_on_a_large_wide_layer_stores_no_transformed_input(rng):
    x, w = normal(rng, 1, 512, 48, 50), normal(rng, 500, 512, 3, 3)
    lowered = npujit.jit(lambda x: nn.conv2d(x, w), policy=EXACT).lower(x)
    assert ran(lowered) == {"winograd"}
    assert max(output.size for kernel in lowered.kernels for output in kernel.outputs) < 2 * x.size
    assert_close(lowered.compile()(x), np.asarray(nn.conv2d(x.astype(float), w)))


@pytest.mark.parametrize("direction", CONV_ALGORITHMS)
def test_no_two_algorithms_have_the_same_code(direction, rng):
    names, texts = CONV_ALGORITHMS[direction][2:], set()
    for name in names:
        select(direction, name)
        lowered = npujit.jit(ODD.function(direction), device="gpu").lower(*ODD.arrays(rng))
        texts.add(lowered.as_text("loops"))
    assert len(texts) == len(names)


@pytest.mark.parametrize("name", ["normal", "implicit_gemm", "precomp_gemm", "gemm", "direct"])
def test_only_gemm_stores_the_im2col_matrix(name, rng):
    case = Case((20, 20), (5, 5), channels=8, filters=8)
    kernels = check("fprop", name, case, rng).kernels
    largest = max(output.size for kernel in kernels for output in kernel.outputs)
    assert (largest >= 2 * 16 * 16 * 25 * 8) == (name == "gemm")
    assert any(kernel.template == "gemm" for kernel in kernels) == (name != "direct")


@pytest.mark.parametrize("direction", CONV_ALGORITHMS)
def test_performance_times_the_candidates_once_a_shape(direction, rng, monkeypatch):
    timed, seconds = [], pipeline._seconds
    monkeypatch.setattr(pipeline, "_seconds", lambda *args: timed.append(1) or seconds(*args))
    case = Case((4, 3), (2, 2), channels=4, filters=7)
    (winner,) = ran(check(direction, "performance", case, rng))
    count = len(timed)
    assert count >= 4
    assert ran(check(direction, "performance", case, rng)) == {winner}
    assert len(timed) == count


@pytest.mark.parametrize("direction", CONV_ALGORITHMS)
@pytest.mark.parametrize(
    ("change", "lack"),
    [
        ({"kernel": (5, 5)}, "3x3"),
        ({"stride": (2, 1)}, "stride"),
        ({"dilation": (1, 2)}, "dilation"),
    ],
)
def test_an_algorithm_that_does_not_apply_warns_once(direction, change, lack, rng):
    case = dataclasses.replace(Case((7, 7)), **change)
    with pytest.warns(NpujitWarning, match=f"winograd_nonfused.*{lack}"):
        assert "winograd_nonfused" not in ran(check(direction, "winograd_nonfused", case, rng))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        npujit.jit(case.function(direction), device="gpu").lower(*case.arrays(rng))


def test_an_algorithm_that_needs_too_much_memory_is_not_used():
    select("fprop", "fft")
    x, w = np.zeros((1, 256, 128, 128), np.float32), np.zeros((256, 256, 3, 3), np.float32)
    with pytest.warns(NpujitWarning, match="workspace"):
        assert ran(npujit.jit(nn.conv2d, device="gpu").lower(x, w)) == {"winograd"}


@pytest.mark.parametrize("device", ["ascend", "cpu"])
def test_other_devices_choose_for_themselves(device, rng):
    select("fprop", "fft")
    lowered = npujit.jit(nn.conv2d, device=device).lower(
        normal(rng, 1, 2, 5, 5), normal(rng, 4, 2, 3, 3)
    )
    assert ran(lowered) == {"implicit_gemm"}


def test_a_new_choice_compiles_anew(rng):
    function, arrays = npujit.jit(ODD.conv, device="gpu"), ODD.arrays(rng)[:2]
    for name in ("gemm", "direct", "gemm"):
        select("fprop", name)
        function(*arrays)
        assert ran(function.lower(*arrays)) == {name}


@pytest.mark.parametrize(
    ("direction", "name"),
    [
        ("fprop", "algo_0"),
        ("dgrad", "direct"),
        ("wgrad", "winograd"),
        ("fprop", None),
        ("fprop", []),
    ],
)
def test_an_unknown_name_lists_the_right_ones(direction, name):
    with pytest.raises(ValueError, match=", ".join(CONV_ALGORITHMS[direction])):
        select(direction, name)
