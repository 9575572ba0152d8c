"""Defines the ops that have no operands. Their attributes say what they give."""

from __future__ import annotations

import numpy as np

from npujit.lowering.ir.graph import Kind, Op
from npujit.runtime.base.dtypes import INT64, TensorType

parameter = Op("parameter", Kind.SOURCE, "Data", lambda type: type, lambda type: NotImplemented)
constant = Op(
    "constant", Kind.SOURCE, "Const", lambda value: value.type, lambda value: value.value()
)
iota = Op(
    "iota",
    Kind.SOURCE,
    "Range",
    lambda length: TensorType((length,), INT64),
    lambda length: np.arange(int(length), dtype=INT64),
)
# The value of a `Size`, as a number to compute with.
size = Op(
    "size",
    Kind.SOURCE,
    "Shape",
    lambda value: TensorType((), INT64),
    lambda value: np.array(int(value), INT64),
)
# Room that is written before it is read, such as the stacked outputs of a scan.
uninitialised = Op(
    "uninitialised", Kind.SOURCE, "Empty", lambda type: type, lambda type: np.zeros(*type)
)
