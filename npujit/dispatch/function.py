"""The function behind a `jit`. A call goes in, and its graph or its artifact comes out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npujit import settings, tree
from npujit.dispatch import arguments
from npujit.dispatch.arguments import Call, Inputs
from npujit.dispatch.dynamic_shapes import DynamicShapes, Names, with_symbols
from npujit.dispatch.statics import Statics, with_statics
from npujit.dispatch.traces import Conditions, Reading, Traced
from npujit.lowering import compiler
from npujit.lowering.ir.fingerprint import fingerprint
from npujit.lowering.ir.graph import Graph
from npujit.lowering.options import Options
from npujit.lowering.tuning_cache import TuningCache, inputs_key
from npujit.runtime.artifact import Artifact
from npujit.runtime.base import locks
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.devices import Device
from npujit.tracing import trace_context
from npujit.tracing.semantics import NUMPY, Semantics, block, in_force
from npujit.tracing.tensor import Operand, Signature

if TYPE_CHECKING:
    from npujit.lowering.pipeline import Lowering


class Compilation(NamedTuple):
    artifact: Artifact
    result_structure: tree.TreeDef
    conditions: Conditions


def as_one_program(traced: Traced) -> Graph:
    if not traced.has_mesh:
        return traced.graph
    from npujit.lowering.ir import meshes  # A warm start of a model imports no ops.

    return meshes.unrolled(traced.graph)


class Stages:
    """One call on its way to code. Each stage runs once, and only if it is asked for."""

    def __init__(
        self, function: Function, call: Call, options: Options, inputs: Sequence[NDArray] = ()
    ) -> None:
        self.function, self.options = function, options
        self.concrete_call, self.call = call, function.with_symbols(call, options)
        self.reading = Reading(self.call.sizes, len(self.call.sizes), inputs, is_launched=True)
        self.lowered: Lowering | None = None

    @locks.cached_property
    def traced(self) -> Traced:
        return self.function.trace(self.call, self.reading, keeps_meshes=True)

    @property
    def is_traced(self) -> bool:
        return "traced" in vars(self)

    def lowering(self) -> Lowering:
        if not self.lowered:
            graph = as_one_program(self.traced)
            self.lowered = compiler.lower(graph, self.options, self.traced.reading.values)
        return self.lowered


class Function:
    """A Python function and its static arguments.

    A model's subclass overrides `recompile_advice`, `axis_names`, `lasting_name`, `compile`,
    `is_on_disk` and `as_reported`.
    """

    recompile_advice = "To compile once for all sizes, pass {argument} to jit."
    split: Sequence[Device] = ()  # If it runs in stages, each is on one of these.

    def __init__(
        self,
        python: Callable[..., Any],
        statics: Statics | None,
        dynamic_shapes: DynamicShapes | None = None,
        *,
        is_users: bool = False,
    ) -> None:
        """Only a function of the user's has captured values to watch. A model's has none."""
        self.python, self.statics, self.dynamic_shapes = python, statics, dynamic_shapes
        self._is_users = is_users
        self.name: str = getattr(python, "__name__", type(python).__name__)

    def inspect(
        self, args: Sequence[Any], kwargs: dict[str, Any], keeps_parts: bool = False
    ) -> tuple[Call, Inputs]:
        args, kwargs, static = self._split(args, kwargs)
        return arguments.inspect((tuple(args), kwargs), static, self.semantics(), keeps_parts)

    def inspect_types(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Call, Inputs]:
        """Inspects a call that will not run, where a shape and a dtype may stand for an array."""
        args, kwargs, static = self._split(args, kwargs)
        stand_ins = tree.map(arguments.stand_in, (tuple(args), kwargs))
        return arguments.inspect(stand_ins, static, self.semantics())

    def semantics(self) -> Semantics:
        """A model means the same whichever semantics its caller has chosen."""
        return in_force() if self._is_users else NUMPY

    def axis_names(self, call: Call) -> list[Names] | None:
        """Returns the names of each leaf's axes, or None if no axis may vary."""
        return self.dynamic_shapes.names(call) if self.dynamic_shapes else None

    def with_symbols(self, call: Call, options: Options) -> Call:
        """Sizes that are tuned get a program of their own, as all do under `op_compile(True)`."""
        names = self.axis_names(call)
        if names is None or options.aoe or settings.current.compiles_online:
            return call
        if TuningCache(options.tuning_folder, options.cpu).has(inputs_key(call.types)):
            return call
        return with_symbols(call, names)

    def lasting_name(self, call: Call) -> object:
        """Returns all that the call's traces depend on, or None if only tracing can tell."""
        return None

    def compile(self, stages: Stages) -> Compilation | None:
        """Returns None if no one program can serve the call, as when a size depends on data."""
        graph, result_structure, conditions, stops, _, has_mesh = stages.traced
        if stops or has_mesh:
            return None
        artifact = compiler.compile(graph, stages.options, stages.lowered, stages.call.sizes)
        return Compilation(artifact, result_structure, conditions)

    def is_on_disk(self, stages: Stages) -> bool:
        name = fingerprint(stages.traced.graph)
        return compiler.find(name, stages.options, stages.call.sizes) is not None

    def as_reported(self, call: Call) -> Call | None:
        """Returns the call as warnings about compiling show it, or None if it needs none."""
        return call

    def trace(
        self, call: Call, reading: Reading | None = None, keeps_meshes: bool = False
    ) -> Traced:
        """Without `reading`, a size that depends on data raises a `ConcretizationError`."""
        from npujit.dispatch.tracing import Tracing  # A warm start of a model traces nothing.

        return Tracing(self.name, self.python, self._is_users, reading).trace(call, keeps_meshes)

    def run_as_python(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Runs it inside another trace, which takes in its ops, or eagerly under `disable_jit`."""
        from npujit.tracing.bind import borrowed, tensor
        from npujit.tracing.promotion import is_weak, operand, weakened

        def as_tensor(leaf: Any) -> Any:
            if not self.semantics().is_jax:
                return borrowed(leaf) if isinstance(leaf, np.ndarray) else leaf
            if not isinstance(leaf, np.ndarray | np.generic | int | float | complex):
                return leaf
            return weakened(tensor(operand(leaf))) if is_weak(leaf) else tensor(operand(leaf))

        args, kwargs, static = self._split(args, kwargs)
        args, kwargs = tree.map(as_tensor, (args, kwargs))
        with trace_context.replaced(block, self.semantics()):
            return with_statics(self.python, args, kwargs, static)

    def _split(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any], dict[Any, Any]]:
        return self.statics.split(args, kwargs) if self.statics else (args, kwargs, {})


def trace_alone(function: Callable[..., Sequence[Operand]], types: Sequence[TensorType]) -> Graph:
    """Traces a function as `jit` would: what surrounds the call is no part of the graph."""
    structure = tree.structure(([0] * len(types), {}))
    call = Call(structure, tuple(map(Signature, types)), static={}, static_keys={}, key=None)
    return Function(function, None).trace(call).graph
