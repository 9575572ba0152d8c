"""Finds the values that a function captures: all that it can read other than its arguments.

A function comes in, and a list of places goes out. A place is one step from an earlier one, such as
a global of a function, an attribute of an object or an entry of a dict. The walk follows the names
that the user's code mentions (`reads.py`), through helpers, methods and wrappers. It runs none of
that code. `watch.py` then checks at each call that the places hold what they held.
"""

from __future__ import annotations

import array
import collections
import contextvars
import functools
import keyword
import os
import random
import sys
import types
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from npujit import tree
from npujit.dispatch.captures import attributes, reads, snapshots
from npujit.dispatch.captures.authors import Author, author_of, package_of
from npujit.dispatch.captures.places import KEYS, LENGTH, MISSING, Place, Test, is_plain
from npujit.dispatch.captures.reads import ANY_KEY, APPENDED, Reads
from npujit.tracing.tensor import Tensor

MOST_ENTRIES = 4096  # a longer container of arrays or objects is watched by a sample
_MOST_SINGLE_ENTRIES = 32  # a longer one of plain values is compared with a copy, in one step

_CONTAINERS = (dict, list, tuple, set, collections.deque)
_DICT_VIEWS = tuple(
    type(view)
    for mapping in (dict[str, str](), collections.OrderedDict[str, str]())
    for view in (mapping.keys(), mapping.values(), mapping.items())
)
# Special methods run without being named. These ones do not run in a trace of an existing object.
_IDLE_METHODS = frozenset(
    ["__init__", "__new__", "__post_init__", "__del__", "__repr__", "__str__", "__eq__", "__hash__"]
) | frozenset(["__getstate__", "__setstate__", "__reduce__", "__replace__", "__annotate_func__"])
_CONSTRUCTORS = frozenset(["__init__", "__new__", "__post_init__"])
# Where the objects that wrap a function keep it, and what they pass to it.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),  # noqa: TID251 - users have it
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
# The same for the wrappers of npujit and the standard library, such as `jit` and `lru_cache`.
_WRAPPED = frozenset(["__wrapped__", "__self__", "_jitted", "_rule"])


def find(
    roots: Mapping[str, object],
    known: Reads = Reads(),  # noqa: B008 - it is frozen
    is_ignored: Callable[[Place], bool] = lambda _: False,
) -> Walk:
    """Code that the walk finds may name more attributes, so it is repeated until none is new."""
    walk = Walk(roots, known, is_ignored)
    while (found := reads.merged([known, *walk.code_reads])) != known:
        known = found
        walk = Walk(roots, known, is_ignored)
    return walk


class Walk:
    """The places that can be reached from `roots` by the names in `names`, parents first."""

    def __init__(
        self, roots: Mapping[str, object], names: Reads, is_ignored: Callable[[Place], bool]
    ) -> None:
        self.names = names
        self.places: list[Place] = []
        self.code_reads: list[Reads] = []
        self.generators: dict[str, Any] = {}  # of random numbers, by name
        self.has_weak_reference = False
        self._is_ignored = is_ignored
        self._own_package: str | None = None
        self._seen: dict[object, Place] = {}
        self._keys: dict[object, set[object]] = collections.defaultdict(set)
        for name, key in names.subscripts:
            self._keys[name].add(key)
        self._pending: collections.deque[tuple[Place, object]] = collections.deque()
        for name, value in roots.items():
            self._root(value, name)
        while self._pending:
            self._expand(*self._pending.popleft())

    def compared_integers(self) -> set[int]:
        """Returns the constants and captured integers that the code may branch on."""
        compared = self.names.compared
        named = [place for place in self.places if type(place.key) is str and place.key in compared]
        values = [*compared, *(place.value for place in named)]
        return {value for value in values if type(value) is int}

    def _root(self, value: object, name: str) -> Place:
        place = Place(None, "{key}", value, value, name, hash((name, id(value))))
        self.places.append(place)
        self._pending.append((place, ANY_KEY))
        return place

    def _add(
        self,
        parent: Place,
        step: str,
        key: object,
        value: object,
        name: str,
        used_as: object = ANY_KEY,
        test: Test = Test.IDENTITY,
    ) -> None:
        """`used_as` is the name or constant key by which the code reaches the value."""
        place = Place(parent, step, key, value, name, hash((parent.path, step, key)), test)
        if test is Test.IDENTITY and is_plain(value):
            place.test = Test.VALUE
        if self._is_ignored(place):
            return
        self.places.append(place)
        if place.test is Test.IDENTITY and value is not MISSING:
            self._pending.append((place, used_as))

    def _add_attribute(self, owner: Place, name: str, used_as: object = ANY_KEY) -> None:
        value = getattr(owner.value, name, MISSING)
        is_spellable = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        is_direct = is_spellable and value is not MISSING
        step = f"{{parent}}.{name}" if is_direct else "getattr({parent}, {key}, MISSING)"
        self._add(owner, step, name, value, f"{owner.name}.{name}", used_as)

    def _add_stored(self, owner: Place, name: str, used_as: object = ANY_KEY) -> None:
        """Reads the attribute past any property or `__getattr__`."""
        value, step = vars(owner.value).get(name, MISSING), "{parent}.__dict__.get({key}, MISSING)"
        self._add(owner, step, name, value, f"{owner.name}.{name}", used_as)

    def _expand(self, place: Place, used_as: object) -> None:
        value, kind = place.value, type(place.value)
        if kind in _CONTAINERS:
            self._expand_container(place, used_as)
            return
        if kind is types.MethodType:  # each access makes a new one
            place.test = Test.TYPE
        elif self._seen.setdefault(id(value), place) is not place:
            return
        if kind in _WRAPPERS:
            for name in _WRAPPERS[kind]:
                self._add_attribute(place, name)
        elif kind is types.FunctionType:
            self._expand_function(place)
        elif issubclass(kind, types.ModuleType):
            self._expand_module(place)
        elif issubclass(kind, type):
            self._expand_class(value, is_called=True)
        elif kind is weakref.ref:
            self.has_weak_reference = True
            self._add(place, "{parent}()", None, value(), "self")
        elif kind is types.BuiltinMethodType:
            if not isinstance(value.__self__, types.ModuleType | None):
                self._add_attribute(place, "__self__")
        elif kind is contextvars.ContextVar:
            self._add(place, "{parent}.get(MISSING)", None, value.get(MISSING), place.name)
        elif kind in (bytearray, array.array):
            self._add(place, "bytes({parent})", None, bytes(value), place.name)
        elif _is_generator(kind):
            self.generators[place.name] = value
        elif kind in _DICT_VIEWS:
            self._add(place, KEYS, None, [*value], place.name)
        elif issubclass(kind, np.ndarray):
            self._expand_array(place)
        elif not issubclass(kind, Tensor):
            self._expand_object(place)

    def _expand_function(self, place: Place) -> None:
        function = place.value
        code, module = function.__code__, function.__globals__.get("__name__")
        if self._own_package is None and author_of(module) is not Author.PLATFORM:
            self._own_package = package_of(module)
        is_users = self._author(module) is Author.USER
        for number, name in enumerate(code.co_freevars):
            if (value := _contents(function.__closure__[number])) is not MISSING:
                step = f"{{parent}}.__closure__[{number}].cell_contents"
                self._add(place, step, name, value, name, name if is_users else ANY_KEY)
        if not is_users:
            return
        self._add_attribute(place, "__code__")
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._add_attribute(place, name)
        for name in self._named(vars(function)):
            self._add_attribute(place, name, name)
        own = reads.of(code, _fixed_modules(function.__globals__))
        self.code_reads.append(own)
        self._expand_globals(function.__globals__, own.globals)
        for imported in _imported_modules(own.modules, function.__globals__.get("__package__")):
            self._root(imported, imported.__name__)

    def _expand_globals(self, namespace: dict[str, Any], names: Iterable[str]) -> None:
        owner = self._holder(namespace, "globals()")
        for name in sorted(names):
            if (id(namespace), name) in self._seen:
                continue
            self._seen[id(namespace), name] = owner
            if name in namespace:
                self._add(owner, "{parent}[{key}]", name, namespace[name], name, name)
            else:  # a built-in, which a global may come to hide
                self._add(owner, "{key} in {parent}", name, False, name)

    def _holder(self, value: object, name: str) -> Place:
        """Returns a root place, of which the caller picks the parts to watch."""
        if ("holder", id(value)) not in self._seen:
            place = Place(None, "{key}", value, value, name, id(value))
            self._seen["holder", id(value)] = place
            self.places.append(place)
        return self._seen["holder", id(value)]

    def _expand_module(self, place: Place) -> None:
        module = place.value
        author, stored = self._author(module.__name__), vars(module)
        if module is random:
            self.generators["random"] = random.random.__self__  # type: ignore[attr-defined]
        if module is os and "getenv" in self.names.attributes:
            self._add_attribute(place, "environ")
        if _is_fixed(module):
            return
        if author is Author.USER:
            names = self._named(stored) + sorted(self.names.optional_attributes - stored.keys())
        else:
            named = sorted(self.names.attributes & stored.keys())
            names = [name for name in named if not callable(stored[name])]
        for name in names:
            if name in stored:
                self._add_attribute(place, name, name)
            else:
                self._add_stored(place, name)

    def _expand_class(self, kind: type, *, is_called: bool) -> None:
        idle = _IDLE_METHODS - _CONSTRUCTORS if is_called else _IDLE_METHODS
        classes = [each for each in kind.__mro__ if self._author(each.__module__) is Author.USER]
        inherited: set[str] = set()
        for each in reversed(classes):
            stored, owner = vars(each), self._holder(each, each.__name__)
            special = [
                name for name in [*stored] if attributes.is_special(name) and callable(stored[name])
            ]
            # A subclass may come to override what it now inherits.
            inherited |= {*self._named(stored), *special} - idle
            for name in sorted(inherited):
                if (id(each), name) not in self._seen:
                    self._seen[id(each), name] = owner
                    self._add_stored(owner, name, name)

    def _expand_array(self, place: Place) -> None:
        """A snapshot covers its own memory. This adds what it refers to, such as a mask."""
        array = place.value
        if type(array) is not np.ndarray and attributes.has_dictionary(array):
            for name, value in sorted(vars(array).items()):
                if isinstance(value, np.ndarray | np.generic):
                    self._add_stored(place, name)
        elif array.dtype == object:
            is_long = array.size > MOST_ENTRIES
            for position in snapshots.sample(array.size) if is_long else range(array.size):
                if not is_plain(entry := array.item(position)):
                    name = f"{place.name}.flat[{position}]"
                    self._add(place, "{parent}.item({key})", position, entry, name)

    def _expand_object(self, place: Place) -> None:
        value, kind = place.value, type(place.value)
        package, stored = package_of(kind.__module__), attributes.stored_names(value)
        if package == "npujit":
            for name in sorted(_WRAPPED & stored):
                self._add_attribute(place, name)
            return
        if package == "torch" and hasattr(kind, "_version") and hasattr(kind, "is_inference"):
            if not value.is_inference():  # PyTorch counts the writes to any other tensor
                self._add_attribute(place, "_version")
            return
        self._expand_class(kind, is_called=False)
        if issubclass(kind, (*_CONTAINERS, types.MappingProxyType)):
            self._add_entries(place)
        authors = {self._author(each.__module__) for each in kind.__mro__}
        is_read_unseen = (
            Author.LIBRARY in authors or issubclass(kind, Mapping | Sequence) or tree.is_node(kind)
        )
        if package == "numpy" and callable(value):  # a polynomial, or a vectorized function
            is_read_unseen = True
            stored = {name for name in stored if not attributes.is_special(name)}
        names = sorted(stored) if is_read_unseen else self._named(stored, also=_WRAPPED)
        for name in names:
            used_as = ANY_KEY if is_read_unseen else name
            if attributes.is_read_directly(kind, name):
                self._add_attribute(place, name, used_as)
            else:
                self._add_stored(place, name, used_as)
        if not attributes.has_dictionary(value):
            return
        # An attribute that is set later would hide the class's, or be found by `getattr`.
        hidden = {name for name in self.names.attributes if attributes.is_overridable(kind, name)}
        if self.names.is_reflective:
            self._add(place, "len({parent}.__dict__)", None, len(vars(value)), place.name)
        elif absent := frozenset((hidden | self.names.optional_attributes) - stored):
            self._add(place, "{parent}.__dict__.keys().isdisjoint({key})", absent, True, place.name)

    def _expand_container(self, place: Place, used_as: object) -> None:
        container, keys = place.value, self._keys.get(used_as, {ANY_KEY}) - {APPENDED}
        is_keyed = not self.names.is_reflective and all(
            _is_one_entry(container, key) for key in keys
        )
        first = self._seen.setdefault((id(container), used_as if is_keyed else ANY_KEY), place)
        if first is not place:
            place.test, place.alias = Test.ALIAS, first
            return
        place.test = Test.TYPE
        if not is_keyed:
            self._add_entries(place)
            return
        for key in sorted(keys, key=repr):
            if type(container) is dict and key not in container:  # as `get` may ask for
                self._add(place, "{key} in {parent}", key, False, f"{place.name}[{key!r}]")
                continue
            self._add(place, "{parent}[{key}]", key, container[key], f"{place.name}[{key!r}]", key)

    def _add_entries(self, place: Place) -> None:
        container, name = place.value, place.name
        is_mapping = isinstance(container, Mapping)
        places_before = len(self.places)
        self._add(place, LENGTH, None, len(container), name, test=Test.COPY)
        is_length_ignored = len(self.places) == places_before
        if is_length_ignored and not is_mapping:  # It is a log, whose entries come and go.
            return
        if isinstance(container, set):
            self._add(place, "{parent}", None, container.copy(), name, test=Test.COPY)
            return
        step = "{parent}[{key}]"
        if isinstance(container, dict) and type(container) is not dict:
            # A subclass may compute its items, or add one that is asked for.
            entries, step = [*dict.items(container)], "dict.get({parent}, {key}, MISSING)"
        else:
            entries = [*(container.items() if is_mapping else enumerate(container))]
        is_long = len(entries) > _MOST_SINGLE_ENTRIES and type(container) in (dict, list)
        if is_long and all(is_plain(value) for _, value in entries):
            self._add(place, "{parent}", None, container.copy(), name, test=Test.COPY)
            entries = entries[:1]  # `==` does not see that all have become floats
        elif len(entries) > MOST_ENTRIES:
            entries = [entries[position] for position in snapshots.sample(len(entries))]
        elif is_mapping:
            self._add(place, KEYS, None, [*container], name, test=Test.COPY)
        for key, value in entries:
            label = repr(key) if is_plain(key) else "..."
            self._add(place, step, key, value, f"{name}[{label}]")

    def _named(self, stored: Collection[str], also: Collection[str] = ()) -> list[str]:
        """Returns those of an object's attributes that the code may read."""
        return sorted(
            name
            for name in [*stored]  # another thread may add to it
            if name in self.names.attributes
            or name in also
            or (self.names.is_reflective and not attributes.is_special(name))
        )

    def _author(self, module: str | None) -> Author:
        """The package of the jitted function is the user's, even if it is installed."""
        author = author_of(module)
        is_own = author is Author.LIBRARY and package_of(module) == self._own_package
        return Author.USER if is_own else author


def _is_fixed(module: types.ModuleType) -> bool:
    return package_of(module.__name__) in ("numpy", "npujit", "math")


def _fixed_modules(namespace: dict[str, Any]) -> frozenset[str]:
    return frozenset(
        name
        for name, value in [*namespace.items()]
        if type(value) is types.ModuleType and _is_fixed(value)
    )


def _imported_modules(names: Iterable[str], package: str | None) -> Iterable[types.ModuleType]:
    """Returns the modules that a function's import statements may bind, relative ones too."""
    parts = package.split(".") if package else []
    prefixes = [".".join(parts[:count]) for count in range(len(parts) + 1)]
    candidates = {f"{prefix}.{name}".strip(".") for prefix in prefixes for name in names}
    candidates |= {package_of(name) for name in names}
    return [sys.modules[name] for name in sorted(candidates) if sys.modules.get(name)]


def _is_generator(kind: type) -> bool:
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom)  # that has no state to compare
    if "numpy.random" not in sys.modules:  # it is slow to import
        return False
    return issubclass(kind, np.random.Generator | np.random.RandomState | np.random.BitGenerator)


def _is_one_entry(container: Any, key: object) -> bool:
    if type(container) is dict:
        return key is not ANY_KEY
    is_indexed = type(container) in (list, tuple) and type(key) is int
    return is_indexed and key in range(-len(container), len(container))


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # deleted, or not yet assigned
        return MISSING
