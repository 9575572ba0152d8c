"""Running a transform: as part of the active trace, or else on its own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from npujit import tree
from npujit.lowering.graph import interpreter
from npujit.runtime import devices
from npujit.runtime.errors import NpujitError
from npujit.tracing import surroundings
from npujit.tracing.array import Array
from npujit.tracing.trace import active_trace
from npujit.transforms.functions import as_operand, signature_of, trace_tree


@contextlib.contextmanager
def at_users_line() -> Iterator[None]:
    try:
        yield
    except NpujitError as error:
        error.source = error.source or surroundings.calling_line()
        raise


def staged(name: str, function: Callable[..., Any], *args: Any) -> Any:
    """Calls `function`, which needs a trace, on pytrees of arrays."""
    with at_users_line():
        return function(*args) if active_trace.get() else _run_alone(name, function, args)


def _run_alone(name: str, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    leaves, structure = tree.flatten(args)
    what = f"The arguments of {name}"
    values = [np.asarray(as_operand(leaf, what)) for leaf in leaves]
    signatures = [signature_of(leaf, what) for leaf in leaves]
    traced = trace_tree(function, signatures, structure, name, values)
    device = next((x.device for x in leaves if isinstance(x, Array)), devices.default_device())
    results = interpreter.evaluate(traced.graph, values)
    return traced.structure.unflatten([Array(np.array(x, order="C"), device) for x in results])
