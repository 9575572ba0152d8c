"""Replaces the symbols in plain data: a value that may hold sizes goes in, and a copy comes out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from npujit.runtime.base.sizes import ranges
from npujit.runtime.base.sizes.polynomials import Atom, Polynomial
from npujit.runtime.base.sizes.size import Size, of

_Value = TypeVar("_Value")


def map_sizes(value: Any, replace: Callable[[Size], int]) -> Any:
    """Looks inside tuples of any type, and ranges."""
    if type(value) is Size:
        return replace(value)
    if type(value) is ranges.Range:
        return ranges.counted(*map_sizes((value.start, value.count, value.step), replace))
    if not isinstance(value, tuple):
        return value
    items = [map_sizes(item, replace) for item in value]
    return value._make(items) if hasattr(value, "_make") else type(value)(items)


def evaluate(value: _Value, values: Sequence[int]) -> _Value:
    """Returns it as it is at the call whose symbols have these `values`."""
    known: dict[str, int] = {}
    result: _Value = map_sizes(value, lambda size: size.polynomial.evaluate(values, known))
    return result


def substitute(value: _Value, replacements: Mapping[Atom, Polynomial]) -> _Value:
    result: _Value = map_sizes(value, lambda size: of(size.polynomial.substitute(replacements)))
    return result


def found_in(value: object) -> list[Size]:
    found: list[Size] = []
    map_sizes(value, lambda size: found.append(size) or size)  # type: ignore[func-returns-value]
    return found
