"""Defines the flags for texts, images and what follows the model. They become `DataOptions`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

from npujit.data.options import POOLINGS, DataOptions

_COUNT = {"type": click.IntRange(min=1), "metavar": "N"}
_FLAGS: dict[str, tuple[dict[str, Any], str]] = {
    "text": ({"metavar": "COLUMN[,COLUMN]"}, "The table's text to tokenise, or a pair."),
    "tokenizer": ({"metavar": "FILE"}, "By default the tokenizer.json of the model's folder."),
    "max_length": (_COUNT, "Cut texts at this many tokens. By default the model's length."),
    "preprocessor": ({"metavar": "FILE"}, "By default the folder's preprocessor_config.json."),
    "pooling": ({"type": click.Choice(POOLINGS)}, "An embedding in place of the hidden states."),
    "normalize": ({"is_flag": True}, "Scale the embedding to length 1."),
    "top_k": (_COUNT, "The best labels and their scores in place of the logits."),
}


def data_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the flags, and passes them as `data`, with `--id` and `--skip_bad` if it has those."""

    @functools.wraps(command)
    def with_data(**others: Any) -> Any:
        names = [field.name for field in dataclasses.fields(DataOptions) if field.name in others]
        return command(data=DataOptions(**{name: others.pop(name) for name in names}), **others)

    decorated: Callable[..., Any] = with_data
    for name, (details, text) in reversed(_FLAGS.items()):
        decorated = click.option(f"--{name}", help=text, **details)(decorated)
    return decorated
