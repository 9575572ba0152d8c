"""Handles static arguments, which are the values that a function is compiled for.

A call's arguments come in. The static ones go out apart from the others, each with a cache key.
"""

from __future__ import annotations

import dataclasses
import inspect
import struct
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError

_EXACT = frozenset([str, int, bool, type(None)])


def static_key(value: Any) -> tuple[Any, ...]:
    """Returns a key that tells apart what Python calls equal: 1, 1.0 and True; 0.0 and -0.0."""
    kind = type(value)
    if kind in _EXACT:
        return kind, value
    if isinstance(value, np.generic):
        return kind, value.dtype, value.tobytes()
    if isinstance(value, float | complex):
        return kind, struct.pack("2d", value.real, value.imag)
    if isinstance(value, tuple) or kind is list:
        return kind, *map(static_key, value)
    if kind is dict:
        return kind, *map(static_key, value.items())
    if kind in (set, frozenset):
        return kind, frozenset(map(static_key, value))
    try:
        key = kind, hash(value), value  # the hash changes with an object that hashes its contents
    except TypeError:
        raise ArgumentTypeError(
            "A static argument, or a pytree's static data, must be hashable or a list, dict or set "
            f"of such values, and {kind.__name__} is not. Use a tuple or a frozen dataclass, or "
            "pass an array as an ordinary argument."
        ) from None
    if not dataclasses.is_dataclass(kind):
        return key
    fields = (getattr(value, field.name) for field in dataclasses.fields(value))
    return *key, *map(_field_key, fields)


def _field_key(field: object) -> Hashable:
    """A field with no key, such as an array, goes by identity. The watch sees it change."""
    try:
        return static_key(field)
    except ArgumentTypeError:
        return id(field)


class Statics:
    """Which arguments are static, whether they come by position or by name."""

    def __init__(
        self, function: Callable[..., Any], numbers: int | Iterable[int], names: str | Iterable[str]
    ) -> None:
        self._numbers = {numbers} if isinstance(numbers, int) else set(numbers or ())
        self._names = {names} if isinstance(names, str) else set(names or ())
        if not all(isinstance(number, int) for number in self._numbers):
            raise ArgumentTypeError(
                f"static_argnums takes positions, not {numbers!r}. Names go in static_argnames."
            )
        try:
            parameters = [*inspect.signature(function).parameters.values()]
        except (TypeError, ValueError):  # a built-in, such as a ufunc
            return
        kinds = {parameter.kind for parameter in parameters}
        positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        unknown: list[Any] = []
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            unknown += self._names - {parameter.name for parameter in parameters}
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            unknown += [n for n in self._numbers if not -len(positional) <= n < len(positional)]
            self._numbers = {n + len(positional) if n < 0 else n for n in self._numbers}
        if unknown:
            raise ArgumentError(
                f"The arguments {unknown} are not among the parameters "
                f"{inspect.signature(function)}."
            )
        for number, name in enumerate(positional):
            if number in self._numbers or name in self._names:
                self._numbers.add(number)
                self._names.add(name)

    def includes(self, number: int) -> bool:
        return number in self._numbers

    def split(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any], dict[Any, Any]]:
        """Returns the arguments with None for each static one, and the static ones by place."""
        static: dict[Any, Any] = {
            number: value
            for number, value in enumerate(args)
            if number in self._numbers or number - len(args) in self._numbers
        }
        static |= {name: value for name, value in kwargs.items() if name in self._names}
        others = [None if number in static else value for number, value in enumerate(args)]
        return others, {name: None if name in static else v for name, v in kwargs.items()}, static


def with_statics(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    static: dict[Any, Any],
) -> Any:
    """Calls `function`, with the static arguments back in their places."""
    args = [static.get(number, value) for number, value in enumerate(args)]
    return function(*args, **{name: static.get(name, value) for name, value in kwargs.items()})
