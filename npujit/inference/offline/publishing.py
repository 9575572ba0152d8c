"""Stores the rows of a job on a stream, and publishes them whole or not at all.

Rows come in, in order. A table or a folder of `.npy` files comes out, with the list of rejects.
Until the job ends they are in a hidden folder, beside the checkpoints from which it can resume.
"""

from __future__ import annotations

import contextlib
import os
import pathlib
import shutil
from collections.abc import Iterable, Sequence
from typing import IO

import numpy as np

from npujit.data import npy, writers
from npujit.data.samples import BadSample, Sample
from npujit.data.writers import Header, Row
from npujit.inference.offline import resuming, streaming
from npujit.inference.offline.checkpoints import Checkpoints
from npujit.inference.offline.feed import Feed
from npujit.inference.offline.outputs import file_names
from npujit.inference.offline.targets import Targets
from npujit.inference.offline.windows import Results, Window
from npujit.runtime.base import dtypes, files
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentError, FileError, ShapeError

_UNFINISHED = ".part"
_OTHER_FORMATS = (".json", ".xlsx", ".arrow", ".npy", ".npz", ".txt")  # None is meant as a folder.
_TABLE_NAMES = "a file whose name ends in .parquet, .jsonl or .csv"


def is_table(path: pathlib.Path) -> bool:
    return path.suffix.lower() in writers.WRITERS and not path.is_dir()


class Publication:
    """Inside its block, it takes rows. If the block ends well, they move into place."""

    def __init__(
        self,
        path: pathlib.Path,
        feed: Feed,
        fingerprint: bytes,
        sources: Sequence[pathlib.Path],
        may_overwrite: bool,
    ) -> None:
        """`sources` are the paths that the job reads, which no output may replace."""
        self.nonfinite_samples = 0
        self._path, self._header = path, _header(feed)
        self._targets: Targets | None = None
        if is_table(path):
            real = pathlib.Path(os.path.realpath(path))  # A link stays a link.
            _check_table(path, real, sources)
            self._partial = real.with_name(f".{real.name:.200}{resuming.PARTIAL}")
            self.paths = dict.fromkeys(self._header.outputs, path)
        else:
            if path.suffix.lower() in _OTHER_FORMATS and not path.is_dir():
                raise ArgumentError(
                    f"npujit writes no {path.suffix}. Give a folder, or {_TABLE_NAMES}."
                )
            if feed.recipe.skips_bad:
                raise ArgumentError(f"--skip_bad needs --output to be {_TABLE_NAMES}.")
            self._partial = path / resuming.PARTIAL
            names = [f"{name}.npy" for name in file_names(self._header.names)]
            self._targets = Targets(path, dict.fromkeys(names), sources, may_overwrite)
            self._targets.check()
            self.paths = dict(zip(self._header.names, self._targets.paths, strict=True))
        recipe = feed.recipe
        job = fingerprint, recipe.preparer.identity, recipe.shared, recipe.batch_size
        self._checkpoints = Checkpoints(self._partial, job, [x.dtype for x in feed.model.outputs])
        self._unfinished: dict[pathlib.Path, IO[bytes]] = {}  # By the path that each will take.
        self._has_rows = False
        self._first_reject: Exception | None = None

    def __enter__(self) -> Publication:
        with resuming.writing(self._path), contextlib.ExitStack() as cleanup:
            self._lock = cleanup.enter_context(resuming.locked(self._partial, self._path))
            cleanup.callback(self._tidy)
            for stale in self._partial.glob(f"*{_UNFINISHED}"):
                stale.unlink()
            opened = [*map(self._file_for, dict.fromkeys(self.paths.values()))]
            if self._targets:
                self._writer: writers.Writer = _ArrayFiles(opened, self._header)
            else:
                self._writer = writers.WRITERS[self._path.suffix.lower()](opened[0], self._header)
            cleanup.callback(self._writer.close)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with resuming.writing(self._path), self._cleanup:
            if kind is None:
                self._publish()

    def is_owned(self) -> bool:
        return resuming.holds(self._lock, self._partial)

    def kept(self, window: Window) -> Results | None:
        return self._checkpoints.read(window)

    def keep(self, window: Window, results: Results) -> None:
        with resuming.writing(self._path):
            resuming.check_held(self._lock, self._partial)
            self._checkpoints.write(window, results)

    def write(self, rows: Sequence[Row]) -> None:
        self._has_rows |= bool(rows)
        self.nonfinite_samples += sum(_has_nonfinite(row.outputs) for row in rows)
        with resuming.writing(self._path):
            self._writer.write(rows)

    def reject(self, position: int, sample: Sample, reason: BadSample) -> None:
        self._first_reject = self._first_reject or reason.error(sample.name)
        fields = {"row": position, "id": sample.id, "sample": sample.name}
        with resuming.writing(self._path):
            line = writers.json_line(fields | {"error": f"{sample.name} {reason}"})
            self._file_for(rejects_path(self._path)).write(line)

    def _file_for(self, target: pathlib.Path) -> IO[bytes]:
        """Its name is random, so a job that has lost its lock cannot publish another's file."""
        if target not in self._unfinished:
            path = self._partial / f"{os.urandom(8).hex()}{_UNFINISHED}"
            self._unfinished[target] = path.open("xb")
        return self._unfinished[target]

    def _publish(self) -> None:
        if self._first_reject and not self._has_rows:
            raise ArgumentError(f"Every sample is bad. {self._first_reject}")
        self._writer.finish()
        for file in self._unfinished.values():
            file.flush()
            os.fsync(file.fileno())
        resuming.check_held(self._lock, self._partial)
        if self._targets:
            self._targets.check()
            self._targets.remove_stale()
        elif not self._first_reject:
            rejects_path(self._path).unlink(missing_ok=True)  # It was of the table now replaced.
        for target, file in reversed(self._unfinished.items()):  # The rejects go first.
            with contextlib.suppress(OSError):  # There is no older file.
                shutil.copymode(target, file.name)
            files.move(pathlib.Path(file.name), pathlib.Path(os.path.realpath(target)))
        shutil.rmtree(self._partial, ignore_errors=True)

    def _tidy(self) -> None:
        """After a failure only the checkpoints are of use."""
        for file in self._unfinished.values():
            with contextlib.suppress(OSError):  # The disk may be full.
                file.close()
            pathlib.Path(file.name).unlink(missing_ok=True)
        if self.is_owned() and len(os.listdir(self._partial)) == 1:
            shutil.rmtree(self._partial, ignore_errors=True)


def _header(feed: Feed) -> Header:
    names = [output.name for output in feed.model.outputs]
    if len(set(names)) < len(names):
        raise ArgumentError(f"Two outputs would have one name among {names}. Rename the model's.")
    if feed.samples.id_name in names:
        raise ArgumentError(
            f"The column {feed.samples.id_name!r} has the name of an output. Rename it, or use "
            "another as the id."
        )
    empty = streaming.without_samples(feed)
    examples = {name: np.zeros(x.shape[1:], x.dtype) for name, x in zip(names, empty, strict=True)}
    return Header(feed.samples.id_name, feed.samples.id_type, examples)


def rejects_path(table: pathlib.Path) -> pathlib.Path:
    return table.with_name(f"{table.name}.rejects.jsonl")


def _check_table(path: pathlib.Path, real: pathlib.Path, sources: Sequence[pathlib.Path]) -> None:
    if real.exists() and not real.is_file():
        raise FileError(f"{path} is not a regular file. Choose another name.")
    for target in (path, rejects_path(path)):
        if target.exists() and any(x.exists() and target.samefile(x) for x in sources):
            raise ArgumentError(f"The output would replace {target}. Choose another name.")


def _has_nonfinite(outputs: Iterable[NDArray]) -> bool:
    floats = (x for x in outputs if x.dtype.kind != "U" and dtypes.info(x.dtype).kind == "f")
    return not all(np.isfinite(x).all() for x in floats)


class _ArrayFiles(writers.Writer):
    """It fills a `.npy` file for each column. NumPy's header has room for any count."""

    def __init__(self, files: Sequence[IO[bytes]], header: Header) -> None:
        self._id_file = files[0] if header.id_name else None
        self._files = files[bool(header.id_name) :]
        self._examples = dict(header.outputs)
        self._ids: list[str] = []  # The longest decides their dtype.
        self._count = 0

    def write(self, rows: Sequence[Row]) -> None:
        for id, outputs in rows:
            if not self._count:
                self._examples = dict(zip(self._examples, outputs, strict=True))
                self._write_headers()
            for file, (name, first), x in zip(
                self._files, self._examples.items(), outputs, strict=True
            ):
                if x.shape != first.shape:
                    raise ShapeError(
                        f"The output {name!r} has shape {first.shape} for the first sample, and "
                        f"{x.shape} for a later one, so it is no array. "
                        f"Make --output {_TABLE_NAMES}."
                    )
                file.write(x.tobytes())
            self._ids += [str(id)] if self._id_file else []
            self._count += 1

    def finish(self) -> None:
        self._write_headers()
        if self._id_file:
            np.save(self._id_file, np.array(self._ids, str))

    def _write_headers(self) -> None:
        for file, example in zip(self._files, self._examples.values(), strict=True):
            file.seek(0)
            file.write(npy.header_of((self._count, *example.shape), example.dtype))
