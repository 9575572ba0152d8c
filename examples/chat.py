"""Answers a question with SmolLM2-135M-Instruct, taking the likeliest token at each step.

    python examples/chat.py "Why is the sky blue?" --tokens 100

It needs the `examples` extra. The KV cache grows by one token at each step, and `dynamic_shapes`
lets one program read any prompt and a second take every later step.
"""

from __future__ import annotations

import functools
import json
import pathlib
import time
from collections.abc import Iterator
from typing import Any

import click
import huggingface_hub
import ml_dtypes  # noqa: F401  # It teaches NumPy the weights' bfloat16.
import numpy as np
import safetensors.numpy
import tokenizers

import npujit
from npujit import nn
from npujit import numpy as xp

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "model.safetensors", "tokenizer.json")
TEMPLATE = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"

Cache = list[tuple[Any, Any]]  # Each layer has its keys and values, as (heads, tokens, depth).


class Chat:
    def __init__(self, config: str, weights: str, tokenizer: str) -> None:
        self.config = json.loads(pathlib.Path(config).read_bytes())
        self.weights = {
            name.removeprefix("model.").removesuffix(".weight"): xp.asarray(array)
            for name, array in safetensors.numpy.load_file(weights).items()
        }
        self.tokenizer = tokenizers.Tokenizer.from_file(tokenizer)
        self.heads = self.config["num_key_value_heads"]
        self.depth = self.config["hidden_size"] // self.config["num_attention_heads"]

    def answer(self, question: str, count: int) -> Iterator[int]:
        """Yields the ids of up to `count` tokens."""
        tokens = np.array(self.tokenizer.encode(TEMPLATE.format(question)).ids)
        empty = np.zeros((self.heads, 0, self.depth), np.float32)
        cache = [(empty, empty)] * self.config["num_hidden_layers"]
        for _ in range(count):
            tokens, cache = self.step(tokens, cache)
            yield (token := tokens.item())
            if token == self.config["eos_token_id"]:
                return

    @functools.partial(npujit.jit, dynamic_shapes=(None, "new", "_, past, _"))
    def step(self, tokens: Any, cache: Cache) -> tuple[Any, Cache]:
        """Reads more tokens. Returns the likeliest next one, and the cache that now holds them."""
        x = self.weights["embed_tokens"][tokens].astype(np.float32)
        longer = []
        for number, (keys, values) in enumerate(cache):
            with npujit.scope(layer := f"layers.{number}"):
                normed = self.norm(f"{layer}.input_layernorm", x)
                context, keys, values = self.attend(f"{layer}.self_attn", normed, keys, values)
                x = x + context
                normed = self.norm(f"{layer}.post_attention_layernorm", x)
                gate, up = (self.dense(f"{layer}.mlp.{n}_proj", normed) for n in ("gate", "up"))
                x = x + self.dense(f"{layer}.mlp.down_proj", nn.silu(gate) * up)
            longer.append((keys, values))
        return self.dense("embed_tokens", self.norm("norm", x[-1:])).argmax(-1), longer

    def attend(self, name: str, x: Any, keys: Any, values: Any) -> tuple[Any, Any, Any]:
        """Several heads of queries share each head of keys and values."""
        new, past = x.shape[0], keys.shape[1]
        q, k, v = (
            self.dense(f"{name}.{part}_proj", x).reshape(new, -1, self.depth).swapaxes(0, 1)
            for part in "qkv"
        )
        positions = past + xp.arange(new)
        keys = xp.concatenate([keys, self.rotated(k, positions)], axis=1)
        values = xp.concatenate([values, v], axis=1)
        q = self.rotated(q, positions).reshape(self.heads, -1, new, self.depth)
        is_visible = xp.arange(past + new) <= positions[:, None]
        context = nn.attention(q, keys[:, None], values[:, None], is_visible)
        context = context.transpose(2, 0, 1, 3).reshape(x.shape)
        return self.dense(f"{name}.o_proj", context), keys, values

    def rotated(self, x: Any, positions: Any) -> Any:
        exponents = np.arange(0, self.depth, 2, dtype=np.float32) / self.depth
        angles = positions[:, None].astype(np.float32) / self.config["rope_theta"] ** exponents
        (first, second), cos, sin = xp.split(x, 2, axis=-1), xp.cos(angles), xp.sin(angles)
        return xp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    def dense(self, name: str, x: Any) -> Any:
        """The weights stay 16 bits wide in memory, and are widened as they are read."""
        return x @ self.weights[name].astype(np.float32).T

    def norm(self, name: str, x: Any) -> Any:
        return nn.rms_norm(x, self.weights[name].astype(np.float32), self.config["rms_norm_eps"])


@click.command(help=__doc__)
@click.argument("question")
@click.option("--tokens", "count", type=click.IntRange(min=0), default=100, show_default=True)
def main(question: str, count: int) -> None:
    try:
        chat = Chat(*(huggingface_hub.hf_hub_download(MODEL, name) for name in FILES))
    except OSError as error:
        raise click.ClickException(f"Could not fetch {MODEL}: {error}") from None
    text, times = tokenizers.decoders.DecodeStream(skip_special_tokens=True), []
    for token in chat.answer(question, count):
        times.append(time.perf_counter())
        click.echo(text.step(chat.tokenizer, token) or "", nl=False)
    # The first two steps each wait for a program.
    speed = (len(times) - 2) / (times[-1] - times[1]) if len(times) > 2 else float("nan")
    click.echo(f"\n\n{len(times)} tokens, at {speed:.0f} tokens a second after the first two.")


if __name__ == "__main__":
    main()
