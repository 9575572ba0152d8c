"""Files as ONNX Runtime's optimiser and quantisers write them, which model hubs offer."""

import numpy as np
import onnx
import pytest

import npujit
from tests.onnx.models import parsed, session
from tests.onnx.test_real_models import path_of, random_feeds
from tests.support import normal, relative_error

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def fused():
    from onnxruntime.transformers.optimizer import optimize_model

    return optimize_model(str(path_of("minilm")), "bert", 12, 384, opt_level=0).model


def in_four_bits():
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.version_converter.convert_version(onnx.load(path_of("minilm")), 21)
    quantiser = MatMulNBitsQuantizer(
        model,
        block_size=32,
        op_types_to_quantize=("MatMul", "Gather"),
        quant_axes=(("MatMul", 0), ("Gather", 1)),
    )
    quantiser.process()
    return quantiser.model.model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "op_type"), [(fused, "SkipLayerNormalization"), (in_four_bits, "MatMulNBits")]
)
def test_minilm_matches_onnxruntime(rng, tmp_path, make, op_type):
    proto = make()
    assert op_type in {node.op_type for node in proto.graph.node}
    npujit.load(proto).save(tmp_path / "model.npujit")
    assert (tmp_path / "model.npujit").stat().st_size < 1.05 * proto.ByteSize()
    model, peer = npujit.load(tmp_path / "model.npujit"), session(proto)
    for batch, length in [(3, 37), (2, 12)]:
        feeds = random_feeds(rng, INPUTS, batch, length)
        assert relative_error(model(**feeds)[0], peer.run(None, feeds)[0]) < 1e-4


DECODER = """decoder (
    float[B, S, 32] x, int64[B, T] mask, float[B, 1, P, 16] keys, float[B, 1, P, 16] values
) => (float[B, S, 32] y, float[B, 1, T, 16] new_keys, float[B, 1, T, 16] new_values) {
    one = Constant<value_ints = [1]>()
    second = Constant<value_int = 1>()
    counts = ReduceSum(mask, one)
    last = Sub(counts, one)
    last32 = Cast<to = 6>(last)
    shape = Shape(mask)
    total = Gather(shape, second)
    total32 = Cast<to = 6>(total)
    normal = SimplifiedLayerNormalization(x, gain)
    qkv = com.microsoft.MatMulNBits<K = 32, N = 64, block_size = 32>(normal, weight, scales)
    mixed, new_keys, new_values = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
        (qkv, "", "", keys, values, last32, total32, cosines, sines)
    y = com.microsoft.SkipSimplifiedLayerNormalization(mixed, x, gain)
}"""


@pytest.fixture
def decoder(rng):
    """A layer that finds its lengths as ONNX Runtime's exporter of language models writes it."""
    angles = normal(rng, 32, 8)
    model = parsed(
        DECODER,
        gain=normal(rng, 32),
        weight=rng.integers(0, 256, (64, 1, 16), np.uint8),
        scales=normal(rng, 64) / 30,
        cosines=np.cos(angles),
        sines=np.sin(angles),
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def decoder_feeds(rng, cache, length):
    mask = np.ones((2, cache[0].shape[2] + length), np.int64)
    return {"x": normal(rng, 2, length, 32), "mask": mask, "keys": cache[0], "values": cache[1]}


def test_a_decoder_takes_a_prompt_and_then_steps(rng, decoder):
    model, peer = npujit.load(decoder), session(decoder)
    cache = [np.zeros((2, 1, 0, 16), np.float32)] * 2
    for length in (5, 1, 1, 1):
        feeds = decoder_feeds(rng, cache, length)
        results = [np.asarray(x) for x in model(**feeds)]
        for got, want in zip(results, peer.run(None, feeds), strict=True):
            assert relative_error(got, want) < 1e-5
        cache = results[1:]


def test_a_policy_reaches_the_fused_ops(rng, decoder):
    feeds = decoder_feeds(rng, normal(rng, 2, 2, 1, 3, 16), 1)
    narrow = npujit.load(decoder, policy=npujit.Policy("force_fp16"))
    assert 1e-5 < relative_error(narrow(**feeds)[0], session(decoder).run(None, feeds)[0]) < 1e-2
