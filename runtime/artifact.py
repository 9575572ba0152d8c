"""A compiled program as plain data. The compiler makes it, and an `Executable` runs it.

An artifact holds no address and no graph, so the disk cache can hand it to another process.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import Source
from npujit.runtime.base.sizes import Guard
from npujit.runtime.cache.weights import Weight


class OpRecord(NamedTuple):
    """An op of the user's program, as errors and profiles name it."""

    name: str
    op_type: str
    source: Source | None


class KernelRecord(NamedTuple):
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


class Artifact(NamedTuple):
    objects: tuple[bytes, ...]  # The object code of the entry and of each distinct kernel.
    constants: tuple[Weight, ...]
    outputs: tuple[TensorType, ...]
    arena_bytes: int  # The room that all temporaries share.
    kernels: tuple[KernelRecord, ...]
    steps: tuple[StepRecord, ...]
    operations: int | None  # Roughly, of one call. It is None for a program with a loop.
    warnings: tuple[str, ...]  # Those that compiling gave, which a cache hit gives again.
    was_compiled: bool  # LLVM ran for it in this process.
    # With symbols, the types and counts above may be `Size`s.
    has_symbols: bool = False
    guards: tuple[Guard, ...] = ()
    launch_sizes: tuple[int, ...] = ()  # Its launches refer to these, by position.
