import pathlib

import numpy as np
import onnx

from tests.cli.helpers import run


def save(name, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> m {graph}'), name)


def drawn():
    return pathlib.Path("m.svg").read_text("utf-8")


def test_a_picture_has_small_sizes_unless_flags_give_them():
    save("m.onnx", "(float[N, L] tokens) => (float[N, L] y) { y = Exp(tokens) }")
    assert "Drew m.svg for tokens [1, 32]" in run("inspect m.onnx --draw m.svg")
    assert ">tokens<" in drawn() and "f32[1,L]" in drawn() and "float16" not in drawn()

    flags = "--input_shape tokens:2,5 --precision_mode force_fp16 --soc_version Ascend310P3"
    summary = run(f"inspect m.onnx --draw m.svg {flags} --json")
    assert summary["picture"] == {"file": "m.svg", "inputs": {"tokens": [2, 5]}}
    assert summary["format_version"] is None
    assert "f16[2,5]" in drawn() and "force_fp16 on Ascend310P3" in drawn()


def test_inputs_that_cannot_be_made_up_are_asked_for():
    save("m.onnx", "(int64[2] size, float[6] x) => (float[A, B] y) { y = Reshape(x, size) }")
    assert "their values with --input" in run("inspect m.onnx --draw m.svg", status=1)
    np.savez("in.npz", size=np.array([2, 3]), x=np.ones(6, np.float32))
    run("inspect m.onnx --draw m.svg --input in.npz")
    assert "f32[u0,u1]" in drawn() and ">x<" in drawn() and ">size<" in drawn()


def test_a_picture_never_replaces_the_model():
    assert "would replace the model" in run("inspect dense.onnx --draw dense.onnx", status=2)
    assert "should end in .svg" in run("inspect dense.onnx --draw one.onnx", status=1)
    assert "Add --draw" in run("inspect dense.onnx --input in.npz", status=2)
