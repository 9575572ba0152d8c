"""Lays out a table. Titles and rows go in, and plain text comes out.

It uses no library, since importing `rich` would add a sixth to the time of a warm command.
"""

from __future__ import annotations

import itertools
import unicodedata
from collections.abc import Iterable, Sequence

_GAP = "   "


def render(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Numbers align to the right, and floats get three decimals. The one rule is in ASCII."""
    values = [*rows]
    titles = _lines(columns)
    body = [line for row in values for line in _lines(row)]
    widths = [max(map(_width, cells)) for cells in zip(*titles, *body, strict=True)]
    are_numbers = [isinstance(value, int | float) for value in (values or [columns])[-1]]

    def laid_out(cells: Sequence[str]) -> str:
        return _GAP.join(map(_padded, cells, widths, are_numbers)).rstrip()

    rule = "-" * (sum(widths) + len(_GAP) * (len(widths) - 1))
    return "\n".join([*map(laid_out, titles), rule, *map(laid_out, body)])


def _lines(row: Sequence[object]) -> list[tuple[str, ...]]:
    """A row takes several lines if one of its cells does."""
    texts = [f"{value:,.3f}" if isinstance(value, float) else str(value) for value in row]
    cells = [[_printable(line) for line in text.split("\n")] for text in texts]
    return [*itertools.zip_longest(*cells, fillvalue="")]


def _printable(text: str) -> str:
    """A name from a model must not move the terminal's cursor."""
    return "".join(" " if unicodedata.category(each) == "Cc" else each for each in text)


def _padded(text: str, width: int, is_number: bool) -> str:
    padding = " " * (width - _width(text))
    return padding + text if is_number else text + padding


def _width(text: str) -> int:
    """A Chinese character takes two columns of a terminal, and a combining accent takes none."""
    wide = sum(unicodedata.east_asian_width(each) in ("W", "F") for each in text)
    accents = sum(unicodedata.combining(each) > 0 for each in text)
    return len(text) + wide - accents
