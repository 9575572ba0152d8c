"""ATC's table of kernels. An op type and a chip come in, and its dtypes and its list go out.

The facts are in `kernel_table.tsv`, with their source and release.
"""

from __future__ import annotations

import csv
import functools
import importlib.resources
from typing import NamedTuple

from npujit.runtime.base.chips import Chip

_NONE, _UNKNOWN = "-", "?"
_STAND_INS = {"950": "910B"}  # The tables of these families were not read.


class Support(NamedTuple):
    """What a family of chips has for one op type."""

    dtypes: tuple[str, ...] | None = None  # Its kernel takes these floats. None is for unknown.
    ai_cpu_dtypes: tuple[str, ...] = ()
    colour: str | None = None  # It is "white", "black" or "grey", if the table has the type.
    is_colour_inferred: bool = False


def family_of(chip: Chip) -> str:
    """Returns the family whose kernels the chip runs."""
    return _STAND_INS.get(chip.family, chip.family)


def support(op_type: str, chip: Chip) -> Support:
    row = _rows().get(op_type)
    if row is None:
        return Support()
    family = family_of(chip)
    listed, colour = row[f"{family}_dtypes"], row[f"{family}_list"]
    ai_cpu_dtypes = _items(row["ai_cpu_dtypes"])
    # A type that has no kernel on any unit is rewritten into others, which the table does not name.
    is_unknown = listed == _UNKNOWN or (listed == _NONE and not ai_cpu_dtypes)
    return Support(
        None if is_unknown else _items(listed),
        ai_cpu_dtypes,
        colour.removesuffix(_UNKNOWN),
        colour.endswith(_UNKNOWN),
    )


def ascend_type(onnx_type: str) -> str | None:
    """Returns the type that ATC's parser gives an ONNX op, if the table has it."""
    return _ascend_types().get(onnx_type)


@functools.cache
def _ascend_types() -> dict[str, str]:
    """Ascend has a MatMul and a Div too, but ONNX's ops of those names become others."""
    rows = _rows().values()
    renamed = {name: row["op_type"] for row in rows for name in _items(row["onnx_ops"])}
    return {row["op_type"]: row["op_type"] for row in rows} | renamed


def op_types() -> list[str]:
    return list(_rows())


def _items(cell: str) -> tuple[str, ...]:
    return () if cell == _NONE else tuple(cell.split(","))


@functools.cache
def _rows() -> dict[str, dict[str, str]]:
    """Returns the rows by Ascend's op type, and by ONNX's where Ascend has none of that name."""
    text = importlib.resources.files(__package__).joinpath("kernel_table.tsv").read_text("utf-8")
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    rows = list(csv.DictReader(lines, delimiter="\t"))
    by_onnx_type = {name: row for row in rows for name in _items(row["onnx_ops"])}
    return by_onnx_type | {row["op_type"]: row for row in rows}
