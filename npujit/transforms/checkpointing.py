"""Implements checkpoint and closure_convert.

A function comes in. It is traced, so that what it closes over can be passed as arguments.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from npujit import tree
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace_context import active_trace
from npujit.transforms import side_effects
from npujit.transforms.custom import custom_vjp
from npujit.transforms.derivatives import vjp
from npujit.transforms.functions import (
    flatten,
    name_of,
    require_callable,
    trace_tree,
    with_weakness,
)
from npujit.transforms.graphs import replay


def closure_convert(fun: Callable[..., Any], *example_args: Any) -> tuple[Any, list[Any]]:
    """Returns `(converted, captured)`, such that `converted(*args, *captured) == fun(*args)`."""
    if active_trace.get() is None:
        return fun, []
    return _converted(fun, example_args, is_called_now=False)


def _converted(
    fun: Callable[..., Any], example_args: Sequence[Any], *, is_called_now: bool
) -> tuple[Any, list[Any]]:
    leaves, signatures, structure = flatten(example_args, f"The arguments of {name_of(fun)}()")
    traced = trace_tree(fun, signatures, structure, known_values=leaves)
    where = "under a derivative, a checkpoint" if is_called_now else "closure_convert's function"
    side_effects.refuse(traced.side_effects, where, allows_callbacks=is_called_now)
    if traced.side_effects:
        traced.side_effects.apply(leaves)

    def converted(*args: Any) -> Any:
        results = replay(traced.graph, flatten(args, "The arguments").leaves)
        return traced.structure.unflatten(with_weakness(results, traced.signatures))

    return converted, [*traced.captured]


def checkpoint(
    fun: Callable[..., Any], *, static_argnums: int | Sequence[int] = ()
) -> Callable[..., Any]:
    """Makes a gradient compute the function's inner values again, instead of keeping them.

    That saves memory in the body of a `scan`. Elsewhere the compiler may share the two copies.
    """
    require_callable("checkpoint", fun)
    numbers = [static_argnums] if isinstance(static_argnums, int) else [*static_argnums]

    @functools.wraps(fun, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        trace = active_trace.get()
        if trace is None or not trace.derivatives:
            return fun(*args, **kwargs)
        static = {n % len(args): args[n] for n in numbers}
        leaves, structure = tree.flatten(
            ([x for n, x in enumerate(args) if n not in static], kwargs)
        )
        places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]

        @functools.wraps(fun, updated=())
        def of_arrays(*arrays: Tensor) -> Any:
            given = dict(zip(places, arrays, strict=True))
            others, keywords = structure.unflatten(given.get(n, x) for n, x in enumerate(leaves))
            rest = iter(others)
            return fun(
                *(static[n] if n in static else next(rest) for n in range(len(args))), **keywords
            )

        arrays = [leaves[n] for n in places]
        converted, captured = _converted(of_arrays, (*arrays,), is_called_now=True)
        recomputed = custom_vjp(converted)
        recomputed.defvjp(
            lambda *inputs: (converted(*inputs), inputs),
            lambda inputs, cotangent: vjp(converted, *inputs)[1](cotangent),
        )
        return recomputed(*arrays, *captured)

    return wrapped
