"""A function that has been traced for one set of argument types, and its compiled form."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from npujit.dispatch.function import Call, Function
from npujit.dispatch.placement import choose_device
from npujit.dispatch.program import Program
from npujit.lowering.pipeline import Lowering
from npujit.runtime.chips import Chip
from npujit.runtime.devices import Device
from npujit.runtime.dtypes import NDArray
from npujit.runtime.errors import ArgumentTypeError
from npujit.runtime.executable import KernelRecord
from npujit.tracing.array import Array

if TYPE_CHECKING:
    import networkx


class Staged:
    """A callable that launches compiled programs by itself, and needs no `jit` around it."""


class Compiled(Staged):
    """One program, for arguments of the types that it was lowered for."""

    def __init__(
        self, function: Function, program: Program, chip: Chip, pinned: Device | None
    ) -> None:
        self._function, self._program, self._chip, self._pinned = function, program, chip, pinned
        self._loaded: set[Device] = set()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        key: list[Any] = []
        buffers: list[NDArray] = []
        arrays: list[Array] = []
        self._function.gather(args, kwargs, key, buffers, arrays)
        device = choose_device(self._pinned, arrays)
        if tuple(key) != self._program.call.key or device.chip != self._chip:
            found, _ = self._function.inspect(args, kwargs)
            raise ArgumentTypeError(
                f"{self._function.name} was compiled for ({_listed(self._program.call)}) on "
                f"{self._chip.name} and called with ({_listed(found)}) on {device.chip.name}. "
                "Types, nesting and static arguments must be the same; call the jitted function "
                "itself for others."
            )
        if device not in self._loaded:
            self._program.load_onto(device)
            self._loaded.add(device)
        return self._program.launch(buffers, arrays, device)


def _listed(call: Call) -> str:
    described = call.describe().items()
    return ", ".join(f"{at}={text}" if isinstance(at, str) else text for at, text in described)


class Lowered:
    """Every stage between the function and its machine code."""

    def __init__(self, lowering: Lowering, compile: Callable[[], Compiled]) -> None:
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

    def compile(self) -> Compiled:
        """A callable for arguments of the lowered types, under the policy of that time."""
        return self._compile()
