"""The table of rules.

A rule is a function of a node's inputs, by position, and of its attributes, by name. An input that
is left out is None, and an attribute that is left out has the schema's default. So one parameter
serves for an attribute that a later opset made an input. Several results are returned as a tuple.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from npujit.runtime.base import locks

_Function = TypeVar("_Function", bound=Callable[..., Any])
Flow = Literal["data", "call", "branch", "loop", "scan"]


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    static: frozenset[int] = frozenset()  # inputs that decide a shape or an axis: NumPy arrays
    type_only: frozenset[int] = frozenset()  # inputs whose values it never reads
    widens: bool = True  # 16-bit floats arrive as float32, and results are rounded once
    sees_indices: bool = False  # integer inputs arrive as NumPy arrays if they are static anyway
    is_direct: bool = False  # it is no op itself, and gets the importer's values as they are
    flow: Flow = "data"  # how values get from its inputs to its outputs

    @locks.cached_property
    def _parameters(self) -> Sequence[str]:
        return _parameters(self.function)

    def asks_for(self, fact: str) -> bool:
        """A rule asks for a fact about its node, or for a random `key`, by naming a parameter."""
        return fact in self._parameters

    def facts_about(self, outputs: Sequence[str]) -> dict[str, Any]:
        facts = {
            "output_count": len(outputs),  # those named "" too
            "has_optional_outputs": any(outputs[1:]),
        }
        return {fact: value for fact, value in facts.items() if self.asks_for(fact)}


RULES: dict[str, dict[int, Rule]] = {}  # by op type, then by the first opset that each is for


def op(
    *op_types: str,
    since: int = 1,
    static: Iterable[str] = (),
    type_only: Iterable[str] = (),
    **traits: Any,
) -> Callable[[_Function], _Function]:
    """Registers a rule. `static` and `type_only` name parameters of the function."""

    def register(function: _Function) -> _Function:
        static_inputs, type_only_inputs = (
            frozenset(_parameters(function).index(name) for name in names)
            for names in (static, type_only)
        )
        for op_type in op_types:
            rule = Rule(function, static_inputs, type_only_inputs, **traits)
            RULES.setdefault(op_type, {})[since] = rule
        return function

    return register


# For ops that move elements or convert them, and so must see each dtype as it is.
exact_op = functools.partial(op, widens=False)


def rule_for(op_type: str, version: int) -> Rule | None:
    versions = [since for since in RULES.get(op_type, {}) if since <= version]
    return RULES[op_type][max(versions)] if versions else None


def _parameters(function: Callable[..., Any]) -> list[str]:
    return [*inspect.signature(function).parameters]


def ints(values: Any) -> list[int]:
    """An attribute or a static input as a list. One that is left out is empty."""
    return [] if values is None else [int(value) for value in np.ravel(values)]


def number(value: Any) -> Any:
    """An attribute or a static input with one element, as a Python number."""
    return np.asarray(value).item()
