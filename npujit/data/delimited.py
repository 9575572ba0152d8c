"""Reads CSV and TSV files with Python's `csv`. A path goes in, and rows of text come out.

Nothing is inferred from the rows. The header is the line that has the columns which the job asks
for, and it shows the separator. A sniffer lets a few bad rows change the dialect, and then drops or
merges good ones in silence.
"""

from __future__ import annotations

import csv
import itertools
import pathlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npujit.data import tables
from npujit.data.samples import BadSample, caught, listed, matching
from npujit.runtime.base.errors import FileError

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 20
_LONGEST_HEADER = 2**20
_QUOTING = 'Put a text in double quotes, and write each quote inside it as "".'


class _Header(NamedTuple):
    line: int
    separator: str
    is_spaced: bool  # A space follows each separator, and is no part of the next field.
    names: list[str]

    @property
    def width(self) -> int:
        return sum(bool(name.strip()) for name in self.names)


class Delimited(tables.Table):
    def __init__(self, path: pathlib.Path, wanted: Sequence[str]) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), tables.LONGEST_ROW + 1))
        self.origin, self._path = str(path), path
        self._header = _find_header(path, wanted)
        self.columns = self._header.names

    def rows(self, wanted: Sequence[str]) -> Iterator[tables.Row]:
        positions = {column: self.position(column) for column in wanted}

        def picked(cells: list[str]) -> dict[str, str]:
            tables.check_text("".join(cells))
            if len(cells) != len(self.columns):
                raise BadSample(
                    f"has {len(cells)} field{'s' * (len(cells) != 1)}, and the header has "
                    f"{len(self.columns)}. If a text holds {self._header.separator!r} or a line "
                    "break, put it in double quotes."
                )
            if cells[1:] and [cells[0].removeprefix("\ufeff"), *cells[1:]] == self.columns:
                raise BadSample("repeats the header, as where files were joined. Remove it.")
            return {column: cells[position] for column, position in positions.items()}

        for line, cells in self._records():
            yield f"Line {line} of {self.origin}", caught(picked, cells)

    def _records(self) -> Iterator[tuple[int, list[str] | BadSample]]:
        """Yields the cells of each row that is not blank, with the line on which it starts."""
        skipped, self.empty_rows = self._header.line, 0
        taken: list[str] = []  # These are the lines of the present row.

        def lines() -> Iterator[str]:
            for line in itertools.islice(tables.lines(self._path), skipped, None):
                taken.append(line)
                yield line

        reader = csv.reader(
            lines(),
            delimiter=self._header.separator,
            skipinitialspace=self._header.is_spaced,
            strict=True,
        )
        while True:
            first = skipped + reader.line_num + 1
            taken.clear()
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if (last := skipped + reader.line_num) > first:  # Skipping it would lose others.
                    raise FileError(
                        f"Line {first} of {self.origin} opens a quote that is not rightly closed "
                        f"by line {last} ({error}). {_QUOTING}"
                    ) from None
                bad = BadSample(f"is not rightly quoted ({error}). {_QUOTING}")
                yield first, self._without_quoting(taken[0]) or bad
                continue
            if len(taken) > 1 and all(map(self._without_quoting, taken)):
                raise FileError(
                    f"Line {first} of {self.origin} opens a quote that closes {len(taken) - 1} "
                    f"lines later, but each of those lines may be a row of its own. {_QUOTING}"
                )
            # A spreadsheet saves an empty row as separators. In one column, "" is an empty text.
            is_lone_cell = len(cells) == len(self.columns) == 1
            if is_lone_cell or any(map(str.strip, cells)):
                yield first, cells
            elif len(self.columns) in (1, len(cells)):
                self.empty_rows += 1

    def _without_quoting(self, line: str) -> list[str] | None:
        """Returns a line's cells if it is a whole row of a TSV file, as many have no quoting."""
        cells = line.rstrip("\r\n").split("\t")
        is_row = self._header.separator == "\t" and len(cells) == len(self.columns) > 1
        return cells if is_row and cells[0].strip() else None


def _find_header(path: pathlib.Path, wanted: Sequence[str]) -> _Header:
    """Lines above the header are a title only if they have fewer fields. Else they may be data."""
    lines = enumerate(itertools.islice(tables.lines(path), _MOST_TITLE_LINES + 1), 1)
    possible = [x for number, line in lines if (x := _as_header(path, number, line, wanted)).width]
    if not possible:
        raise FileError(f"{path} has no header. Name the columns on its first line.")
    complete = [each for each in possible if _count_found(each, wanted) == len(wanted)]
    if not complete:  # The caller lists the columns of the likeliest.
        if bad := caught(tables.check_text, "".join(possible[0].names)):
            raise FileError(f"Line {possible[0].line} of {path} {bad}")
        return max(possible, key=lambda header: (_count_found(header, wanted), header.width > 1))
    header = complete[0]
    if wanted and complete[:2] == possible[:2] and header.width == 1:  # A title may be its column.
        header = max(complete[:2], key=lambda each: each.width)
    if rivals := [x for x in possible if x.line < header.line and x.width >= header.width]:
        raise FileError(
            f"Line {header.line} of {path} has the columns that were asked for, but line "
            f"{rivals[0].line} may be the header too: {listed(rivals[0].names)}. Remove what "
            "stands above the header."
        )
    return header


def _as_header(path: pathlib.Path, number: int, line: str, wanted: Sequence[str]) -> _Header:
    """Splits a line at the separator that gives the most wanted columns, or else the most."""
    usual = "\t" if path.suffix.lower() == ".tsv" else ","
    splits = []
    for separator in dict.fromkeys(usual + _SEPARATORS):
        start = line[:_LONGEST_HEADER]
        is_spaced = 0 < start.count(separator) == start.count(f"{separator} ")
        (names,) = csv.reader([start], delimiter=separator, skipinitialspace=is_spaced)
        splits.append(_Header(number, separator, is_spaced, names))
    return max(splits, key=lambda split: (_count_found(split, wanted), len(split.names)))


def _count_found(header: _Header, wanted: Sequence[str]) -> int:
    return sum(bool(matching(header.names, column)) for column in wanted)
