"""Links an `Artifact` into this process and runs it: input buffers go in, outputs are filled."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from npujit.runtime import value_checks
from npujit.runtime.artifact import Artifact, KernelRecord, StepRecord
from npujit.runtime.base import locks, sizes
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import (
    ACL_AICORE_EXCEPTION,
    ACL_AICORE_TIMEOUT,
    CancelledError,
    DeviceError,
    ExecutionTimeoutError,
    IndexingError,
    NpujitError,
)
from npujit.runtime.memory import Memory, aligned_empty
from npujit.runtime.native import abi, loader, support

LONGEST_TIMEOUT_SECONDS = 2**32  # fits a word as nanoseconds
ENTRY = "npujit_main"
FEW_OPERATIONS = 2**16  # Work this small is over within microseconds, so it keeps the GIL.
_LARGEST_WORD = 2**63 - 1
_Value = TypeVar("_Value")
_HAS_GIL = "t" not in sys.abiflags
_BYTE = np.dtype(np.uint8)
# Weights this large set the process's peak memory. Smaller programs come in numbers, and bringing
# LLVM back for each would cost more than it saves.
_LARGE_WEIGHTS_BYTES = 32 * 2**20


class Executable:
    """Native code sees one table of buffers: the constants, the inputs, then the outputs."""

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self.constants = tuple(constant.values for constant in artifact.constants)
        self._addresses = [constant.ctypes.data for constant in self.constants]
        self._support = support.load()
        self._code = loader.link(artifact.objects, [ENTRY], self._support.symbols)
        if sum(constant.nbytes for constant in self.constants) >= _LARGE_WEIGHTS_BYTES:
            loader.release_llvm_pages()
        self._values: Sequence[int] = ()
        if not artifact.has_symbols:
            self._prepare()

    def at(self, values: Sequence[int]) -> Executable:
        """A program with symbols runs only through this, which gives each its value."""
        sized = copy.copy(self)
        sized._values = values
        vars(sized).pop("kernels", None)
        sized._prepare()
        return sized

    @property
    def is_sized(self) -> bool:
        return bool(self._values)

    @locks.cached_property
    def kernels(self) -> tuple[KernelRecord, ...]:
        return self._at_sizes(self._artifact.kernels)

    @property
    def steps(self) -> tuple[StepRecord, ...]:
        return self._artifact.steps

    def _at_sizes(self, value: _Value) -> _Value:
        return sizes.evaluate(value, self._values) if self._values else value

    def _prepare(self) -> None:
        artifact = self._artifact
        self.outputs = self._at_sizes(artifact.outputs)
        self.arena_bytes = self._at_sizes(artifact.arena_bytes)
        operations = self._at_sizes(artifact.operations)
        keeps_gil = operations is not None and operations < FEW_OPERATIONS
        # No memory is this large, so such a program fails before it is launched.
        launch_sizes = [min(size, _LARGEST_WORD) for size in self._at_sizes(artifact.launch_sizes)]
        self._plan = abi.plan(
            self._code[ENTRY], self._addresses, self._values, launch_sizes, holds_gil=keeps_gil
        )
        self.attempt = self._bare_call() if keeps_gil and _HAS_GIL else None

    def _bare_call(self) -> Callable[..., int]:
        """`attempt(*inputs, *outputs)` runs with no Python around it, and gives only a status.

        A short program keeps the GIL, so its calls never overlap and can share their memory.
        """
        arena, native = aligned_empty((self.arena_bytes,), _BYTE), self._support
        return functools.partial(native.call, native.gil_context.words, self._plan, arena, 0)

    def allocate_outputs(self, memory: Memory) -> list[NDArray]:
        return [memory.allocate(*type) for type in self.outputs]

    def run(
        self,
        inputs: Sequence[NDArray],
        outputs: Sequence[NDArray],
        memory: Memory,
        timeout_seconds: int = 0,
        cancelled: abi.Flag | None = None,
        stamps: abi.Stamps | None = None,
    ) -> None:
        """Fills `outputs`. All arrays are C-contiguous and of the types that were compiled for."""
        arena = memory.allocate((self.arena_bytes,), _BYTE) if self.arena_bytes else self._plan
        native = self._support
        try:
            context = native.idle_contexts.pop()
        except IndexError:
            context = abi.Context(native.workers.pool)
        if cancelled or stamps:
            context.attach(cancelled, stamps)
        try:
            if native.call(context.words, self._plan, arena, timeout_seconds, *inputs, *outputs):
                raise self._failure(context, timeout_seconds)
        except KeyboardInterrupt as interrupt:
            if context["status"] == abi.Status.INTERRUPTED:
                interrupt.add_note(str(self._failure(context, timeout_seconds)))
            raise
        finally:
            del arena  # or an error's traceback would keep it
            if cancelled or stamps:
                context.attach(None, None)
            native.idle_contexts.append(context)

    def _failure(self, context: abi.Context, timeout_seconds: int) -> NpujitError:
        step = self.steps[context["failed_step"]]
        status, op = context["status"], step.top_level_op
        error: NpujitError
        if status == abi.Status.BAD_VALUE:
            op = step.index_checks[context["failed_check"]]
            error = value_checks.error(value_checks.NAMES[context["bad_index"]], op.name)
        elif status == abi.Status.BAD_INDEX:
            op = step.index_checks[context["failed_check"]]
            error = IndexingError(
                f"{op.name}: index {context['bad_index']} is out of bounds for an axis of size "
                f"{context['extent']}. Clip the index, or use take(..., mode='clip')."
            )
        elif status == abi.Status.OUT_OF_BOUNDS:
            assert step.kernel is not None
            number = context["failed_check"]
            buffer = (
                "scratch" if number < 0 else f"{number} ({self._at_sizes(step.arguments[number])})"
            )
            error = DeviceError(
                f"EZ9999: kernel {self.kernels[step.kernel].name} was stopped before an "
                f"out-of-bounds access at byte {context['bad_index']} of its buffer {buffer}, "
                f"which has {context['extent']} bytes. npujit generated it; please report this.",
                ACL_AICORE_EXCEPTION,
            )
        elif status == abi.Status.TIMED_OUT:
            error = ExecutionTimeoutError(
                f"{op.name} ran for longer than the execute timeout of {timeout_seconds} s and was "
                "stopped. If it needs longer, call device_context.ascend.op_debug.execute_timeout.",
                ACL_AICORE_TIMEOUT,
            )
        else:
            error = CancelledError(f"{op.name} was interrupted. Call the function again.")
        error.source = op.source
        return error
