"""What an entry must match depends on where it was set, and stored entries keep their results."""

import json

import numpy as np
import onnx
import pytest

import npujit
from npujit import Policy, jit, lax, nn
from npujit import numpy as xp
from npujit.device_context.ascend import op_precision
from npujit.errors import ArgumentError, NpujitWarning
from npujit.importers.onnx.ops.registry import RULES
from npujit.importers.onnx.ops.vendor import vendor_op_type
from npujit.lowering.precision import known_types, variants, vendor_files
from npujit.saved import values
from tests.lowering.precision.support import f32

X = f32(12)
FAST = "high_performance"


def test_a_process_wide_file_leaves_other_functions_alone():
    exact = jit(np.exp)(X)
    op_precision.op_precision_mode({"Exp": FAST, "MatMul": "enable_hi_float_32_execution"})
    assert jit(np.exp)(X).item() != exact.item()
    assert jit(np.negative)(X).item() == -12
    assert jit(lambda x: np.exp(x) @ x)(np.zeros(2)).item() == 0  # float64
    op_precision.op_precision_mode({"ByNodeName": {"Exp_1": FAST}})
    with pytest.warns(NpujitWarning, match="'Exp_1' matches no op"):
        assert jit(np.negative)(X).item() == -12


def test_a_misspelled_type_is_refused_where_it_is_set_for_many_functions():
    with pytest.raises(ArgumentError, match="'Glue' is not an op type"):
        op_precision.op_precision_mode({"Glue": "high_precision"})
    with pytest.raises(ArgumentError, match="'OpType::Epx' is not an op type"):
        npujit.precision(keep_dtype=["OpType::Epx"])


def test_a_block_may_list_types_that_a_function_lacks_but_not_names():
    with npujit.precision("force_fp16", keep_dtype=["OpType::Gelu", "optype::exp"]):
        assert jit(np.exp)(X).item() == pytest.approx(np.exp(12))
    with (
        npujit.precision("force_fp16", keep_dtype=["Exq_1"]),
        pytest.raises(ArgumentError, match="'Exq_1' matches no op"),
    ):
        jit(np.exp)(X)


def test_a_mixlist_in_a_block_needs_a_mixed_mode():
    with (
        npujit.precision("force_fp16", modify_mixlist={"black-list": {"to-add": ["Exp"]}}),
        pytest.raises(ArgumentError, match="mixed modes only"),
    ):
        jit(np.exp)(X)


def test_a_pullback_need_not_have_every_op_that_is_named():
    policy = Policy("force_fp16", keep_dtype=["Add_1", "Exp_1"])
    _, pullback = npujit.vjp(jit(lambda x: np.exp(x + 0.5), policy=policy), X)
    assert pullback(f32(1))[0].item() == pytest.approx(np.exp(12.5))


@pytest.fixture
def dynamic():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
        g (float[n] x) => (float[n] y) {
            [shape] s = Shape(x)  [same] r = Reshape(x, s)  [exp] y = Exp(r) }""")
    return model


def test_a_models_entries_are_checked_against_its_file_before_it_compiles(dynamic, tmp_path):
    with pytest.raises(ArgumentError, match=r"'Exp' matches no op.*Did you mean"):
        npujit.load(dynamic, policy=Policy("force_fp16", keep_dtype=["Exp"]))
    model = npujit.load(dynamic, policy=Policy("force_fp16", keep_dtype=["shape", "exp"]))
    assert model(X)[0].item() == pytest.approx(np.exp(12))
    mixlist = {"black-list": {"to-add": ["Exp"]}}
    with pytest.raises(ArgumentError, match="mixed modes only"):
        npujit.load(dynamic, policy=Policy(modify_mixlist=mixlist)).save(tmp_path / "m")


def test_a_scope_that_hides_a_models_names_is_refused(dynamic):
    model = npujit.load(dynamic, policy=Policy("force_fp16", keep_dtype=["exp"]))
    with pytest.raises(ArgumentError, match="Did you mean 'encoder/exp'"):
        jit(npujit.scope("encoder")(lambda x: model(x)))(X)


IDLE_FIELDS = {
    "precision_mode": "force_fp16",
    "keep_dtype": ["OpType::exp", "# a comment"],
    "modify_mixlist": {"black-list": {"to-add": ["Exp"]}},
    "op_precision_mode": {"ByOpType": {"Exp": "keep_fp16", "Sqrt": FAST}},
}


def test_a_version_1_file_with_idle_entries_gives_the_results_that_it_gave(tmp_path):
    path = tmp_path / "policy.json"
    path.write_text(json.dumps({"format": "npujit-policy", "version": 1, **IDLE_FIELDS}))
    Policy.load(path).save(path)
    with pytest.warns(NpujitWarning) as caught:
        assert jit(np.exp, policy=Policy.load(path))(X).item() == np.inf
    assert len(caught) == 5


def test_so_does_a_saved_model(tmp_path):
    policy = values.POLICY.decode(IDLE_FIELDS).applied_to(Policy())
    npujit.export(np.exp, X, policy=policy).save(tmp_path / "m")
    with pytest.warns(NpujitWarning):
        assert npujit.load(tmp_path / "m")(X)[0].item() == np.inf


def test_the_entries_of_a_new_file_are_checked(tmp_path):
    Policy("force_fp16", keep_dtype=["Exq_1"]).save(path := tmp_path / "policy.json")
    with pytest.raises(ArgumentError, match=r"policy\.json:\d+: 'Exq_1' matches no op"):
        jit(np.exp, policy=Policy.load(path))(X)


def test_the_tables_of_types_are_whole():
    assert set(vendor_files.TYPES_WITH_VARIANTS) == set(variants.VARIANTS)
    traced = set()
    for module in (xp, nn, lax):
        for name in (name for name in dir(module) if name.islower() and name != "dtype"):
            for count in (1, 2):
                try:
                    graph = jit(getattr(module, name)).trace(*[f32([1, 2], [3, 4])] * count).graph
                except Exception:  # it takes other arguments, or is no function
                    continue
                traced.update(node.origin.op_type for node in graph.nodes if node.args)
    assert len(traced) > 80
    imported = {vendor_op_type(name.rpartition(".")[2], {}) for name in RULES}
    checks = {name for name in traced if name.startswith("Check")}  # they compute no floats
    assert (traced | imported) - checks <= known_types.all_types()
