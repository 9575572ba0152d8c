"""The options that say how to read data, and what to make of a model's outputs."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError

POOLINGS = ("mean", "cls")


@dataclass(frozen=True)
class DataOptions:
    """Each field is a keyword of `infer`, a flag of its command, or both."""

    text: str | Sequence[str] | None = None  # The column to tokenise, or a pair of columns.
    tokenizer: str | os.PathLike[str] | None = None
    max_length: int | None = None
    preprocessor: str | os.PathLike[str] | None = None
    preprocess: Callable[[Any], Any] | None = None
    postprocess: Callable[[Any, Any], Any] | None = None
    pooling: str | None = None
    normalize: bool = False
    top_k: int | None = None
    id: str | None = None  # The column to carry to the output.
    skip_bad: bool = False

    def __post_init__(self) -> None:
        for name in ("preprocess", "postprocess"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise ArgumentTypeError(f"{name} takes a function, not {function!r:.60}.")
        for name in ("max_length", "top_k"):
            count = getattr(self, name)
            is_integer = isinstance(count, numbers.Integral) and not isinstance(count, bool)
            if count is not None and not (is_integer and count > 0):
                raise ArgumentError(f"{name} takes a positive integer, not {count!r:.60}.")
        if self.pooling not in (None, *POOLINGS):
            raise ArgumentError(f"pooling is one of {POOLINGS}, not {self.pooling!r:.60}.")
        if self.text is not None and len(self.text_columns) not in (1, 2):
            raise ArgumentError(f"text names one column or a pair, not {self.text!r:.60}.")
        if self.top_k and (self.pooling or self.normalize):
            raise ArgumentError(
                "top_k makes labels, and pooling and normalize make an embedding. Choose one."
            )
        if sum(map(bool, (self.is_for_text, self.preprocessor, self.preprocess))) > 1:
            raise ArgumentError(
                "Samples are tokenised (text, tokenizer, max_length), read as images "
                "(preprocessor) or given to preprocess. Choose one."
            )

    @property
    def text_columns(self) -> tuple[str, ...]:
        names = self.text.split(",") if isinstance(self.text, str) else self.text or ()
        return tuple(filter(None, map(str.strip, names)))

    @property
    def is_for_text(self) -> bool:
        return bool(self.text or self.tokenizer or self.max_length)
