"""The user's function: which of its arguments are static, and how it is traced."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit import tree
from npujit.dispatch import arguments, lost_updates
from npujit.dispatch.arguments import Call, Inputs
from npujit.dispatch.statics import Statics
from npujit.dispatch.watch import Survey, Watch
from npujit.lowering.graph.nodes import Graph
from npujit.runtime.errors import ArgumentTypeError
from npujit.tracing import promotion, surroundings
from npujit.tracing.bind import Operand, tensor, trace_function
from npujit.tracing.in_place import Update
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Tracer, active_trace


class Conditions(NamedTuple):
    """What must hold at a call for a trace to give what the Python function would."""

    watch: Watch | None  # the captured values are as they were
    updated_arguments: dict[int, Update]  # these inputs are no NumPy arrays, which Python changes


class Function:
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
        """For a call that will not run, where a shape and a dtype may stand for an array."""
        args, kwargs, static = self._split(args, kwargs)
        return arguments.inspect(tree.map(arguments.stand_in, (tuple(args), kwargs)), static)

    def trace(self, call: Call) -> tuple[Graph, tree.TreeDef]:
        """The graph, and the nesting of its results."""
        graph, result_structure, _ = self.trace_with_conditions(call)
        return graph, result_structure

    def trace_with_conditions(self, call: Call) -> tuple[Graph, tree.TreeDef, Conditions]:
        result_structure = tree.LEAF
        parameters: list[Tracer] = []
        stored: dict[str, Any] = {}
        survey = Survey(self.name, self._roots(call)) if self._is_users else None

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
        for stack in surroundings.STACKS:
            context.run(stack.set, ())
        context.run(active_trace.set, None)
        graph, _ = context.run(trace_function, flat, call.signatures, self.name)
        watch = survey.finish() if survey else None
        lost_updates.refuse_unused(self.name, stored | (survey.stored if survey else {}), graph)
        updated = lost_updates.unreturned(parameters, graph)
        return graph, result_structure, Conditions(watch, updated)

    def _roots(self, call: Call) -> dict[str, object]:
        """The objects that tracing is given, through which it can reach captured values."""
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
        """Inside another trace, which takes in its ops, or eagerly under `disable_jit`."""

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
