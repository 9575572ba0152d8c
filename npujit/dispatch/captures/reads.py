"""Finds, from its bytecode, what a function may read from outside itself.

A code object comes in, and the names that it mentions go out. They say which globals, attributes
and entries can affect a trace, so that a change to any other costs no recompile.
"""

from __future__ import annotations

import dataclasses
import dis
import functools
import itertools
import re
import types
from collections.abc import Iterator, Sequence

# Code that mentions one of these may read an attribute whose name it does not spell out.
_REFLECTION = frozenset(
    ["getattr", "hasattr", "vars", "__dict__", "__getattribute__", "attrgetter", "methodcaller"]
) | frozenset(["asdict", "astuple", "getmembers"])
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
_NAME_LOADS = (*_GLOBAL_LOADS, *_ATTRIBUTE_LOADS, "LOAD_DEREF")
_COMPARISONS = ("COMPARE_OP", "CONTAINS_OP")
_PADDING = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL")
# What follows `getattr` in `getattr(self.config, "name", default)`.
_SPELT_OUT = re.compile(r"(LOAD_\w+ (?:LOAD_ATTR )*)LOAD_CONST (LOAD_\w+ )?CALL ")
# What follows `config` in `config.get("name", default)`.
_GET = re.compile(r"LOAD_(METHOD|ATTR) LOAD_CONST (LOAD_\w+ )?CALL ")

# Stands among a container's keys where the code uses it other than as `name[constant]`.
ANY_KEY = ...
# Stands there where the code calls one of these methods, which read no entry.
APPENDED = object()
_APPENDS = ("append", "appendleft", "extend")


@dataclasses.dataclass(frozen=True)
class Reads:
    """The names that some code mentions."""

    globals: frozenset[str] = frozenset()
    modules: frozenset[str] = frozenset()  # that it imports
    attributes: frozenset[str] = frozenset()
    optional_attributes: frozenset[str] = frozenset()  # whose absence is no error
    subscripts: frozenset[tuple[object, object]] = frozenset()  # (name or key, key used on that)
    consulted: frozenset[str] = frozenset()  # names and keys that it reads, and not only updates
    compared: frozenset[object] = frozenset()  # constants and names beside a comparison or `%`
    is_reflective: bool = False


def merged(several: Sequence[Reads]) -> Reads:
    return Reads(
        frozenset().union(*(each.globals for each in several)),
        frozenset().union(*(each.modules for each in several)),
        frozenset().union(*(each.attributes for each in several)),
        frozenset().union(*(each.optional_attributes for each in several)),
        frozenset().union(*(each.subscripts for each in several)),
        frozenset().union(*(each.consulted for each in several)),
        frozenset().union(*(each.compared for each in several)),
        any(each.is_reflective for each in several),
    )


@functools.lru_cache(maxsize=4096)
def of(code: types.CodeType, fixed_modules: frozenset[str]) -> Reads:
    """Functions and comprehensions that are nested in the code count as part of it.

    `fixed_modules` are the globals that hold a module such as NumPy, whose contents stay the same.
    """
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    global_names = {step.argval for step in steps if step.opname in _GLOBAL_LOADS}
    attributes = {step.argval for step in steps if step.opname in _ATTRIBUTE_LOADS}
    modules = {step.argval for step in steps if step.opname == "IMPORT_NAME"}
    looked_up = {*_reflected_attributes(steps, fixed_modules)}
    optional = {name for name in looked_up if name is not None}
    subscripts = {*_subscripts(steps), *((name, ANY_KEY) for name in optional)}
    if "globals" in global_names:
        strings = {constant for constant in code.co_consts if isinstance(constant, str)}
        global_names |= strings
        subscripts |= {(name, ANY_KEY) for name in strings}
    own = Reads(
        frozenset(global_names),
        frozenset(modules),
        frozenset(attributes | optional),
        frozenset(optional),
        frozenset(subscripts),
        frozenset(_consulted(steps)),
        frozenset(_compared(steps)),
        is_reflective=None in looked_up,
    )
    nested = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return merged([own, *(of(each, fixed_modules) for each in nested)])


def _consulted(steps: Sequence[dis.Instruction]) -> Iterator[str]:
    """Yields the names and keys that a statement reads and does not store. `n += 1` has none."""
    for statement in _statements(steps):
        stores = [step for step in statement if step.opname.startswith("STORE_")]
        read = {step.argval for step in statement if step.opname in _NAME_LOADS}
        if not any(store.opname == "STORE_SUBSCR" for store in stores):
            keys = (key for key, use in itertools.pairwise(statement) if _is_subscript(use))
            read |= {key.argval for key in keys if key.opname in _CONSTANT_LOADS}
            for name, key in itertools.pairwise(statement):
                if name.opname in _NAME_LOADS and key.opname in _CONSTANT_LOADS:
                    read.add(f"{name.argval}[{key.argval!r}]")
        read -= {store.argval for store in stores}
        yield from (name for name in read if isinstance(name, str))


def _compared(steps: Sequence[dis.Instruction]) -> Iterator[object]:
    """Yields the constants and names on each line that has a comparison or a remainder."""
    for line in _lines(steps):
        if any(step.opname in _COMPARISONS or step.argrepr == "%" for step in line):
            loads = (step for step in line if step.opname in (*_CONSTANT_LOADS, *_NAME_LOADS))
            for value in (load.argval for load in loads):
                yield from value if type(value) in (tuple, frozenset) else [value]


def _lines(steps: Sequence[dis.Instruction]) -> Iterator[list[dis.Instruction]]:
    for _, line in itertools.groupby(steps, lambda step: step.positions and step.positions.lineno):
        yield [*line]


def _statements(steps: Sequence[dis.Instruction]) -> Iterator[list[dis.Instruction]]:
    """A store ends a statement, so this also parts two that share a line."""
    for line in _lines(steps):
        ends = [end for end, step in enumerate(line, 1) if step.opname.startswith("STORE_")]
        for start, end in itertools.pairwise([0, *ends, len(line)]):
            yield line[start:end]


def _reflected_attributes(
    steps: Sequence[dis.Instruction], fixed_modules: frozenset[str]
) -> Iterator[str | None]:
    """Yields the name in each call such as `getattr(x, "name")`, or None where it is computed."""
    for position, step in enumerate(steps):
        if step.opname == "MATCH_CLASS":
            yield None
        if step.opname not in (*_GLOBAL_LOADS, *_ATTRIBUTE_LOADS) or step.argval not in _REFLECTION:
            continue
        following = steps[position + 1 : position + 10]
        if step.argval in ("getattr", "hasattr") and _loads_one_of(following, fixed_modules):
            continue
        call = _SPELT_OUT.match(_spelling(following))
        if call and step.argval in ("getattr", "hasattr"):
            yield str(following[call[1].count(" ")].argval)
        else:
            yield None


def _loads_one_of(steps: Sequence[dis.Instruction], names: frozenset[str]) -> bool:
    """Returns whether the first argument that the steps load is one of these globals itself."""
    is_named = steps[0].opname in _GLOBAL_LOADS and steps[0].argval in names
    return is_named and steps[1].opname not in _ATTRIBUTE_LOADS


def _subscripts(steps: Sequence[dis.Instruction]) -> Iterator[tuple[object, object]]:
    """For `config["adam"]["rate"]`, yields (config, adam), (adam, rate) and (rate, ANY_KEY)."""
    for position, step in enumerate(steps):
        if step.opname not in _NAME_LOADS:
            continue
        name, after = step.argval, position + 1
        while steps[after].opname in _CONSTANT_LOADS and _is_subscript(steps[after + 1]):
            yield name, steps[after].argval
            name, after = steps[after].argval, after + 2
        if _GET.match(_spelling(steps[after : after + 4])) and steps[after].argval == "get":
            yield name, steps[after + 1].argval
            yield steps[after + 1].argval, ANY_KEY
            continue
        is_appended = steps[after].opname in _ATTRIBUTE_LOADS and steps[after].argval in _APPENDS
        yield name, APPENDED if is_appended else ANY_KEY


def _spelling(steps: Sequence[dis.Instruction]) -> str:
    return "".join(f"{step.opname} " for step in steps)


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]")
