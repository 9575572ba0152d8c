"""Folders of samples: a folder goes in, and the names of its samples come out, in order.

A name is a path relative to the folder, such as `cats/0.npy`. Several folders pair up by stem.
"""

from __future__ import annotations

import os
import pathlib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from npujit.data import npy
from npujit.runtime.base.errors import ArgumentError, FileError

SAMPLE_SUFFIXES = (".npy", ".bin")


class Listing(NamedTuple):
    folder: pathlib.Path
    names: list[str]
    left_out: Sequence[str] = ()  # the names of its other files


def is_sample(name: str, suffixes: tuple[str, ...] = SAMPLE_SUFFIXES) -> bool:
    """A hidden file is never a sample, since macOS leaves a `._a.npy` beside `a.npy`."""
    return name.lower().endswith(suffixes) and not name.startswith(".")


def listing(folder: pathlib.Path, outputs: Collection[pathlib.Path] = ()) -> Listing:
    """Lists a folder of arrays."""
    names, left_out = walk(folder, outputs, SAMPLE_SUFFIXES)
    if not names:
        raise FileError(
            f"{folder} has no .npy or .bin files and no images, and npujit reads no other kind of "
            "sample. Name the folder that holds them, or save each sample with np.save."
        )
    return Listing(folder, names, left_out)


def walk(
    folder: pathlib.Path, outputs: Collection[pathlib.Path], suffixes: tuple[str, ...]
) -> tuple[list[str], list[str]]:
    """Returns the names of the samples at any depth, and those of the other files.

    No file in a hidden folder or among the job's `outputs` is a sample.
    """
    names: list[str] = []
    left_out: list[str] = []
    avoided = {os.path.realpath(path) for path in outputs}

    def visit(path: str, prefix: str, ancestors: tuple[str, ...]) -> None:
        with npy.reading(path), os.scandir(path) as entries:
            for entry in entries:
                name = prefix + entry.name
                if not entry.is_dir():
                    (names if is_sample(entry.name, suffixes) else left_out).append(name)
                    continue
                real = os.path.realpath(entry)
                if entry.name.startswith(".") or real in avoided:
                    left_out.extend(f"{name}/{inner}" for inner in files_under(entry.path))
                elif real not in ancestors:  # a link that leads back up adds no sample
                    visit(entry.path, f"{name}/", (*ancestors, real))

    visit(str(folder), "", (os.path.realpath(folder),))
    return sorted(names, key=_counting_order), sorted(left_out)


def files_under(folder: str | pathlib.Path) -> Iterator[str]:
    """Yields the names of all files at any depth. It follows no link inside the folder."""
    for parent, _, files in os.walk(folder):
        prefix = pathlib.Path(parent).relative_to(folder).as_posix()
        yield from (files if prefix == "." else [f"{prefix}/{file}" for file in files])


def _counting_order(name: str) -> tuple[str, str]:
    """Puts 2.npy before 10.npy."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name


def partners(first: Listing, other: Listing) -> list[int]:
    """Returns, for each sample of `first`, the position of its partner in `other`.

    Partners have one stem or, failing that, the same words once each folder's own label is set
    aside: `img_7.npy` goes with `007_mask.bin`.
    """
    for keys_of in (list, _stems, _distinguishing_words):
        wanted, offered = keys_of(first.names), keys_of(other.names)
        positions = {key: position for position, key in enumerate(offered)}
        if len(wanted) == len(offered) == len(positions) and positions.keys() == set(wanted):
            return [positions[key] for key in wanted]
    raise ArgumentError(
        f"{_mismatch(first, other)}, so the files could be paired wrongly. "
        "Give each sample one file in each folder, with the same name up to the suffix."
    )


def share_a_stem(first: Listing, other: Listing) -> bool:
    return not set(_stems(first.names)).isdisjoint(_stems(other.names))


def _mismatch(first: Listing, other: Listing) -> str:
    for one, another in ((first, other), (other, first)):
        if lone := set(_stems(one.names)).difference(_stems(another.names)):
            return f"{one.folder} has a sample {min(lone)!r} and {another.folder} has none"
    return f"{first.folder} or {other.folder} has two files with one stem"


def _stems(names: Sequence[str]) -> list[str]:
    return [name.rpartition(".")[0] for name in names]


def words(text: str) -> tuple[str, ...]:
    """Splits a name into its words and numbers, without letter case and leading zeros."""
    found = re.findall(r"\d+|[^\W\d_]+", text.casefold())
    return tuple(word.lstrip("0") or "0" for word in found)


def _distinguishing_words(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Returns each stem's words, without those that all the stems start or end with."""
    stems = [words(stem) for stem in _stems(names)]
    start = _shared_length(stems)
    backwards = [stem[start:][::-1] for stem in stems]
    end = _shared_length(backwards)
    return [stem[end:] for stem in backwards]


def _shared_length(stems: Sequence[tuple[str, ...]]) -> int:
    """Counts the words that all the stems start with."""
    first, last = min(stems), max(stems)
    return next((n for n, word in enumerate(first) if word != last[n]), len(first))
