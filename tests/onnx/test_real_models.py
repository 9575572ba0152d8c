import os

import numpy as np
import pytest

import npujit
from npujit.importers.onnx.graph import OnnxGraph
from tests.onnx.models import session
from tests.support import hub_file, normal, relative_error
from tools.onnx_models import model_path

pytestmark = pytest.mark.slow

SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "She walked to the station and took the early train to Boston.",
    "I did not like it.",
    "Compilers turn one program into another that does the same, only faster.",
]


def path_of(name):
    """CI must have every model; elsewhere a test skips if it cannot."""
    try:
        return model_path(name)
    except (OSError, ImportError) as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"needs Hugging Face and the `reference` extra: {error}")


def runner(name):
    graph = OnnxGraph.load(path_of(name))
    function = npujit.jit(graph, policy=npujit.Policy(conv_allow_hf32=False))
    return lambda feeds: function(*(feeds[info.name] for info in graph.inputs))[0]


def random_feeds(rng, names, batch, length):
    every = {
        "pixel_values": normal(rng, batch, 3, 224, 224),
        "input_ids": rng.integers(1000, 20000, (batch, length)),
        "attention_mask": np.int64(np.arange(length) < length - 3 * np.arange(batch)[:, None]),
        "token_type_ids": np.zeros((batch, length), np.int64),
    }
    return {name: every[name] for name in names}


@pytest.mark.parametrize(
    "name", ["minilm", "resnet-50", "distilgpt2", "distilgpt2-legacy", "t5-small"]
)
def test_float_models_match_onnxruntime(rng, name):
    run, peer = runner(name), session(path_of(name))
    for batch, length in [(1, 1), (3, 37), (2, 130)]:
        feeds = random_feeds(rng, [each.name for each in peer.get_inputs()], batch, length)
        assert relative_error(run(feeds), peer.run(None, feeds)[0]) < 1e-4


def test_int8_minilm_loses_no_more_than_under_onnxruntime():
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(
        hub_file("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    )
    tokenizer.enable_padding()
    run, peer, exact = runner("minilm-int8"), *map(session, map(path_of, ["minilm-int8", "minilm"]))
    for sentences in (SENTENCES[:1], SENTENCES):
        encoded = tokenizer.encode_batch(sentences)
        fields = {
            "input_ids": "ids",
            "attention_mask": "attention_mask",
            "token_type_ids": "type_ids",
        }
        feeds = {name: np.array([getattr(e, f) for e in encoded]) for name, f in fields.items()}
        want = exact.run(None, feeds)[0]
        theirs = relative_error(peer.run(None, feeds)[0], want)
        assert relative_error(run(feeds), want) <= 1.1 * theirs
