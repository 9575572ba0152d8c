"""What `jit(f).lower(*args)` returns, and what compiling that returns.

`Lowered` takes the pipeline's stages for one set of argument types, and shows them as text, as a
networkx graph or as a picture. `Compiled` runs the one program that they lead to.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from npujit.dispatch import guards
from npujit.dispatch.arguments import Call
from npujit.dispatch.function import Function
from npujit.dispatch.placement import choose_device, unpinned_device
from npujit.dispatch.program import Program
from npujit.lowering.ir.graph import Graph
from npujit.lowering.options import Options
from npujit.runtime.artifact import KernelRecord
from npujit.runtime.base import environment, locks
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentTypeError
from npujit.runtime.devices import Device

if TYPE_CHECKING:
    import networkx

    from npujit.lowering.pipeline import Lowering


class TracedCall(NamedTuple):
    """This holds what a call would be compiled from and run on, for tools that change it."""

    name: str
    graph: Graph
    inputs: Sequence[NDArray]
    options: Options
    device: Device


class Staged:
    """A staged callable launches compiled programs by itself, and needs no `jit` around it."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Compiled(Staged):
    """This runs one program, on arguments of the types that it was lowered for."""

    def __init__(
        self, function: Function, call: Call, program: Program, chip: Chip, pinned: Device | None
    ) -> None:
        self._function, self._call, self._program = function, call, program
        self._chip, self._pinned = chip, pinned
        self._guard = guards.write(call)
        self._loaded: set[Hashable] = set()  # each device, with the environment that chose its chip

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if matched := self._guard(args, kwargs):
            call, (buffers, arrays, home) = self._call, matched
            device = self._pinned or unpinned_device(home)
        else:
            call, (buffers, arrays) = self._function.inspect(args, kwargs)
            device = choose_device(self._pinned, arrays)
        if call is not self._call or (device, environment.numerics()) not in self._loaded:
            self._admit(call, device)
        return self._program.launch(buffers, arrays, device)

    def _admit(self, call: Call, device: Device) -> None:
        if call.key != self._call.key or device.chip != self._chip:
            raise ArgumentTypeError(
                f"{self._function.name} was compiled for ({_listed(self._call)}) on "
                f"{self._chip.name} and called with ({_listed(call)}) on {device.chip.name}. "
                "Types, nesting and static arguments must be the same, as must the chip; call the "
                "jitted function itself for others."
            )
        self._program.load_onto(device)
        self._loaded.add((device, environment.numerics()))

    def __repr__(self) -> str:
        return f"<compiled {self._function.name}({_listed(self._call)}) for {self._chip.name}>"


def _listed(call: Call) -> str:
    described = call.describe().items()
    return "; ".join(f"{at}={text}" if isinstance(at, str) else text for at, text in described)


class Lowered:
    """This shows every stage between a function and its machine code."""

    def __init__(self, lowering: Lowering, compile: Callable[[], Staged]) -> None:
        self._lowering = lowering
        self._compile = compile
        self.input_names: Sequence[str] = ()  # A model sets these, for its picture.

    @locks.cached_property
    def graph(self) -> networkx.DiGraph[int]:
        """Returns the op graph after precision is assigned. networkx's writers can export it."""
        from npujit.drawing import export

        return export.to_networkx(self._lowering.assigned)

    @property
    def kernels(self) -> list[KernelRecord]:
        return self._lowering.records.kernels

    def as_text(self, stage: str = "precision") -> str:
        """The stage is one of "traced", "precision", "fused", "loops", "llvm" and "asm"."""
        return self._lowering.as_text(stage)

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Writes the op graph as an SVG file, with its formats, roundings and kernels."""
        from npujit.drawing import svg

        svg.write(self._repr_svg_(), path)

    def _repr_svg_(self) -> str:
        """A notebook calls this to show the picture."""
        from npujit.drawing import svg

        return svg.to_svg(self._lowering, self.input_names)

    def compile(self) -> Staged:
        """Returns a callable for arguments of the lowered types, under the policy of that time."""
        return self._compile()

    def wrapping_compiled(self, wrap: Callable[[Staged], Staged]) -> Lowered:
        """Returns the same stages, for a caller whose arguments differ from the function's."""
        return Lowered(self._lowering, lambda: wrap(self._compile()))

    def __repr__(self) -> str:
        types = ", ".join(map(str, self._lowering.assigned.input_types))
        return f"<function lowered for ({types}); see as_text()>"
