"""Chooses the reader and the preparer for some data.

A path, a table or an iterable goes in, with the names of a model's inputs. `Samples` come out, with
the `Preparer` that makes arrays of them.
"""

from __future__ import annotations

import functools
import itertools
import os
import pathlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from npujit.data import delimited, folders, images, model_folder, npy, tables, text
from npujit.data.options import DataOptions
from npujit.data.samples import BadSample, Preparer, Sample, Samples, caught, matching
from npujit.data.values import Values
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, FileError

_TABLES: Mapping[str, Callable[[pathlib.Path, Sequence[str]], tables.Table]] = {
    ".csv": delimited.Delimited,
    ".tsv": delimited.Delimited,
    ".jsonl": lambda path, _: tables.JsonLines(path),
    ".ndjson": lambda path, _: tables.JsonLines(path),
    ".parquet": lambda path, _: tables.Parquet(path),
}
_ARRAY_SUFFIXES = (*folders.SAMPLE_SUFFIXES, ".npz")


class Needs(NamedTuple):
    """Holds what the readers have to know of a model."""

    inputs: Sequence[str]  # Each sample gives these.
    optional: Collection[str] = ()  # These have defaults, and a table's columns replace them.
    folder: pathlib.Path | None = None  # Its tokenizer and settings are here.
    room: int | None = None  # The most tokens that its inputs take.


class Opened(NamedTuple):
    samples: Samples
    preparer: Preparer
    inputs: Sequence[str]  # With the optional ones that the data gives.


def is_table(value: object) -> bool:
    """A pandas Series has no columns, and is an iterable of samples."""
    is_arrow = hasattr(value, "__arrow_c_stream__") and hasattr(value, "schema")
    return is_arrow or (hasattr(value, "iloc") and hasattr(value, "columns"))


def reads(path: pathlib.Path, options: DataOptions, outputs: Collection[pathlib.Path]) -> bool:
    """Says whether a path is a table or holds images. Arrays win in a folder that has both."""
    if not path.is_dir():
        return path.suffix.lower() in (*_TABLES, *images.SUFFIXES)
    if options.preprocessor:
        return True
    names, _ = folders.walk(path, outputs, (*images.SUFFIXES, *_ARRAY_SUFFIXES))
    return bool(names) and not any(name.lower().endswith(_ARRAY_SUFFIXES) for name in names)


def opened(
    data: Any, needs: Needs, options: DataOptions, outputs: Collection[pathlib.Path] = ()
) -> Opened:
    """`outputs` are the folders that the job writes to, whose files are never samples."""
    if isinstance(data, pathlib.Path):
        if not data.exists():
            raise FileError(f"There is no file or folder at {data}.")
        if data.is_dir() or data.suffix.lower() not in _TABLES:
            return _with_images(_image_files(data, options, outputs), needs, options)
        if not data.is_file():
            raise FileError(f"{data} is not a regular file. Save the data to one.")
        table = _TABLES[data.suffix.lower()](data, _columns(needs.inputs, options))
        return _from_table(table, needs, options, data)
    if isinstance(data, Mapping) or (hasattr(data, "iloc") and is_table(data)):
        return _from_table(tables.Columns(data.items(), "the table"), needs, options)
    if is_table(data):
        return _from_table(tables.Arrow(data), needs, options)
    if not isinstance(data, Iterable):
        raise ArgumentTypeError(
            f"The inputs are arrays, a table, a path or an iterable of samples, not {data!r:.60}."
        )
    return _from_iterable(data, needs, options)


def _columns(inputs: Sequence[str], options: DataOptions) -> list[str]:
    """Returns the columns that a table must have."""
    made = inputs if options.preprocess else text.FIELDS if options.is_for_text else ()
    fed = [name for name in inputs if name not in made]
    return [*dict.fromkeys([*options.text_columns, *filter(None, [options.id]), *fed])]


def _from_table(
    table: tables.Table, needs: Needs, options: DataOptions, path: pathlib.Path | None = None
) -> Opened:
    if options.preprocessor:
        raise ArgumentError(f"A preprocessor is for images, and {table.origin} is a table.")
    inputs = [*needs.inputs, *(name for name in needs.optional if matching(table.columns, name))]
    wanted = [*table.columns] if options.preprocess else _columns(inputs, options)
    lacks_text = options.is_for_text and not options.text
    for column in [*wanted, *[text.IDS] * lacks_text]:
        advice = " Name the column to tokenise with --text, or text=." * (column in text.FIELDS)
        table.position(column, advice)
    if lacks_text:
        raise ArgumentError(f"{table.origin} has tokens already. Give no tokenizer or max_length.")
    preparer = _tokeniser(inputs, needs, options) if options.text else None
    stamp = npy.stamp(path) if path else 0
    id = options.id

    def read() -> Iterator[Sample]:
        for name, row in table.rows(wanted):
            if id is None or isinstance(row, BadSample):
                yield Sample(name, row)
            else:
                is_used = id in (*inputs, *options.text_columns)
                yield Sample(name, row, row[id] if is_used else row.pop(id))
        if path:
            npy.check_unchanged(path, stamp)

    id_type = functools.partial(table.type_of, id or "")
    samples = Samples(
        read, table.count, id, id_type, [path] if path else [], (), lambda: table.empty_rows
    )
    return Opened(samples, preparer or Values(inputs, options.preprocess), inputs)


def _image_files(
    path: pathlib.Path, options: DataOptions, outputs: Collection[pathlib.Path]
) -> Samples:
    if options.id or options.is_for_text:
        raise ArgumentError(f"{path} holds images, so it has no column of ids or texts.")
    folder = path if path.is_dir() else path.parent
    names, others = (
        folders.walk(path, outputs, images.SUFFIXES) if path.is_dir() else ([path.name], [])
    )
    if not names:
        raise FileError(f"{path} has no images. Their names end in {', '.join(images.SUFFIXES)}.")

    def read() -> Iterator[Sample]:
        for name in names:
            yield Sample(str(folder / name), caught(images.stored, folder / name), name)

    return Samples(read, len(names), "file", paths=[path], left_out=[folder / x for x in others])


def _with_images(samples: Samples, needs: Needs, options: DataOptions) -> Opened:
    if options.preprocess:
        preparer: Preparer = Values(needs.inputs, options.preprocess, are_images=True)
    elif path := model_folder.find("preprocessor_config.json", options.preprocessor, needs.folder):
        preparer = images.ImageProcessor(path, needs.inputs)
    else:
        raise ArgumentError(
            "Images need the model's preprocessor_config.json, and there is none beside the "
            "model. Give it with --preprocessor, or preprocessor=."
        )
    return Opened(samples, preparer, needs.inputs)


def _tokeniser(inputs: Sequence[str], needs: Needs, options: DataOptions) -> Preparer:
    path = model_folder.find("tokenizer.json", options.tokenizer, needs.folder)
    if path is None:
        raise ArgumentError(
            "Text needs the model's tokenizer.json, and there is none beside the model. "
            "Give it with --tokenizer, or tokenizer=."
        )
    return text.Tokeniser(path, inputs, options.text_columns, options.max_length, needs.room)


def _from_iterable(data: Iterable[Any], needs: Needs, options: DataOptions) -> Opened:
    """The first sample shows whether they are texts, images or numbers."""
    rest = iter(data)
    first = [*itertools.islice(rest, 1)]
    unread = [rest]

    def items() -> Iterator[Any]:
        """Even an iterator gives its first sample any number of times."""
        yield from first
        if not unread and isinstance(data, Iterator):
            raise ArgumentError("The samples are needed twice, so give a list, not an iterator.")
        yield from unread.pop() if unread else itertools.islice(data, 1, None)

    kind = _kind(first[0] if first else None, options)

    def read() -> Iterator[Sample]:
        for number, item in enumerate(items()):
            if kind == "image" and isinstance(item, str | os.PathLike):
                yield Sample(os.fspath(item), caught(images.stored, pathlib.Path(item)))
            else:
                yield Sample(f"Sample {number}", item)

    samples = Samples(read, len(data) if isinstance(data, Sized) else None)
    if kind == "image":
        return _with_images(samples, needs, options)
    if kind == "text":
        return Opened(samples, _tokeniser(needs.inputs, needs, options), needs.inputs)
    is_row = first and isinstance(first[0], Mapping) and not options.preprocess
    inputs = [*needs.inputs, *(name for name in needs.optional if is_row and name in first[0])]
    return Opened(samples, Values(inputs, options.preprocess), inputs)


def _kind(sample: Any, options: DataOptions) -> str:
    if options.preprocess:
        return "values"
    if options.is_for_text:
        return "text"
    if options.preprocessor or isinstance(sample, os.PathLike) or hasattr(sample, "getexif"):
        return "image"
    if isinstance(sample, str):
        return (
            "image"
            if sample.lower().endswith(images.SUFFIXES) and os.path.isfile(sample)
            else "text"
        )
    is_sequence = isinstance(sample, tuple | list) or (
        isinstance(sample, np.ndarray) and sample.ndim
    )
    is_pair = is_sequence and len(sample) and isinstance(sample[0], str)
    return "text" if is_pair else "values"
