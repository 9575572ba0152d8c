import numpy as np
import pytest

import npujit
from npujit import nn
from npujit.errors import ArgumentError, UnsupportedError
from npujit.lowering.precision.modes import MODES
from npujit.runtime.base import chips
from npujit.tracing.bind import named_op
from tests.lowering.precision.support import (
    BF16,
    bf16,
    decisions,
    f32,
    formats,
    fp16,
    hf32,
    jitted,
    run,
    tf32,
)
from tests.support import normal, relative_error, run_python

ONE, THIRD = f32([1]), f32([1 / 3])


def same(x):
    return np.asarray(x, np.float32)


def matmul(a, b):
    return a @ b


def ratio(x):
    return np.exp(x) / np.exp(x)


@pytest.mark.parametrize(
    ("value", "policy", "wanted"),
    [
        (1 / 3, {}, np.float32(1 / 3)),
        (1 / 3, {"matmul_allow_hf32": True}, 0.3333740234375),
        (4097, {"matmul_allow_hf32": True}, 4098),
        (-4097, {"matmul_allow_hf32": True}, -4098),
        (1 / 3, {"matmul_allow_tf32": True}, np.float32(1 / 3)),
        (1 / 3, {"matmul_allow_tf32": True, "device": "gpu"}, 0.333251953125),
        (1024.5, {"matmul_allow_tf32": True, "device": "gpu"}, 1025),
        (4097, {"matmul_allow_hf32": True, "device": "gpu"}, 4097),
        (4097, {"mode": "force_fp16", "matmul_allow_tf32": True, "device": "cpu"}, 4097),
        (70000, {"mode": "force_fp32"}, np.inf),
        (70000, {"mode": "force_fp32", "overflow": "saturate"}, 65504),
    ],
)
def test_one_element_products(value, policy, wanted):
    assert run(matmul, f32([value]), ONE, **policy).item() == wanted
    assert run(lambda one: f32([value]) @ one, ONE, **policy).item() == wanted


def test_overflow_in_float16_is_nan_unless_it_saturates():
    assert np.isnan(run(ratio, f32(12), mode="force_fp16"))
    assert run(ratio, f32(12), mode="force_fp16", overflow="saturate") == 1
    assert run(ratio, f32(12)) == 1


@pytest.mark.parametrize(
    ("mode", "largest"), [("force_fp16", 65504), ("origin", np.finfo(np.float32).max)]
)
def test_saturation_gives_the_largest_value_for_overflow_and_zero_for_invalid(mode, largest):
    def function(x):
        return np.exp(x), -x / (x - x), np.sqrt(-x), nn.silu(x * 1e38)

    results = run(function, f32(100), mode=mode, overflow="saturate")
    np.testing.assert_array_equal(np.concatenate(results), f32(largest, -largest, 0, largest))


def test_casts_and_16_bit_arithmetic_saturate():
    def function(x, n, half):
        return x.astype(np.float16), n.astype(np.float16), half + half

    args = f32(-1e6), np.array([10**6]), np.array([60000], np.float16)
    results = run(function, *args, overflow="saturate")
    assert [result.item() for result in results] == [-65504, 65504, 65504]


def test_the_environment_chooses_the_default_overflow_mode(monkeypatch):
    def in_block(x):
        with npujit.precision(npujit.Policy("force_fp16")):
            return ratio(x)

    monkeypatch.setenv("INF_NAN_MODE_ENABLE", "0")
    assert run(ratio, f32(12), mode="force_fp16") == 1
    assert run(in_block, f32(12)) == 1
    assert np.isnan(run(ratio, f32(12), mode="force_fp16", overflow="inf_nan"))
    assert np.isinf(run(np.exp, f32(100), device="gpu"))
    monkeypatch.setenv("INF_NAN_MODE_ENABLE", "no")
    with pytest.raises(ArgumentError, match="INF_NAN_MODE_ENABLE"):
        run(ratio, f32(12))


# How MatMul rounds its operands and its result, then Add (grey), then Pow (black).
ROUNDINGS = {
    ("must_keep_origin_dtype", "origin"): (same, same, same, same),
    ("force_fp16", "fp16"): (fp16, fp16, fp16, fp16),
    ("force_fp32", "cube_fp16in_fp32out"): (fp16, same, same, same),
    ("allow_fp32_to_fp16",): (fp16, fp16, same, same),
    ("allow_fp32_to_bf16",): (bf16, bf16, same, same),
    ("allow_mix_precision", "allow_mix_precision_fp16", "mixed_float16"): (fp16, fp16, fp16, same),
    ("allow_mix_precision_bf16", "mixed_bfloat16"): (bf16, bf16, bf16, same),
}


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_rounds_where_the_chip_does(mode, rng):
    ((operand, product, add, power),) = (row for names, row in ROUNDINGS.items() if mode in names)
    x, w, b = normal(rng, 9, 1), normal(rng, 1, 20), normal(rng, 20)
    got = run(lambda x, b: (x @ w + b) ** 2, x, b, mode=mode)
    total = add(add(product(operand(x) @ operand(w))) + add(b))
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, power(total**2), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("mode", ["force_fp16", "allow_fp32_to_bf16"])
def test_sums_accumulate_in_float32(mode):
    ones = np.ones((2, 4096), np.float32)
    for result in run(lambda x: (x @ x.T, x.sum(axis=1)), ones, mode=mode):
        assert (result == 4096).all()


@pytest.mark.parametrize(
    ("mode", "dtype", "cube", "vector"),
    [
        ("origin", np.float16, "float16", "float16"),
        ("origin", BF16, "bfloat16", "bfloat16"),
        ("force_fp16", BF16, "float16", "float16"),
        ("allow_fp32_to_fp16", BF16, "bfloat16", "bfloat16"),
        ("force_fp32", np.float16, "float16", "float32"),
        ("force_fp32", BF16, "float16", "float32"),
        ("mixed_float16", BF16, "float16", "float16"),
        ("mixed_bfloat16", np.float16, "float16", "float16"),
    ],
)
def test_modes_on_16_bit_inputs(mode, dtype, cube, vector):
    function, x = lambda x: nn.relu(x @ x), np.eye(2).astype(dtype)
    assert formats(function, x, mode=mode) == {"MatMul_1": cube, "Relu_1": vector}
    result = run(function, x, mode=mode)
    assert result.dtype == dtype
    np.testing.assert_array_equal(result.astype(float), np.eye(2))


def test_force_fp32_keeps_float16_programs_wide_between_ops():
    x = np.array([[300, 1, 2]], np.float16)
    assert np.isnan(run(ratio, np.float16(12)))
    assert run(ratio, np.float16(12), mode="force_fp32") == 1
    wide = run(lambda x: np.sqrt(nn.relu(x * x).reshape(-1)), x, mode="force_fp32")
    np.testing.assert_array_equal(wide, x[0])


def test_a_cast_that_the_user_wrote_still_rounds():
    def function(x):
        return (x + 1).astype(np.float16).astype(np.float32)

    assert run(function, f32(2048), mode="force_fp32") == 2048


def test_a_named_op_rounds_once_and_a_spelled_out_one_after_each_op():
    def spelled_out(x):
        centred = x - x.mean(axis=-1, keepdims=True)
        return centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5)

    x = f32([322, -322])
    np.testing.assert_array_equal(run(nn.layer_norm, x, mode="force_fp16"), [[1, -1]])
    np.testing.assert_array_equal(run(spelled_out, x, mode="force_fp16"), [[0, 0]])


@pytest.mark.parametrize(
    ("policy", "operand", "bias", "result"),
    [
        ({"matmul_allow_hf32": True}, hf32, same, same),
        ({"matmul_allow_tf32": True, "device": "gpu"}, tf32, same, same),
        ({"mode": "force_fp32"}, fp16, same, same),
        ({"mode": "allow_fp32_to_fp16"}, fp16, fp16, fp16),
        ({"mode": "mixed_bfloat16"}, bf16, bf16, bf16),
    ],
)
def test_cube_formats_reach_products_inside_named_ops(policy, operand, bias, result, rng):
    def gemm(x, w, b):
        return named_op("Gemm", lambda x, w, b: (x * 3) @ w.T + b, x, w, b)

    x, w, b = normal(rng, 5, 1), normal(rng, 7, 1), normal(rng, 7)
    wanted = result(operand(bias(x) * 3) @ operand(w).T + bias(b))
    np.testing.assert_allclose(run(gemm, x, w, b, **policy), wanted, rtol=1e-6, atol=1e-7)
    assert decisions(gemm, x, w, b, **policy)["Gemm_1"].core == "AI_CORE"


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_attention_rounds_its_probabilities_for_the_second_product(dtype, rng):
    q, k, v = (fp16(normal(rng, 1, 1, 32, 16)) for _ in range(3))
    weights = np.exp(q @ k.mT / 4)
    weights /= weights.sum(-1, keepdims=True)
    got = run(nn.attention, *(x.astype(dtype) for x in (q, k, v)), mode="allow_fp32_to_fp16")
    assert np.mean(got == fp16(fp16(weights) @ v)) > 0.97 > 0.8 > np.mean(got == fp16(weights @ v))


def test_a_grey_op_follows_its_first_operand_that_is_not_a_constant(rng):
    def function(x, half, scale):
        y = x @ x
        return y + x, x + y, 2 * y, scale * y, np.exp(np.log(y)), half.astype(np.float32) - x

    x = normal(rng, 2, 2)
    assert formats(function, x, x.astype(np.float16), 2.0, mode="allow_mix_precision") == {
        "MatMul_1": "float16",
        "Add_1": "float16",
        "Add_2": "float32",
        "Mul_1": "float16",
        "Cast_1": "float64",
        "Mul_2": "float16",
        "Log_1": "float32",
        "Exp_1": "float32",
        "Cast_2": "float16",
        "Sub_1": "float16",
    }


def test_a_black_cast_hides_its_source_from_grey_ops():
    function, half = lambda x: np.exp(x.astype(np.float32)), np.array([12], np.float16)
    black = {"black-list": {"to-add": ["Cast"]}}
    assert np.isinf(run(function, half, mode="mixed_float16"))
    assert np.isfinite(run(function, half, mode="mixed_float16", modify_mixlist=black))


@pytest.mark.parametrize(
    ("chip", "power", "norm"),
    [
        ("Ascend910B1", "float32", "float16"),
        ("Ascend910A", "float32", "float32"),
        ("Ascend310P3", "float16", "float32"),
    ],
)
def test_each_chip_has_its_own_lists(chip, power, norm, device_with):
    def function(x):
        return (x @ x) ** 2, nn.rms_norm(x)

    found = formats(function, ONE, mode="allow_mix_precision", device=device_with(chip))
    assert found == {"MatMul_1": "float16", "Pow_1": power, "RmsNorm_1": norm}


@pytest.mark.parametrize("chip", chips.ASCEND_CHIPS)
def test_every_chip_runs_float16_with_its_own_overflow_mode(chip, device_with):
    result = run(lambda x: x @ x, f32([300]), mode="force_fp16", device=device_with(chip))
    saturates = chip.startswith(("Ascend310", "Ascend910A"))
    assert result.item() == (65504 if saturates else np.inf)


@pytest.mark.parametrize("chip", ["Ascend310P3", "Ascend910A"])
@pytest.mark.parametrize(
    ("function", "dtype", "policy", "message"),
    [
        (matmul, np.float32, {}, "MatMul_1.*no float32.*supports: float16.*allow_fp32_to_fp16"),
        (matmul, np.float32, {"matmul_allow_hf32": True}, "MatMul_1.*no float32"),
        (np.add, BF16, {}, "Add_1.*no bfloat16.*supports: float16, float32"),
        (lambda x, _: x.astype(BF16), np.float32, {}, "Cast_1.*no bfloat16"),
        (matmul, np.float32, {"mode": "allow_fp32_to_bf16"}, "MatMul_1.*no bfloat16.*float16"),
        (np.add, np.float32, {"mode": "mixed_bfloat16"}, "Add_1.*no bfloat16"),
        (np.add, np.float32, {"overflow": "inf_nan"}, "no overflow='inf_nan'.*saturate"),
    ],
)
def test_asking_a_chip_for_what_it_lacks(chip, function, dtype, policy, message, device_with):
    x = ONE.astype(dtype)
    with pytest.raises(UnsupportedError, match=message) as caught:
        run(function, x, x, device=device_with(chip), **policy)
    assert chip in str(caught.value)
    assert caught.value.source is not None


def test_bfloat16_falls_back_where_the_mode_allows_it(device_with):
    policy = {"mode": "allow_fp32_to_fp16", "device": device_with("Ascend310P3")}
    found = formats(lambda x: np.exp(x @ x), ONE.astype(BF16), **policy)
    assert found == {"MatMul_1": "float16", "Exp_1": "float32"}


def test_npujit_soc_selects_the_chip():
    code = """
        import numpy as np, npujit
        print(np.asarray(npujit.jit(np.exp, policy="force_fp16")(np.float32(12))))
    """
    result = run_python(code, NPUJIT_SOC="Ascend310P3", INF_NAN_MODE_ENABLE="1")
    assert result.stdout.strip() == "65504.0"


def test_integers_and_float64_are_never_narrowed():
    def function(n, x, y, scale):
        return n * n, x @ x, y * (1 - scale)

    args = np.array([4097]), np.array([[4097.0]]), f32(1), 0.5
    n, x, _ = run(function, *args, mode="force_fp16", overflow="saturate")
    assert n.item() == x.item() == 4097**2
    cores = {name: p.core for name, p in decisions(function, *args, mode="force_fp16").items()}
    assert {name for name in cores if cores[name] == "AI_CPU"} == {"MatMul_1", "MatMul_1:MatMul"}


def test_constants_fold_at_full_precision_and_round_where_they_are_used():
    big = npujit.numpy.asarray(f32(1e6))
    assert run(lambda x: x + npujit.numpy.sqrt(big * big) / 1e3, f32(0), mode="force_fp16") == 1e3
    assert np.isnan(run(lambda mask: (1 - mask) * -3.4028e38, f32(1), mode="force_fp16"))
    assert run(lambda x, scale: x * scale, f32(1), 1 / 3, mode="force_fp16") == fp16(1 / 3)


def test_which_policy_wins():
    def function(x):
        with npujit.precision("allow_fp32_to_bf16"):
            inner = x @ ONE
        return x @ ONE, inner

    def results(**options):
        return [np.asarray(y).item() for y in npujit.jit(function, **options)(THIRD)]

    inner = bf16(1 / 3)
    npujit.device_context.ascend.op_precision.matmul_allow_hf32(True)
    assert results() == [hf32(1 / 3), inner]
    with npujit.precision("force_fp16"):
        assert results() == [fp16(1 / 3), inner]
        assert results(policy="origin") == [hf32(1 / 3), inner]
        assert results(policy=npujit.Policy()) == [np.float32(1 / 3), inner]


def test_keep_dtype_by_name_and_by_type():
    def function(x):
        with npujit.scope("block"):
            return np.log(np.exp(x))

    def kept(*names):
        return run(function, f32(12), mode="force_fp16", keep_dtype=names).item()

    assert kept("block/Exp_1") == np.inf
    assert kept("block/Exp_1", "OpType::Log") == pytest.approx(12)
    with pytest.raises(ArgumentError, match=r"'Exp' matches no op.*Did you mean 'OpType::Exp'"):
        kept("Exp", "OpType::Log")


@pytest.mark.parametrize(
    ("function", "spelling"),
    [
        (lambda x: x @ x, "MatMulV2"),
        (lambda x: x @ x, "BatchMatMul"),
        (nn.softmax, "Softmax"),
        (nn.softmax, "SoftmaxV2"),
        (lambda x: x / x, "Div"),
        (nn.layer_norm, "LayerNormalization"),
    ],
)
def test_op_types_may_be_spelled_either_way(function, spelling):
    found = formats(function, ONE, mode="force_fp16", keep_dtype=[f"OpType::{spelling}"])
    assert [*found.values()] == ["float32"]


@pytest.mark.parametrize(
    ("mixlist", "wanted"),
    [
        ({}, (16, 16, 32)),
        ({"black-list": {"to-add": ["Exp"]}}, (16, 32, 32)),
        ({"black-list": {"to-remove": ["Pow"]}}, (16, 16, 16)),
        ({"black-list": {"to-add": ["Exp"]}, "white-list": {"to-add": ["Pow"]}}, (16, 32, 16)),
        ({"white-list": {"to-remove": ["MatMul"]}}, (32, 32, 32)),
        ({"black-list": {"to-add": ["MatMulV2"]}}, (32, 32, 32)),
    ],
)
def test_modify_mixlist_moves_ops_between_the_lists(mixlist, wanted):
    policy = {"mode": "mixed_float16", "modify_mixlist": mixlist}
    found = formats(lambda x: np.exp(-x @ x) ** 3, ONE, **policy)
    assert [found[name] for name in ("MatMul_1", "Exp_1", "Pow_1")] == [f"float{n}" for n in wanted]


def test_hf32_for_one_op_by_name_then_by_type_then_by_the_flag():
    on, off = "enable_hi_float_32_execution", "enable_float_32_execution"

    def results(flag, modes):
        policy = {"matmul_allow_hf32": flag, "op_precision_mode": modes}
        return [y.item() for y in run(lambda x: (x @ ONE, ONE @ x), f32([4097]), **policy)]

    assert results(False, {"MatMul": on}) == [4098, 4098]
    assert results(True, {"ByOpType": {"MatMulV2": off}}) == [4097, 4097]
    assert results(True, {"MatMul": off, "ByNodeName": {"MatMul_2": on}}) == [4097, 4098]
    assert results(True, {"ByNodeName": {"MatMul_1": off}}) == [4097, 4098]


def test_as_text_gives_each_format_and_reason():
    def function(x):
        return np.log(np.exp(np.tanh(x @ x)))

    lowered = jitted(function, "allow_mix_precision", keep_dtype=["Exp_1"]).lower(ONE)
    for remark in [
        "float16 -> float16: allow_mix_precision, white on Ascend910B3",
        "float16 -> float16: allow_mix_precision, grey on Ascend910B3, follows MatMul_1",
        "float32 -> float32: keep_dtype lists Exp_1",
        "float32 -> float32: allow_mix_precision, black on Ascend910B3",
    ]:
        assert remark in lowered.as_text("precision")


def test_kernels_know_their_core_and_format(rng):
    x = normal(rng, 32, 32)
    (kernel,) = jitted(lambda x: nn.relu(x @ x), matmul_allow_hf32=True).lower(x).kernels
    assert (kernel.core, kernel.operand_format) == ("AI_CORE", "hf32")


@pytest.mark.parametrize(
    ("policy", "stored"),
    [
        ({"mode": "force_fp16"}, "f16"),
        ({"mode": "force_fp16", "overflow": "saturate"}, "f16"),
        ({"mode": "force_fp32"}, "f16"),
        ({"mode": "mixed_bfloat16"}, "bf16"),
    ],
)
def test_16_bit_weights_and_activations_are_stored_narrow(policy, stored, rng):
    first, second = normal(rng, 64, 96) / 8, normal(rng, 48, 96)

    def function(x):
        return named_op("Gemm", lambda x, w: x @ w.T, nn.gelu(x @ first), second)

    x = normal(rng, 40, 64)
    *_, one, two = jitted(function, **policy).lower(x).kernels
    (written,), (read, panels) = one.outputs, two.inputs
    assert [str(type).partition("[")[0] for type in (written, read)] == [stored] * 2
    assert panels.nbytes < second.nbytes  # Some hosts hold pairs of weights as words.
    assert sum(type.nbytes for type in one.inputs) < x.nbytes + first.nbytes
    assert 1e-5 < relative_error(run(function, x, **policy), run(function, x)) < 1e-2
