"""Small ONNX models from text, and the ops that ATC makes of them."""

import numpy as np
import onnx
import onnx.parser

import npujit
from npujit.lowering import compiler


def model(nodes, shape=(2, 3, 4), outputs="y", opset=13, dtype=np.float32, **constants):
    """The input is `x`. A constant that is no NumPy array gets the model's dtype."""
    element = {np.float32: "float", np.float16: "float16", np.float64: "double"}[dtype]
    results = ", ".join(f"{element}[] {name}" for name in outputs.split())
    header = f'<ir_version: 9, opset_import: ["": {opset}]>'
    proto = onnx.parser.parse_model(
        f"{header} g ({element}{list(shape)} x) => ({results}) {{ {nodes} }}"
    )
    for name, value in constants.items():
        array = value if isinstance(value, np.ndarray) else np.asarray(value, dtype)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def load(proto, mode="force_fp16", **fields):
    return npujit.load(proto, policy=npujit.Policy(mode, **fields))


def input_for(proto):
    tensor = proto.graph.input[0].type.tensor_type
    shape = [axis.dim_value for axis in tensor.shape.dim]
    values = np.random.default_rng(0).standard_normal(shape)
    return values.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))


def decided(function, *args):
    """Returns the origin of each op that computes or moves data, with its precision."""
    lowering = function.lower(*args)._lowering
    graph = compiler.before_precision(lowering.traced, lowering.options)
    return [
        node.origin._replace(precision=decision.precision)
        for node, decision in compiler.decisions(graph, lowering.options).items()
        if node.origin.op_type != "BroadcastTo"
    ]


def origins(proto, mode="force_fp16", **fields):
    return decided(load(proto, mode, **fields), input_for(proto))


def op_types(proto, mode="force_fp16", **fields):
    return [origin.op_type for origin in origins(proto, mode, **fields)]


def output(proto, x=None, mode="force_fp16", **fields):
    return np.asarray(load(proto, mode, **fields)(input_for(proto) if x is None else x)[0])


LAYER_NORM = """
    m = ReduceMean<axes = [-1]>(x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean<axes = [-1]>(p)
    e = Add(v, eps)  s = Sqrt(e)  n = Div(d, s)  k = Mul(n, g)  y = Add(k, b)
"""


def layer_norm(nodes=LAYER_NORM, **changes):
    constants = {"two": 2, "eps": 1e-5, "g": [1, 2, 3, 4], "b": [0.5, 0, -1, 2]}
    return model(nodes, **constants | changes)
