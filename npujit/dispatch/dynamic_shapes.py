"""Turns the axes that may vary into symbols.

A call and the names of its axes come in. What goes out is the call that is traced and compiled,
which is the same for all sizes but 0 and 1.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from npujit import tree
from npujit.dispatch.arguments import Call, positional_names
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import Shape, TensorType
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, ShapeError

# The name of each axis of one array, or None for an axis that is static.
Names: TypeAlias = Sequence[str | None]

_STATIC, _OTHERS = "_", "..."
_EXAMPLE = 'as in dynamic_shapes=("b, n, _", None)'


def with_symbols(call: Call, names: Sequence[Names]) -> Call:
    """Axes that have one name and one size share a symbol. `names` has an entry for each leaf."""
    symbols: dict[tuple[str, int], int] = {}

    def extent(name: str | None, size: int) -> int:
        if name is None or size < 2:
            return size
        if (name, size) not in symbols:
            namesakes = sum(name == other for other, _ in symbols)
            symbols[name, size] = sizes.symbol(name + "'" * namesakes, len(symbols))
        return symbols[name, size]

    signatures = tuple(
        each._replace(type=TensorType(tuple(map(extent, axes, each.type.shape)), each.type.dtype))
        for each, axes in zip(call.signatures, names, strict=True)
    )
    return call.with_signatures(signatures, tuple(size for _, size in symbols))


class DynamicShapes:
    """The `dynamic_shapes` argument: an entry for each argument, by position or in a dict by name.

    An entry is a pytree prefix of its argument.
    """

    def __init__(self, entries: Any, function: Callable[..., Any]) -> None:
        self.entries = entries = (entries,) if isinstance(entries, str) else entries
        self._parameters = positional_names(function)
        if not isinstance(entries, tuple | list | dict):
            raise ArgumentTypeError(
                f"dynamic_shapes takes an entry for each positional argument, {_EXAMPLE}, not "
                f"{entries!r:.40}."
            )
        for text in tree.leaves(entries):
            _parsed(text)
        self._given = dict(entries if isinstance(entries, dict) else enumerate(entries))
        if isinstance(entries, dict) and (unknown := _unknown_names(entries, function)):
            raise ArgumentError(
                f"dynamic_shapes names {unknown}, which are not among the parameters. For one "
                "argument that is a dict, put its entry in a tuple: ({...},)."
            )

    def names(self, call: Call) -> list[Names]:
        """Returns the names for each leaf of the call, after checking that its sizes fit them."""
        args, kwargs = call.structure.children
        arguments = dict(enumerate(args.children))
        arguments |= dict(zip(sorted(kwargs.data), kwargs.children, strict=True))
        entries: dict[Any, Any] = dict(self._given)
        for number, name in enumerate(self._parameters):
            entries[number] = entries[name] = entries.get(number, entries.get(name))
        if max(len(args.children), len(self._parameters)) in self._given:
            raise ArgumentError(
                f"dynamic_shapes has {len(self._given)} entries, for a call with "
                f"{len(args.children)} positional arguments. Give one for each, {_EXAMPLE}."
            )
        for place, structure in arguments.items():
            is_static = place in call.static or self._label(place) == "self"
            if is_static and not structure.num_leaves and entries.get(place) is not None:
                raise ArgumentError(
                    f"dynamic_shapes has {entries[place]!r:.40} for {self._label(place)}, which is "
                    "not traced. Give None in its place."
                )
        leaves = [
            leaf
            for place, structure in arguments.items()
            for leaf in _spread(entries.get(place), structure, self._label(place))
        ]
        shapes = [signature.type.shape for signature in call.signatures]
        names = [fitted(*leaf, shape) for leaf, shape in zip(leaves, shapes, strict=True)]
        labels = [label for _, label in leaves]
        if contradiction := find_contradiction(labels, names, shapes):
            raise ShapeError(f"{contradiction} Axes that may differ need names of their own.")
        return names

    def _label(self, place: int | str) -> str:
        if isinstance(place, int) and place < len(self._parameters):
            return self._parameters[place]
        return place if isinstance(place, str) else f"argument {place}"


def _unknown_names(names: Iterable[Any], function: Callable[..., Any]) -> list[Any]:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):  # It is a built-in.
        return [*names]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return [] if takes_any else [name for name in names if name not in parameters]


def find_contradiction(
    labels: Sequence[str], names: Sequence[Names], shapes: Sequence[Shape]
) -> str | None:
    """Describes two inputs that give one name different sizes, if there are any."""
    first: dict[str, tuple[str, int]] = {}
    for label, axes, shape in zip(labels, names, shapes, strict=True):
        for name, size in zip(axes, shape, strict=False):
            other, known = first.setdefault(name, (label, size)) if name else (label, size)
            if known != size:
                return (
                    f"The dimension {name!r} is {known} in the input {other!r} "
                    f"and {size} in {label!r}."
                )
    return None


def _spread(entry: Any, structure: tree.TreeDef, label: str) -> Iterator[tuple[str | None, str]]:
    """Yields the text that applies to each leaf of an argument, with the leaf's label."""
    if structure.container is None and (entry is None or isinstance(entry, str)):
        yield entry, label
        return
    parts = [entry] * len(structure.children)
    if entry is not None and not isinstance(entry, str):
        parts, root = tree.flatten(entry, lambda inner: inner is not entry)
        keys = [sorted(each.data) if each.container is dict else None for each in (root, structure)]
        if len(parts) != len(structure.children) or keys[0] != keys[1] or not structure.container:
            raise ArgumentError(
                f"dynamic_shapes has {entry!r:.60} for {label}, which is {structure!r:.60}. Give "
                "one text for all of its arrays, or nest the texts as they are nested."
            )
    steps = sorted(structure.data) if structure.container is dict else range(len(parts))
    for part, child, step in zip(parts, structure.children, steps, strict=True):
        yield from _spread(part, child, f"{label}[{step!r}]")


def _parsed(text: Any) -> list[str]:
    if not isinstance(text, str):
        raise ArgumentTypeError(
            f"dynamic_shapes names an array's axes in one text, {_EXAMPLE}, not as {text!r:.40}."
        )
    words = re.split(r"\s*,\s*|\s+", text.strip("()[], \t\n")) if text.strip() else []
    for word in words:
        if not (word.isidentifier() or word.isdecimal() or word == _OTHERS):
            raise ArgumentError(
                f"{word!r} in dynamic_shapes is not an axis. Write a name for a size that varies, "
                f"and _ for one that does not, {_EXAMPLE}."
            )
    if words.count(_OTHERS) > 1:
        raise ArgumentError(f"{text!r} in dynamic_shapes has more than one {_OTHERS}.")
    return [_STATIC if word == "None" else word for word in words]


def fitted(text: str | None, label: str, shape: Shape) -> Names:
    """Returns the names that a text such as "b, n, _" gives the axes of one array."""
    words = [_OTHERS] if text is None else _parsed(text)
    if _OTHERS in words:
        at = words.index(_OTHERS)
        words[at : at + 1] = [_STATIC] * (len(shape) - len(words) + 1)
    numbers = (
        int(word) == size for word, size in zip(words, shape, strict=False) if word.isdecimal()
    )
    if len(words) != len(shape) or not all(numbers):
        raise ShapeError(
            f"dynamic_shapes describes {label} as {text!r}, but its shape is {shape}. Give it a "
            f"name or _ for each axis, or {_OTHERS} for several static ones."
        )
    return [word if word.isidentifier() and word != _STATIC else None for word in words]
