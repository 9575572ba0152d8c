"""The analysis of a batch's rows takes and gives these types, which the disk cache can keep."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from npujit.inference.inputs import Static
from npujit.runtime.base.dtypes import TensorType


class OutputRows(NamedTuple):
    name: str
    type: TensorType
    axes: tuple[int, ...]  # several where it pairs rows up
    depends_on_batch: bool


class BatchLayout(NamedTuple):
    outputs: tuple[OutputRows, ...]
    mixing: str | None  # why the rows are not independent


class Argument(NamedTuple):
    value: TensorType | Static  # of one row, if it is batched
    is_batched: bool


Arguments: TypeAlias = tuple[Argument, ...]
