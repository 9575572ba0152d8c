"""Refuses inputs that lie otherwise in memory than a program's `as_strided` takes them to.

A program and torch's tensors for its inputs go in. A program sees only values, while that op counts
through memory. Like the program, this imports no torch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from npujit.importers.torch.program import Program, names_in
from npujit.runtime.base.errors import UnsupportedError

STRIDED = ("as_strided", "as_strided_scatter")


class Layouts:
    def __init__(self, program: Program) -> None:
        self._inputs = program.inputs
        # The strides in a decomposition are torch's own, and give the same values for any layout.
        steps = [step for step in program.walk() if step.aten in STRIDED]
        calls = [call for step in steps for call in step.calls if call.target in STRIDED]
        self._source = steps[0].source if steps else None
        self._read = {*names_in(tuple(call.args[:1] for call in calls))}
        at_offset = (call for call in calls if call.args[-1] is True)  # This is `is_absolute`.
        self._read_at_offset = {*names_in(tuple(call.args[:1] for call in at_offset))}

    def check(self, inputs: Sequence[Any]) -> None:
        """An op's result inherits the order of its operands' axes, so that counts for any input."""
        if not self._read:
            return
        self.check_offsets(inputs)
        for name, x in zip(self._inputs, inputs, strict=True):
            if not hasattr(x, "storage_offset") or x.is_contiguous():
                continue
            strides = [n for n, length in zip(x.stride(), x.shape, strict=True) if n and length > 1]
            if name in self._read or strides != sorted(strides, reverse=True):
                self._refuse(f"has the strides {x.stride()}")

    def check_offsets(self, inputs: Sequence[Any]) -> None:
        if not self._read_at_offset:
            return
        for name, x in zip(self._inputs, inputs, strict=True):
            if name in self._read_at_offset and hasattr(x, "storage_offset") and x.storage_offset():
                self._refuse("is a slice of a larger tensor")

    def _refuse(self, problem: str) -> None:
        error = UnsupportedError(
            f"as_strided counts through memory, and an input {problem}, which npujit does not "
            "see. Pass x.clone(memory_format=torch.contiguous_format), or use unfold or slices."
        )
        error.source = self._source
        raise error
