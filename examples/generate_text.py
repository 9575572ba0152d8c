"""Continues a prompt with distilgpt2, taking the likeliest token at each step.

    python examples/generate_text.py "The compiler was" --tokens 40

It needs the `examples` extra. Reading the prompt, the decoding loop and the KV cache are all inside
one program, which is compiled once for prompts of any length.
"""

from __future__ import annotations

import json
import pathlib
from typing import Any

import click
import huggingface_hub
import numpy as np
import safetensors.numpy
import tokenizers

import npujit
from npujit import lax, nn
from npujit import numpy as xp

MODEL = "distilbert/distilgpt2"
FILES = ("config.json", "model.safetensors", "tokenizer.json")
MOST_TOKENS = 256  # of prompt and continuation together; it sizes the cache
PROMPT_BLOCK = 16  # tokens that are read in one pass

Cache = list[tuple[Any, Any]]  # each layer's keys and values, as (heads, MOST_TOKENS, depth)


class Generator:
    def __init__(self, config: str, weights: str, tokenizer: str) -> None:
        self.config = json.loads(pathlib.Path(config).read_bytes())
        self.weights = {
            name.removeprefix("transformer."): xp.asarray(array)
            for name, array in safetensors.numpy.load_file(weights).items()
        }
        self.tokenizer = tokenizers.Tokenizer.from_file(tokenizer)

    def __call__(self, prompt: str, count: int) -> list[int]:
        """The ids of up to `count` new tokens."""
        ids = self.tokenizer.encode(prompt).ids or [self.config["bos_token_id"]]
        if len(ids) + count > MOST_TOKENS:
            raise click.UsageError(
                f"{len(ids)} tokens of prompt and {count} new ones are more than {MOST_TOKENS}. "
                "Shorten the prompt, or ask for fewer."
            )
        tokens, length = self.complete(np.pad(ids, (0, MOST_TOKENS - len(ids))), len(ids), count)
        return np.asarray(tokens)[len(ids) : length].tolist()

    @npujit.jit
    def complete(self, tokens: Any, given: Any, count: Any) -> tuple[Any, Any]:
        """Appends to the first `given` tokens. Returns all of them, and how many they now are."""
        heads = self.config["n_head"]
        empty = xp.zeros((heads, MOST_TOKENS, self.config["n_embd"] // heads), np.float32)
        cache = [(empty, empty)] * self.config["n_layer"]

        def read(block: Any, cache: Cache) -> Cache:
            """What this caches for padding is overwritten before any token can see it."""
            return self.hidden_states(tokens, block * PROMPT_BLOCK, PROMPT_BLOCK, cache)[1]

        def goes_on(state: tuple[Any, Any, Cache]) -> Any:
            tokens, length, _ = state
            has_ended = (length > given) & (tokens[length - 1] == self.config["eos_token_id"])
            return (length < given + count) & ~has_ended

        def append(state: tuple[Any, Any, Cache]) -> tuple[Any, Any, Cache]:
            tokens, length, cache = state
            x, cache = self.hidden_states(tokens, length - 1, 1, cache)
            logits = self.norm("ln_f", x) @ self.weights["wte.weight"].T
            return tokens.at[length].set(logits.argmax()), length + 1, cache

        cache = lax.fori_loop(0, (given + PROMPT_BLOCK - 2) // PROMPT_BLOCK, read, cache)
        return lax.while_loop(goes_on, append, (tokens, given, cache))[:2]

    def hidden_states(self, tokens: Any, start: Any, size: int, cache: Cache) -> tuple[Any, Cache]:
        """For `size` tokens from `start` on, with the cache that now holds them too."""
        positions = start + xp.arange(size)
        x = self.weights["wte.weight"][tokens[positions]] + self.weights["wpe.weight"][positions]
        is_visible, updated = xp.arange(MOST_TOKENS) <= positions[:, None], []
        for layer, (keys, values) in enumerate(cache):
            with npujit.scope(name := f"h.{layer}"):
                projected = self.dense(f"{name}.attn.c_attn", self.norm(f"{name}.ln_1", x))
                q, k, v = projected.reshape(size, 3, len(keys), -1).transpose(1, 2, 0, 3)
                keys = lax.dynamic_update_slice_in_dim(keys, k, start, axis=1)
                values = lax.dynamic_update_slice_in_dim(values, v, start, axis=1)
                context = nn.attention(q, keys, values, is_visible).swapaxes(0, 1).reshape(x.shape)
                x = x + self.dense(f"{name}.attn.c_proj", context)
                wide = self.dense(f"{name}.mlp.c_fc", self.norm(f"{name}.ln_2", x))
                x = x + self.dense(f"{name}.mlp.c_proj", nn.gelu(wide, approximate=True))
            updated.append((keys, values))
        return x, updated

    def dense(self, name: str, x: Any) -> Any:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def norm(self, name: str, x: Any) -> Any:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return nn.layer_norm(x, weight, bias, self.config["layer_norm_epsilon"])


@click.command(help=__doc__)
@click.argument("prompt")
@click.option("--tokens", "count", type=click.IntRange(min=0), default=40, show_default=True)
def main(prompt: str, count: int) -> None:
    try:
        generate = Generator(*(huggingface_hub.hf_hub_download(MODEL, name) for name in FILES))
    except OSError as error:
        raise click.ClickException(f"Could not fetch {MODEL}: {error}") from None
    click.echo(prompt + generate.tokenizer.decode(generate(prompt, count)))


if __name__ == "__main__":
    main()
