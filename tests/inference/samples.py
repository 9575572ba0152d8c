"""Small models. `python -m tests.inference.samples` writes the fixtures of a new format version."""

import json
import pathlib
import zipfile

import numpy as np
import onnx
import onnx.parser

import npujit
from npujit import lax, mstx, nn
from npujit.saved import container

FIXTURES = pathlib.Path(__file__).parent / "fixtures"


def wave(*shape, dtype=np.float32):
    """Values that depend on no random generator's version."""
    return (np.arange(np.prod(shape)) * 7 % 23 / 8 - 1.3).reshape(shape).astype(dtype)


W, BIAS = wave(4, 3), wave(3)


def dense(x):
    return np.tanh(x @ W + BIAS)


def onnx_model(text, **weights):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 18]>' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model


def onnx_dense(rows="batch"):
    return onnx_model(
        f"""dense (float[{rows}, 4] x) => (float[{rows}, 3] y) {{
            product = MatMul(x, w)
            sum = Add(product, bias)
            y = Tanh(sum)
        }}""",
        w=W,
        bias=BIAS,
    )


def onnx_masked():
    return onnx_model(
        """masked (int64[batch, length] ids, float[batch, length] mask)
            => (float[batch, length, 16] hidden, float[batch, 16] pooled) {
            rows = Gather(table, ids)
            last = Constant<value_ints = [2]>()
            column = Unsqueeze(mask, last)
            hidden = Mul(rows, column)
            pooled = ReduceSum<keepdims = 0>(hidden, middle)
        }""",
        table=wave(100, 16),
        middle=np.array([1]),
    )


def onnx_spelled_out():
    """Under force_fp16, its square and its constant overflow unless ATC builds it."""
    return onnx_model(
        """spelled (float[1, 4] x, float[1, 4] mask) => (float[1, 4] normed, float[1, 4] masked)
            <float two = {2}, float eps = {1e-5}, float low = {-3.4e38}, int64[1] last = {-1}> {
            m = ReduceMean(x, last)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean(p, last)
            e = Add(v, eps)  s = Sqrt(e)  normed = Div(d, s)
            bias = Mul(mask, low)  masked = LeakyRelu<alpha = 0.5>(bias)
        }"""
    )


SPELLED_OUT_INPUTS = np.float32([[400, 1, 2, 3]]), np.float32([[0, 0, 0, 1]])
EVERY_NEW_FIELD = {
    "soc_version": "Ascend910B2",
    "toolchain": "atc",
    "fusion_switch_file": {"GeluFusionPass": "off"},
    "is_weight_clip": False,
    "op_select_implmode": "high_precision",
    "optypelist_for_implmode": "LayerNorm",
    "customize_dtypes": ["OpType::LeakyRelu:InputDtype:float32"],
}


def exported_around_onnx():
    inner = npujit.load(onnx_spelled_out())
    return npujit.export(lambda x, mask: inner(x, mask), *SPELLED_OUT_INPUTS, policy="force_fp16")


def everything(image, ids):
    """Every attribute of the format, over rows that are independent."""
    with npujit.scope("stem"), mstx.annotate("features", domain="vision"):
        maps = nn.max_pool2d(nn.conv2d(image, wave(4, 1, 3, 3), padding=1, groups=2), 2)
    with npujit.precision("force_fp16", keep_dtype=["OpType::Gelu"]):
        hidden = nn.gelu(maps.reshape(len(maps), -1)[:, ::-3] @ wave(6, 5))
    rows = npujit.numpy.asarray(wave(9, 5, dtype=npujit.numpy.bfloat16))[ids].astype(np.float32)
    state, steps = lax.scan(
        lambda total, row: (total / 2 + row, total), hidden, rows.swapaxes(0, 1), reverse=True
    )
    _, state = lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, np.sin(s[1])), (0, state))
    state = lax.switch(npujit.numpy.asarray(1), [np.exp, lambda s: np.cumsum(s, 1)], state)
    padded = np.pad(np.concatenate([state, steps[0]], 1), [(0, 0), (1, 2)])
    block = lax.dynamic_slice(padded, (0, npujit.numpy.asarray(2)), (len(padded), 4))
    return {"scores": block.at[:, np.array([0, 0])].add(1.0), "order": np.argsort(ids, axis=1)}


def everything_inputs(rows):
    return wave(rows, 2, 4, 4), np.arange(3 * rows).reshape(rows, 3) * 5 % 9


def masked_inputs(rows, length=5):
    return np.arange(rows * length).reshape(rows, length) * 13 % 100, wave(rows, length)


def rewritten(source, target, change, method=zipfile.ZIP_STORED):
    """A copy of a saved model, after `change` has edited its members. JSON ones are parsed."""
    with zipfile.ZipFile(source) as original:
        members = {name: original.read(name) for name in original.namelist()}
    members |= {n: json.loads(content) for n, content in members.items() if n.endswith(".json")}
    change(members)
    with zipfile.ZipFile(target, "w", method) as copy:
        for name, content in members.items():
            copy.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return target


def windowed(x, scale):
    """Its graphs have every kind of size: products, quotients, minima, and a size as a value."""
    b, n, _ = x.shape
    head = x[:, :8] * scale[:8, None] / n
    smooth = npujit.nn.conv1d(x.mT, wave(2, 4, 3), stride=2, padding=1)
    return {"head": head.sum(1), "smooth": smooth, "flat": x.reshape(b * n, 4), "on": x.diagonal()}


if __name__ == "__main__":
    policy = npujit.Policy(
        "allow_mix_precision",
        keep_dtype=["OpType::ReduceSum"],
        modify_mixlist={"black-list": {"to-add": ["Mul"]}},
        op_precision_mode={"ByOpType": {"Mul": "high_precision"}},
    )
    models = {
        "traced": npujit.export(everything, *everything_inputs(1), batch_sizes=[1, 2]),
        "onnx": npujit.load(onnx_masked(), policy=policy, batch_sizes=[1, 4]),
        "irregular": npujit.export(lambda x: x / len(x), wave(2, 4), batch_sizes=[2]),
        "spelled": npujit.load(
            onnx_spelled_out(), policy=npujit.Policy("force_fp16", **EVERY_NEW_FIELD)
        ),
        "dynamic": npujit.export(windowed, wave(2, 9, 4), wave(9), dynamic_shapes=("b, n, _", "n")),
        "around-onnx": exported_around_onnx(),
    }
    for kind, model in models.items():
        path = FIXTURES / f"{kind}-v{container.VERSION}.npum"
        assert not path.exists(), "A released fixture never changes."
        model.save(path)
