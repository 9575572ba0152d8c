"""The entries of a policy's files reach an op by the names that ATC matches."""

import json

import pytest

import npujit
from npujit.errors import ArgumentError
from tests.lowering.passes.atc.support import decided, input_for, layer_norm, model, origins

CHAIN = model("c = Constant<value_float = 1.0>()  a = Add(x, c)  [own] r = Relu(a)  y = Abs(r)")
GELU = model(
    "q = Div(x, root)  f = Erf(q)  e = Add(f, one)  h = Mul(x, e)  y = Mul(h, half)",
    root=2**0.5,
    one=1,
    half=0.5,
)


def kept(found):
    return [op.name for op in found if op.precision.operand_format == "float32"]


def test_unnamed_nodes_share_one_counter():
    assert [op.name for op in origins(CHAIN)] == ["Add_1", "own", "Abs_2"]
    assert [op.name for op in origins(CHAIN, toolchain="none")] == ["Add_1", "own", "Abs_1"]


def test_a_scope_goes_before_the_name():
    inner = npujit.load(CHAIN)

    def function(x):
        with npujit.scope("Abs_1"):
            return inner(x)

    found = decided(npujit.jit(function, policy="force_fp16"), input_for(CHAIN))
    assert found[-1].name == "Abs_1/Abs_2"


def test_a_name_from_the_other_numbering_is_refused():
    assert kept(origins(CHAIN, keep_dtype=["Abs_2"])) == ["Abs_2"]
    with pytest.raises(ArgumentError, match="Write Abs_2"):
        origins(CHAIN, keep_dtype=["Abs_1"])
    with pytest.raises(ArgumentError, match="Write Abs_1"):
        origins(CHAIN, keep_dtype=["Abs_2"], toolchain="none")


def test_a_file_of_version_1_keeps_its_names(tmp_path):
    fields = {"precision_mode": "force_fp16", "keep_dtype": ["Abs_1"]}
    (path := tmp_path / "p.json").write_text(
        json.dumps({"format": "npujit-policy", "version": 1, **fields})
    )
    loaded = npujit.load(CHAIN, policy=npujit.Policy.load(path))
    assert kept(decided(loaded, input_for(CHAIN))) == ["Abs_1"]


@pytest.mark.parametrize("entry", ["Sqrt_5", "Add_8", "OpType::Pow", "OpType::RealDiv"])
def test_a_fused_op_is_kept_if_any_member_is(entry):
    assert kept(origins(layer_norm(), keep_dtype=[entry])) == ["Add_8/LayerNorm"]


@pytest.mark.parametrize("entry", ["Add_8/LayerNorm", "OpType::LayerNorm"])
def test_keep_dtype_does_not_see_a_fused_op(entry):
    with pytest.raises(ArgumentError, match=entry):
        origins(layer_norm(), keep_dtype=[entry])


@pytest.mark.parametrize(("section", "key"), [("ByNodeName", "Mul_4/Gelu"), ("ByOpType", "Gelu")])
def test_op_precision_mode_sees_the_fused_op(section, key):
    (op,) = origins(GELU, op_precision_mode={section: {key: "high_performance"}})
    assert op.precision.implementation == "high_performance"


@pytest.mark.parametrize(
    ("name", "advice"), [("Erf_1", "fused into Mul_4/Gelu"), ("Mul_3/Gelu", "op is Mul_4/Gelu")]
)
def test_op_precision_mode_does_not_see_a_member(name, advice):
    with pytest.raises(ArgumentError, match=advice):
        origins(GELU, op_precision_mode={"ByNodeName": {name: "high_performance"}})


@pytest.mark.parametrize(
    "fields",
    [
        {"modify_mixlist": {"black-list": {"to-add": ["Erf"]}}},
        {"modify_mixlist": {"white-list": {"to-add": ["Div"]}}},
        {"op_precision_mode": {"ByOpType": {"RealDiv": "high_precision"}}},
        {"op_select_implmode": "high_precision", "optypelist_for_implmode": "Div"},
        {"customize_dtypes": ["OpType::Erf:InputDtype:float32"]},
    ],
)
def test_a_type_that_is_fused_away_is_refused(fields):
    with pytest.raises(ArgumentError, match=r"into Mul_4/Gelu\. Write that op's type, Gelu"):
        origins(GELU, "allow_mix_precision", **fields)
    unfused = origins(GELU, "allow_mix_precision", fusion_switch_file={"ALL": "off"}, **fields)
    assert len(unfused) == 5


@pytest.mark.parametrize(
    "fields", [{"toolchain": "none"}, {"fusion_switch_file": {"GeluONNXFusionPass": "off"}}]
)
def test_a_fused_type_that_is_not_made_is_refused(fields):
    with pytest.raises(ArgumentError, match="'Gelu' matches no op"):
        origins(GELU, op_precision_mode={"ByOpType": {"Gelu": "high_performance"}}, **fields)


def test_a_mixlist_sees_the_fused_type():
    proto = model("h = MatMul(x, w)  y = Pow(h, two)", (1, 1), w=[[1]], two=2)
    assert kept(origins(proto, "allow_mix_precision")) == []
    black = {"black-list": {"to-add": ["Square"]}}
    assert kept(origins(proto, "allow_mix_precision", modify_mixlist=black)) == ["Pow_1/Square"]


@pytest.mark.parametrize(
    ("nodes", "written", "exact"),
    [
        ("y = MatMul(x, x)", "MatMul", "BatchMatMulV2"),
        ("y = Softmax(x)", "Softmax", "SoftmaxV2"),
        ("y = Div(x, x)", "Div", "RealDiv"),
        ("y = Sum(x, x, x)", "Sum", "AccumulateNV2"),
    ],
)
def test_keep_dtype_takes_only_the_exact_ascend_type(nodes, written, exact):
    proto = model(nodes, (2, 2))
    assert kept(origins(proto, keep_dtype=[f"OpType::{exact}"]))
    assert kept(origins(proto, keep_dtype=[f"OpType::{written}"], toolchain="none"))
    with pytest.raises(ArgumentError, match=f"Write OpType::{exact}"):
        origins(proto, keep_dtype=[f"OpType::{written}"])
