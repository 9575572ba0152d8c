"""The vendor's arithmetic in NumPy, written from its documents, and small ONNX models."""

import numpy as np
import onnx
from onnx import numpy_helper

import npujit

A2, P310, A910, C950 = "Ascend910B3", "Ascend310P3", "Ascend910A", "Ascend950PR_9599"


def h(x, chip=A2):
    """The 950 stays in float32, and the older chips saturate."""
    x = np.asarray(x, np.float32)
    if chip == C950:
        return x
    with np.errstate(over="ignore"):
        x = np.clip(x, -65504, 65504) if chip in (P310, A910) else x
        return x.astype(np.float16).astype(np.float32)


def t19(scale):
    return (np.asarray(scale, np.float32).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def quant(x, scale, offset, chip=A2, rounding=np.rint, limit=128):
    steps = h(h(h(x, chip) * h(scale, chip), chip) + h(offset, chip), chip)
    return np.clip(rounding(steps), -limit, limit - 1).astype(np.int64)


def dequant(sums, scale, chip=A2):
    return h(sums.astype(np.float32) * (h(scale) if chip == A910 else t19(scale)), chip)


def words(scales):
    return np.atleast_1d(np.asarray(scales, np.float32)).view(np.uint32).astype(np.uint64)


def onnx_model(text, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def run(model, *inputs, chip=A2):
    return np.asarray(npujit.load(model, soc_version=chip)(*inputs)[0])


def error(got, want):
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    assert got.shape == want.shape
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def weight(rng, *shape):
    return (rng.standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)


def layer_names(model):
    ops = model.definition.source.ops()
    return [*dict.fromkeys(op.name for op in ops if op.op_type == "QuantisedLayer")]
