"""Defines `AtenGraph`, the source of a model from PyTorch: a `Program` with its weights.

Arrays go in, and the program's ops are recorded on them. It needs no torch.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from npujit.importers.torch import stored
from npujit.importers.torch.importer import Importer, origin_of
from npujit.importers.torch.layouts import Layouts
from npujit.importers.torch.program import Program
from npujit.importers.values import Leaf
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Origin
from npujit.runtime.base import dtypes, locks
from npujit.runtime.base.dtypes import NDArray
from npujit.tracing import promotion
from npujit.tracing.bind import tensor
from npujit.tracing.tensor import Tensor

_MOST_FOLDED_ELEMENTS = 2**16


class AtenGraph:
    kind = "aten"
    static_inputs: frozenset[str] = frozenset()
    defaults: frozenset[str] = frozenset()

    def __init__(self, program: Program, weights: Mapping[str, NDArray]) -> None:
        """It takes over the weights, which nothing may write to."""
        self.program, self._weights = program, weights
        self.is_random = program.is_random

    @locks.cached_property
    def constants(self) -> Mapping[str, NDArray | Constant]:
        return {name: _as_value(weight) for name, weight in self._weights.items()}

    @locks.cached_property
    def layouts(self) -> Layouts:
        return Layouts(self.program)

    @property
    def node_count(self) -> int:
        return sum(1 for _ in self.ops())

    def ops(self) -> Iterator[Origin]:
        return (origin_of(step) for step in self.program.walk() if step.outputs)

    def split(self) -> tuple[bytes, dict[str, NDArray]]:
        return stored.encode(self.program), dict(self._weights)

    @classmethod
    def join(cls, text: bytes, weights: Mapping[str, NDArray]) -> AtenGraph:
        return cls(stored.decode(text, weights.keys()), weights)

    def __call__(self, *inputs: Any, draw: Any = None) -> tuple[Tensor, ...]:
        operands = [_run_time_value(x) for x in inputs]
        return tuple(map(_run_time_value, self.apply(operands, draw)))

    def apply(self, inputs: list[Any], draw: Any) -> list[Any]:
        """Works like a call, but an input may be a number too."""
        weights: Mapping[str, Leaf] = self.constants
        importer = Importer(weights, None if draw is None else _run_time_value(draw))
        return importer.run(self.program, *inputs)


def _run_time_value(x: Any) -> Tensor:
    return tensor(promotion.operand(x))


def _as_value(weight: NDArray) -> NDArray | Constant:
    """Small tables of integers fold at import. The chip computes with floats, under the policy."""
    if not dtypes.is_float(weight.dtype) and weight.size <= _MOST_FOLDED_ELEMENTS:
        return weight
    return Constant.of(weight, is_immutable=True)
