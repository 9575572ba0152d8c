"""Helps type rules to refuse. A condition comes in, and a false one raises a `ShapeError`."""

from __future__ import annotations

from collections.abc import Sequence

from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import ShapeError


def require(condition: bool, op: str, expected: str, *found: object) -> None:
    if not condition:
        raise ShapeError(f"{op} needs {expected}, and got {', '.join(map(str, found))}.")


def require_same(op: str, types: Sequence[TensorType]) -> None:
    require(all(each == types[0] for each in types), op, "operands of one type", *types)
