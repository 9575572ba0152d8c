"""Keeps a compiled program true to the values that its function captured.

The function's captures are found before and after it is traced. What goes out is a `Watch`, whose
check is Python that is written for those places. For `lambda x: x * config.rate + W` it reads:

    def first_change():
        v2 = c1['config']
        if v2 is not c2: return 2
        v3 = v2.rate
        if v3 is not c3 and not is_same(v3, c3): return 3
        v4 = c1['W']
        if v4 is not c4: return 4
        return None if unchanged(rows) else -1  # in native code: see leaves.ll
"""

from __future__ import annotations

import collections
import contextlib
import io
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from npujit.dispatch import leaves
from npujit.dispatch.captures import draws
from npujit.dispatch.captures.places import KEYS, LENGTH, MISSING, Place, Test, is_plain
from npujit.dispatch.captures.snapshots import Snapshot, Table
from npujit.dispatch.captures.walk import find
from npujit.dispatch.statics import static_key
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Tracer

_FILENAME = f"{__file__}/<watch>"  # inside the package, so that no error takes it for the user's
_SHORTEST_RUN = 8  # For fewer arrays, a native call saves next to nothing.
_UNKNOWN = -1  # in place of the number of a place


class Watch:
    """The captured values that one trace may have read."""

    def __init__(self, places: Sequence[Place], holds_weakly: bool) -> None:
        """`holds_weakly` is for a method, whose program must not keep its instance alive."""
        self._names = [place.name for place in places]
        distinct = {id(place.value): place for place in _arrays(places)}
        self._snapshots = [(place.name, Snapshot(place.value)) for place in distinct.values()]
        writer = _Writer(places, [snapshot for _, snapshot in self._snapshots], holds_weakly)
        # It gives None while all is as it was.
        self.first_change: Callable[[], int | None] = writer.check()

    def describe_change(self) -> str:
        number = self.first_change()
        if number is not None and number != _UNKNOWN:
            return self._names[number]
        unchanged = leaves.load().unchanged
        for name, snapshot in self._snapshots:
            table = Table([snapshot])
            if not unchanged(table.rows):
                return name
        return "a captured value"


class Survey:
    """A function's captures as they are before it is traced."""

    def __init__(self, function_name: str, roots: Mapping[str, object]) -> None:
        self._roots = roots
        self._walk = walk = find(roots)
        self._before = {place.path: place for place in walk.places}
        self._contents = {
            place.path: Snapshot(place.value).contents for place in _arrays(walk.places)
        }
        self._generators = draws.Generators(function_name, walk)
        self.entropy = draws.Entropy(function_name, walk)
        # The traced values that the function stored in place of a captured array, by name.
        self.stored: dict[str, Tracer] = {}
        # The names of the places that the function changed, and that its next run may read.
        self.carried: set[str] = set()
        if "next" in walk.names.globals:
            self.carried |= {place.name for place in walk.places if _is_iterator(place.value)}

    def arrays(self) -> tuple[tuple[str, weakref.ref[Any]], ...]:
        """Returns the captured NumPy arrays, by name."""
        places = _arrays([*self._before.values()])
        return tuple((place.name, weakref.ref(place.value)) for place in places)

    def finish(self) -> Watch | None:
        """Returns the watch for the finished trace, or None if the function captures nothing."""
        self._generators.refuse_if_drawn()
        walk = find(self._roots, self._walk.names, self._is_own_state)
        if all(place.parent is None for place in walk.places):
            return None
        return Watch(walk.places, walk.has_weak_reference)

    def _is_own_state(self, place: Place) -> bool:
        """Returns whether the trace itself changes the place, as it does a counter or a log.

        Watching that would make each trace the cause of another. A value that the trace only
        initialised, or converted to another type, is watched as the trace left it.
        """
        before = self._before.get(place.path)
        if isinstance(place.value, Tracer):
            if before and isinstance(before.value, np.ndarray | Tensor):
                self.stored[place.name] = place.value
            if _is_next_state(place.value, before and before.value):
                self.carried.add(place.name)
            return True
        has_changed = self._has_changed(place, before)
        # `self.step += 1` makes a new attribute where the class held the first value.
        is_new = before is None or before.value is MISSING
        is_new_number = is_new and type(place.value) in (bool, int, float)
        if (has_changed or is_new_number) and self._is_consulted(place):
            self.carried.add(place.name)
        return has_changed

    def _is_consulted(self, place: Place) -> bool:
        """Returns whether the code reads the place, other than to update it."""
        names = self._walk.names
        if place.step == LENGTH and place.parent:
            # Only for reflective code does the walk read the length of a list that is only a log.
            is_sequence = isinstance(place.parent.value, list | collections.deque)
            return is_sequence and not names.is_reflective
        if type(place.key) is int:  # A bare index says too little, so its list's name goes with it.
            return place.name.rpartition(".")[2] in names.consulted
        return isinstance(place.key, str) and place.key in names.consulted

    def _has_changed(self, place: Place, before: Place | None) -> bool:
        if before is None or _type_of(before.value) != _type_of(place.value):
            return False
        if _is_array(place.value):
            return self._contents[place.path] != Snapshot(place.value).contents
        if place.test is Test.VALUE:
            return not _is_same(before.value, place.value)
        if place.test is Test.COPY:
            return bool(before.value != place.value)
        return before.test is Test.IDENTITY and before.value is not place.value


def _is_iterator(value: object) -> bool:
    return issubclass(type(value), Iterator) and not issubclass(type(value), io.IOBase)


def _is_next_state(stored: Tracer, old: object) -> bool:
    """Returns whether the value may differ from run to run, unlike a constant that is cached."""
    if stored is old:
        return False
    if isinstance(old, np.ndarray | Tensor) and old.dtype == stored.dtype and stored.node.args:
        return True
    needed = Graph.pruned(stored.owner.builder.nodes, (), [stored.node]).nodes_read()
    return any(node.op is ops.parameter for node in needed)


def _type_of(value: Any) -> object:
    if type(value) is int:  # a sum that starts at 0 may go on in floats
        return float
    return value.dtype.name if _is_array(value) else type(value)


def _arrays(places: Sequence[Place]) -> list[Place]:
    return [place for place in places if _is_array(place.value)]


def _is_array(value: object) -> bool:
    """A proxy or a mock can pass `isinstance`, and has no array's memory to read."""
    return issubclass(type(value), np.ndarray)


def _runs_of_arrays(places: Sequence[Place]) -> dict[Place, list[Place]]:
    """Finds the containers that hold only arrays. Returns each one's entries, under the first."""
    children: dict[Place | None, list[Place]] = collections.defaultdict(list)
    for place in places:
        children[place.parent].append(place)
    runs = {}
    for parent, steps in children.items():
        if parent is None or type(parent.value) not in (list, tuple, dict):
            continue
        # A dict's values say which key has which only while the order of its keys is watched.
        if type(parent.value) is dict and all(place.step != KEYS for place in steps):
            continue
        run = [place for place in steps if issubclass(type(place.value), np.ndarray | Tensor)]
        keys = parent.value if type(parent.value) is dict else range(len(parent.value))
        if len(run) >= _SHORTEST_RUN and [place.key for place in run] == [*keys]:
            runs[run[0]] = run
    return runs


def _is_same(value: object, plain: object) -> bool:
    return is_plain(value) and static_key(value) == static_key(plain)


class _Writer:
    """The user's values reach the code as named constants, never as text."""

    def __init__(
        self, places: Sequence[Place], snapshots: Sequence[Snapshot], holds_weakly: bool
    ) -> None:
        self._places, self._snapshots, self._holds_weakly = places, snapshots, holds_weakly
        self._namespace: dict[str, Any] = {"MISSING": MISSING, "is_same": _is_same}
        self._variables: dict[Place | None, str] = {}
        self._numbers = {place: number for number, place in enumerate(places)}

    def check(self) -> Callable[[], int | None]:
        # A step fails if an attribute or an entry has gone, and that is a change too.
        lines = ["def first_change():", "    try:"]
        lines += [f"        {line}" for line in self._lines()]
        lines += ["    except Exception:", f"        return {_UNKNOWN}"]
        exec(compile("\n".join(lines), _FILENAME, "exec"), self._namespace)
        check: Callable[[], int | None] = self._namespace.pop("first_change")
        return check

    def _lines(self) -> Iterator[str]:
        runs = _runs_of_arrays(self._places)
        in_runs = {place for run in runs.values() for place in run}
        for place in self._places:
            if place.parent is None:
                self._variables[place] = self._constant(place.value)
            elif place in runs:
                yield from self._check_run(place.parent, runs[place])
            elif place not in in_runs:
                yield from self._check(place)
        if self._snapshots:
            table = self._namespace["table"] = Table(self._snapshots)  # it owns what `rows` names
            self._namespace |= {"unchanged": leaves.load().unchanged, "rows": table.rows}
            yield f"return None if unchanged(rows) else {_UNKNOWN}"

    def _check(self, place: Place) -> Iterator[str]:
        number = self._numbers[place]
        variable = self._variables[place] = f"v{number}"
        key = self._constant(place.key) if "{key}" in place.step else ""
        yield f"{variable} = {place.step.format(parent=self._variables[place.parent], key=key)}"
        yield f"if {self._differs(variable, place)}: return {number}"

    def _check_run(self, container: Place, run: Sequence[Place]) -> Iterator[str]:
        """One native call compares all the entries. Only if it fails is each one looked at."""
        self._namespace["same_entries"] = leaves.load().same_entries
        expected = self._constant(tuple(place.value for place in run))
        entries = self._variables[container]
        if type(container.value) is dict:
            entries += ".values()"
        yield f"if not same_entries({expected}, {entries}):"
        for place in run:
            yield from (f"    {line}" for line in self._check(place))

    def _differs(self, variable: str, place: Place) -> str:
        if place.test is Test.ALIAS:
            return f"{variable} is not {self._variables[place.alias]}"
        if place.test is Test.TYPE:
            return f"type({variable}) is not {self._constant(type(place.value))}"
        if place.test is Test.IDENTITY and self._holds_weakly:
            with contextlib.suppress(TypeError):  # not every object can be referred to weakly
                reference = self._constant(weakref.ref(place.value))
                return f"{variable} is None or {variable} is not {reference}()"
        expected = self._constant(place.value)
        if place.test is Test.COPY:
            return f"{variable} != {expected}"
        if place.test is Test.VALUE:
            return f"{variable} is not {expected} and not is_same({variable}, {expected})"
        return f"{variable} is not {expected}"

    def _constant(self, value: object) -> str:
        name = f"c{len(self._namespace)}"
        self._namespace[name] = value
        return name
