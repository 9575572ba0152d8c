"""Finding the data for each of a model's inputs, among arrays or among paths."""

from __future__ import annotations

import functools
import os
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npujit.inference.definition import describe
from npujit.inference.offline import npy
from npujit.inference.offline.columns import SAMPLE_SUFFIXES, Column, Files, Rows, is_raw
from npujit.onnx.value_info import ValueInfo
from npujit.runtime.dtypes import NDArray
from npujit.runtime.errors import ArgumentError, ArgumentTypeError, FileError, ShapeError

_Opener: TypeAlias = Callable[[ValueInfo], Column]


class Place(NamedTuple):
    name: str | None  # of an input
    path: pathlib.Path


def read_inputs(inputs: Sequence[ValueInfo], texts: Sequence[str]) -> dict[str, NDArray]:
    """What the `--input` flags name, whole and converted, by name and in the model's order."""
    return {column.input.name: column.whole() for column in from_paths(inputs, texts)}


def from_arrays(inputs: Sequence[ValueInfo], given: Any) -> list[Column]:
    if isinstance(given, str | os.PathLike):
        raise ArgumentTypeError(
            "infer takes plain arrays, and not a path. Pass np.load(path), or run `npujit infer`."
        )
    if isinstance(given, Mapping):
        return _matched(inputs, {n: functools.partial(_array, x) for n, x in given.items()}, [])
    arrays = given if isinstance(given, list | tuple) else [given]
    return _matched(inputs, {}, [functools.partial(_array, array) for array in arrays])


def places(inputs: Sequence[ValueInfo], texts: Sequence[str]) -> list[Place]:
    """Each text is `PATH` or `NAME=PATH`, or several with commas, unless a file is called that."""

    def place(text: str) -> Place:
        if os.path.lexists(text) or "=" not in text:
            return Place(None, pathlib.Path(os.path.expanduser(text)))
        names = [input.name for input in inputs if text.startswith(f"{input.name}=")]
        name = max(names, key=len, default=text.partition("=")[0])
        return Place(name.strip(), pathlib.Path(os.path.expanduser(text[len(name) + 1 :].strip())))

    found: list[Place] = []
    for text in texts:
        is_one = text and os.path.lexists(place(text).path)
        parts = [text] if is_one else filter(None, map(str.strip, text.split(",")))
        found += map(place, parts)
    return found


def from_paths(inputs: Sequence[ValueInfo], texts: Sequence[str]) -> list[Column]:
    named: dict[str, _Opener] = {}
    unnamed: list[_Opener] = []
    for name, path in places(inputs, texts):
        if not os.path.exists(path):
            raise FileError(f"There is no file or folder at {path}.")
        found = _by_name(inputs, path) if name is None else {name: functools.partial(_path, path)}
        if repeated := found.keys() & named.keys():
            raise ArgumentError(f"The input {min(repeated)!r} is given twice. Drop one.")
        named |= found
        if not found:
            unnamed += _by_position(path)
    return _matched(inputs, named, unnamed)


def _matched(
    inputs: Sequence[ValueInfo], named: Mapping[str, _Opener], unnamed: Sequence[_Opener]
) -> list[Column]:
    names = [input.name for input in inputs]
    rest = [name for name in names if name not in named]
    if unknown := [name for name in named if name not in names]:
        problem = f"The model has no input named {unknown[0]!r}"
    elif len(unnamed) > len(rest):
        problem = f"There is data for {len(named) + len(unnamed)} inputs"
    elif len(unnamed) < len(rest):
        problem = f"There is no data for {', '.join(map(repr, rest[len(unnamed) :]))}"
    else:
        openers = {**named, **dict(zip(rest, unnamed, strict=True))}
        return [openers[input.name](input) for input in inputs]
    raise ArgumentTypeError(f"{problem}. The model takes ({describe(inputs)}).")


def _by_name(inputs: Sequence[ValueInfo], path: pathlib.Path) -> dict[str, _Opener]:
    """What is named after an input: members of an archive, the path, or entries of a folder."""
    names = {input.name for input in inputs}
    if _is_archive(path):
        members = _members(path)
        found = {name: members[name] for name in names & members.keys()}
        is_positional = len(members) == 1 or [*members] == [f"arr_{n}" for n in range(len(members))]
        if not found and not (members and is_positional):
            raise ArgumentError(
                f"{path} holds {[*members]!r:.200}, and the model takes ({describe(inputs)}). "
                "Save the arrays under the names of the inputs."
            )
        return found
    is_opened = len(inputs) > 1 and _stem(path) not in names and os.path.isdir(path)
    with npy.reading(path):
        entries = path.iterdir() if is_opened else [path]
        return {_stem(e): functools.partial(_path, e) for e in entries if _stem(e) in names}


def _stem(path: pathlib.Path) -> str:
    return path.stem if path.suffix.lower() in SAMPLE_SUFFIXES else path.name


def _by_position(path: pathlib.Path) -> list[_Opener]:
    return [*_members(path).values()] if _is_archive(path) else [functools.partial(_path, path)]


def _is_archive(path: pathlib.Path) -> bool:
    return path.suffix.lower() == ".npz" and os.path.isfile(path)


def _members(path: pathlib.Path) -> dict[str, _Opener]:
    def rows(name: str, input: ValueInfo) -> Column:
        return Rows(input, loaders[name](), f"{name!r} in {path}")

    loaders = npy.npz_members(path)
    return {name: functools.partial(rows, name) for name in loaders}


def _path(path: pathlib.Path, input: ValueInfo) -> Column:
    if os.path.isdir(path):
        return Files.in_folder(input, path)
    if not os.path.isfile(path):
        raise FileError(f"{path} is not a regular file. Save the data to one.")
    if _is_archive(path):
        openers = [*_by_name([input], path).values()] or _by_position(path)
        return _matched([input], {}, openers)[0]
    if is_raw(path.name):
        return Files(input, path.parent, [path.name])
    return Rows(input, npy.NpyFile(path), str(path))


def _array(value: Any, input: ValueInfo) -> Column:
    origin = f"the data for {input.name!r}"
    if isinstance(value, str | os.PathLike | np.ma.MaskedArray):
        raise ArgumentTypeError(
            f"infer takes plain arrays, and {origin} is a {type(value).__name__}. "
            "The command `npujit infer` reads files."
        )
    try:
        return Rows(input, np.asarray(value), origin)
    except ValueError as error:
        raise ShapeError(f"The samples in {origin} must have one shape: {error}") from None
