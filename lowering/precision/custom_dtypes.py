"""ATC's customize_dtypes file, which sets the dtypes of single ops or of op types.

A path, its lines or a mapping comes in. A mapping goes out, from a node name or `OpType::X` to a
text such as "InputDtype:float16,float16,OutputDtype:float32", which `parsed` takes apart.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from npujit.lowering.precision import entries, vendor_files
from npujit.lowering.precision.entries import Entry, FrozenMap, Problem
from npujit.runtime.base.errors import ArgumentTypeError

FLOATS = ("float16", "bfloat16", "float32")
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = (*FLOATS, "float64", *_INTEGERS, "bool")
_OTHER_NAMES = {"float": "float32", "double": "float64"}
_FIELD = "customize_dtypes"
_KEYWORDS = ("InputDtype", "OutputDtype")
_KEYWORD = r"(?i)\b(InputDtype|OutputDtype)\s*+:"
_FORM = "node::InputDtype:float32,float32,OutputDtype:float32, or OpType::Relu:InputDtype:float32"


class CustomDtypes(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def __str__(self) -> str:
        sides = zip(_KEYWORDS, self, strict=True)
        return ",".join(f"{keyword}:{','.join(names)}" for keyword, names in sides if names)


def parsed(text: str) -> CustomDtypes:
    """Raises a ValueError with the rest of a sentence about a line that it cannot read."""
    before, *parts = re.split(_KEYWORD, text)
    keywords = [keyword.lower() for keyword in parts[::2]]
    if before.strip() or not keywords or len(set(keywords)) < len(keywords):
        raise ValueError(f"cannot be read. Write one entry to a line, as {_FORM}")
    sides = dict(zip(keywords, map(_dtype_names, parts[1::2]), strict=True))
    return CustomDtypes(*(sides.get(keyword.lower(), ()) for keyword in _KEYWORDS))


def _dtype_names(text: str) -> tuple[str, ...]:
    typed = text.lower().replace(",", " ").split()
    names = tuple(_OTHER_NAMES.get(name, name) for name in typed)
    for name in names or ("",):
        if name not in _DTYPES:
            raise ValueError(f"has the unknown dtype {name!r:.40}. Use: {', '.join(_DTYPES)}")
    return names


def read(source: Any) -> FrozenMap[Entry] | None:
    if source is None:
        return None
    found: dict[str, Entry] = {}
    problems = []
    for name, text in _assignments(source):
        line = name.respelled(f"{name}::{text}" if text else name)
        try:
            dtypes = name.respelled(str(parsed(text)))
        except ValueError as error:
            problems.append(Problem(line, str(error)))
            continue
        if not name:
            problems.append(Problem(line, f"names no op. Write it as {_FORM}"))
        elif (first := found.setdefault(vendor_files.name_or_type(name), dtypes)) != dtypes:
            problems.append(Problem(line, f"contradicts the entry at {first.where}. Keep one"))
    entries.refuse(problems)
    return FrozenMap(found)


def _assignments(source: Any) -> Iterator[tuple[Entry, str]]:
    if isinstance(source, Mapping):
        for name, text in source.items():
            yield vendor_files.as_entry(name, _FIELD), vendor_files.as_entry(text, _FIELD)
        return
    if isinstance(source, str | os.PathLike):
        source = entries.read_entries(source, _FIELD)
    elif not isinstance(source, Iterable):
        raise ArgumentTypeError(f"{_FIELD} takes a path, its lines or a dict, not {source!r}.")
    for line in filter(None, (vendor_files.as_entry(each, _FIELD) for each in source)):
        # A node's name may hold colons, and real files have one or two of them after it.
        keyword = re.search(_KEYWORD, line)
        start = keyword.start() if keyword else len(line)
        yield line.respelled(line[:start].rstrip(": \t")), line[start:]
