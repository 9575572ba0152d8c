"""A job's output folder, which shows only finished outputs and remembers unfinished ones.

The journal has a digest for each batch: of the model, the batch's inputs and its results as they
were written. A later run skips a batch only if it gets the same digest from its own model and
inputs and from what is on the disk now. So nothing depends on file times or on the order of writes.
Each digest is followed by the number of the batch's samples whose results hold inf or NaN.
"""

from __future__ import annotations

import array
import contextlib
import fcntl
import itertools
import json
import os
import pathlib
import shutil
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import xxhash

from npujit.inference.model import Model
from npujit.inference.offline.dataset import Batch, Dataset
from npujit.inference.offline.outputs import ArrayFile, Output, SampleFolder, file_names
from npujit.inference.offline.plan import Layout
from npujit.inference.offline.targets import Targets
from npujit.lowering import cpus
from npujit.runtime.base import chips, dtypes
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import FileError
from npujit.saved import values

PARTIAL = ".npujit-partial"
_JOURNAL = ".journal"  # no output's name starts with a dot
_PUBLISHING = ".publishing"  # it exists once outputs may have left for their places
_ENTRY = struct.Struct("<12sI")  # the first 96 bits of the digest, and the count


def fingerprint(model: Model, chip: chips.Chip, version: str) -> bytes:
    """Returns a digest of all that decides a result, besides the inputs. `version` is npujit's."""
    definition = model.resolved()
    settings = (
        version,
        json.dumps(values.POLICY.encode(definition.policy), sort_keys=True),
        chip.name,
        cpus.selected().target.cpu,
    )
    if definition.digest:
        return _digest((settings, definition.digest, definition.inputs), [], [])
    graph, weights = definition.source.split()
    return _digest((settings, definition.outputs), weights.values(), [graph])


def _digest(facts: object, arrays: Iterable[NDArray], contents: Iterable[Any]) -> bytes:
    digest = xxhash.xxh3_128(ascii(facts).encode())
    for each in arrays:
        digest.update(f"{each.dtype}{each.shape}".encode())
        digest.update(each.ravel().view(np.uint8).data)
    for content in contents:
        digest.update(content)
    return digest.digest()


def _checksum(contents: Iterable[Any]) -> int:
    checksum = xxhash.xxh3_64()
    for content in contents:
        checksum.update(content)
    return checksum.intdigest()


def _count_nonfinite(layouts: Sequence[Layout], outputs: Sequence[NDArray], count: int) -> int:
    """Counts the samples of a batch that have inf or NaN in any output."""
    is_nonfinite = np.zeros(count, bool)
    for layout, output in zip(layouts, outputs, strict=True):
        if dtypes.info(output.dtype).kind != "f" or (is_finite := np.isfinite(output)).all():
            continue
        if layout.axis is None:  # all the samples share it
            return count
        is_nonfinite |= ~np.moveaxis(is_finite, layout.axis, 0).reshape(count, -1).all(axis=1)
    return int(is_nonfinite.sum())


def _output(layout: Layout, dataset: Dataset, path: pathlib.Path) -> Output:
    """Samples get a file each if they came so, or if their results may differ in shape."""
    if layout.type and (layout.axis is None or not dataset.files):
        file = path.with_name(f"{path.name}.npy")
        return ArrayFile(layout.type, layout.axis, dataset.count, file)
    return SampleFolder(layout.axis or 0, dataset.files, dataset.count, path)


class OutputFolder:
    """Inside its block, it takes results. If the block ends well, they move into place."""

    def __init__(
        self,
        folder: pathlib.Path,
        dataset: Dataset,
        layouts: Sequence[Layout],
        fingerprint: bytes,
        sources: Iterable[pathlib.Path],
        may_overwrite: bool,
    ) -> None:
        """`sources` are the paths that the job reads, which no output may replace."""
        self.layouts = layouts
        self.nonfinite_samples = 0  # of the batches so far, with those that were resumed
        self._fingerprint = fingerprint, dataset.files and dataset.files.has_batch_axis()
        self._folder, self._partial = folder, folder / PARTIAL
        self._outputs: list[Output] = [
            _output(layout, dataset, self._partial / name)
            for layout, name in zip(layouts, file_names([x.name for x in layouts]), strict=True)
        ]
        # These describe each finished batch, in less memory than a list of tuples would take.
        self._starts, self._stops, self._checksums = (array.array("Q") for _ in range(3))
        by_name = {output.path.name: output for output in self._outputs}
        self.targets = Targets(folder, by_name, sources, may_overwrite)
        self.paths = dict(zip((x.name for x in layouts), self.targets.paths, strict=True))
        with writing(self._folder):
            self.targets.check()

    def __enter__(self) -> OutputFolder:
        with writing(self._folder), contextlib.ExitStack() as cleanup:
            self._journal = cleanup.enter_context(locked(self._partial, self._folder))
            if (self._partial / _PUBLISHING).exists():
                for output, target in zip(self._outputs, self.targets.paths, strict=True):
                    output.recover(target)
                (self._partial / _PUBLISHING).unlink()
            for output in self._outputs:
                output.prepare()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with writing(self._folder), self._cleanup:
            if kind is None:
                self._publish()

    def has(self, batch: Batch) -> bool:
        try:
            self._journal.seek(batch.number * _ENTRY.size)
            entry = self._journal.read(_ENTRY.size)
            if len(entry) < _ENTRY.size:
                return False
            checksum = self._stored_checksum(batch.rows)
        except OSError:
            return False
        _, nonfinite = _ENTRY.unpack(entry)
        if entry != self._entry(batch, checksum, nonfinite):
            return False
        self._note_finished(batch.rows, checksum, nonfinite)
        return True

    def put(self, batch: Batch, outputs: Sequence[NDArray]) -> None:
        nonfinite = _count_nonfinite(self.layouts, outputs, len(batch.rows))
        pairs = zip(self._outputs, outputs, strict=True)
        written = itertools.chain.from_iterable(each.write(batch.rows, x) for each, x in pairs)
        with writing(self._folder):
            check_held(self._journal, self._partial)
            checksum = _checksum(written)
            self._journal.seek(batch.number * _ENTRY.size)
            self._journal.write(self._entry(batch, checksum, nonfinite))
        self._note_finished(batch.rows, checksum, nonfinite)

    def _entry(self, batch: Batch, checksum: int, nonfinite: int) -> bytes:
        facts = (self._fingerprint, len(batch.rows), checksum, nonfinite)
        return _ENTRY.pack(_digest(facts, batch.arrays, ()), nonfinite)

    def _stored_checksum(self, rows: range) -> int:
        return _checksum(itertools.chain.from_iterable(each.read(rows) for each in self._outputs))

    def _note_finished(self, rows: range, checksum: int, nonfinite: int) -> None:
        self._starts.append(rows.start)
        self._stops.append(rows.stop)
        self._checksums.append(checksum)
        self.nonfinite_samples += nonfinite

    def _publish(self) -> None:
        """All that is slow or may be refused comes before the first output moves."""
        check_held(self._journal, self._partial)
        for output in self._outputs:
            output.sync()
        self._check_intact()
        self.targets.check()
        check_held(self._journal, self._partial)
        (self._partial / _PUBLISHING).touch()
        self.targets.remove_stale()
        for output, target in zip(self._outputs, self.targets.paths, strict=True):
            output.publish(target)
            check_held(self._journal, self._partial)
        shutil.rmtree(self._partial, ignore_errors=True)

    def is_owned(self) -> bool:
        return holds(self._journal, self._partial)

    def _check_intact(self) -> None:
        """Reads all results back, since another process can write to them despite the lock."""
        for start, stop, checksum in zip(self._starts, self._stops, self._checksums, strict=True):
            if self._stored_checksum(range(start, stop)) != checksum:
                raise FileError(
                    f"The results for samples {start:,} to {stop - 1:,} changed in {self._partial} "
                    "after they were written. Run the same command again to compute them anew."
                )


@contextlib.contextmanager
def locked(partial: pathlib.Path, output: pathlib.Path) -> Iterator[BinaryIO]:
    """Makes the folder of a job's unfinished work, and yields its journal, which is the lock."""
    partial.mkdir(parents=True, exist_ok=True)
    (partial / _JOURNAL).touch()
    with (partial / _JOURNAL).open("r+b", 0) as journal:
        try:
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileError(
                f"Another job is writing to {output}. Wait for it, or choose another output."
            ) from None
        yield journal


def holds(journal: BinaryIO, partial: pathlib.Path) -> bool:
    """The lock is on the journal, so it keeps out no job that starts after `rm -r`."""
    try:
        current = (partial / _JOURNAL).stat()
    except OSError:
        return False
    return os.path.samestat(current, os.fstat(journal.fileno()))


def check_held(journal: BinaryIO, partial: pathlib.Path) -> None:
    if not holds(journal, partial):
        raise FileError(
            f"{partial} was removed or replaced while the job was running, so the job's "
            "work is no longer there. Run it again, when no other job writes to that folder."
        )


@contextlib.contextmanager
def writing(output: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        reason = error.strerror or error
        raise FileError(f"The outputs cannot be written to {output}: {reason}.") from None
