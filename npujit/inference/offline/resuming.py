"""A job's output folder, which shows only finished outputs and remembers unfinished ones.

The journal has a digest for each batch: of the model, the batch's inputs and its results as they
were written. A later run skips a batch only if it gets the same digest from its own model and
inputs and from what is on the disk now. So nothing depends on file times or on the order of writes.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import os
import pathlib
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import xxhash

from npujit.inference.model import Model
from npujit.inference.offline.dataset import Batch, Dataset
from npujit.inference.offline.layout import Layout
from npujit.inference.offline.outputs import ArrayFile, Output, SampleFolder, file_names
from npujit.inference.saved import values
from npujit.lowering import cpus
from npujit.runtime.dtypes import NDArray
from npujit.runtime.errors import ArgumentError, FileError

PARTIAL = ".npujit-partial"
_JOURNAL = ".journal"  # no output's name starts with a dot
_DIGEST_BYTES = 16
_OTHER_KINDS = ("gpu", "cpu")  # than the default. The kind changes results, and the index does not


def fingerprint(model: Model, devices: Sequence[str], version: str) -> bytes:
    """Of all that decides a result, besides the inputs. `version` is npujit's."""
    definition = model.resolved()
    graph, weights = definition.source.split()
    settings = (
        version,
        json.dumps(values.POLICY.encode(definition.policy), sort_keys=True),
        definition.chip and definition.chip.name,
        [kind for kind in _OTHER_KINDS if any(kind in name.lower() for name in devices)],
        cpus.selected().target.cpu,
    )
    return _digest(settings, weights.values(), [graph])


def _digest(facts: object, arrays: Iterable[NDArray], contents: Iterable[Any]) -> bytes:
    digest = xxhash.xxh3_128(ascii(facts).encode())
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.ravel().view(np.uint8).data)
    for content in contents:
        digest.update(content)
    return digest.digest()


class OutputFolder:
    """Inside its block, it takes results. If the block ends well, they move into place."""

    def __init__(
        self, folder: pathlib.Path, dataset: Dataset, layouts: Sequence[Layout], fingerprint: bytes
    ) -> None:
        self.layouts = layouts
        self._fingerprint = fingerprint, dataset.files and dataset.files.has_batch_axis()
        self._folder, self._partial = folder, folder / PARTIAL
        self._outputs: list[Output] = [
            SampleFolder(layout.axis, dataset.files, self._partial / name)
            if dataset.files and layout.axis is not None
            else ArrayFile(layout, dataset.count, self._partial / f"{name}.npy")
            for layout, name in zip(layouts, file_names([x.name for x in layouts]), strict=True)
        ]
        self.targets = [folder / output.path.name for output in self._outputs]

    def check_targets(self, sources: Iterable[pathlib.Path]) -> None:
        """Refuses now what could not be published later, or would replace one of `sources`."""
        kept = {os.path.realpath(path) for path in sources}
        for output, target in zip(self._outputs, self.targets, strict=True):
            if os.path.realpath(target) in kept:
                raise ArgumentError(f"The output would replace {target}. Choose another folder.")
            if os.path.exists(target) and target.is_dir() != isinstance(output, SampleFolder):
                raise FileError(f"{target} is in an output's way. Move it, or use another folder.")

    def __enter__(self) -> OutputFolder:
        with self._writing(), contextlib.ExitStack() as cleanup:
            self._partial.mkdir(parents=True, exist_ok=True)
            (self._partial / _JOURNAL).touch()
            self._journal: BinaryIO = cleanup.enter_context(
                (self._partial / _JOURNAL).open("r+b", 0)
            )
            try:
                fcntl.flock(self._journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FileError(
                    f"Another job is writing to {self._folder}. Wait for it, or use another folder."
                ) from None
            for output in self._outputs:
                output.prepare()
            cleanup.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._writing(), self._journal:
            if kind is None:
                for output, target in zip(self._outputs, self.targets, strict=True):
                    output.publish(target)
                shutil.rmtree(self._partial, ignore_errors=True)

    def has(self, batch: Batch) -> bool:
        stored = itertools.chain.from_iterable(each.read(batch.rows) for each in self._outputs)
        try:
            self._journal.seek(batch.number * _DIGEST_BYTES)
            entry = self._journal.read(_DIGEST_BYTES)
            return bool(entry) and entry == self._entry(batch, stored)
        except OSError:
            return False

    def put(self, batch: Batch, outputs: Sequence[NDArray]) -> None:
        pairs = zip(self._outputs, outputs, strict=True)
        written = itertools.chain.from_iterable(each.write(batch.rows, x) for each, x in pairs)
        with self._writing():
            entry = self._entry(batch, written)
            self._journal.seek(batch.number * _DIGEST_BYTES)
            self._journal.write(entry)

    def _entry(self, batch: Batch, results: Iterable[Any]) -> bytes:
        return _digest((self._fingerprint, len(batch.rows)), batch.arrays, results)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except FileError:
            raise
        except OSError as error:
            raise FileError(
                f"The outputs cannot be written to {self._folder}: {error.strerror}."
            ) from None
