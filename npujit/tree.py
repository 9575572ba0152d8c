"""Pytrees: nested tuples, lists, dicts, namedtuples and registered classes, as in JAX.

Leaves of a dict come in sorted key order, and a rebuilt dict keeps its own, except under JAX's
semantics. None holds no leaves. A leaf's key path says how it is reached from the root.
"""

from __future__ import annotations

import builtins
import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeVar

from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError

_Class = TypeVar("_Class", bound=type)
IsLeaf = Callable[[Any], bool] | None
_DEEPEST = 200
_ABSENT: Any = object()

# `tracing/semantics.py` replaces it. Under JAX's semantics, a rebuilt dict has its keys sorted.
sorts_dicts: Callable[[], bool] = bool


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"


@dataclasses.dataclass(frozen=True)
class DictKey:
    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"


@dataclasses.dataclass(frozen=True)
class FlattenedIndexKey:
    """Counts the children of a class that was registered without keys."""

    key: int

    def __str__(self) -> str:
        return f"[<flat index {self.key!r}>]"


KeyPath = tuple[Any, ...]


class _Container(NamedTuple):
    take_apart: Callable[[Any], tuple[Iterable[Any], Any]]  # into children and static data
    put_together: Callable[[Any, Sequence[Any]], Any]
    keys: Callable[[Any], Iterable[Any]] = lambda _: builtins.map(FlattenedIndexKey, count())


def _sorted(keys: Iterable[Any]) -> list[Any]:
    try:
        return sorted(keys)
    except TypeError:  # keys of mixed types
        return sorted(keys, key=repr)


def _take_dict_apart(mapping: dict[Any, Any]) -> tuple[list[Any], Hashable]:
    keys = _sorted(mapping)
    return [mapping[key] for key in keys], tuple(keys if sorts_dicts() else mapping)


def _positions(_: object) -> Iterable[SequenceKey]:
    return builtins.map(SequenceKey, count())


def _sorted_keys(mapping: dict[Any, Any]) -> Iterable[DictKey]:
    return builtins.map(DictKey, _sorted(mapping))


def _put_dict_together(keys: Sequence[Any], children: Sequence[Any]) -> dict[Any, Any]:
    mapping = dict.fromkeys(keys)
    mapping.update(zip(_sorted(keys), children, strict=True))
    return mapping


_CONTAINERS: dict[type, _Container] = {
    tuple: _Container(lambda x: (x, None), lambda _, children: tuple(children), _positions),
    list: _Container(lambda x: (x, None), lambda _, children: list(children), _positions),
    type(None): _Container(lambda _: ((), None), lambda *_: None),
    dict: _Container(_take_dict_apart, _put_dict_together, _sorted_keys),
    collections.OrderedDict: _Container(
        lambda x: (x.values(), tuple(x)),
        lambda keys, children: collections.OrderedDict(zip(keys, children, strict=True)),
        lambda x: builtins.map(DictKey, x),
    ),
    collections.defaultdict: _Container(
        lambda x: (_take_dict_apart(x)[0], (x.default_factory, tuple(x))),
        lambda data, children: collections.defaultdict(
            data[0], _put_dict_together(data[1], children)
        ),
        _sorted_keys,
    ),
}
_NAMEDTUPLE = _Container(
    lambda x: (x, type(x)),
    lambda cls, children: cls(*children),
    lambda x: builtins.map(GetAttrKey, x._fields),
)


def _container(cls: type) -> _Container | None:
    is_namedtuple = issubclass(cls, tuple) and hasattr(cls, "_fields") and cls is not TreeDef
    return _CONTAINERS.get(cls) or (_NAMEDTUPLE if is_namedtuple else None)


def is_node(cls: type) -> bool:
    """Whether a pytree is taken apart where it holds an object of this class."""
    return _container(cls) is not None


class _Children(tuple["TreeDef", ...]):
    """JAX's programs call `treedef.children()`."""

    __slots__ = ()

    def __call__(self) -> list[TreeDef]:
        return [*self]


class TreeDef(NamedTuple):
    """A tree without its leaves. Equality includes the order of dict keys; `matches` does not."""

    container: type | None = None  # None for a leaf
    data: Any = None
    children: tuple[TreeDef, ...] = _Children()

    @property
    def num_leaves(self) -> int:
        return sum(child.num_leaves for child in self.children) if self.container else 1

    @property
    def num_nodes(self) -> int:
        return 1 + sum(child.num_nodes for child in self.children)

    def node_data(self) -> tuple[type, Any] | None:
        return None if self.container is None else (self.container, self.data)

    def compose(self, inner: TreeDef) -> TreeDef:
        """Returns this structure with `inner` in place of each leaf."""
        children = _Children(child.compose(inner) for child in self.children)
        return self._replace(children=children) if self.container else inner

    def _has_same_root(self, other: TreeDef) -> bool:
        same_data = (
            set(self.data) == set(other.data)
            if self.container is other.container is dict
            else self.data == other.data
        )
        return (
            self.container is other.container
            and same_data
            and len(self.children) == len(other.children)
        )

    def matches(self, other: TreeDef) -> bool:
        return self._has_same_root(other) and builtins.all(
            builtins.map(TreeDef.matches, self.children, other.children)
        )

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The subtrees of `tree` that stand where this one has leaves."""
        if self.container is None:
            return [tree]
        children, root = flatten(tree, lambda x: x is not tree)
        if not self._has_same_root(root):
            raise ArgumentError(f"Expected a tree shaped like {self}, and got {structure(tree)}.")
        pairs = zip(self.children, children, strict=True)
        return [part for inner, child in pairs for part in inner.flatten_up_to(child)]

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.container is None:
            return next(leaves)
        children = [
            child._build(leaves) if child.container else next(leaves) for child in self.children
        ]
        return _CONTAINERS.get(self.container, _NAMEDTUPLE).put_together(self.data, children)

    def __repr__(self) -> str:
        if self.container is None:
            return "*"
        if self.container not in _BUILT_IN:
            return f"{self.container.__name__}{list(self.children)}"
        return repr(_CONTAINERS[self.container].put_together(self.data, self.children))


_BUILT_IN = frozenset(_CONTAINERS)
LEAF = TreeDef()


def tuple_of(*children: TreeDef) -> TreeDef:
    return TreeDef(tuple, None, _Children(children))


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeDef]:
    found: list[Any] = []
    return found, _collect(tree, found, is_leaf, 0)


def _check_depth(depth: int) -> None:
    if depth > _DEEPEST:
        raise ArgumentError(f"A pytree may nest {_DEEPEST} deep. Does this one contain itself?")


def _collect(node: Any, found: list[Any], is_leaf: IsLeaf, depth: int) -> TreeDef:
    container = _container(type(node))
    if container is None or (is_leaf and is_leaf(node)):
        found.append(node)
        return LEAF
    _check_depth(depth)
    children, data = container.take_apart(node)
    inner = [_collect(child, found, is_leaf, depth + 1) for child in children]
    return TreeDef(type(node), data, _Children(inner))


def unflatten(treedef: TreeDef, leaves: Iterable[Any]) -> Any:
    leaves = list(leaves)
    if len(leaves) != treedef.num_leaves:
        raise ArgumentError(f"{treedef} has {treedef.num_leaves} leaves, not {len(leaves)}.")
    return treedef.unflatten(leaves)


def leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return flatten(tree, is_leaf)[0]


def structure(tree: Any, is_leaf: IsLeaf = None) -> TreeDef:
    return flatten(tree, is_leaf)[1]


def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree like `tree`, of `f` applied to the matching leaves of all the trees."""
    found, treedef = flatten(tree, is_leaf)
    return treedef.unflatten([*builtins.map(f, found, *(treedef.flatten_up_to(r) for r in rest))])


def flatten_with_path(
    tree: Any, is_leaf: Callable[..., bool] | None = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[KeyPath, Any]], TreeDef]:
    found: list[tuple[KeyPath, Any]] = []

    def collect(path: KeyPath, node: Any) -> TreeDef:
        container = _container(type(node))
        asked = (path, node) if is_leaf_takes_path else (node,)
        if container is None or (is_leaf and is_leaf(*asked)):
            found.append((path, node))
            return LEAF
        _check_depth(len(path))
        children, data = container.take_apart(node)
        pairs = zip(children, container.keys(node), strict=False)
        inner = [collect((*path, key), child) for child, key in pairs]
        return TreeDef(type(node), data, _Children(inner))

    return found, collect((), tree)


def leaves_with_path(
    tree: Any, is_leaf: Callable[..., bool] | None = None, is_leaf_takes_path: bool = False
) -> list[tuple[KeyPath, Any]]:
    return flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def map_with_path(
    f: Callable[..., Any],
    tree: Any,
    *rest: Any,
    is_leaf: Callable[..., bool] | None = None,
    is_leaf_takes_path: bool = False,
) -> Any:
    """Works like `map`, and gives `f` each leaf's key path first."""
    found, treedef = flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    rows = zip(found, *builtins.map(treedef.flatten_up_to, rest), strict=True)
    return treedef.unflatten([f(*pair, *others) for pair, *others in rows])


def broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """Repeats each leaf of `prefix_tree` for all that `full_tree` has in its place."""
    return map(lambda x, part: map(lambda _: x, part), prefix_tree, full_tree, is_leaf=is_leaf)


def reduce(
    function: Callable[[Any, Any], Any],
    tree: Any,
    initializer: Any = _ABSENT,
    is_leaf: IsLeaf = None,
) -> Any:
    first = [] if initializer is _ABSENT else [initializer]
    return functools.reduce(function, [*first, *leaves(tree, is_leaf)])


def reduce_associative(
    operation: Callable[[Any, Any], Any],
    tree: Any,
    *,
    identity: Any = _ABSENT,
    is_leaf: IsLeaf = None,
) -> Any:
    """Combines the leaves in halves. `identity` is the result for a tree that has none."""

    def combined(values: list[Any]) -> Any:
        half = len(values) // 2
        return operation(combined(values[:half]), combined(values[half:])) if half else values[0]

    found = leaves(tree, is_leaf)
    return combined(found) if found else reduce(operation, (), identity)


def all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    return builtins.all(leaves(tree, is_leaf))


def transpose(
    outer_treedef: TreeDef, inner_treedef: TreeDef | None, pytree_to_transpose: Any
) -> Any:
    """Turns an outer tree of inner trees inside out: a list of dicts into a dict of lists."""
    parts = outer_treedef.flatten_up_to(pytree_to_transpose)
    inner = structure(parts[0]) if inner_treedef is None else inner_treedef
    rows = [inner.flatten_up_to(part) for part in parts]
    columns = ([row[place] for row in rows] for place in range(inner.num_leaves))
    return inner.unflatten(builtins.map(outer_treedef.unflatten, columns))


def register_pytree_node(
    cls: type,
    flatten_func: Callable[[Any], tuple[Iterable[Any], Hashable]],
    unflatten_func: Callable[[Any, Sequence[Any]], Any],
    flatten_with_keys_func: Callable[[Any], tuple[Iterable[Any], Hashable]] | None = None,
) -> None:
    """The last function works like the first, and gives each child as a pair (key, child)."""
    container = _Container(flatten_func, lambda data, children: unflatten_func(data, (*children,)))
    if with_keys := flatten_with_keys_func:
        container = container._replace(keys=lambda x: [key for key, _ in with_keys(x)[0]])
    _CONTAINERS[cls] = container


def register_pytree_node_class(cls: _Class) -> _Class:
    """For a class with `tree_flatten(self)` and `tree_unflatten(cls, data, children)`."""
    methods: Any = cls
    register_pytree_node(cls, methods.tree_flatten, methods.tree_unflatten)
    return cls


def register_dataclass(
    cls: _Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> _Class:
    """By default fields are children, except those with `metadata={"static": True}`."""
    if not dataclasses.is_dataclass(cls):
        raise ArgumentTypeError(f"{cls.__name__} is not a dataclass. Use register_pytree_node.")
    fields = [
        field for field in dataclasses.fields(cls) if field.init and field.name not in drop_fields
    ]
    marked = [field.name for field in fields if field.metadata.get("static")]
    static = marked if meta_fields is None else [*meta_fields]
    others = [field.name for field in fields if field.name not in static]
    names = others if data_fields is None else [*data_fields]
    if sorted(names + static) != sorted(field.name for field in fields):
        raise ArgumentError(
            f"data_fields and meta_fields must list each field of {cls.__name__} once, and list "
            f"{names} and {static}."
        )
    _CONTAINERS[cls] = _Container(
        lambda x: (
            [getattr(x, name) for name in names],
            tuple(getattr(x, name) for name in static),
        ),
        lambda data, children: cls(**dict(zip(names + static, [*children, *data], strict=True))),
        lambda _: builtins.map(GetAttrKey, names),
    )
    return cls
