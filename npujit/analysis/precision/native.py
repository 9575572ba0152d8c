"""Compiles a graph into a function of NumPy arrays, outside any stream, profile or policy."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from npujit.lowering import compiler, cpus
from npujit.lowering.ir.graph import Graph
from npujit.lowering.options import Options
from npujit.lowering.precision.policy import Policy
from npujit.runtime import timeout
from npujit.runtime.base.chips import HOST
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.executable import Executable
from npujit.runtime.memory import Memory

Compiled = Callable[[Sequence[NDArray]], list[NDArray]]

_memory = Memory("The host", HOST.memory_bytes)


def host_options() -> Options:
    return Options(Policy(), HOST, cpus.selected())


def compiled(graph: Graph, options: Options | None = None) -> Compiled:
    """Returns a function whose arguments must be C-contiguous, and of the graph's input types."""
    # A report makes thousands of programs. On disk they would crowd out those that users run, with
    # a rounded and packed copy of each weight for every format that was tried.
    executable = Executable(compiler.compile_uncached(graph, options or host_options()))

    def run(inputs: Sequence[NDArray]) -> list[NDArray]:
        outputs = executable.allocate_outputs(_memory)
        executable.run(inputs, outputs, _memory, timeout.seconds)
        return outputs

    return run
