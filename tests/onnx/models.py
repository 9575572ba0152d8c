"""Small ONNX models for tests, and ONNX Runtime's results for them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from npujit.onnx import backend

_IR_VERSION = 10


def parsed(text, opset=18, **weights):
    """A model from ONNX's text syntax: a graph, then any functions of the domain "local"."""
    header = f'<ir_version: {_IR_VERSION}, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def one_node(op_type, opset, *operands, outputs=1, **attributes):
    """A model and its inputs. An operand is an array, a list to be a constant, or None."""
    names = ["" if x is None else f"x{n}" for n, x in enumerate(operands)]
    given = {name: x for name, x in zip(names, operands, strict=True) if name}
    feeds = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    graph = helper.make_graph(
        [helper.make_node(op_type, names, [f"y{n}" for n in range(outputs)], **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(f"y{n}") for n in range(outputs)],
        [_constant(name, x) for name, x in given.items() if name not in feeds],
    )
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    model = onnx.shape_inference.infer_shapes(model)
    for output in model.graph.output:
        if not output.type.WhichOneof("value") and feeds:  # an older onnx cannot infer them all
            output.type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    return model, feeds


def _constant(name, values):
    array = np.array(values)
    return numpy_helper.from_array(array.astype("f4") if array.dtype == "f8" else array, name)


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def assert_like_onnxruntime(model, feeds, tolerance=1e-5):
    wanted = session(model).run(None, feeds)
    for got, want in zip(backend.run_model(model, feeds), wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)
