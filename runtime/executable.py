"""A compiled program: its machine code, its constants, and how to run it once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npujit.runtime.dtypes import NDArray, TensorType
from npujit.runtime.errors import (
    ACL_AICORE_TIMEOUT,
    ExecutionTimeoutError,
    IndexingError,
    NpujitError,
    Source,
)
from npujit.runtime.memory import Memory
from npujit.runtime.native import abi, loader, support

ENTRY = "npujit_main"
_BYTE = np.dtype(np.uint8)


class OpRecord(NamedTuple):
    """An op of the user's program, as errors and profiles name it."""

    name: str
    op_type: str
    source: Source | None


@dataclass(frozen=True)
class KernelRecord:
    """One fused kernel."""

    name: str
    template: str  # "map", "rows", "gemm" ...
    op_type: str  # of the op that it is named after
    ops: tuple[OpRecord, ...]
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    flops: int
    ranges: tuple[Hashable, ...] = ()  # the mstx annotations that its ops were traced under
    core: str = "AI_VECTOR_CORE"  # the unit that the chip would run it on
    operand_format: str = ""  # what a cube kernel rounds its operands to, such as "hf32"
    note: str = ""

    def __str__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"{self.template} {self.name} ({inputs}) -> {outputs}"


class StepRecord(NamedTuple):
    """What native code reports by number: a launch, or a whole loop."""

    top_level_op: OpRecord  # the one that a timeout is charged to
    kernel: int | None  # position in `Executable.kernels`
    index_checks: tuple[OpRecord, ...] = ()
    arguments: tuple[TensorType, ...] = ()  # the buffers that a launch is given


class Executable:
    """Native code sees one table of buffers: the constants, the inputs, then the outputs."""

    def __init__(
        self,
        objects: Sequence[bytes],
        constants: Sequence[NDArray],
        outputs: Sequence[TensorType],
        arena_bytes: int,
        kernels: Sequence[KernelRecord],
        steps: Sequence[StepRecord],
        *,
        is_brief: bool,
    ) -> None:
        self.constants = tuple(constants)
        self.outputs = tuple(outputs)
        self.arena_bytes = arena_bytes
        self.kernels = tuple(kernels)
        self.steps = tuple(steps)
        self._support = support.load()
        self._code = loader.link(objects, [ENTRY], self._support.symbols)
        self._plan = abi.plan(self._code[ENTRY], self.constants, holds_gil=is_brief)

    def allocate_outputs(self, memory: Memory) -> list[NDArray]:
        return [memory.allocate(shape, dtype) for shape, dtype in self.outputs]

    def run(self, inputs: Sequence[NDArray], outputs: Sequence[NDArray], memory: Memory) -> None:
        """Fills `outputs`. All arrays are C-contiguous and of the types that were compiled for."""
        arena = memory.allocate((self.arena_bytes,), _BYTE) if self.arena_bytes else self._plan
        context = self._support.take_context()
        try:
            if self._support.call(context.words, self._plan, arena, *inputs, *outputs):
                raise self._failure(context)
        finally:
            self._support.return_context(context)

    def _failure(self, context: abi.Context) -> NpujitError:
        step = self.steps[context["failed_step"]]
        error: NpujitError
        if context["status"] == abi.Status.BAD_INDEX:
            op = step.index_checks[context["failed_check"]]
            error = IndexingError(
                f"{op.name}: index {context['bad_index']} is out of bounds for an axis of size "
                f"{context['extent']}. Clip the index, or use take(..., mode='clip')."
            )
        else:
            op = step.top_level_op
            error = ExecutionTimeoutError(
                f"{op.name} ran for longer than the execute timeout and was stopped.",
                ACL_AICORE_TIMEOUT,
            )
        error.source = op.source
        return error
