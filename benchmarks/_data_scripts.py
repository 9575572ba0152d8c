"""`python -m benchmarks._data_scripts JOB ARGUMENT ...` is a user's whole job on texts or photos.

`data` times the process. Each job imports only what its script would, and prints its peak memory in
MiB as its last line.
"""

from __future__ import annotations

import csv
import json
import pathlib
import sys

import numpy as np

from benchmarks._first_call import peak_mib, session

_BATCH = 32


def npujit_command(*flags: str) -> None:
    from npujit.cli import main

    main(["infer", *flags], standalone_mode=False)


def embed(folder: str, table: str, output: str, order: str) -> None:
    """Pads each batch to its longest text. With the order "sorted", it first sorts by length."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from tokenizers import Tokenizer

    with open(table, newline="") as file:
        rows = [*csv.DictReader(file)]
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.enable_truncation(512)
    tokens = [each.ids for each in tokenizer.encode_batch([row["body"] for row in rows])]
    positions = np.argsort([*map(len, tokens)]) if order == "sorted" else np.arange(len(rows))
    peer = session(f"{folder}/onnx/model.onnx")
    vectors = np.empty((len(rows), 384), np.float32)
    for start in range(0, len(rows), _BATCH):
        batch = positions[start : start + _BATCH]
        ids = np.zeros((len(batch), max(len(tokens[n]) for n in batch)), np.int64)
        for padded, n in zip(ids, batch, strict=True):
            padded[: len(tokens[n])] = tokens[n]
        mask = (ids != 0).astype(np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (states,) = peer.run(None, feeds)
        sums = (mask[:, None].astype(np.float32) @ states)[:, 0]
        vectors[batch] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    ids = [row["review_id"] for row in rows]
    pq.write_table(pa.table({"review_id": ids, "embedding": [*vectors]}), output)


def classify(folder: str, photos: str, output: str) -> None:
    from PIL import Image, ImageOps

    config = json.loads(pathlib.Path(folder, "preprocessor_config.json").read_text())
    labels = json.loads(pathlib.Path(folder, "config.json").read_text())["id2label"]
    mean, deviation = np.float32(config["image_mean"]), np.float32(config["image_std"])

    def pixels(path: pathlib.Path) -> np.ndarray:
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        width, height = (int(256 * edge / min(image.size)) for edge in image.size)
        left, top = (width - 224) // 2, (height - 224) // 2
        image = image.resize((width, height), Image.Resampling.BICUBIC)
        crop = np.asarray(image.crop((left, top, left + 224, top + 224)), np.float32)
        return ((crop / 255 - mean) / deviation).transpose(2, 0, 1)

    peer = session(f"{folder}/model.onnx")
    paths = sorted(pathlib.Path(photos).iterdir())
    with open(output, "w") as file:
        for start in range(0, len(paths), _BATCH):
            batch = paths[start : start + _BATCH]
            (logits,) = peer.run(None, {"pixel_values": np.stack([*map(pixels, batch)])})
            for path, row in zip(batch, np.exp(logits - logits.max(1, keepdims=True)), strict=True):
                best = np.argsort(-row)[:5]
                names, scores = [labels[str(n)] for n in best], (row[best] / row.sum()).tolist()
                print(json.dumps({"file": path.name, "label": names, "score": scores}), file=file)


if __name__ == "__main__":
    job, *arguments = sys.argv[1:]
    globals()[job](*arguments)
    print(peak_mib())
