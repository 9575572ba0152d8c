"""The user's function: which of its arguments are static, and how it is traced."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit import tree
from npujit.dispatch import arguments
from npujit.dispatch.arguments import Call, Inputs
from npujit.dispatch.statics import Statics
from npujit.lowering.graph.nodes import Graph
from npujit.runtime.errors import ArgumentTypeError
from npujit.tracing import promotion, surroundings
from npujit.tracing.bind import Operand, tensor, trace_function
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import active_trace


class Function:
    def __init__(self, python: Callable[..., Any], statics: Statics | None) -> None:
        self.python, self.statics = python, statics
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
        result_structure = tree.LEAF

        def flat(*tracers: Tensor) -> list[Operand]:
            nonlocal result_structure
            args, kwargs = call.structure.unflatten(tracers)
            results, result_structure = tree.flatten(self._invoke(args, kwargs, call.static))
            return [self._as_result(result) for result in results]

        # What surrounds the call is no part of the graph. A copy needs no restoring, which Ctrl-C
        # could cut short.
        context = contextvars.copy_context()
        for stack in surroundings.STACKS:
            context.run(stack.set, ())
        context.run(active_trace.set, None)
        graph, _ = context.run(trace_function, flat, call.signatures, self.name)
        return graph, result_structure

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
