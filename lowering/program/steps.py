"""The steps of a program and their buffers. The scheduler makes them, and the entry runs them."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Node, Origin
from npujit.lowering.kernels.formula import Work
from npujit.runtime.base.dtypes import TensorType


class Role(enum.Enum):
    CONSTANT = enum.auto()
    INPUT = enum.auto()
    OUTPUT = enum.auto()
    TEMPORARY = enum.auto()


@dataclass(eq=False)
class Buffer:
    type: TensorType
    role: Role = Role.TEMPORARY
    merged_into: Buffer | None = None

    def storage(self) -> Buffer:
        """Returns the buffer that really holds this one's bytes."""
        buffer = self
        while buffer.merged_into:
            buffer = buffer.merged_into
        if buffer is not self:
            self.merged_into = buffer
        return buffer


class Argument(NamedTuple):
    buffer: Buffer
    offset: int = 0  # in bytes


@dataclass(eq=False)
class Kernel:
    """The ops that were fused. It takes one launch, or one for each piece of its result."""

    target: Node
    nodes: list[Node]


@dataclass(frozen=True, eq=False)
class Launch:
    kernel: Kernel
    work: Work
    arguments: tuple[Argument, ...]
    index_checks: tuple[Node, ...] = ()


@dataclass(eq=False)
class Body:
    steps: list[Step]
    temporaries: list[Buffer]  # dead outside this body


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `body` `count` times or, with no count, while `condition` holds true.

    After each step the two buffers of each of the `swaps` exchange their memory. Only the loop's
    own bodies know where those buffers are, so the `epilogue` copies them out at the end.
    """

    origin: Origin
    counter: Buffer
    count: int | None
    condition: Buffer | None
    body: Body
    swaps: tuple[tuple[Buffer, Buffer], ...]
    epilogue: Body

    @property
    def swapped(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for pair in self.swaps for buffer in pair))


@dataclass(frozen=True, eq=False)
class Switch:
    origin: Origin
    selector: Buffer
    branches: tuple[Body, ...]


Step: TypeAlias = Launch | Loop | Switch


@dataclass(frozen=True)
class Program:
    constants: dict[Constant, Buffer]
    inputs: list[Buffer]
    outputs: list[Buffer]
    main: Body


def nested_bodies(step: Step) -> Sequence[Body]:
    if isinstance(step, Launch):
        return ()
    if isinstance(step, Loop):
        return (step.body, step.epilogue) if step.swaps else (step.body,)
    return step.branches


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for body in nested_bodies(step):
            yield from walk(body.steps)


def buffers_touched(outer: Step) -> dict[Buffer, None]:
    """Lists the storage that a step reads or writes, at any depth, in a stable order."""
    touched: list[Buffer | None] = []
    for step in walk([outer]):
        if isinstance(step, Launch):
            touched += [argument.buffer for argument in step.arguments]
        elif isinstance(step, Loop):
            touched += [step.counter, step.condition, *step.swapped]
        else:
            touched.append(step.selector)
    return {buffer.storage(): None for buffer in touched if buffer}
