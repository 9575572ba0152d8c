"""Makes small Hugging Face folders, and computes with NumPy what their models should give."""

import json
import pathlib

import numpy as np
import onnx
import tokenizers
from PIL import Image

from tests.inference.samples import onnx_model

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "007", "na", "null", "good", "bad", "day", "poison"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS) - 1, 6)).astype(np.float32)  # No poison.
MAX_LENGTH = 12
CLASSES = np.random.default_rng(1).normal(size=(3, 4)).astype(np.float32)
LABELS = ["cat", "=dog()", "fox", "owl"]


def save_json(path, **fields):
    pathlib.Path(path).write_text(json.dumps(fields))


def text_folder(path, shape="batch, length", has_mask=True):
    """Each token's state has the sum of its text's in it, so padding that is not masked shows."""
    folder = pathlib.Path(path)
    (folder / "onnx").mkdir(parents=True)
    mask = f", int64[{shape}] attention_mask" if has_mask else ""
    model = onnx_model(
        f"""encoder (int64[{shape}] input_ids, int64[{shape}] token_type_ids{mask})
            => (float[{shape}, 6] last_hidden_state) {{
            words = Gather(table, input_ids)
            types = Gather(table, token_type_ids)
            rows = Add(words, types)
            kept = Cast<to = 1>({"attention_mask" if has_mask else "ones"})
            column = Unsqueeze(kept, last)
            masked = Mul(rows, column)
            total = ReduceSum(masked, middle)
            last_hidden_state = Add(rows, total)
        }}""",
        table=TABLE,
        last=np.array([2]),
        middle=np.array([1]),
        **({} if has_mask else {"ones": np.ones((1, 1), np.int64)}),
    )
    onnx.save(model, folder / "onnx/model.onnx")
    (folder / "onnx/model_quantized.onnx").write_text("This one is not chosen.")
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.enable_padding(length=5)  # Real files carry such settings from their training.
    tokenizer.enable_truncation(5)
    tokenizer.save(str(folder / "tokenizer.json"))
    save_json(folder / "tokenizer_config.json", model_max_length=MAX_LENGTH)
    return folder


def hidden_states(text, pair=None, max_length=MAX_LENGTH):
    def ids_of(words):
        return [WORDS.index(word) if word in WORDS else 1 for word in words.lower().split()]

    ids = [2, *ids_of(text)[: max_length - 2], 3]
    second = [] if pair is None else [*ids_of(pair), 3]
    rows = TABLE[ids + second] + TABLE[[0] * len(ids) + [1] * len(second)]
    return rows + rows.sum(axis=0)


def embedding(text):
    mean = hidden_states(text).mean(axis=0)
    return mean / np.linalg.norm(mean)


def texts(count, lengths=(1, 4)):
    rng = np.random.default_rng(count)
    return [" ".join(rng.choice(WORDS[4:-1], rng.choice(lengths))) for _ in range(count)]


def image_folder(path):
    folder = pathlib.Path(path)
    folder.mkdir()
    model = onnx_model(
        """classifier (float[batch, 3, 8, 8] pixel_values) => (float[batch, 4] logits) {
            means = ReduceMean<keepdims = 0>(pixel_values, axes)
            logits = MatMul(means, classes)
        }""",
        axes=np.array([2, 3]),
        classes=CLASSES,
    )
    onnx.save(model, folder / "classifier.onnx")
    save_json(folder / "config.json", id2label=dict(enumerate(LABELS)))
    save_json(folder / "preprocessor_config.json", size=8, image_mean=[0.5] * 3, image_std=0.5)
    return folder


def save_plain(path, colour):
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (11, 7), colour).save(path, "PNG")


def probabilities(colour):
    exponentials = np.exp((np.array(colour) / 255 * 2 - 1) @ CLASSES)
    return exponentials / exponentials.sum()
