"""Reads tables: JSONL and Parquet files, Arrow tables and DataFrames. `delimited` adds CSV.

A table and the names of some columns go in, and each row comes out as a dict with its name.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import pathlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from npujit.data import extras, npy
from npujit.data.samples import BadSample, caught, cell, listed, matching
from npujit.runtime.base.errors import ArgumentError, FileError, ShapeError

LONGEST_ROW = 2**24  # In characters. It holds a novel, or a 512 x 512 image as a list.
_ROWS_AT_ONCE = 256
_ROWS_THAT_SHOW_THE_COLUMNS = 100  # Any one line of JSON may be bad, or leave a key out.

Row: TypeAlias = tuple[str, dict[str, Any] | BadSample]


class Table:
    origin: str
    columns: Sequence[Any]
    count: int | None = None
    empty_rows = 0  # The latest reading skipped so many that could have been samples.

    def rows(self, wanted: Sequence[str]) -> Iterator[Row]:
        raise NotImplementedError

    def type_of(self, column: str) -> Any:
        """Returns `str`, `int` or an Arrow type that holds all of the column's values."""
        return str

    def position(self, column: str, advice: str = "") -> int:
        found = matching(self.columns, column)
        if not found:
            raise ArgumentError(
                f"There is no column {column!r} in {self.origin}. Its columns are "
                f"{listed(self.columns)}.{advice}"
            )
        if len(found) > 1:
            raise ArgumentError(
                f"There are {len(found)} columns {column!r} in {self.origin}. Rename one."
            )
        return found[0]


def lines(path: pathlib.Path) -> Iterator[str]:
    """Bytes that are not UTF-8 become surrogates, so that only their own row is bad.

    An overlong line is never held whole. Filler takes its place, which `check_text` refuses.
    """
    with (
        npy.reading(path),
        path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file,
    ):
        pieces = iter(functools.partial(file.readline, LONGEST_ROW + 1), "")
        for number, line in enumerate(pieces, 1):
            if len(line) <= LONGEST_ROW:
                yield line
                continue
            quotes = line.count('"')
            while line and not line.endswith(("\n", "\r")):
                line = next(pieces, "")
                quotes += line.count('"')
            if quotes % 2:  # Its row may go on, so the next one cannot be found.
                raise FileError(f"Line {number} of {path} {_too_long()}")
            yield "?" * (LONGEST_ROW + 1)


def _too_long() -> BadSample:
    return BadSample(f"has more than {LONGEST_ROW:,} characters, which is the limit for a row.")


def check_text(text: str) -> None:
    if len(text) > LONGEST_ROW:
        raise _too_long()
    try:
        text.encode()
    except UnicodeEncodeError:
        raise BadSample("is not UTF-8 text. Save the data as UTF-8.") from None


class JsonLines(Table):
    def __init__(self, path: pathlib.Path) -> None:
        self.origin, self._path = str(path), path
        first = [*itertools.islice(self._objects(), _ROWS_THAT_SHOW_THE_COLUMNS)]
        objects = [row for _, row in first if not isinstance(row, BadSample)]
        if not first:
            raise FileError(f"{path} is empty.")
        if not objects:
            name, bad = first[0]
            raise FileError(f"{name} {bad}")
        self.columns = [*dict.fromkeys(itertools.chain(*objects))]

    def rows(self, wanted: Sequence[str]) -> Iterator[Row]:
        for name, row in self._objects():
            yield name, caught(lambda found: {key: cell(found, key) for key in wanted}, row)

    def type_of(self, column: str) -> Any:
        values = (row[column] for _, row in self.rows([column]) if not isinstance(row, BadSample))
        are_integers = all(x is None or (type(x) is int and abs(x) < 2**63) for x in values)
        return int if are_integers else str

    def _objects(self) -> Iterator[Row]:
        for number, line in enumerate(lines(self._path), 1):
            if line.strip():
                yield f"Line {number} of {self.origin}", caught(_object, line)


def _object(line: str) -> dict[str, Any]:
    check_text(line)
    try:
        found = json.loads(line)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", error)
        raise BadSample(f"is not JSON ({reason!s:.80}). Put one object on each line.") from None
    if not isinstance(found, dict):
        raise BadSample("is not a JSON object. Put one object on each line.")
    return found


class Arrow(Table):
    """It reads anything that Arrow can make a table of, such as a Polars frame."""

    origin = "the table"

    def __init__(self, table: Any) -> None:
        self._table = extras.require("pyarrow", "An Arrow table").table(table)
        self._schema, self.count = self._table.schema, self._table.num_rows
        self.columns = self._schema.names

    def rows(self, wanted: Sequence[str]) -> Iterator[Row]:
        names = [self.columns[self.position(column)] for column in wanted]
        numbers = itertools.count()
        for batch in self._batches([*dict.fromkeys(names)]):
            with npy.reading(self.origin):
                columns = [_cells(batch[name]) for name in names]
            for cells in zip(*columns, strict=True):
                yield f"Row {next(numbers)} of {self.origin}", dict(zip(wanted, cells, strict=True))

    def type_of(self, column: str) -> Any:
        type = self._schema.types[self.position(column)]
        return type.value_type if hasattr(type, "index_type") else type

    def _batches(self, names: list[str]) -> Iterable[Any]:
        batches: list[Any] = self._table.select(names).to_batches(_ROWS_AT_ONCE)
        return batches


class Parquet(Arrow):
    def __init__(self, path: pathlib.Path) -> None:
        self.origin, self._path = str(path), path
        with self._opened() as file:
            self._schema, self.count = file.schema_arrow, file.metadata.num_rows
        self.columns = self._schema.names

    def _batches(self, names: list[str]) -> Iterable[Any]:
        with self._opened() as file:
            yield from file.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        """With a buffer, not even one large row group has to fit in memory."""
        parquet = extras.require("pyarrow.parquet", "A Parquet file")
        with npy.reading(self._path), self._path.open("rb") as file:
            yield parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def _cells(column: Any) -> Iterable[Any]:
    """Returns Python's values, except that numbers keep their dtype."""
    element = column.type
    while hasattr(element, "value_type"):
        element = element.value_type
    if not str(element).startswith(("int", "uint", "float", "halffloat")):
        return [*column.to_pylist()]
    dtype = {"float": "float32", "halffloat": "float16"}.get(str(element), str(element))

    def typed(value: Any) -> Any:
        with contextlib.suppress(ValueError):  # The value is ragged, which is reported later.
            if np.asarray(value).dtype.kind in "iuf":  # Otherwise it has a null.
                return np.asarray(value, dtype)[()]
        return value

    return (typed(scalar.as_py()) for scalar in column)  # One cell may be a whole image.


class Columns(Table):
    """It reads sequences in memory: the columns of a DataFrame, or the values of a dict."""

    def __init__(self, columns: Iterable[tuple[Any, Any]], origin: str) -> None:
        pairs = [*columns]
        self.origin = origin
        self.columns, self._values = [name for name, _ in pairs], [x for _, x in pairs]

    def rows(self, wanted: Sequence[str]) -> Iterator[Row]:
        columns: Mapping[str, Any] = {name: self._values[self.position(name)] for name in wanted}
        counts = {name: len(x) for name, x in columns.items() if hasattr(x, "__len__")}
        if len(counts) < len(columns) or len(set(counts.values())) > 1:
            raise ShapeError(
                f"Each of {listed(wanted)} needs the same number of samples, but {self.origin} "
                f"has {counts}."
            )
        for number, cells in enumerate(zip(*columns.values(), strict=True)):
            yield f"Row {number} of {self.origin}", dict(zip(wanted, cells, strict=True))
