"""Adapts functions to JAX's modules. One of npujit's comes in, and the one users call goes out."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from npujit import tree
from npujit.dispatch.jit import jit
from npujit.jax import keys
from npujit.jax.types import KeyArray
from npujit.lowering.precision.policy import Policy
from npujit.numpy.translation import as_jax_would
from npujit.tracing import eager_precision
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace_context import active_trace

_Function = Callable[..., Any]

_MOST_SHAPES = 256  # For so many, each distribution keeps a program in memory.
_TRACED_INTEGERS = ("minval", "maxval")  # Any other integer may decide a shape.


def of_arrays(function: _Function) -> _Function:
    """Narrows its dtypes and results, as those of `npujit.numpy`'s own functions are."""
    if function in FUNCTIONS.values():
        return function

    @functools.wraps(function)
    def translated(*args: Any, **kwargs: Any) -> Any:
        if not in_force().is_jax:
            return function(*args, **kwargs)
        return as_jax_would(function.__name__, function, args, kwargs)

    return translated


def of_arrays_or_keys(function: _Function) -> _Function:
    narrowing = of_arrays(function)
    return keys.moving_keys(narrowing) if function.__name__ in keys.MOVING else narrowing


def of_trees(function: _Function) -> _Function:
    """Makes typed keys leaves. Only npujit's transforms take them apart, to reach their words."""
    parameters = inspect.signature(function).parameters
    if "is_leaf" not in parameters:
        return function
    is_positional = parameters["is_leaf"].kind is inspect.Parameter.POSITIONAL_OR_KEYWORD
    place = [*parameters].index("is_leaf") if is_positional else None

    def with_keys(is_leaf: _Function | None) -> _Function:
        return lambda *asked: type(asked[-1]) is KeyArray or (is_leaf and is_leaf(*asked))

    @functools.wraps(function)
    def wrapped(*args: Any, is_leaf: _Function | None = None, **kwargs: Any) -> Any:
        if place is not None and len(args) > place:
            return function(*args[:place], with_keys(args[place]), *args[place + 1 :], **kwargs)
        return function(*args, is_leaf=with_keys(is_leaf), **kwargs)

    return wrapped


def of_draws(function: _Function) -> _Function:
    """Compiles a draw outside `jit`, where its hundreds of ops would take milliseconds."""
    signature, translated = inspect.signature(function), of_arrays(function)
    if "shape" not in signature.parameters and "num" not in signature.parameters:
        return translated

    def draw(static: tuple[tuple[str, Any], ...], traced: dict[str, Any]) -> Any:
        return translated(**dict(static), **traced)

    draw.__name__ = function.__name__

    @functools.lru_cache(_MOST_SHAPES)
    def compiled(options: str) -> _Function:
        """One function for all shapes would warn of recompiles, which no user could avoid."""
        return jit(draw, static_argnums=0, policy=Policy())

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if active_trace.get() or eager_precision.applies() or "out_sharding" in kwargs:
            return translated(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        traced = {name: x for name, x in given.items() if _is_traced(name, x)}
        static = tuple((name, x) for name, x in given.items() if name not in traced)
        is_plain = all(
            isinstance(x, int | str | type | np.dtype) or callable(x) for x in tree.leaves(static)
        )
        return compiled(str(static))(static, traced) if is_plain else translated(*args, **kwargs)

    return wrapped


def _is_traced(name: str, value: Any) -> bool:
    if type(value) is int:
        return name in _TRACED_INTEGERS and abs(value) < 2**31
    if name in ("shape", "num") or (name in ("a", "x") and np.ndim(value) == 0):
        return type(value) is float
    return isinstance(value, Tensor | KeyArray | np.ndarray | np.floating | float)
