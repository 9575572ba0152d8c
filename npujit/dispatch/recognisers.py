"""Recognisers: Python written for one kind of call, which recognises the next call like it.

Straight-line checks are several times quicker than flattening the arguments and hashing a key.
A recogniser may turn down a call that would fit, since that only costs time. For `f(x)` it reads:

    def recognise(args, kwargs):
        if len(args) != 1 or kwargs: return None
        [v0] = args
        return match(c7, v0)  # in native code: see leaves.ll
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from npujit import tree
from npujit.dispatch import leaves
from npujit.dispatch.arguments import PYTHON_SCALARS, Call, as_buffer, is_weak, root_key
from npujit.dispatch.statics import static_key
from npujit.tracing.array import Array, WeakArray
from npujit.tracing.semantics import Semantics, in_force
from npujit.tracing.tensor import Signature

Recogniser = Callable[[tuple[Any, ...], dict[str, Any]], leaves.Matched | None]

_FILENAME = (
    f"{__file__}/<recogniser>"  # inside the package, so that no error takes it for the user's
)
_SCALAR_TYPES = {dtype: kind for kind, dtype in PYTHON_SCALARS.items()}


def _children(value: Any, expected: tuple[Any, ...]) -> list[Any] | None:
    children, root = tree.flatten(value, lambda inner: inner is not value)
    return children if root_key(root) == expected else None


def _as_jax_leaf(leaf: Any, wants_weak: bool, semantics: Semantics) -> Any:
    """Returns what `match` is to see of a leaf: a plain `Array`, a narrowed ndarray, or None."""
    if semantics != in_force() or is_weak(leaf, semantics) != wants_weak:
        return None
    if type(leaf) is WeakArray:
        return Array(leaf.buffer, leaf.device, leaf.producer)
    is_on_host = wants_weak or type(leaf) is np.ndarray or isinstance(leaf, np.generic)
    return as_buffer(leaf, semantics) if is_on_host else None


_NAMES = {
    "Array": Array,
    "as_jax_leaf": _as_jax_leaf,
    "generic": np.generic,
    "as_buffer": as_buffer,
    "static_key": static_key,
    "children": _children,
}


def write(call: Call) -> Recogniser:
    return _Writer(call).finish()


class _Writer:
    """The user's values reach the code as named constants, never as text."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._namespace: dict[str, Any] = _NAMES | {"match": leaves.load().match}
        self._variables = (f"v{number}" for number in itertools.count())
        self._leaves = [""] * len(call.signatures)
        self._pending: collections.deque[tuple[str, tree.TreeDef, int]] = collections.deque()

    def finish(self) -> Recogniser:
        body = "\n".join(self._lines()).replace("\n", "\n    ")
        exec(
            compile(f"def recognise(args, kwargs):\n    {body}", _FILENAME, "exec"), self._namespace
        )
        recognise: Recogniser = self._namespace.pop("recognise")
        return recognise

    def _lines(self) -> Iterator[str]:
        args, kwargs = self._call.structure.children
        count, keywords = len(args.children), self._constant(kwargs.data)
        listed = "tuple(sorted(kwargs))" if self._call.semantics.is_jax else "tuple(kwargs)"
        other_keywords = f"{listed} != {keywords}" if kwargs.data else "kwargs"
        yield f"if len(args) != {count} or {other_keywords}: return None"
        names = self._name_children(args, 0) + self._name_children(kwargs, args.num_leaves)
        by_place = dict(zip([*range(count), *sorted(kwargs.data)], names, strict=True))
        yield f"{_listed(names[:count])} = args"
        for keyword in kwargs.data:
            yield f"{by_place[keyword]} = kwargs[{self._constant(keyword)}]"
        static = {by_place[place]: key for place, key in self._call.static_keys.items()}
        while self._pending:
            name, node, first_leaf = self._pending.popleft()
            if name in static:
                yield f"if static_key({name}) != {self._constant(static[name])}: return None"
            elif node.container is None:
                self._leaves[first_leaf] = name
                yield from self._as_array(name, self._call.signatures[first_leaf])
            else:
                yield from self._container(name, node, self._name_children(node, first_leaf))
        examples = tuple(leaves.example(type) for type, _ in self._call.signatures)
        yield f"return match({', '.join([self._constant(examples), *self._leaves])})"

    def _as_array(self, name: str, signature: Signature) -> Iterator[str]:
        (shape, dtype), is_weak = signature
        if self._call.semantics.is_jax:
            semantics = self._constant(self._call.semantics)
            converted = f"as_jax_leaf({name}, {is_weak}, {semantics})"
            yield f"if {is_weak} or type({name}) is not Array: {name} = {converted}"
        elif is_weak:
            yield f"if type({name}) is not {_SCALAR_TYPES[dtype].__name__}: return None"
            yield f"{name} = as_buffer({name})"
        elif not shape:
            yield f"if isinstance({name}, generic): {name} = as_buffer({name})"

    def _container(self, name: str, node: tree.TreeDef, children: Sequence[str]) -> Iterator[str]:
        kind = node.container
        other_kind = f"type({name}) is not {self._constant(kind)}"
        if kind is type(None):
            yield f"if {name} is not None: return None"
        elif kind in (tuple, list) or (node.data is kind and hasattr(kind, "_fields")):
            yield f"if {other_kind} or len({name}) != {len(children)}: return None"
            yield f"{_listed(children)} = {name}"
        elif kind is dict and self._call.semantics.is_jax:  # The order of the keys is forgotten.
            yield f"if {other_kind} or {name}.keys() != {self._constant({*node.data})}: return None"
            for child, key in zip(children, node.data, strict=True):
                yield f"{child} = {name}[{self._constant(key)}]"
        elif kind is dict and all(type(key) is str for key in node.data):
            by_key = dict(zip(sorted(node.data), children, strict=True))
            yield f"if {other_kind} or [*{name}] != {self._constant([*node.data])}: return None"
            yield f"{_listed([by_key[key] for key in node.data])} = {name}.values()"
        else:
            found = f"children({name}, {self._constant(root_key(node))})"
            yield f"if {other_kind} or ({name} := {found}) is None: return None"
            yield f"{_listed(children)} = {name}"

    def _name_children(self, node: tree.TreeDef, first_leaf: int) -> list[str]:
        names = []
        for child in node.children:
            names.append(next(self._variables))
            self._pending.append((names[-1], child, first_leaf))
            first_leaf += child.num_leaves
        return names

    def _constant(self, value: object) -> str:
        name = f"c{len(self._namespace)}"
        self._namespace[name] = value
        return name


def _listed(names: Sequence[str]) -> str:
    return f"[{', '.join(names)}]"
