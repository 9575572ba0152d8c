"""ATC folds constants in the model's own dtypes, and clips what it then narrows."""

import numpy as np
import pytest

from tests.lowering.passes.atc.support import model, op_types, origins, output

LARGEST = 65504
ZEROS = np.zeros(2, np.float32)


@pytest.mark.parametrize("value", [1e5, 3.4e38, np.inf])
def test_a_constant_is_clipped(value):
    proto = model("y = Add(x, c)", (2,), c=[value, -value])
    assert output(proto, ZEROS).tolist() == [LARGEST, -LARGEST]
    assert "clipped" in origins(proto)[0].precision.reason
    for off in ({"is_weight_clip": False}, {"toolchain": "none"}):
        assert output(proto, ZEROS, **off).tolist() == [np.inf, -np.inf]


def test_a_nan_beside_it_stays():
    result = output(model("y = Add(x, c)", (2,), c=[np.nan, 1e9]), ZEROS)
    np.testing.assert_array_equal(result, [np.nan, LARGEST])


def test_an_input_is_not_clipped():
    assert np.isinf(output(model("y = Neg(x)", (2,)), ZEROS + 1e5)).all()


def test_a_kept_op_has_its_constant_whole():
    proto = model("y = Add(x, c)", (2,), c=1e5)
    assert output(proto, ZEROS, keep_dtype=["Add_0"]).tolist() == [1e5, 1e5]


def test_the_models_own_cast_is_not_clipped():
    proto = model(
        "h = Cast<to = 10>(c)  w = Cast<to = 10>(x)  s = Add(w, h)  y = Cast<to = 1>(s)",
        (2,),
        c=1e5,
    )
    assert np.isinf(output(proto, ZEROS)).all()


@pytest.mark.parametrize("mode", ["force_fp16", "force_fp32", "allow_mix_precision"])
def test_a_weight_of_the_cube_unit_is_clipped(mode):
    proto = model("y = MatMul(x, w)", (1, 1), w=[[1e6]])
    assert output(proto, np.float32([[0.5]]), mode).item() == LARGEST / 2


def outer_product(column, row):
    """Returns two constants whose product is larger than our own folding takes."""
    return {"a": np.full((1100, 1), column, np.float32), "b": np.tile(np.float32(row), 550)}


def test_constants_are_folded_before_they_are_narrowed():
    proto = model("p = Mul(a, b)  y = Add(x, p)", (1,), **outer_product(1e-9, [3e9, 1e15]))
    assert output(proto, ZEROS[:1])[-1, :2].tolist() == [3, LARGEST]


def test_a_grey_op_does_not_follow_a_folded_one():
    nodes = "p = Mul(a, b)  h = MatMul(x, w)  y = Add(p, h)"
    proto = model(nodes, (1, 1), w=[[1]], **outer_product(1, [2, 3]))
    folded, _, added = origins(proto, "allow_mix_precision")
    assert folded.precision.reason.startswith("folded")
    assert added.precision.operand_format == "float16"


def test_a_cast_to_int32_is_spared_unless_its_pass_is_off():
    proto, x = model("i = Cast<to = 6>(x)  y = Cast<to = 1>(i)", (1,)), np.float32([2049])
    assert op_types(proto) == ["Cast", "Cast"]
    assert output(proto, x) == 2049
    assert output(proto, x, fusion_switch_file={"ForceFp16CastFusionPass": "off"}) == 2048
