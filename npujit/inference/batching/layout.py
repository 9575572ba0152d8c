"""The analysis of a batch's rows takes and gives these types, which the disk cache can keep."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from npujit.inference.batching import split
from npujit.inference.inputs import Static
from npujit.runtime.base.dtypes import TensorType

Axes: TypeAlias = tuple[int | None, ...]  # For each input. None: it goes whole to every batch.


class OutputRows(NamedTuple):
    name: str
    type: TensorType | None  # It is None if a size in the model depends on the data.
    axes: tuple[int, ...]  # There are several where it pairs rows up.
    depends_on_batch: bool
    rank: int
    token_axes: tuple[int, ...] | None = ()  # It is None if padded tokens could not be cut out.


class BatchLayout(NamedTuple):
    outputs: tuple[OutputRows, ...]
    mixing: str | None  # It says why the rows are not independent.
    takes_any_size: bool = False  # The model could be traced with a symbol for its batch.

    @property
    def has_sizes_from_data(self) -> bool:
        return any(output.type is None for output in self.outputs)


class Argument(NamedTuple):
    value: TensorType | Static  # It is of one row, if the input has an axis for them.
    axis: int | None = None
    has_tokens: bool = False  # Its row is a list of tokens, which may be padded.

    def at_size(self, size: int) -> TensorType | Static:
        if self.axis is None:
            return self.value
        return TensorType(split.with_axis(self.value.shape, self.axis, size), self.value.dtype)


Arguments: TypeAlias = tuple[Argument, ...]
