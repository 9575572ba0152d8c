"""ATC's fusion_switch_file, in both of its formats."""

import pytest

from npujit import Policy
from npujit.errors import ArgumentError, ArgumentTypeError
from npujit.lowering.passes.atc.fusions import FUSIONS
from npujit.lowering.precision.toolchains import ATC
from tests.lowering.passes.atc.support import layer_norm, model, op_types

GELU_OFF = {"GeluONNXFusionPass": "off"}


@pytest.mark.parametrize(
    "text",
    [
        "GeluONNXFusionPass:off",
        "\ufeff# mine\r\n\r\n geluonnxfusionpass : OFF \r\nGeluONNXFusionPass:off\r\n",
        '{"Switch": {"GraphFusion": {"GeluONNXFusionPass": "off"}, "UBFusion": {"ALL": "off"}}}',
        '\ufeff// mine\n{"switch": {"graphfusion": {"GeluONNXFusionPass": "Off"}}}',
    ],
)
def test_a_file_is_its_content(tmp_path, text):
    (path := tmp_path / "switch.cfg").write_bytes(text.encode())
    assert Policy(fusion_switch_file=path) == Policy(fusion_switch_file=GELU_OFF)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nGeluOnxFusionPass:off", "switch.cfg:2.*Did you mean 'GeluONNXFusionPass'"),
        ("GeluFusionPass", "PassName:off"),
        ("GeluFusionPass:no", '"on" or "off"'),
        ("GeluFusionPass:on\nGeluFusionPass:off", "both on and off"),
        ("ConstToAttrReduceSumFusion:off", "always runs"),
        ("SoftmaxSmallOpFusionPass:on", "does not emulate"),
        ('{"Switch": {"Graph": {}}}', "not a section"),
        ('{"Switch": {"UBFusion": {"GeluFusionPass": "off"}}}', "to GraphFusion"),
        ('{"Switch": {"UBFusion": {"TbeEltwiseFusionPass": "of"}}}', '"on" or "off"'),
        ("LayerNormONXFusionPass:off", "Did you mean 'LayerNormONNXFusionPass'"),
        ("NoSuchThing:off", "not a fusion pass that npujit knows"),
        ('{"Switch": ', "not valid JSON"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    (path := tmp_path / "switch.cfg").write_text(text)
    with pytest.raises(ArgumentError, match=message):
        Policy(fusion_switch_file=path)


def test_a_file_for_the_chip_may_name_passes_that_are_not_emulated(tmp_path):
    graph = {"TransposeReshapeFusionPass": "off", "SoftmaxFusionPass": "on", "EinsumPass": "off"}
    merging = {"ALL": "off", "TbePool2dQuantFusionPass": "on"}
    switches = {"GraphFusion": graph | {"Pow2SquareFusionPass": "off"}, "UBFusion": merging}
    policy = Policy(fusion_switch_file={"Switch": switches})
    policy.save(tmp_path / "p.json")
    loaded = Policy.load(tmp_path / "p.json")
    assert loaded == policy and loaded.fusion_switch_file["SoftmaxFusionPass"] == "on"
    proto = model("a = Pow(x, two)  y = Div(a, two)", two=2)
    assert op_types(proto, fusion_switch_file=loaded.fusion_switch_file) == ["Pow", "Muls"]


def test_bad_settings_are_refused():
    with pytest.raises(ArgumentTypeError, match="path or a dict"):
        Policy(fusion_switch_file=3)
    with pytest.raises(ArgumentError, match="atc, torch_npu, none"):
        Policy(toolchain="act")


def test_a_pass_that_is_off_leaves_its_ops_to_the_later_ones():
    found = op_types(layer_norm(), fusion_switch_file={"LayerNormONNXFusionPass": "off"})
    assert found[:4] == ["ReduceMeanD", "Sub", "Square", "ReduceMeanD"]


def test_a_name_wins_over_all_which_spares_the_passes_that_atc_needs():
    proto = model("a = Mul(x, x)  b = Div(a, c)  y = ReduceSum(b)", c=3)
    switches = {"ALL": "off", "RealDiv2MulsFusionPass": "on"}
    assert op_types(proto, fusion_switch_file=switches) == ["Mul", "Muls", "ReduceSumD"]


def test_every_pass_that_rewrites_has_its_patterns():
    assert [*FUSIONS, "ForceFp16CastFusionPass"] == list(ATC.fusion_passes)
