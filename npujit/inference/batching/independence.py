"""Says what a model does with the rows of a batch. The inputs' types come in, and no data.

`RowAnalysis.sample_axes` and `RowAnalysis.layout` give the axes of the inputs and of the outputs
that hold the rows. `RowAnalysis.obstacle` says why a batch may not run at another size than its
own, if there is a reason.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, TypeVar

from npujit.inference.batching import sample_axes, split
from npujit.inference.batching.layout import Argument, Arguments, Axes, BatchLayout
from npujit.inference.batching.sample_axes import SampleAxes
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
        self._untied = _kept(definition, "untied", lambda *args: judge().untied(*args))
        self._needs_second_row = _kept(
            definition, "needs_second_row", lambda *args: judge().needs_second_row(*args)
        )

    def sample_axes(self, numbers: Collection[str] = ()) -> SampleAxes:
        """`numbers` names the inputs for which the data is one number."""
        return sample_axes.find(self._definition, numbers, self._layout)

    def untied(self, arrays: Sequence[Operand], axes: Axes, leader: int) -> dict[int, str | None]:
        """Finds the inputs that need not have as many rows as the leader.

        For each it gives an output that is made from both, if there is one.
        """
        return self._untied(self._arguments(arrays, axes), leader)

    def layout(
        self, arrays: Sequence[Operand], axes: Axes, size: int, tokens: Collection[str] = ()
    ) -> BatchLayout:
        """Says where the outputs hold `size` rows, and the tokens of the inputs so named."""
        return self._layout(self._arguments(arrays, axes, tokens), size)

    def obstacle(
        self, arrays: Sequence[Operand], axes: Axes, count: int, sizes: set[int]
    ) -> str | None:
        """Returns a clause that says why `count` rows must not be padded or split onto `sizes`."""
        count = min(count, split.large_batch(sizes)) or 1
        return self._obstacle(self._arguments(arrays, axes), count, frozenset(sizes))

    def needs_second_row(self, arrays: Sequence[Operand], axes: Axes) -> bool:
        """Says whether a lone row runs only beside another."""
        return self._needs_second_row(self._arguments(arrays, axes))

    def _arguments(
        self, arrays: Sequence[Operand], axes: Axes, tokens: Collection[str] = ()
    ) -> Arguments:
        arguments = []
        for input, x, axis in zip(self._definition.inputs, arrays, axes, strict=True):
            if axis is not None:
                row = TensorType(split.without_axis(x.shape, axis), x.dtype)
                arguments.append(Argument(row, axis, input.name in tokens))
            elif self._definition.is_static(input):
                arguments.append(Argument(Static.of(x)))
            else:
                arguments.append(Argument(TensorType(x.shape, x.dtype)))
        return tuple(arguments)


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
