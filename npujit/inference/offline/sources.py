"""Finds the data for each of a model's inputs. Arrays or paths come in, and columns go out."""

from __future__ import annotations

import functools
import os
import pathlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npujit.data import folders, npy
from npujit.inference.definition import describe
from npujit.inference.offline.columns import Column, Files, Rows, is_raw, pair_folders
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, FileError, ShapeError

_Opener: TypeAlias = Callable[[ValueInfo], Column]
_Outputs: TypeAlias = Collection[pathlib.Path]
_SUFFIXES = (*folders.SAMPLE_SUFFIXES, ".npz")


class Place(NamedTuple):
    name: str | None  # of an input
    path: pathlib.Path


def read_inputs(inputs: Sequence[ValueInfo], texts: Sequence[str]) -> dict[str, NDArray]:
    """Returns the arrays that the `--input` flags name, by name and in the model's order."""
    return {column.input.name: column.whole() for column in from_paths(inputs, texts)}


def from_arrays(inputs: Sequence[ValueInfo], given: Any) -> list[Column]:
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


def names_in(inputs: Sequence[ValueInfo], texts: Sequence[str]) -> set[str]:
    """Returns the names that the `--input` flags give data for, as `NAME=PATH` or in an archive."""
    names: set[str] = set()
    for name, path in places(inputs, texts):
        if name is not None:
            names.add(name)
        elif _is_archive(path):
            names.update(_members(path))
    return names


def from_paths(
    inputs: Sequence[ValueInfo], texts: Sequence[str], outputs: _Outputs = ()
) -> list[Column]:
    """`outputs` are the folders that the job writes to, whose files are never samples."""
    named: dict[str, _Opener] = {}
    unnamed: list[tuple[pathlib.Path, _Opener]] = []
    for name, path in places(inputs, texts):
        if not os.path.exists(path):
            raise FileError(f"There is no file or folder at {path}.")
        if name is None:
            found = _by_name(inputs, path, outputs)
        else:
            found = [(name, functools.partial(_path, path, outputs))]
        for input_name, opener in found:
            if input_name in named:
                raise ArgumentError(f"The input {input_name!r} is given twice. Drop one.")
            named[input_name] = opener
        if not found:
            if path.is_file() and path.suffix.lower() not in _SUFFIXES:
                npy.NpyFile(path)  # A file of another kind explains why inputs lack their data.
            unnamed += [(path, opener) for opener in _by_position(path, outputs)]
    rest = [input.name for input in inputs if input.name not in named]
    _check_order({name: path for name, (path, _) in zip(rest, unnamed, strict=False)})
    columns = _matched(inputs, named, [opener for _, opener in unnamed])
    pair_folders(columns)
    return columns


def _check_order(paths: Mapping[str, pathlib.Path]) -> None:
    """Refuses paths that go by position and look swapped, as in `val_mask.npy,val_ids.npy`."""

    def mentions(path: pathlib.Path, name: str) -> bool:
        spelled, wanted = (" ".join(folders.words(text)) for text in (_stem(path), name))
        return f" {wanted} " in f" {spelled} "

    doubtful = {name: path for name, path in paths.items() if not mentions(path, name)}
    for name, path in doubtful.items():
        for other in doubtful:
            if mentions(path, other):
                raise ArgumentError(
                    f"By its position {path} goes to the input {name!r}, but its name suggests "
                    f"{other!r}. Say which is meant, as in --input {other}={path}."
                )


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


def _by_name(
    inputs: Sequence[ValueInfo], path: pathlib.Path, outputs: _Outputs
) -> list[tuple[str, _Opener]]:
    """Finds what is named after an input: an archive's arrays, the path, or a folder's entries."""
    if _is_archive(path):
        members = _members(path)
        if found := _named_after(inputs, members.items()):
            return found
        if len(members) == 1:
            return _named_after(inputs, [(_stem(path), only) for only in members.values()])
        if not members or [*members] != [f"arr_{n}" for n in range(len(members))]:
            raise ArgumentError(
                f"{path} holds {[*members]!r:.200}, and the model takes ({describe(inputs)}). "
                "Save the arrays with np.savez, under the names of the inputs."
            )
        return []

    def among(paths: Iterable[pathlib.Path]) -> list[tuple[str, _Opener]]:
        candidates = ((_stem(each), functools.partial(_path, each, outputs)) for each in paths)
        return _named_after(inputs, candidates)

    found = among([path])
    if not found and len(inputs) > 1 and os.path.isdir(path):
        with npy.reading(path):
            return among(path.iterdir())
    return found


def _named_after(
    inputs: Sequence[ValueInfo], candidates: Iterable[tuple[str, _Opener]]
) -> list[tuple[str, _Opener]]:
    """Gives each input the candidates of its name. Failing that, letter case is ignored."""
    names, listed = [input.name for input in inputs], [*candidates]
    exact = [(label, opener) for label, opener in listed if label in names]
    missing = {name.casefold(): name for name in names if name not in dict(exact)}
    return exact + [
        (missing[label.casefold()], opener)
        for label, opener in listed
        if label not in names and label.casefold() in missing
    ]


def _stem(path: pathlib.Path) -> str:
    return path.stem if path.suffix.lower() in _SUFFIXES else path.name


def _by_position(path: pathlib.Path, outputs: _Outputs) -> list[_Opener]:
    if _is_archive(path):
        return [*_members(path).values()]
    return [functools.partial(_path, path, outputs)]


def _is_archive(path: pathlib.Path) -> bool:
    return path.suffix.lower() == ".npz" and os.path.isfile(path)


def _members(path: pathlib.Path) -> dict[str, _Opener]:
    def rows(name: str, input: ValueInfo) -> Column:
        return Rows(input, loaders[name](), f"{name!r} in {path}")

    loaders = npy.npz_members(path)
    return {name: functools.partial(rows, name) for name in loaders}


def _path(path: pathlib.Path, outputs: _Outputs, input: ValueInfo) -> Column:
    if os.path.isdir(path):
        return Files(input, folders.listing(path, outputs))
    if not os.path.isfile(path):
        raise FileError(f"{path} is not a regular file. Save the data to one.")
    if _is_archive(path):
        openers = [opener for _, opener in _by_name([input], path, outputs)]
        return _matched([input], {}, openers or _by_position(path, outputs))[0]
    if is_raw(path.name):
        return Files(input, folders.Listing(path.parent, [path.name]))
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
