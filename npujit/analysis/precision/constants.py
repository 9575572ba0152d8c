"""Finds the constants that a format turns to inf or to zero. An op comes in, and they go out."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from npujit.analysis.precision import statistics, stepping
from npujit.analysis.precision.records import Unholdable
from npujit.lowering.ir import ops
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Node
from npujit.lowering.precision.decide import Decision
from npujit.lowering.precision.formats import FORMATS, is_under_policy
from npujit.runtime.base import locks
from npujit.runtime.base.dtypes import NDArray

NamedConstants = Mapping[str, NDArray | Constant]


class ConstantFinder:
    def __init__(self, named: NamedConstants) -> None:
        self._named = named
        self._extreme = functools.cache(_extreme)

    def unholdable(self, node: Node, decision: Decision) -> Iterator[Unholdable]:
        clipped = dict(decision.clipped)
        for position, operand in enumerate(map(stepping.source, node.args)):
            if operand.op is not ops.constant or not is_under_policy(operand.dtype):
                continue
            extreme = self._extreme(operand.attrs["value"])
            if _is_lost(extreme, decision.precision.operand_format):
                yield Unholdable(extreme, self._names.get(extreme, ""), position in clipped)

    @locks.cached_property
    def _names(self) -> dict[float, str]:
        """The graph has lost their names, so each is known by its extreme, if that is unique."""
        names = collections.defaultdict(list)
        for name, value in self._named.items():
            constant = value if isinstance(value, Constant) else Constant.of(value)
            if is_under_policy(constant.type.dtype):
                names[self._extreme(constant)].append(name)
        return {extreme: first for extreme, (first, *others) in names.items() if not others}


def _extreme(constant: Constant) -> float:
    """Returns the largest finite magnitude. A lone number keeps its sign."""
    values = constant.value()
    size = statistics.largest(np.ravel(values, "K"))
    return -size if values.size == 1 and values.item() < 0 else size


def _is_lost(value: float, format: str) -> bool:
    if format not in FORMATS or not value:
        return False
    with np.errstate(all="ignore"):
        return not 0 < abs(float(np.float32(value).astype(FORMATS[format].dtype))) < math.inf
