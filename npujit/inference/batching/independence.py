"""Says what a model does with the rows of a batch. The inputs' types come in, and no data.

`RowAnalysis.layout` gives the axes of the outputs that hold the rows. `RowAnalysis.obstacle` says
why a batch may not run at another size than its own, if there is a reason.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from npujit.inference.batching import split
from npujit.inference.batching.layout import Argument, Arguments, BatchLayout
from npujit.inference.definition import Definition
from npujit.inference.inputs import Static
from npujit.runtime.base.dtypes import TensorType
from npujit.tracing.tensor import Operand

if TYPE_CHECKING:
    from npujit.inference.batching.judging import Judge

_Answer = TypeVar("_Answer")
_MOST_ANSWERS = 256


class RowAnalysis:
    """The latest answers are kept, since tracing a large model costs as much as running a batch."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        judge = functools.cache(functools.partial(_judge, definition))
        self._layout = _kept(definition, "layout", lambda *args: judge().layout(*args))
        self._obstacle = _kept(definition, "obstacle", lambda *args: judge().obstacle(*args))

    def layout(
        self, arrays: Sequence[Operand], is_batched: Sequence[bool], size: int
    ) -> BatchLayout:
        """Says where the outputs hold the rows, if the batched inputs have `size` of them."""
        return self._layout(self._arguments(arrays, is_batched), size)

    def obstacle(
        self, arrays: Sequence[Operand], is_batched: Sequence[bool], count: int, sizes: set[int]
    ) -> str | None:
        """Returns a clause that says why `count` rows must not be padded or split onto `sizes`."""
        count = min(count, split.large_batch(sizes)) or 1
        return self._obstacle(self._arguments(arrays, is_batched), count, frozenset(sizes))

    def _arguments(self, arrays: Sequence[Operand], is_batched: Sequence[bool]) -> Arguments:
        definition = self._definition
        return tuple(
            Argument(Static.of(x), False)
            if definition.is_static(input)
            else Argument(TensorType(x.shape[1:] if batched else x.shape, x.dtype), batched)
            for input, x, batched in zip(definition.inputs, arrays, is_batched, strict=True)
        )


def _judge(definition: Definition) -> Judge:
    from npujit.inference.batching.judging import Judge  # A warm start has every answer on disk.

    return Judge(definition)


def _kept(
    definition: Definition, question: str, answer: Callable[..., _Answer]
) -> Callable[..., _Answer]:
    @functools.lru_cache(_MOST_ANSWERS)
    def kept(*arguments: object) -> _Answer:
        return definition.remembered((question, arguments), lambda: answer(*arguments))

    return kept
