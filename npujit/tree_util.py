"""`npujit.tree` under the names of `jax.tree_util`, and the helpers that JAX keeps only there."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from npujit import tree

__all__ = [
    "DictKey", "FlattenedIndexKey", "GetAttrKey", "KeyEntry", "KeyPath", "Partial", "PyTreeDef",
    "SequenceKey", "all_leaves", "keystr", "register_dataclass", "register_pytree_node",
    "register_pytree_node_class", "register_pytree_with_keys", "register_pytree_with_keys_class",
    "register_static", "tree_all", "tree_broadcast", "tree_flatten", "tree_flatten_with_path",
    "tree_leaves", "tree_leaves_with_path", "tree_map", "tree_map_with_path", "tree_reduce",
    "tree_reduce_associative", "tree_structure", "tree_transpose", "tree_unflatten",
    "treedef_children", "treedef_is_leaf", "treedef_tuple",
]  # fmt: skip

_Class = TypeVar("_Class", bound=type)
_Flatten = Callable[[Any], tuple[Iterable[Any], Hashable]]

DictKey, FlattenedIndexKey = tree.DictKey, tree.FlattenedIndexKey
GetAttrKey, SequenceKey = tree.GetAttrKey, tree.SequenceKey
KeyEntry, KeyPath, PyTreeDef = Any, tree.KeyPath, tree.TreeDef

tree_all = tree.all
tree_broadcast = tree.broadcast
tree_flatten = tree.flatten
tree_flatten_with_path = tree.flatten_with_path
tree_leaves = tree.leaves
tree_leaves_with_path = tree.leaves_with_path
tree_map = tree.map
tree_map_with_path = tree.map_with_path
tree_reduce = tree.reduce
tree_reduce_associative = tree.reduce_associative
tree_structure = tree.structure
tree_transpose = tree.transpose
tree_unflatten = tree.unflatten
register_dataclass = tree.register_dataclass
register_pytree_node = tree.register_pytree_node
register_pytree_node_class = tree.register_pytree_node_class


def keystr(keys: Iterable[Any], *, simple: bool = False, separator: str = "") -> str:
    """Writes a key path as `['w'][0].bias`. With `simple`, only the names and numbers are left."""

    def bare(key: Any) -> Any:
        is_ours = isinstance(key, DictKey | FlattenedIndexKey | GetAttrKey | SequenceKey)
        return next(iter(vars(key).values())) if is_ours else key

    return separator.join(str(bare(key) if simple else key) for key in keys)


def register_pytree_with_keys(
    nodetype: type,
    flatten_with_keys: _Flatten,
    unflatten_func: Callable[[Any, Any], Any],
    flatten_func: _Flatten | None = None,
) -> None:
    def without_keys(node: Any) -> tuple[list[Any], Hashable]:
        pairs, data = flatten_with_keys(node)
        return [child for _, child in pairs], data

    register_pytree_node(nodetype, flatten_func or without_keys, unflatten_func, flatten_with_keys)


def register_pytree_with_keys_class(cls: _Class) -> _Class:
    """For a class with `tree_flatten_with_keys(self)` and `tree_unflatten(cls, data, children)`."""
    methods: Any = cls
    plain = getattr(cls, "tree_flatten", None)
    register_pytree_with_keys(cls, methods.tree_flatten_with_keys, methods.tree_unflatten, plain)
    return cls


def register_static(cls: _Class) -> _Class:
    """Makes the class's objects part of a tree's structure, with no leaves."""
    register_pytree_node(cls, lambda x: ((), x), lambda x, _: x)
    return cls


def all_leaves(iterable: Iterable[Any], is_leaf: tree.IsLeaf = None) -> bool:
    return all(tree.structure(x, is_leaf) == tree.LEAF for x in iterable)


def treedef_children(treedef: tree.TreeDef) -> list[tree.TreeDef]:
    return [*treedef.children]


def treedef_is_leaf(treedef: tree.TreeDef) -> bool:
    return not treedef.children


def treedef_tuple(treedefs: Iterable[tree.TreeDef]) -> tree.TreeDef:
    return tree.tuple_of(*treedefs)


class Partial(functools.partial[Any]):
    """A partial function that is a pytree of its arguments, and so can be passed to `jit`."""

    def __new__(cls, func: Callable[..., Any], /, *args: Any, **keywords: Any) -> Partial:
        # Python would merge the arguments of a partial `func`, and so turn them into leaves.
        opaque = func.__call__ if isinstance(func, functools.partial) else func
        return super().__new__(cls, opaque, *args, **keywords)


register_pytree_node(
    Partial,
    lambda partial: ((partial.args, partial.keywords), partial.func),
    lambda func, children: Partial(func, *children[0], **children[1]),
)
