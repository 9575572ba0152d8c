"""Looks into a running function. Traced values go in, and a Python callback gets their values.

The program returns those values beside its results, and the callbacks run when the call ends.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from npujit import tree
from npujit.lowering.ir import ops
from npujit.runtime.base.errors import ArgumentTypeError
from npujit.runtime.base.sizes import Size
from npujit.tracing import promotion
from npujit.tracing.bind import bind
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Effect
from npujit.tracing.trace_context import active_trace

__all__ = ["callback", "print"]


def callback(
    function: Callable[..., Any], /, *args: Any, ordered: bool = False, **kwargs: Any
) -> None:
    """Calls `function(*args, **kwargs)` each time the program gets here, with NumPy arrays.

    Callbacks always run in the program's order, which is what JAX's `ordered` asks for.
    """
    if not callable(function):
        raise ArgumentTypeError(f"debug.callback takes a function, not {function!r:.40}.")
    leaves, structure = tree.flatten((args, kwargs))
    arrays = {n: x for n, x in enumerate(leaves) if isinstance(x, Tensor | np.ndarray | Size)}
    others = [None if n in arrays else x for n, x in enumerate(leaves)]
    positions = [*arrays]

    def run(*values: Any) -> None:
        given = dict(zip(positions, map(np.asarray, values), strict=True))
        args, kwargs = structure.unflatten(given.get(n, x) for n, x in enumerate(others))
        function(*args, **kwargs)

    trace = active_trace.get()
    if trace is None:
        run(*arrays.values())
    else:
        operands = [bind(ops.stop_gradient, promotion.operand(x)) for x in arrays.values()]
        trace.effects.append(Effect(run, operands))


def print(fmt: str, /, *args: Any, ordered: bool = False, **kwargs: Any) -> None:
    """Prints `fmt.format(*args, **kwargs)` each time the program gets here."""
    if not isinstance(fmt, str):
        raise ArgumentTypeError('debug.print takes a format first: debug.print("x = {}", x).')

    def show(args: Any, kwargs: Any) -> None:
        builtins.print(fmt.format(*args, **kwargs))

    callback(show, args, kwargs)
