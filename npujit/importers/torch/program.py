"""A PyTorch program as plain data, which `reading` makes and `importer` applies.

An argument of a call is a `Ref`, a number, a text, None, a `Program`, or a tuple of those.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from npujit.importers.torch.ops import RULES
from npujit.runtime.base.dtypes import DType
from npujit.runtime.base.errors import Source


class Ref(NamedTuple):
    """It stands for an input, a weight, or a result of an earlier call."""

    name: str


class Call(NamedTuple):
    """One ATen op, or one operation on Python's numbers."""

    target: str  # It names the rule, such as "add.Tensor".
    args: tuple[Any, ...]  # These are in the order of the op's schema, with its defaults.
    results: tuple[str, ...]  # A result that nothing reads is named "".
    dtypes: tuple[DType | None, ...] = ()  # Each result has this one. A number has None.
    compared: DType | None = None  # A comparison promotes its operands to this.

    @property
    def is_random(self) -> bool:
        is_inside = any(type(x) is Program and x.is_random for x in leaves(self.args))
        return is_inside or RULES[self.target].draws(self.args)


class Step(NamedTuple):
    """One op that the user called. Where torch decomposed it, it has several calls."""

    name: str  # It is unique, such as "layers.0.mlp/linear_1".
    aten: str  # This is PyTorch's name for the op, such as "linear".
    op_type: str  # This is the vendor's.
    source: Source | None
    calls: tuple[Call, ...]
    outputs: tuple[str, ...]  # Later steps read these results.
    # Its calls work on numbers, run other programs, or find a size in the data. They are made in
    # the model's own trace, and do not become one op.
    is_direct: bool = False


class Program(NamedTuple):
    inputs: tuple[str, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Any, ...]  # Each is an argument.

    @property
    def is_random(self) -> bool:
        return any(call.is_random for step in self.steps for call in step.calls)

    def walk(self) -> Iterator[Step]:
        """Yields every step, those of branches and loops too."""
        for step in self.steps:
            yield step
            for x in leaves(tuple(call.args for call in step.calls)):
                if type(x) is Program:
                    yield from x.walk()


def leaves(argument: Any) -> Iterator[Any]:
    if type(argument) is tuple:
        for item in argument:
            yield from leaves(item)
    else:
        yield argument


def names_in(argument: Any) -> list[str]:
    """Returns the names of the values that an argument reads."""
    return [x.name for x in leaves(argument) if type(x) is Ref]
