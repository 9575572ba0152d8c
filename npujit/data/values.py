"""Prepares samples that are numbers already, or that the user's `preprocess` makes numbers of.

An array, a tuple or a row goes in, and its values come out by input name.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npujit.data import images
from npujit.data.samples import BadSample, Prepared, Preparer, listed
from npujit.runtime.base.dtypes import NDArray


class Values(Preparer):
    def __init__(
        self,
        inputs: Sequence[str],
        preprocess: Callable[[Any], Any] | None = None,
        are_images: bool = False,
    ) -> None:
        self._inputs, self._preprocess, self._are_images = inputs, preprocess, are_images
        if preprocess:  # Its arrays may be far larger than the samples, which bound a window.
            self.batches_a_window = 4

    def prepare(self, content: Any) -> Prepared:
        if self._preprocess:
            sample = images.decoded(content) if self._are_images else content
            try:
                content = self._preprocess(sample)
            except Exception as error:
                reason = f"{type(error).__name__}: {error!s:.300}"
                raise BadSample(f"fails in preprocess, with {reason}") from error
        if isinstance(content, Mapping):
            return Prepared(content)
        if len(self._inputs) == 1:
            is_wrapped = isinstance(content, tuple) and len(content) == 1 and np.ndim(content[0])
            return Prepared({self._inputs[0]: content[0] if is_wrapped else content})
        if not isinstance(content, tuple | list) or len(content) != len(self._inputs):
            raise BadSample(f"needs a value for each of {listed(self._inputs)}. Give a dict.")
        return Prepared(dict(zip(self._inputs, content, strict=True)))


def as_array(value: Any, name: str) -> NDArray:
    """A text, as in a CSV file, spells a number or a list in JSON's brackets."""
    try:
        array = np.asarray(_parsed(value) if isinstance(value, str) else value)
        if array.dtype.hasobject:  # pandas holds a nested list as an array of arrays.
            array = np.asarray(array.tolist())
    except (ValueError, RecursionError):
        array = None
    if array is None or array.dtype.kind not in "biufV" or isinstance(value, np.ma.MaskedArray):
        shown = "null" if value is None else f"{value!r:.60}"
        raise BadSample(
            f"has {shown} for the input {name!r}, which takes a number such as 1.5, or lists of "
            "numbers such as [[1, 2], [3, 4]]."
        )
    return array


def _parsed(text: str) -> Any:
    text = text.strip().lower()
    if text.startswith("[") or text in ("true", "false"):
        return json.loads(text.replace("nan", "NaN"))
    return int(text) if text.lstrip("+-").isdigit() else float(text)
