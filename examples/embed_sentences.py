"""Embeds each line of a text file with all-MiniLM-L6-v2, across the visible devices.

    python examples/embed_sentences.py lines.txt embeddings.npy --precision-mode force_fp16

It needs the `examples` extra. The encoder is an ordinary function; the arrays that it closes over
become constants, which are rounded and packed once.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import pathlib
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import click
import huggingface_hub
import numpy as np
import safetensors.numpy
import tokenizers

import npujit
from npujit import mstx, nn
from npujit import numpy as xp

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ("config.json", "model.safetensors", "tokenizer.json")
MOST_TOKENS = 256  # the model's own limit; longer lines are cut
SHORTEST_BATCH_TOKENS = 16


class Checkpoint(NamedTuple):
    config: dict[str, Any]
    weights: dict[str, np.ndarray]
    tokenizer: tokenizers.Tokenizer


def load_checkpoint(model: str = MODEL) -> Checkpoint:
    """`model` is a folder, or a repository on Hugging Face."""
    folder = pathlib.Path(model)
    if folder.is_dir() and (missing := [name for name in FILES if not (folder / name).is_file()]):
        raise FileNotFoundError(f"{folder} has no {', '.join(missing)}. Copy them from {MODEL}.")
    config, weights, vocabulary = (
        str(folder / name) if folder.is_dir() else huggingface_hub.hf_hub_download(model, name)
        for name in FILES
    )
    checkpoint = Checkpoint(
        json.loads(pathlib.Path(config).read_bytes()),
        safetensors.numpy.load_file(weights),
        tokenizers.Tokenizer.from_file(vocabulary),
    )
    checkpoint.tokenizer.no_padding()
    checkpoint.tokenizer.enable_truncation(MOST_TOKENS)
    return checkpoint


def make_encoder(checkpoint: Checkpoint) -> Callable[[Any, Any], Any]:
    """A function from token ids and their mask, both (batch, length), to one vector a token."""
    config, weights, _ = checkpoint

    def dense(x: Any, name: str) -> Any:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x: Any, name: str) -> Any:
        weight, bias = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return nn.layer_norm(x, weight, bias, config["layer_norm_eps"])

    def layer(x: Any, mask: Any, name: str) -> Any:
        heads = (*x.shape[:2], config["num_attention_heads"], -1)
        q, k, v = (
            dense(x, f"{name}.attention.self.{part}").reshape(heads).transpose(0, 2, 1, 3)
            for part in ("query", "key", "value")
        )
        mixed = nn.attention(q, k, v, mask[:, None, None, :]).transpose(0, 2, 1, 3).reshape(x.shape)
        x = norm(x + dense(mixed, f"{name}.attention.output.dense"), f"{name}.attention.output")
        hidden = nn.gelu(dense(x, f"{name}.intermediate.dense"))
        return norm(x + dense(hidden, f"{name}.output.dense"), f"{name}.output")

    def encode(ids: Any, mask: Any) -> Any:
        with npujit.scope("embeddings"):
            x = xp.asarray(weights["embeddings.word_embeddings.weight"])[ids]
            x = x + weights["embeddings.token_type_embeddings.weight"][0]
            x = x + weights["embeddings.position_embeddings.weight"][: ids.shape[1]]
            x = norm(x, "embeddings")
        for number in range(config["num_hidden_layers"]):
            with npujit.scope(f"layer{number}"):
                x = layer(x, mask, f"encoder.layer.{number}")
        return x

    return encode


def make_embedder(checkpoint: Checkpoint, policy: npujit.Policy | None = None) -> Any:
    """The jitted encoder, followed by the mean over each line's tokens, at unit length."""
    encode = make_encoder(checkpoint)

    @npujit.jit(policy=policy)
    def embed(ids: Any, mask: Any) -> Any:
        weights = mask[:, :, None].astype(np.float32)
        mean = (encode(ids, mask) * (weights / weights.sum(axis=1, keepdims=True))).sum(axis=1)
        return mean / np.sqrt(np.square(mean).sum(axis=1, keepdims=True))

    return embed


def padded_batch(lines: Sequence[Sequence[int]], batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Lengths are powers of two and the last line is repeated, so few shapes are compiled."""
    length = max(SHORTEST_BATCH_TOKENS, 1 << (max(map(len, lines)) - 1).bit_length())
    ids, mask = np.zeros((2, batch_size, length), np.int64)
    for row in range(batch_size):
        tokens = lines[min(row, len(lines) - 1)]
        ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
    return ids, mask


def embed_lines(
    lines: Sequence[str],
    checkpoint: Checkpoint,
    policy: npujit.Policy | None = None,
    batch_size: int = 8,
) -> np.ndarray:
    """Batches lines of similar length, and deals the batches out to one stream a device."""
    embed = make_embedder(checkpoint, policy)
    tokens = [encoding.ids for encoding in checkpoint.tokenizer.encode_batch(list(lines))]
    order = sorted(range(len(lines)), key=lambda number: len(tokens[number]))
    streams = itertools.cycle([npujit.Stream(device) for device in npujit.devices()])
    queued = []
    for start, stream in zip(range(0, len(lines), batch_size), streams, strict=False):
        numbers = order[start : start + batch_size]
        ids, mask = padded_batch([tokens[number] for number in numbers], batch_size)
        with stream, mstx.annotate(f"batch {start // batch_size}", stream=stream):
            queued.append((numbers, embed(ids, mask)))

    embeddings = np.empty((len(lines), checkpoint.config["hidden_size"]), np.float32)
    for numbers, result in queued:
        embeddings[numbers] = np.asarray(result)[: len(numbers)]
    return embeddings


@click.command(help=(__doc__ or "").splitlines()[0])
@click.argument("text", type=click.File(encoding="utf-8-sig"))
@click.argument("output", type=click.File("wb", atomic=True, lazy=True))
@click.option("--model", default=MODEL, show_default=True, help="A folder or a hub repository.")
@click.option("--precision-mode", default="must_keep_origin_dtype", show_default=True)
@click.option("--hf32", is_flag=True, help="Let float32 matrix products use HF32.")
@click.option("--batch-size", type=click.IntRange(1), default=8, show_default=True)
@click.option("--profile", type=click.Path(file_okay=False), help="Write a trace to this folder.")
def main(
    text: Any,
    output: Any,
    model: str,
    precision_mode: str,
    hf32: bool,
    batch_size: int,
    profile: str | None,
) -> None:
    try:
        lines = [line.strip() for line in text if line.strip()]
        policy = npujit.Policy(precision_mode, matmul_allow_hf32=hf32)
        checkpoint, start = load_checkpoint(model), time.perf_counter()
        with npujit.profile(profile) if profile else contextlib.nullcontext():
            embeddings = embed_lines(lines, checkpoint, policy, batch_size)
    except UnicodeDecodeError:
        raise click.ClickException(f"{text.name} is not UTF-8. Save it as UTF-8.") from None
    except (npujit.errors.NpujitError, OSError) as error:
        raise click.ClickException(str(error)) from None
    np.save(output, embeddings)
    click.echo(
        f"Embedded {len(lines)} lines (blank ones are skipped) on {len(npujit.devices())} devices "
        f"in {time.perf_counter() - start:.1f} s, compiling included: {output.name}"
    )


if __name__ == "__main__":
    main()
