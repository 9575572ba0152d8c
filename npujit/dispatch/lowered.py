"""What `jit(f).lower(*args)` returns, and what compiling that returns.

`Lowered` takes the pipeline's stages for one set of argument types, and shows them as text, as a
networkx graph or as a picture. `Compiled` runs the one program that they lead to.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from npujit.dispatch import recognisers
from npujit.dispatch.arguments import Call
from npujit.dispatch.dynamic_shapes import with_symbols
from npujit.dispatch.function import Stages
from npujit.dispatch.placement import choose_device, unpinned_device
from npujit.dispatch.segmented import AnyProgram
from npujit.lowering.ir.graph import Graph
from npujit.lowering.options import Options
from npujit.runtime.artifact import KernelRecord
from npujit.runtime.base import environment, locks
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentTypeError, Source
from npujit.runtime.base.sizes.guards import Cause, Guard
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
    # If sizes depend on data, the graph is for these inputs and for their sizes at full precision.
    # So many outputs then follow the results, each of which fails if its size is another.
    size_checks: int = 0
    # If the call has a `shard_map`, `graph` has the ops of all its ranks, and this has the op.
    on_mesh: Graph | None = None


class SizeGuard(NamedTuple):
    """A call whose sizes fail `condition` gets another program."""

    condition: str
    fixes_a_size: bool
    source: Source | None  # The user's line, unless the compiler alone chose by the size.
    asked_at: Source  # The line that asked, which may be npujit's own.

    def __str__(self) -> str:
        return f"{self.condition}  # {self.source or self.asked_at}"


class Staged:
    """A staged callable launches compiled programs by itself, and needs no `jit` around it."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Compiled(Staged):
    """This runs one program, on arguments of the types that it was lowered for."""

    def __init__(
        self, stages: Stages, program: AnyProgram, chip: Chip, pinned: Device | None
    ) -> None:
        self._function, self._stages, self._call = stages.function, stages, stages.call
        self._program = program.at(stages.call.sizes)
        self._chip, self._pinned = chip, pinned
        self._recognise = recognisers.write(stages.concrete_call)
        self._loaded: set[Hashable] = set()  # each device, with the environment that chose its chip

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        program = self._program
        if self._call.static and self._call.semantics.is_jax:
            args, kwargs = self._with_static(args, kwargs)
        if matched := self._recognise(args, kwargs):
            buffers, arrays, home = matched
            device = self._pinned or unpinned_device(home)
            if (device, environment.numerics()) not in self._loaded:
                self._admit(self._stages.concrete_call, device)
        else:
            call, (buffers, arrays) = self._function.inspect(args, kwargs)
            device = choose_device(self._pinned, arrays)
            program = self._admit(call, device)
        return program.launch(buffers, arrays, device)

    def _with_static(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """JAX's callers leave out the static arguments, which this puts back."""
        static, whole = self._call.static, [*args]
        places = sorted(place for place in static if isinstance(place, int))
        if len(args) + len(places) == len(self._call.structure.children[0].children):
            for place in places:
                whole.insert(place, static[place])
        return (*whole,), {name: x for name, x in static.items() if isinstance(name, str)} | kwargs

    def _admit(self, call: Call, device: Device) -> AnyProgram:
        """Returns the program at the call's sizes, ready to launch on the device."""
        names = self._function.axis_names(call) if self._call.sizes else None
        given = with_symbols(call, names) if names else call
        fits = given.key == self._call.key and self._program.serves(given.sizes)
        if not fits or device.chip != self._chip:
            raise ArgumentTypeError(
                f"{self._function.name} was compiled for ({_listed(self._call)}) on "
                f"{self._chip.name} and called with ({_listed(call)}) on {device.chip.name}. "
                "Types, nesting and static arguments must be the same, as must the chip, and sizes "
                "must pass its guards; call the jitted function itself for others."
            )
        self._program.load_onto(device)
        self._loaded.add((device, environment.numerics()))
        if given.sizes == self._call.sizes:
            return self._program
        program = self._program.at(given.sizes)
        program.load_onto(device)
        return program

    def __repr__(self) -> str:
        return f"<compiled {self._function.name}({_listed(self._call)}) for {self._chip.name}>"


def _listed(call: Call) -> str:
    described = call.describe().items()
    return "; ".join(f"{at}={text}" if isinstance(at, str) else text for at, text in described)


class Lowered:
    """This shows every stage between a function and its machine code."""

    def __init__(
        self,
        lowering: Lowering,
        compile: Callable[[], Staged],
        traced_guards: Mapping[Guard, Cause],
    ) -> None:
        self._lowering = lowering
        self._compile = compile
        self._traced_guards = traced_guards
        self.input_names: Sequence[str] = ()  # A model sets these, for its picture.

    @locks.cached_property
    def graph(self) -> networkx.DiGraph[int]:
        """Returns the op graph after precision is assigned. networkx's writers can export it."""
        from npujit.drawing import export

        return export.to_networkx(self._lowering.assigned)

    @property
    def kernels(self) -> list[KernelRecord]:
        return self._lowering.records.kernels

    @property
    def guards(self) -> list[SizeGuard]:
        """Returns what the program assumes of its dynamic sizes, and the lines that made it so."""
        causes = {**self._lowering.guards.recorded, **self._traced_guards}
        return [
            SizeGuard(str(guard), guard.fixes_a_size, users_line, line)
            for guard, (line, users_line) in causes.items()
        ]

    def as_text(self, stage: str = "precision") -> str:
        """The stage is "traced", "precision", "fused", "loops", "llvm", "asm" or "guards"."""
        if stage == "guards":
            return "".join(f"{guard}\n" for guard in self.guards)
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
        return Lowered(self._lowering, lambda: wrap(self._compile()), self._traced_guards)

    def __repr__(self) -> str:
        types = ", ".join(map(str, self._lowering.assigned.input_types))
        return f"<function lowered for ({types}); see as_text()>"
