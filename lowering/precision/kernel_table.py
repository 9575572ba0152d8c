"""ATC's table of kernels. An op type and a chip come in, and its dtypes and its list go out.

The facts are in `kernel_table.tsv`, with their source and release.
"""

from __future__ import annotations

import csv
import functools
import importlib.resources
from typing import NamedTuple

from npujit.runtime.base.chips import Chip

CANN_VERSION = "8.1.RC1"
_NONE, _UNKNOWN = "-", "?"
_FLOATS = ("float16", "bfloat16", "float32")  # A policy chooses among these.
_STAND_INS = {"950": "910B"}  # The tables of these families were not read.


class Support(NamedTuple):
    """What a family of chips has for one op type."""

    dtypes: tuple[str, ...] | None = None  # Its kernel takes these floats. None is for unknown.
    ai_cpu_dtypes: tuple[str, ...] = ()
    colour: str | None = None  # It is "white", "black" or "grey", if the table has the type.
    is_colour_inferred: bool = False


class Kernels(NamedTuple):
    """A family's kernels of one op type take these dtypes, floats or not. None is unknown."""

    ai_core: tuple[str, ...] | None
    ai_cpu: tuple[str, ...] | None


def family_of(chip: Chip) -> str:
    """Returns the family whose kernels the chip runs."""
    return _STAND_INS.get(chip.family, chip.family)


def support(op_type: str, chip: Chip) -> Support:
    row = _listed_rows().get(op_type)
    if row is None:
        return Support()
    family = family_of(chip)
    listed, colour = row[f"{family}_dtypes"], row[f"{family}_list"]
    floats, ai_cpu_floats = _floats(listed), _floats(row["ai_cpu_dtypes"])
    # A type that has no kernel on any unit is rewritten into others, which the table does not name.
    is_on_ai_cpu = listed == _NONE and bool(ai_cpu_floats)
    return Support(
        floats if floats or is_on_ai_cpu else None,
        ai_cpu_floats,
        colour.removesuffix(_UNKNOWN),
        colour.endswith(_UNKNOWN),
    )


def kernels(op_type: str, chip: Chip, *, is_onnx: bool = False) -> Kernels | None:
    """Returns None for a type that the table lacks. With `is_onnx`, the type is ONNX's."""
    if is_onnx:
        op_type = _ascend_types().get(op_type, op_type)
    row = _rows().get(op_type)
    if row is None:
        return None
    cells = row[f"{family_of(chip)}_dtypes"], row["ai_cpu_dtypes"]
    if cells == (_NONE, _NONE):
        return None
    return Kernels(*(None if cell == _UNKNOWN else _items(cell) for cell in cells))


def ascend_type(onnx_type: str) -> str | None:
    """Returns the type that ATC's parser gives an ONNX op, if the table has it."""
    return _ascend_types().get(onnx_type)


@functools.cache
def _ascend_types() -> dict[str, str]:
    """Ascend has a MatMul and a Div too, but ONNX's ops of those names become others."""
    rows = _listed_rows().values()
    renamed = {name: row["op_type"] for row in rows for name in _items(row["onnx_ops"])}
    return {row["op_type"]: row["op_type"] for row in rows} | renamed


def op_types() -> list[str]:
    return list(_listed_rows())


def _items(cell: str) -> tuple[str, ...]:
    return () if cell == _NONE else tuple(cell.split(","))


def _floats(cell: str) -> tuple[str, ...]:
    return tuple(name for name in _items(cell) if name in _FLOATS)


@functools.cache
def _listed_rows() -> dict[str, dict[str, str]]:
    return {name: row for name, row in _rows().items() if row["910B_list"] != _NONE}


@functools.cache
def _rows() -> dict[str, dict[str, str]]:
    """Returns the rows by Ascend's op type, and by ONNX's where Ascend has none of that name."""
    text = importlib.resources.files(__package__).joinpath("kernel_table.tsv").read_text("utf-8")
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    rows = list(csv.DictReader(lines, delimiter="\t"))
    by_onnx_type = {name: row for row in rows for name in _items(row["onnx_ops"])}
    return by_onnx_type | {row["op_type"]: row for row in rows}
