"""ONNX Runtime's own ops, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import npujit
from npujit.errors import ModelError, UnsupportedError
from npujit.onnx import backend
from tests.onnx.models import session

rng = np.random.default_rng(0)


class Weight:
    """Marks an operand as an initializer."""

    def __init__(self, array):
        self.array = array


def normal(*shape, dtype=np.float32):
    return rng.normal(size=shape).astype(dtype)


def codes(*shape, dtype=np.uint8):
    limits = ml_dtypes.iinfo(dtype)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def ints(values, dtype=np.int32):
    return np.array(values, dtype)


def case(op_type, *operands, outputs="f", **attributes):
    """`outputs` has NumPy's letter for the dtype of each output, or "-" to leave it out."""
    names = ["" if x is None else f"x{n}" for n, x in enumerate(operands)]
    given = dict(zip(names, operands, strict=True))
    feeds = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    results = {f"y{n}": letter for n, letter in enumerate(outputs)}
    domain = "" if op_type == "SimplifiedLayerNormalization" else "com.microsoft"
    named = ["" if letter == "-" else name for name, letter in results.items()]

    def declared(name, dtype, shape=None):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, code, shape)

    graph = helper.make_graph(
        [helper.make_node(op_type, names, named, domain=domain, **attributes)],
        op_type,
        [declared(name, x.dtype, x.shape) for name, x in feeds.items()],
        [declared(name, results[name]) for name in named if name],
        [numpy_helper.from_array(x.array, n) for n, x in given.items() if isinstance(x, Weight)],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def step(scale, zero_point=128, dtype=np.uint8):
    """Returns a scale and a zero point."""
    return Weight(np.array(scale, np.float32)), Weight(np.array(zero_point, dtype))


def n_bits(bits, zero_points=None, depth=40, columns=6, rows=3, extra=()):
    blocks = -(-depth // 16)
    offsets = {
        None: None,
        "packed": Weight(codes(columns * -(-blocks * bits // 8))),
        "float": Weight(normal(columns * blocks)),
    }
    weight, scales = codes(columns, blocks, 2 * bits), normal(columns * blocks) / 2**bits
    operands = normal(2, rows, depth), Weight(weight), Weight(scales), offsets[zero_points], *extra
    return case("MatMulNBits", *operands, K=depth, N=columns, bits=bits, block_size=16)


def gather(data, scales, zero_points=None, **attributes):
    operands = Weight(data), ints([[0, -1], [2, 2]], np.int64), Weight(scales)
    offsets = None if zero_points is None else Weight(zero_points)
    return case("GatherBlockQuantized", *operands, offsets, block_size=16, **attributes)


def attention(mask=None, past=None, bias=None, **attributes):
    width = sum(attributes.get("qkv_hidden_sizes", [24]))
    operands = normal(2, 3, 8), normal(8, width) / 3, normal(width), mask, past, bias
    outputs = "f" if past is None else "ff"
    return case("Attention", *operands, outputs=outputs, num_heads=2, **attributes)


def grouped(length, past, ends, *extra, total=None, is_packed=False, **attributes):
    batch = len(ends)
    q, k, v = (normal(batch, length, 16 * heads) for heads in (4, 2, 2))
    new = (np.concatenate([q, k, v], -1), None, None) if is_packed else (q, k, v)
    cache = normal(batch, 2, past, 16), normal(batch, 2, past, 16)
    lengths = ints(ends) - 1, ints(total or past + length)
    operands = *new, *cache, *lengths, *extra
    heads = {"num_heads": 4, "kv_num_heads": 2}
    return case("GroupQueryAttention", *operands, outputs="fff", **heads, **attributes)


X, ROW = normal(2, 3, 8), normal(8)
IDS, MASK = ints([[1, 4, 2], [0, 3, 3]]), ints([[1, 1, 1], [1, 1, 0]])
TABLES = normal(5, 8), normal(4, 8), normal(5, 8)
ANGLES = normal(12, 8), normal(12, 8)
BYTES = codes(2, 3, 4, 6), *step(0.03, 120)
WEIGHT = codes(8, 5, dtype=np.int8) // 2  # ONNX Runtime saturates on more, where it has no VNNI.
EMBEDDING = [codes(5, 8), codes(4, 8), codes(5, 8), codes(8), codes(8)]

CASES = {
    "gelu": case("Gelu", X),
    "bias gelu": case("BiasGelu", X, ROW),
    "fast gelu": case("FastGelu", X, ROW),
    "quick gelu": case("QuickGelu", X),
    "rms norm": case("SimplifiedLayerNormalization", X, ROW, outputs="ff", epsilon=0.1),
    "skip norm": case("SkipLayerNormalization", X, X[::-1], ROW, -ROW, 2 * ROW, outputs="f--f"),
    "skip rms norm": case("SkipSimplifiedLayerNormalization", X, X[0], ROW, outputs="f--f"),
    "half skip norm": case("SkipLayerNormalization", *map(np.float16, (X, X, ROW)), outputs="e"),
    "embedding": case("EmbedLayerNormalization", IDS, IDS, *TABLES, ROW, -ROW, MASK, outputs="fif"),
    "embedding at positions": case(
        "EmbedLayerNormalization", IDS, None, *TABLES[:2], None, ROW, ROW, None, MASK, outputs="fi"
    ),
    "matmul": case("FusedMatMul", X, X, transB=1, alpha=0.5),
    "matmul by batch": case("FusedMatMul", X, X, transA=1, transBatchA=1, transBatchB=1),
    "gemm": case("FusedGemm", X[0], X[1], transB=1, activation="LeakyRelu", activation_alpha=0.2),
    "conv": case(
        "FusedConv", normal(1, 2, 4, 4), normal(3, 2, 3, 3), normal(3), normal(1, 3, 4, 4),
        pads=[1] * 4, activation="Clip", activation_params=[0.0, 2.0],
    ),
    "4 bits": n_bits(4),
    "4 bits with zero points": n_bits(4, "packed", extra=[None, Weight(normal(6))]),
    "4 bits with float zero points": n_bits(4, "float"),
    "4 bits out of order": n_bits(4, None, 32, extra=[Weight(ints([1, 0] * 16))]),
    "8 bits": n_bits(8, "packed"),
    "2 bits": n_bits(2),
    **{
        name: case(
            "MatMulBnb4", X, Weight(codes(20)), Weight(normal(3)),
            K=8, N=5, block_size=16, quant_type=number,
        )
        for number, name in enumerate(["fp4", "nf4"])
    },
    "gather int4": gather(codes(4, 24, dtype=ml_dtypes.int4), normal(4, 2)),
    "gather uint4": gather(codes(4, 24, dtype=ml_dtypes.uint4), normal(4, 2)),
    "gather along the blocks": gather(
        codes(20, 3, dtype=ml_dtypes.uint4), normal(2, 3), codes(2, 3, dtype=ml_dtypes.uint4),
        quantize_axis=0,
    ),
    "gather packed": gather(codes(4, 24), normal(4, 3), codes(4, 2)),
    "gather bytes": gather(codes(4, 32), normal(4, 2), bits=8),
    "attention to lengths": attention(ints([3, 2]), qkv_hidden_sizes=[8, 8, 4]),
    "attention to spans": attention(ints([3, 2, 1, 0]), scale=0.3),
    "attention with masks": attention(MASK, bias=normal(1, 2, 3, 3), mask_filter_value=-2.0),
    "attention by query": attention(codes(2, 3, 3).astype(np.int32) % 2 | np.eye(3, dtype="i4")),
    "attention to the past": attention(past=normal(2, 2, 2, 4, 4), unidirectional=1),
    "heads": case("MultiHeadAttention", X, -X, X * X, normal(24), MASK, num_heads=2),
    "heads across": case("MultiHeadAttention", X, *normal(2, 2, 2, 5, 4), normal(24), num_heads=2),
    "heads with a past": case(
        "MultiHeadAttention", X, -X, X * X, None, None, normal(2, 1, 3, 7), *normal(2, 2, 2, 4, 4),
        outputs="fff", num_heads=2, unidirectional=1,
    ),
    "groups in a prompt": grouped(3, 0, [3, 3], *ANGLES, do_rotary=1, is_packed=True),
    "groups in a step": grouped(1, 4, [5, 3], *ANGLES, do_rotary=1, rotary_interleaved=1),
    "groups in a long cache": grouped(1, 8, [5, 3], total=5, softcap=2.0, scale=0.4),
    "groups in a window": grouped(3, 4, [7], local_window_size=2, smooth_softmax=1),
    "groups with sinks": grouped(
        2, 3, [5], *ANGLES, ints([[7, 2]], np.int64), normal(1, 4, 2, 5), normal(4), do_rotary=1
    ),
    "rotary": case("RotaryEmbedding", normal(2, 3, 32), IDS.astype(np.int64), *ANGLES),
    "rotary in part": case(
        "RotaryEmbedding", normal(2, 2, 3, 20), ints([4], np.int64), *ANGLES,
        interleaved=1, rotary_embedding_dim=16, num_heads=2,
    ),
    "quantize": case("QuantizeLinear", X, *step(0.001, 7, np.int16), outputs="h"),
    "dequantize": case("DequantizeLinear", *BYTES),
    "dynamic matmul": case("DynamicQuantizeMatMul", X, WEIGHT, normal(5) / 50, None, normal(5)),
    "matmul to float": case(
        "MatMulIntegerToFloat", codes(2, 3, 8), WEIGHT, step(0.01)[0], normal(5) / 50, step(0)[1]
    ),
    "int8 gemm": case(
        "QGemm", codes(3, 8), *step(0.01), WEIGHT.T, *step(0.021, 0, np.int8), ints(range(5)),
        *step(0.07), transB=1, outputs="B",
    ),
    "int8 attention": case(
        "QAttention", codes(2, 3, 8), codes(8, 24), normal(24), step(0.01)[0], step(0.004)[0],
        MASK, step(0)[1], step(0)[1], num_heads=2,
    ),
    "int8 embedding": case(
        "QEmbedLayerNormalization", IDS, IDS, *EMBEDDING, MASK,
        *[step(0.01)[0]] * 5, *[step(0)[1]] * 5, outputs="fi",
    ),
    "int8 add": case("QLinearAdd", *BYTES, codes(6), *step(0.0213), *step(0.0417), outputs="B"),
    "int8 mul": case("QLinearMul", *BYTES, codes(6), *step(0.0213), *step(0.0417), outputs="B"),
    "int8 where": case(
        "QLinearWhere", normal(6) > 0, *BYTES, codes(6), *step(0.0213), *step(0.0417), outputs="B"
    ),
    "int8 concat": case("QLinearConcat", *step(0.0417), *BYTES, *BYTES, axis=1, outputs="B"),
    "int8 sigmoid": case("QLinearSigmoid", *BYTES, *step(1 / 256, 0), outputs="B"),
    "int8 leaky relu": case("QLinearLeakyRelu", *BYTES, *step(0.0417), alpha=0.2, outputs="B"),
    "int8 softmax": case("QLinearSoftmax", *BYTES, *step(1 / 256, 0), opset=13, outputs="B"),
    "int8 global pool": case("QLinearGlobalAveragePool", *BYTES, *step(0.0117), outputs="B"),
    "int8 pool": case(
        "QLinearAveragePool", *BYTES, *step(0.0417),
        kernel_shape=[2, 2], pads=[1, 0, 0, 1], channels_last=1, outputs="B",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_like_onnxruntime(name):
    model, feeds = CASES[name]
    wanted = session(model).run(None, feeds)
    for got, want in zip(backend.run_model(model, feeds), wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        tolerance = {"float16": 2e-3, "float32": 2e-5}.get(want.dtype.name, 0)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def test_stacked_heads_attend_like_separate_ones():
    """ONNX Runtime has these two layouts only on a GPU."""
    stacked = normal(2, 3, 2, 3, 4)
    q, k, v = (stacked[:, :, :, n].reshape(2, 3, 8) for n in range(3))
    model, feeds = case("MultiHeadAttention", q, k, v, num_heads=2)
    (want,) = session(model).run(None, feeds)
    for operands in ([stacked], [q, stacked[:, :, :, 1:]]):
        (got,) = backend.run_model(*case("MultiHeadAttention", *operands, num_heads=2))
        np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("columns", [64, 1024])
def test_a_weight_is_never_folded_to_floats(bits, columns):
    model, feeds = n_bits(bits, "packed", depth=256, columns=columns)
    lowered = npujit.load(model).lower(**feeds).as_text("pack_weights")
    constants = [line for line in lowered.splitlines() if "constant" in line and "f32[" in line]
    shapes = (line.partition("f32[")[2].partition("]")[0] for line in constants)
    counts = [np.prod([int(n) for n in shape.split(",") if n]) for shape in shapes]
    assert max(counts) == columns * 256 // 16  # These are the scales.


def test_a_past_that_is_too_short_is_an_error():
    with pytest.raises(IndexError):
        backend.run_model(*grouped(1, 2, [5], total=5))


def test_an_option_with_no_rule_is_refused_by_name():
    with pytest.raises(UnsupportedError, match=r"\(Attention\).*do_rotary"):
        backend.run_model(*attention(do_rotary=1))
    with pytest.raises(ModelError, match="no attribute 'beta'"):
        backend.run_model(*case("QuickGelu", X, beta=1.0))
    with pytest.raises(ModelError, match="needs the attribute 'num_heads'"):
        backend.run_model(*case("MultiHeadAttention", X, X, X))
    with pytest.raises(UnsupportedError, match=r"com\.microsoft\.MoE"):
        backend.run_model(*case("MoE", X))
