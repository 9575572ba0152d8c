"""The record of a model's input or output, as `Model.inputs` and `Model.outputs` give it."""

from __future__ import annotations

from typing import NamedTuple

from npujit.runtime.base.dtypes import DType


class ValueInfo(NamedTuple):
    """A dimension is a number, a symbol, or None if unknown. A shape of None has any rank."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: DType
