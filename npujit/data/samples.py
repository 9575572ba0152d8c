"""The types that the readers share.

A reader yields each `Sample` as it is stored. A `Preparer` turns samples into arrays, perhaps on
another machine, so it can be pickled.
"""

from __future__ import annotations

import pathlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from npujit.runtime.base.errors import ArgumentError, NpujitError


class BadSample(Exception):
    """One sample cannot be used. The text is the rest of a sentence that starts with its name."""

    def error(self, name: str) -> NpujitError:
        error = ArgumentError(f"{name} {self}")
        error.__cause__ = self.__cause__
        return error


class Sample(NamedTuple):
    name: str  # For messages, as in "Line 7 of reviews.csv".
    content: Any  # A `BadSample` stands for one that could not be read.
    id: Any = None


@dataclass(frozen=True)
class Samples:
    read: Callable[[], Iterator[Sample]]  # Each call starts again.
    count: int | None = None  # None if only reading them all would tell.
    id_name: str | None = None
    id_type: Callable[[], Any] = lambda: str  # It returns `str`, `int` or an Arrow type.
    paths: Sequence[pathlib.Path] = ()  # The files and folders that are read.
    left_out: Sequence[pathlib.Path] = ()  # The files in those folders that are not samples.
    empty_rows: Callable[[], int] = lambda: 0  # It counts those that `read` has skipped.


class Prepared(NamedTuple):
    values: Mapping[str, Any]  # By input name, without an axis for the batch.
    was_cut: bool = False


class Preparer:
    """A subclass defines `prepare`, or `prepare_all` if it gains from several samples at once."""

    identity: object = None  # It holds all that decides the arrays, besides the samples.
    batches_a_window = 16  # More lets like lengths meet, and takes more memory.
    max_length: int | None = None  # In tokens. Longer texts are cut.
    may_pad = False  # Whether padding at the end of the tokens changes no result.
    pad_values: Mapping[str, int] = {}  # For each input that has an entry for each token.

    def prepare(self, content: Any) -> Prepared:
        raise NotImplementedError

    def prepare_all(self, contents: Sequence[Any]) -> list[Prepared | BadSample]:
        return [caught(self.prepare, content) for content in contents]


def caught(step: Callable[[Any], Any], content: Any) -> Any:
    """Returns the step's result, or the `BadSample` that it or an earlier step found."""
    if isinstance(content, BadSample):
        return content
    try:
        return step(content)
    except BadSample as bad:
        return bad


def no_samples() -> ArgumentError:
    return ArgumentError("The data has no samples.")


def matching(names: Sequence[Any], wanted: str) -> list[int]:
    """Returns the positions of a column's name. Failing that, case and spaces are ignored."""
    if exact := [position for position, name in enumerate(names) if name == wanted]:
        return exact
    plain = [str(name).strip().casefold() for name in names]
    return [position for position, name in enumerate(plain) if name == wanted.casefold()]


def cell(row: Mapping[Any, Any], column: str) -> Any:
    if column in row:
        return row[column]
    names = [*row]
    if len(found := matching(names, column)) != 1:
        raise BadSample(f"has no {column!r}. It has {listed(names)}.")
    return row[names[found[0]]]


def listed(names: Sequence[Any]) -> str:
    shown = ", ".join(f"{name!r:.60}" for name in names[:50])
    return f"{shown} and {len(names) - 50:,} more" if len(names) > 50 else shown or "none"
