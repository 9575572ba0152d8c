import json
import pathlib

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

import npujit
from examples import embed_sentences
from tests.support import hub_file

LINES = [
    "The cat sat on the mat.",
    "A kitten is resting on a rug.",
    "Interest rates rose again in the third quarter, which surprised nobody at the bank.",
    "Größe, 大小 and 🙂",
    "word " * 400,
]


@pytest.fixture(scope="module")
def folder():
    return {
        pathlib.Path(hub_file(embed_sentences.MODEL, name)).parent for name in embed_sentences.FILES
    }.pop()


@pytest.fixture(scope="module")
def checkpoint(folder):
    return embed_sentences.load_checkpoint(str(folder))


@pytest.fixture(scope="module")
def reference(checkpoint):
    """Token ids, their mask, and ONNX Runtime's token vectors and line embeddings."""
    session = onnxruntime.InferenceSession(hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokens = [encoding.ids for encoding in checkpoint.tokenizer.encode_batch(LINES)]
    ids, mask = embed_sentences.padded_batch(tokens, len(LINES))
    (states,) = session.run(
        None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    )
    sums = (states * mask[..., None]).sum(axis=1)
    return ids, mask, states, sums / np.linalg.norm(sums, axis=1, keepdims=True)


def test_the_encoder_matches_onnx_runtime(checkpoint, reference):
    ids, mask, states, _ = reference
    encode = npujit.jit(embed_sentences.make_encoder(checkpoint))
    np.testing.assert_allclose(encode(ids, mask), states, rtol=0, atol=1e-4)


def test_the_command_embeds_a_windows_file_across_devices(tmp_path, folder, reference):
    text, output = tmp_path / "lines.txt", tmp_path / "out.npy"
    text.write_text("\n\n".join(LINES), encoding="utf-8-sig", newline="\r\n")
    options = ["--model", folder, "--batch-size", 2, "--profile", tmp_path]
    result = CliRunner().invoke(embed_sentences.main, map(str, [text, output, *options]))
    assert result.exit_code == 0, result.output
    np.testing.assert_allclose(np.load(output), reference[-1], rtol=0, atol=1e-4)

    events = json.loads((tmp_path / "ASCEND_PROFILER_OUTPUT/trace_view.json").read_text())
    ranges = [
        event for event in events if event["name"].startswith("batch ") and event["ph"] == "X"
    ]
    assert len(ranges) == 2 * 3  # each has a host side and a device side
    assert len({event["pid"] for event in ranges}) == 1 + 3


def test_float16_changes_the_embeddings_a_little(checkpoint, reference):
    narrow = embed_sentences.embed_lines(LINES[:2], checkpoint, npujit.Policy("force_fp16"), 2)
    assert 1e-5 < np.abs(narrow - reference[-1][:2]).max() < 5e-3
