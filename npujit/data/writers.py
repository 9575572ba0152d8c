"""Writes results as a table. Ids and arrays go in, some rows at a time, and a file comes out."""

from __future__ import annotations

import contextlib
import csv
import functools
import io
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from npujit.data import extras
from npujit.runtime.base.dtypes import NDArray

_ROW_GROUP_BYTES = 2**21  # At 8 MiB, a long job took 40 MiB more memory than a short one.
_ARRAY_BYTES = 256  # About what an array takes in memory besides its values.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # The last four are full-width.
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


class Header(NamedTuple):
    id_name: str | None  # Of the first column, if there are ids.
    id_type: Callable[[], Any]  # It returns `str`, `int` or an Arrow type.
    outputs: Mapping[str, NDArray]  # An example of each. It gives a table with no rows its types.

    @property
    def names(self) -> list[str]:
        return [*filter(None, [self.id_name]), *self.outputs]


class Row(NamedTuple):
    id: Any
    outputs: Sequence[NDArray]


class Writer:
    def write(self, rows: Sequence[Row]) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Completes the file."""

    def close(self) -> None:
        """Lets go of the file, whether or not it is complete."""


def json_line(fields: Mapping[str, Any]) -> bytes:
    return _encoded(_json(fields) + "\n")


def _json(value: Any) -> str:
    """Ids may be NumPy's numbers, dates or decimals."""

    def plain(other: Any) -> Any:
        return other.tolist() if isinstance(other, np.generic | np.ndarray) else str(other)

    return json.dumps(value, ensure_ascii=False, default=plain)


def _encoded(text: str) -> bytes:
    """A file's name need not be UTF-8."""
    return text.encode(errors="backslashreplace")


def _id_text(id: Any) -> str:
    return _json(id) if isinstance(id, list | dict | bool) else str(id)


def _widened(array: NDArray) -> NDArray:
    """Few readers know the floats that are narrower than float32, which holds them exactly."""
    is_narrow = array.dtype.kind not in "biuU" and array.dtype.itemsize < 4
    return array.astype(np.float32) if is_narrow else array


class _JsonLines(Writer):
    def __init__(self, file: IO[bytes], header: Header) -> None:
        self._file, self._header = file, header

    def write(self, rows: Sequence[Row]) -> None:
        for id, outputs in rows:
            if isinstance(id, float | np.floating) and not math.isfinite(id):
                id = None
            values = [*[id] * bool(self._header.id_name), *map(self._value, outputs)]
            self._file.write(json_line(dict(zip(self._header.names, values, strict=True))))

    @staticmethod
    def _value(output: NDArray) -> Any:
        """JSON has no inf or NaN, so they become null."""
        array = _widened(output)
        if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
            array = np.where(is_finite, array.astype(object), np.array(None))
        return array.tolist()


class _Delimited(Writer):
    def __init__(self, separator: str, file: IO[bytes], header: Header) -> None:
        self._separator, self._file, self._has_ids = separator, file, bool(header.id_name)
        self._write([[*map(_no_formula, header.names)]])

    def write(self, rows: Sequence[Row]) -> None:
        for id, outputs in rows:
            ids = ["" if id is None else _no_formula(_id_text(id))] * self._has_ids
            self._write([[*ids, *map(self._cell, outputs)]])

    def _write(self, rows: Sequence[Sequence[object]]) -> None:
        text = io.StringIO()
        csv.writer(text, delimiter=self._separator).writerows(rows)
        self._file.write(_encoded(text.getvalue()))

    @staticmethod
    def _cell(output: NDArray) -> object:
        value = _widened(output).tolist()
        if isinstance(value, list):
            return _json(value)
        return _no_formula(value) if isinstance(value, str) else value


def _no_formula(text: str) -> str:
    """After an apostrophe, a spreadsheet takes a cell for text. A signed number needs none."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


class _Parquet(Writer):
    """It builds columns from buffers, since `pyarrow.array` takes 0.3 s to import pandas."""

    def __init__(self, file: IO[bytes], header: Header) -> None:
        self._parquet = extras.require("pyarrow.parquet", "A Parquet file")
        self._arrow = extras.require("pyarrow", "A Parquet file")
        self._file, self._header = file, header
        self._id_type = header.id_type() if header.id_name else None
        self._writer: Any = None
        self._rows: list[Row] = []
        self._bytes = 0

    def write(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self._rows.append(row)
            self._bytes += sum(_ARRAY_BYTES + output.nbytes for output in row.outputs)
            if self._bytes >= _ROW_GROUP_BYTES:
                self._write_group()

    def finish(self) -> None:
        if self._rows or self._writer is None:
            self._write_group()
        self._writer.close()

    def close(self) -> None:
        """Left open, pyarrow would write its footer to the closed file when it is collected."""
        if self._writer:
            with contextlib.suppress(OSError):
                self._writer.close()

    def _write_group(self) -> None:
        rows = self._rows or [Row(None, [*self._header.outputs.values()])]
        ids = [self._ids([row.id for row in rows])] if self._header.id_name else []
        outputs = map(self._lists, zip(*(row.outputs for row in rows), strict=True))
        table = self._arrow.Table.from_arrays([*ids, *outputs], self._header.names)
        if self._writer is None:
            self._writer = self._parquet.ParquetWriter(
                self._file, table.schema, use_dictionary=False
            )
        self._writer.write_table(table.slice(0, len(self._rows)))
        self._rows, self._bytes = [], 0

    def _ids(self, ids: Sequence[Any]) -> Any:
        arrow = self._arrow
        if self._id_type is str:
            return self._texts([id if id is None else _id_text(id) for id in ids])
        plain = [id.tolist() if isinstance(id, np.generic | np.ndarray) else id for id in ids]
        return arrow.array(plain, arrow.int64() if self._id_type is int else self._id_type)

    def _lists(self, samples: Sequence[NDArray]) -> Any:
        """Each axis becomes a level of lists, whose lengths may differ between samples."""
        column = self._flat(_widened(np.concatenate([sample.ravel() for sample in samples])))
        for axis in reversed(range(samples[0].ndim)):
            counts = [math.prod(sample.shape[:axis]) for sample in samples]
            lengths = np.repeat([sample.shape[axis] for sample in samples], counts)
            column = self._arrow.ListArray.from_arrays(self._flat(_offsets(lengths)), column)
        return column

    def _flat(self, values: NDArray) -> Any:
        if values.dtype.kind == "U":
            return self._texts(values.tolist())
        data = np.packbits(values, bitorder="little") if values.dtype == bool else values
        return self._from_buffers(
            self._arrow.from_numpy_dtype(values.dtype), len(values), None, data
        )

    def _texts(self, texts: Sequence[str | None]) -> Any:
        encoded = [_encoded(text or "") for text in texts]
        is_valid = np.packbits(np.array([x is not None for x in texts], bool), bitorder="little")
        offsets = _offsets([*map(len, encoded)])
        return self._from_buffers(
            self._arrow.string(), len(texts), is_valid, offsets, b"".join(encoded)
        )

    def _from_buffers(self, type: Any, length: int, *parts: Any) -> Any:
        buffers = [None if part is None else self._arrow.py_buffer(part) for part in parts]
        return self._arrow.Array.from_buffers(type, length, buffers)


def _offsets(lengths: Any) -> NDArray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


# By the suffix of the file's name.
WRITERS: Mapping[str, Callable[[IO[bytes], Header], Writer]] = {
    ".parquet": _Parquet,
    ".jsonl": _JsonLines,
    ".csv": functools.partial(_Delimited, ","),
    ".tsv": functools.partial(_Delimited, "\t"),
}
