"""Tokenises with a model's `tokenizer.json`. Texts or pairs go in, and unpadded tokens come out."""

from __future__ import annotations

import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from npujit.data import extras, model_folder, tables
from npujit.data.samples import BadSample, Prepared, Preparer, caught, cell, listed
from npujit.runtime.base.errors import ArgumentError, FileError

IDS, MASK = "input_ids", "attention_mask"
FIELDS: Mapping[str, Callable[[Any], Any]] = {
    IDS: lambda encoding: encoding.ids,
    MASK: lambda encoding: encoding.attention_mask,
    "token_type_ids": lambda encoding: encoding.type_ids,
    "position_ids": lambda encoding: range(len(encoding)),
}
LONGEST_UNCUT = 8192  # The limit in tokens, where nothing says how many the model takes.
_NO_LIMIT = 10**9  # transformers writes about 1e30 for that.
_CHARACTERS_A_TOKEN = 32  # Far more than any language needs.

_Texts: TypeAlias = tuple[str, ...]  # One text, or a pair.


class Tokeniser(Preparer):
    def __init__(
        self,
        path: pathlib.Path,
        inputs: Sequence[str],
        columns: Sequence[str],
        max_length: int | None,
        room: int | None,
    ) -> None:
        """`room` is the longest that the model's inputs allow. `max_length` is the user's."""
        if IDS not in inputs:
            raise ArgumentError(
                f"Tokens go to an input named {IDS!r}, and the model takes {listed(inputs)}. "
                "From Python, preprocess can tokenise for it."
            )
        tokenizers = extras.require("tokenizers", "Tokenising")
        content = model_folder.text_of(path)
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(content)
        except Exception as error:  # The library has no class of its own.
            raise FileError(f"{path} is not a tokenizer.json ({error!s:.200}).") from None
        self._columns = columns
        self._others = [name for name in inputs if name not in FIELDS]
        config = model_folder.settings(path.with_name("tokenizer_config.json"))
        sentences = model_folder.settings(path.with_name("sentence_bert_config.json"))
        self._lowers = bool(sentences.get("do_lower_case"))
        self._side = config.get("truncation_side", "right")

        stated = max_length or sentences.get("max_seq_length") or self._model_length(path, config)
        self.max_length = min(filter(None, (stated, room)), default=None)
        pad_values = dict.fromkeys(FIELDS, 0) | {IDS: self._pad_id(config)}
        self.pad_values = {name: pad_values[name] for name in inputs if name in FIELDS}
        # A model that is padded on the left may read its result at the last position.
        side = config.get("padding_side") or (self._tokenizer.padding or {}).get("direction")
        self.may_pad = MASK in inputs and side != "left"
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        if self.max_length:
            special = self._tokenizer.num_special_tokens_to_add(len(columns) == 2)
            if self.max_length <= special:
                raise ArgumentError(
                    f"A length of {self.max_length} has no room beside {special} special tokens."
                )
            self._tokenizer.enable_truncation(self.max_length, direction=self._side)
        self.identity = (
            content,
            columns,
            self.max_length,
            self._side,
            self._lowers,
            self.pad_values,
            self.may_pad,
        )

    def _model_length(self, path: pathlib.Path, config: Mapping[str, Any]) -> int | None:
        """The truncation in `tokenizer.json` comes last, since it is often left from training."""
        model = model_folder.settings(path.with_name("config.json"))
        positions = model.get("max_position_embeddings") or model.get("n_positions")
        if positions and model.get("pad_token_id") == 1:
            positions -= 2  # RoBERTa and its kin number the positions from after the padding id.
        limits = [n for n in (config.get("model_max_length"), positions) if n and n < _NO_LIMIT]
        found = min(limits, default=None) or (self._tokenizer.truncation or {}).get("max_length")
        return found and int(found)

    def _pad_id(self, config: Mapping[str, Any]) -> int:
        """A model that has no padding token gets 0, which its mask hides."""
        if self._tokenizer.padding:
            return int(self._tokenizer.padding["pad_id"])
        token = config.get("pad_token")
        token = token.get("content") if isinstance(token, dict) else token
        found = map(self._tokenizer.token_to_id, filter(None, (token, "<pad>", "[PAD]")))
        return next((int(id) for id in found if id is not None), 0)

    def prepare_all(self, contents: Sequence[Any]) -> list[Prepared | BadSample]:
        texts = [caught(self._texts, content) for content in contents]
        encodings = iter(self._encoded([each for each in texts if not isinstance(each, BadSample)]))
        return [
            each
            if isinstance(each, BadSample)
            else caught(self._prepared, (content, next(encodings)))
            for content, each in zip(contents, texts, strict=True)
        ]

    def _texts(self, content: Any) -> _Texts:
        if isinstance(content, np.ndarray):
            content = content.tolist()
        if isinstance(content, Mapping):
            if not self._columns:
                raise BadSample(f"has {listed([*content])}. Name the one to tokenise with text=.")
            content = [cell(content, column) for column in self._columns]
        texts = [*map(_as_text, content if isinstance(content, tuple | list) else [content])]
        if len(texts) not in (1, 2):
            raise BadSample(f"has {len(texts)} texts. A sample is one text or a pair.")
        return tuple(text.lower() if self._lowers else text for text in texts)

    def _encoded(self, samples: Sequence[_Texts]) -> list[Any]:
        """Only the kept end of a very long text is tokenised, unless that end leaves room."""

        def encode(some: Sequence[_Texts]) -> list[Any]:
            return [*self._tokenizer.encode_batch_fast([x if x[1:] else x[0] for x in some])]

        characters = (self.max_length or LONGEST_UNCUT) * _CHARACTERS_A_TOKEN
        kept = slice(-characters, None) if self._side == "left" else slice(characters)
        clipped = [tuple(text[kept] for text in texts) for texts in samples]
        encodings = encode(clipped)
        for number, encoding in enumerate(encodings):
            is_full = encoding.overflowing or len(encoding) > (self.max_length or LONGEST_UNCUT)
            if clipped[number] != samples[number] and not is_full:
                (encodings[number],) = encode([samples[number]])
        return encodings

    def _prepared(self, encoded: tuple[Any, Any]) -> Prepared:
        content, encoding = encoded
        if not len(encoding):
            raise BadSample("has an empty text, of which this model's tokenizer makes no token.")
        if self.max_length is None and len(encoding) > LONGEST_UNCUT:
            raise BadSample(
                f"has more than {LONGEST_UNCUT:,} tokens, and no file beside the tokenizer says "
                "how many the model takes. Give max_length."
            )
        values = {name: np.array(FIELDS[name](encoding), np.int64) for name in self.pad_values}
        if isinstance(content, Mapping):
            values |= {name: cell(content, name) for name in self._others}
        return Prepared(values, was_cut=bool(encoding.overflowing))


def _as_text(value: Any) -> str:
    """An integer is a text that its writer took for a number. A null is no text at all."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str):
        shown = "null" if value is None else f"{value!r:.60}"
        raise BadSample(f"has {shown} in place of a text.")
    tables.check_text(value)
    return str(value)
