"""What leads to a size that depends on data ignores the policy, which is never left unsaid."""

import numpy as np
import onnx.parser
import pytest

import npujit
from npujit import Policy, errors

X = np.float32([[300, 1]])


def parsed(nodes, inputs="float[1, 2] x", outputs="int64[2, n] found"):
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 17]>
        g ({inputs}) => ({outputs})
        <float half = {{0.5}}, float[2, 2] w = {{1, 0, 0, 1}}, int64 steps = {{2}}, bool on = {{1}},
         float[1, 1, 1] filter = {{1}}, int64[1] first = {{0}}, float[1, 1, 1] scores = {{1}}>
        {{ {nodes} }}""")


# Each has the op that is out of the policy's reach.
ESCAPING = {
    "folded": ("Mul", "y = Mul(x, x) found = NonZero(y)"),
    "compared": ("Greater", "y = Greater(x, half) found = NonZero(y)"),
    "compiled alone": ("MatMul", "y = MatMul(x, w) found = NonZero(y)"),
    "in a loop": (
        "Mul",
        """y = Loop(steps, on, x) <body = step (int64 i, bool c, float[1, 2] a)
               => (bool d, float[1, 2] b) { d = Identity(c) b = Mul(a, a) }>
           found = NonZero(y)""",
    ),
    "after the size": (
        "Sqrt",
        "at = NonZero(x) y = Cast<to = 1>(at) z = Sqrt(y) found = Cast<to = 7>(z)",
    ),
}


@pytest.mark.parametrize(("op_type", "nodes"), ESCAPING.values(), ids=ESCAPING)
def test_a_policy_that_would_be_ignored_is_neither_judged_nor_run(op_type, nodes):
    model = npujit.load(parsed(nodes))
    assert np.asarray(model(X)[0]).tolist() == [[0, 0], [0, 1]]
    report = npujit.precision_report(model, X, policy="force_fp16")
    assert not report.ok and not report.is_conclusive
    assert report.verdict.startswith("Cannot be judged") and op_type in report.verdict
    with pytest.raises(errors.ArgumentError, match="No policy can be checked"):
        npujit.find_policy(model, X)
    with npujit.precision("force_fp16"), pytest.raises(errors.UnsupportedError, match=op_type):
        model(X)


def test_the_refusal_holds_for_a_file_and_a_job_and_its_way_out_works(tmp_path):
    inputs, outputs = "float[1, 2] x, float[b, 2] rows", "float[b, 2] y, int64[2, n] found"
    path = tmp_path / "model.onnx"
    onnx.save(parsed("y = Neg(rows) z = Mul(x, x) found = NonZero(z)", inputs, outputs), path)
    for _ in ("cold", "warm"):
        model = npujit.load(path, policy="force_fp16")
        with pytest.raises(errors.UnsupportedError, match=r"float16.*keep_dtype.*extract_model"):
            npujit.infer(model, [X, X])
        with pytest.raises(errors.UnsupportedError, match="Mul"):
            model.lower(X, X).compile()
        kept = npujit.load(path, policy=Policy("force_fp16", keep_dtype=["OpType::Mul"]))
        assert np.asarray(kept(X, X + 0.01)[0]).tolist() == np.float16(-X - 0.01).tolist()


def test_only_a_flag_that_changes_the_part_is_refused():
    convolved = parsed("y = Unsqueeze(x, first) z = Conv(y, filter) found = NonZero(z)")
    convolved.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 3
    policy = Policy(matmul_allow_hf32=True)
    assert npujit.load(convolved, policy=policy)(X)[0].shape == (3, 2)
    with pytest.raises(errors.UnsupportedError, match="hf32"):
        npujit.load(parsed(ESCAPING["compiled alone"][1]), policy=policy)(X)


def test_suppression_counts_as_arithmetic():
    nodes = "found = NonMaxSuppression(x, scores, steps, half)"
    model = npujit.load(parsed(nodes, "float[1, 1, 4] x", "int64[n, 3] found"), policy="force_fp16")
    with pytest.raises(errors.UnsupportedError, match="NonMaxSuppression"):
        model(np.float32([[[0, 0, 300, 300]]]))


def test_ops_that_stay_in_the_program_follow_the_policy_and_are_judged():
    """The static input only gives a shape, or is only read by a product, which is never folded."""
    nodes = "z = Reshape(x, shape) y = Mul(z, z)"
    reshaped = npujit.load(parsed(nodes, "float[1, 2] x, int64[1] shape", "float[n] y"))
    report = npujit.precision_report(reshaped, X, np.array([2]), policy="force_fp16")
    assert report.is_conclusive and not report.ok
    nodes = "z = MatMul(x, w) y = Mul(z, z) found = NonZero(x)"
    beside = npujit.load(parsed(nodes, outputs="float[1, 2] y, int64[2, n] found"))
    with npujit.precision("force_fp16"):
        assert np.asarray(reshaped(X, np.array([2]))[0]).tolist() == [np.inf, 1]
        assert np.asarray(beside(X)[0]).tolist() == [[np.inf, 1]]
