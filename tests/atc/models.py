import pathlib
import shlex

import numpy as np
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

import npujit
from npujit.cli import main

WEIGHT = np.linspace(-1, 1, 4 * 300, dtype=np.float32).reshape(4, 300)


def graph_model(nodes, inputs, outputs, weights=(), opset=13):
    def infos(shapes):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]

    tensors = [numpy_helper.from_array(array, name) for name, array in dict(weights).items()]
    graph = helper.make_graph(nodes, "net", infos(inputs), infos(outputs), tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def two_branches(opset=13):
    """It gives y = relu(a @ w) and z = (-b)**2. Two of its nodes have no name."""
    nodes = [
        helper.make_node("MatMul", ["a", "w"], ["product"], name="dense/MatMul"),
        helper.make_node("Relu", ["product"], ["y"]),
        helper.make_node("Neg", ["b"], ["negated"]),
        helper.make_node("Mul", ["negated", "negated"], ["z"], name="square"),
    ]
    inputs = {"a": ["n", 4], "b": ["m", "k"]}
    return graph_model(nodes, inputs, {"y": ["n", 300], "z": ["m", "k"]}, {"w": WEIGHT}, opset)


def image_as_it_is():
    nodes = [helper.make_node("Identity", ["x"], ["y"], name="same")]
    return graph_model(nodes, {"x": ["n", "c", "h", "w"]}, {"y": ["n", "c", "h", "w"]})


def atc(flags, model="branches.onnx", status=0):
    """Later flags win over these, as they do in ATC."""
    line = f"atc --model={model} --framework=5 --output=m --soc_version=Ascend910B3 {flags}"
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def converted(flags, model="branches.onnx"):
    atc(flags, model)
    return npujit.load("m.om", soc_version=npujit.inference.loading.read("m.om").chip.name)


def refusal(flags, model="branches.onnx"):
    before = set(pathlib.Path().iterdir())
    message = atc(flags, model, status=1)
    assert set(pathlib.Path().iterdir()) - before <= {pathlib.Path("check_result.json")}
    return message
