"""Tells apart the forms of `infer`'s inputs: an array for each input, or a stream of samples."""

from __future__ import annotations

import pathlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from npujit.data import opening
from npujit.data.options import DataOptions


def as_stream(given: Any, ranks: Mapping[str, int | None], options: DataOptions) -> Any:
    """Returns a table or an iterable of samples, or None for arrays with a sample in each row.

    `ranks` has the rank of each input, where it is known.
    """
    if options.preprocess or options.preprocessor or options.is_for_text or opening.is_table(given):
        return given
    if isinstance(given, pathlib.Path):
        return given
    if isinstance(given, Mapping):
        return given if any(map(_is_ragged, given.values())) else None
    if isinstance(given, list | tuple):
        return _of_list(given, ranks)
    if hasattr(given, "__array__"):
        array = np.asarray(given)
        are_texts = array.dtype.kind in "UT" and array.shape[1:] in ((), (2,))
        return given if array.ndim and (are_texts or array.dtype.hasobject) else None
    return given if isinstance(given, Iterable) else None


def _of_list(given: Sequence[Any], ranks: Mapping[str, int | None]) -> Any:
    """A list has an entry for each input if it can be read so, and else one for each sample."""
    if given and (isinstance(given[0], Mapping) or _is_text_or_image(given[0])):
        return given
    if not given:
        return given
    if len(given) != len(ranks):
        is_whole_input = [*ranks.values()] == [getattr(given[0], "ndim", -1)] and len(given[0]) > 1
        is_sample = isinstance(given[0], tuple) or (len(ranks) == 1 and not is_whole_input)
        return given if is_sample else None
    if len(ranks) > 1 and all(isinstance(entry, tuple) for entry in given):
        return given if any(isinstance(x, np.ndarray) for x in given[0]) else None
    if any(map(_is_ragged, given)):
        return dict(zip(ranks, given, strict=True))
    is_one_sample = [*ranks.values()] == [np.ndim(given[0]) + 1]
    return given if is_one_sample else None


def _is_text_or_image(value: Any) -> bool:
    if isinstance(value, list | tuple) and value:
        return isinstance(value[0], str)
    return isinstance(value, str) or hasattr(value, "getexif") or hasattr(value, "__fspath__")


def _is_ragged(value: Any) -> bool:
    try:
        array = np.asarray(value)
    except ValueError:
        return True
    return array.dtype.hasobject and array.ndim > 0
