"""The table of rules. `@op` enters a function, and `rule_for` finds it by op type and opset.

A rule is a function that computes an ONNX op with `npujit.numpy` and `npujit.nn`. It takes the
node's inputs by position and its attributes by name, and returns a tensor or a tuple of them.

An input that is left out is None, and an attribute that is left out has the schema's default. One
parameter can therefore serve for an attribute that a later opset made an input.

An op outside the standard domain is registered as "domain.OpType". Where the `onnx` package has no
schema for an op, the function's signature stands in: its keyword-only parameters are the
attributes, with their types and defaults.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from npujit.importers.values import Leaf
from npujit.runtime.base import locks, sizes

# A rule asks for these by naming a parameter. They are no attributes.
FACTS = frozenset({"output_count", "has_optional_outputs", "as_op", "op_name", "key"})

_Function = TypeVar("_Function", bound=Callable[..., Any])
# A direct rule may ask for `as_op`. That applies a function of tensors to the importer's values as
# one op with the node's name, and returns the results.
AsOp = Callable[..., Sequence[Leaf]]


@dataclass(frozen=True)
class Rule:
    """Says how to import one op: the function that computes it, and how it wants its inputs."""

    function: Callable[..., Any]
    # The inputs at these positions decide a shape or an axis, and arrive as NumPy arrays.
    static: frozenset[int] = frozenset()
    # Those of them that may hold a `Size`, and then have the dtype `object`.
    sized: frozenset[int] = frozenset()
    # 16-bit floats arrive as float32, and the results are rounded once.
    widens: bool = True
    # Integer inputs that are static anyway arrive as NumPy arrays.
    sees_indices: bool = False
    # The function is not traced into an op. It gets the importer's values as they are.
    is_direct: bool = False
    # Only an op with no schema sets this. Each output has the dtype of the input at that position,
    # or for None the one that the function gives it.
    outputs_like: tuple[int | None, ...] = ()

    @locks.cached_property
    def _parameters(self) -> Sequence[str]:
        return _parameters(self.function)

    def asks_for(self, fact: str) -> bool:
        """A rule asks for a fact about its node, or for a random `key`, by naming a parameter."""
        return fact in self._parameters

    def facts_about(self, outputs: Sequence[str]) -> dict[str, Any]:
        """Returns the keyword arguments about the node's outputs that the function asks for."""
        facts = {
            "output_count": len(outputs),  # It counts those that are named "" too.
            "has_optional_outputs": any(outputs[1:]),
        }
        return {fact: value for fact, value in facts.items() if self.asks_for(fact)}


# The rules are kept by op type, and then by the first opset that each is for.
RULES: dict[str, dict[int, Rule]] = {}


def op(
    *op_types: str,
    since: int = 1,
    static: Iterable[str] = (),
    sized: Iterable[str] = (),
    **traits: Any,
) -> Callable[[_Function], _Function]:
    """Registers a function as the rule for `op_types`, from the opset `since` on.

    `static` and `sized` name parameters of the function. `traits` are the other fields of
    `Rule`.
    """

    def register(function: _Function) -> _Function:
        positions = _positions(function, [*static, *sized]), _positions(function, sized)
        rule = Rule(function, *positions, **traits)
        for op_type in op_types:
            RULES.setdefault(op_type, {})[since] = rule
        return function

    return register


# This registers an op that moves or converts elements, and so must see each dtype as it is.
exact_op = functools.partial(op, widens=False)


def rule_for(op_type: str, version: int) -> Rule | None:
    """Returns the newest rule that is for `version` or an earlier opset, if there is one."""
    versions = [since for since in RULES.get(op_type, {}) if since <= version]
    return RULES[op_type][max(versions)] if versions else None


def _parameters(function: Callable[..., Any]) -> list[str]:
    return [*inspect.signature(function).parameters]


def _positions(function: Callable[..., Any], names: Iterable[str]) -> frozenset[int]:
    return frozenset(_parameters(function).index(name) for name in names)


def ints(values: Any) -> list[int]:
    """Returns an attribute or a static input as a list. One that is left out is empty."""
    items = [] if values is None else np.ravel(values).tolist()
    return [item if sizes.is_symbolic(item) else int(item) for item in items]


def number(value: Any) -> Any:
    """Returns an attribute or a static input with one element as a Python number."""
    return np.asarray(value).item()
