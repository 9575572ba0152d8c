"""The function behind a `jit`. A call goes in, and its graph or its artifact comes out."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npujit import tree
from npujit.dispatch import arguments, lost_updates
from npujit.dispatch.arguments import Call, Inputs
from npujit.dispatch.statics import Statics
from npujit.lowering import compiler
from npujit.lowering.ir.fingerprint import fingerprint
from npujit.lowering.ir.graph import Graph
from npujit.lowering.options import Options
from npujit.runtime.artifact import Artifact
from npujit.runtime.base import locks
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import ArgumentTypeError
from npujit.tracing import promotion, trace_context
from npujit.tracing.bind import Operand, Signature, tensor, trace_function
from npujit.tracing.in_place import Update
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Tracer, active_trace

if TYPE_CHECKING:
    from npujit.dispatch.captures.watch import Watch
    from npujit.lowering.pipeline import Lowering


class Conditions(NamedTuple):
    """What must hold at a call for a trace to give what the Python function would."""

    watch: Watch | None  # the captured values are as they were
    updated_arguments: dict[int, Update]  # these inputs are no NumPy arrays, which Python changes


class Traced(NamedTuple):
    graph: Graph
    result_structure: tree.TreeDef
    conditions: Conditions


class _Run(NamedTuple):
    """What one run of the Python function on traced values leaves."""

    graph: Graph
    result_structure: tree.TreeDef
    parameters: list[Tracer]
    stored: dict[str, Any]  # what it put into its caller's objects, by where it put it


class Compilation(NamedTuple):
    artifact: Artifact
    result_structure: tree.TreeDef
    conditions: Conditions


class Stages:
    """One call on its way to code. Each stage runs once, and only if it is asked for."""

    def __init__(self, function: Function, call: Call, options: Options) -> None:
        self.function, self.call, self.options = function, call, options
        self.lowered: Lowering | None = None

    @locks.cached_property
    def traced(self) -> Traced:
        return self.function.trace(self.call)

    def lowering(self) -> Lowering:
        self.lowered = self.lowered or compiler.lower(self.traced.graph, self.options)
        return self.lowered


class Function:
    """A Python function and its static arguments.

    A model's subclass overrides `recompile_advice`, `compile`, `is_on_disk` and `as_reported`.
    """

    recompile_advice = "Pad it to a few fixed shapes, or use npujit.export with batch_sizes."

    def __init__(
        self, python: Callable[..., Any], statics: Statics | None, *, is_users: bool = False
    ) -> None:
        """Only a function of the user's has captured values to watch. A model's has none."""
        self.python, self.statics, self._is_users = python, statics, is_users
        self.name: str = getattr(python, "__name__", type(python).__name__)

    def inspect(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Call, Inputs]:
        args, kwargs, static = self._split(args, kwargs)
        return arguments.inspect((tuple(args), kwargs), static)

    def inspect_types(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Call, Inputs]:
        """Inspects a call that will not run, where a shape and a dtype may stand for an array."""
        args, kwargs, static = self._split(args, kwargs)
        return arguments.inspect(tree.map(arguments.stand_in, (tuple(args), kwargs)), static)

    def compile(self, stages: Stages) -> Compilation:
        graph, result_structure, conditions = stages.traced
        artifact = compiler.compile(graph, stages.options, stages.lowered)
        return Compilation(artifact, result_structure, conditions)

    def is_on_disk(self, call: Call, options: Options) -> bool:
        return compiler.find(fingerprint(self.trace(call).graph), options) is not None

    def as_reported(self, call: Call) -> Call | None:
        """Returns the call as warnings about compiling show it, or None if it needs none."""
        return call

    def trace(self, call: Call) -> Traced:
        if self._is_users:
            run, watch = self._run_surveyed(call)
        else:
            run, watch = self._run(call), None
        lost_updates.refuse_unused(self.name, run.stored, run.graph)
        updated = lost_updates.unreturned(run.parameters, run.graph)
        return Traced(run.graph, run.result_structure, Conditions(watch, updated))

    def _run_surveyed(self, call: Call) -> tuple[_Run, Watch | None]:
        """Runs the function, and compares what it captures before and after."""
        from npujit.dispatch.captures.watch import Survey  # A model's start has no need of it.

        survey = Survey(self.name, self._roots(call))
        with survey.entropy.noticed():
            run = self._run(call)
        if survey.entropy.was_taken:
            survey.entropy.refuse_if_drawn(run.graph, self._run(call).graph)
        watch = survey.finish()
        run.stored.update(survey.stored)
        return run, watch

    def _run(self, call: Call) -> _Run:
        result_structure = tree.LEAF
        parameters: list[Tracer] = []
        stored: dict[str, Any] = {}

        def flat(*tracers: Tracer) -> list[Operand]:
            nonlocal result_structure
            parameters.extend(tracers)
            args, kwargs = call.structure.unflatten(tracers)
            results, result_structure = tree.flatten(self._invoke(args, kwargs, call.static))
            for position, leaf in enumerate(tree.leaves((args, kwargs))):
                if isinstance(leaf, Tracer) and leaf.node.args:  # it is no longer a parameter
                    stored[f"an argument (leaf {position})"] = leaf
            return [self._as_result(result) for result in results]

        # What surrounds the call is no part of the graph. A copy needs no restoring, which Ctrl-C
        # could cut short.
        context = contextvars.copy_context()
        for stack in trace_context.STACKS:
            context.run(stack.set, ())
        context.run(active_trace.set, None)
        context.run(trace_context.records_lines.set, self._is_users)
        graph, _ = context.run(trace_function, flat, call.signatures, self.name)
        return _Run(graph, result_structure, parameters, stored)

    def _roots(self, call: Call) -> dict[str, object]:
        """Returns the objects that tracing is given, through which it can reach captured values."""
        roots: dict[str, object] = {self.name: self.python}
        roots |= {f"<argument {place}>": value for place, value in call.static.items()}
        nodes = [call.structure]
        for number, node in enumerate(nodes):  # the list grows as it is read
            nodes += node.children
            if node.container not in (None, tuple, list, dict):
                roots[node.container.__qualname__] = node.container
                roots[f"<static data {number}>"] = node.data
        return roots

    def run_as_python(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Runs it inside another trace, which takes in its ops, or eagerly under `disable_jit`."""

        def as_tensor(leaf: Any) -> Any:
            return tensor(leaf) if isinstance(leaf, np.ndarray) else leaf

        args, kwargs, static = self._split(args, kwargs)
        args, kwargs = tree.map(as_tensor, (args, kwargs))
        return self._invoke(args, kwargs, static)

    def _split(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any], dict[Any, Any]]:
        return self.statics.split(args, kwargs) if self.statics else (args, kwargs, {})

    def _invoke(self, args: Sequence[Any], kwargs: dict[str, Any], static: dict[Any, Any]) -> Any:
        args = [static.get(number, value) for number, value in enumerate(args)]
        return self.python(*args, **{name: static.get(name, v) for name, v in kwargs.items()})

    def _as_result(self, result: Any) -> Operand:
        if not isinstance(result, Tensor | int | float) and not hasattr(result, "__array__"):
            raise ArgumentTypeError(
                f"{self.name}() returned a {type(result).__name__}. A jitted function returns "
                "arrays, numbers, and tuples, lists, dicts or registered pytrees of them."
            )
        return promotion.operand(result)


def trace_alone(function: Callable[..., Sequence[Operand]], types: Sequence[TensorType]) -> Graph:
    """Traces a function as `jit` would: what surrounds the call is no part of the graph."""
    structure = tree.structure(([0] * len(types), {}))
    call = Call(structure, tuple(map(Signature, types)), static={}, static_keys={}, key=None)
    return Function(function, None).trace(call).graph
