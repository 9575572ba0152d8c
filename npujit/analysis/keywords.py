"""Tells a tool's own keywords from those of the call that it is given.

A function or a model comes in with its arguments, and the names of its inputs go out.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any

from npujit.dispatch.lowered import Staged
from npujit.inference.model import Model
from npujit.inference.pytorch import is_module


def take(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], names: Sequence[str]
) -> dict[str, Any]:
    """Takes these keywords out of `kwargs`, except those that the function itself waits for."""
    filled = input_names(function, by_position=True)[: len(args)]
    waited_for = set(input_names(function)).difference(filled)
    return {name: kwargs.pop(name) for name in names if name in kwargs.keys() - waited_for}


def input_names(function: Any, *, by_position: bool = False) -> list[str]:
    if isinstance(function, Model):
        return [*(input.name for input in function.inputs), *function.definition.source.defaults]
    if is_module(function):
        function = getattr(function, "forward", None)
    only = inspect.Parameter.POSITIONAL_ONLY if by_position else inspect.Parameter.KEYWORD_ONLY
    kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, only)
    if hasattr(function, "__self__") and isinstance(function, Staged):  # It is a jitted method.
        method: Any = function
        jitted = inspect.getattr_static(method.__self__, method.__name__, None)
        return input_names(jitted, by_position=by_position)[1:]
    with contextlib.suppress(TypeError, ValueError):  # A built-in may have no signature.
        parameters = inspect.signature(function).parameters.values()
        return [parameter.name for parameter in parameters if parameter.kind in kinds]
    return []
