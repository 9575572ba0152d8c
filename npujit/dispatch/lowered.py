"""A function that has been traced for one set of argument types, and its compiled form."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from npujit import tree
from npujit.lowering.pipeline import Lowering
from npujit.runtime.executable import Executable, KernelRecord

if TYPE_CHECKING:
    import networkx


class Program(NamedTuple):
    executable: Executable
    result_structure: tree.TreeDef


class Lowered:
    """Every stage between the function and its machine code."""

    def __init__(self, lowering: Lowering, compile: Callable[[], Callable[..., Any]]) -> None:
        self._lowering = lowering
        self._compile = compile

    @property
    def graph(self) -> networkx.DiGraph[int]:
        """The op graph after precision is assigned."""
        return self._lowering.assigned.digraph

    @property
    def kernels(self) -> list[KernelRecord]:
        return self._lowering.records.kernels

    def as_text(self, stage: str = "precision") -> str:
        """One of "traced", "precision", "fused", "loops", "llvm" and "asm"."""
        return self._lowering.as_text(stage)

    def compile(self) -> Callable[..., Any]:
        """A callable for arguments of the lowered types, under the policy of that time."""
        return self._compile()
