"""What a job may replace in its output folder.

The outputs and the paths that the job reads go in. What comes out is a refusal, or the older
results that `--overwrite` removes.
"""

from __future__ import annotations

import contextlib
import os
import pathlib
from collections.abc import Iterable, Iterator, Mapping

from npujit.data import folders
from npujit.inference.offline.outputs import Output, SampleFolder
from npujit.runtime.base.errors import ArgumentError, FileError


class Targets:
    def __init__(
        self,
        folder: pathlib.Path,
        outputs: Mapping[str, Output | None],
        sources: Iterable[pathlib.Path],
        may_overwrite: bool,
    ) -> None:
        """`outputs` has the name of each entry. It needs only those that are folders."""
        self.paths = [folder / name for name in outputs]
        self._folder, self._outputs, self._may_overwrite = folder, outputs.values(), may_overwrite
        self._sources = [_real(path) for path in sources]

    def check(self) -> None:
        """Refuses what could not be published, would replace a source, or would mix two jobs."""
        for output, target in zip(self._outputs, self.paths, strict=True):
            if self._holds_a_source(target):
                raise ArgumentError(f"The output would replace {target}. Choose another folder.")
            _check_way(output, target)
        if self._may_overwrite:
            return
        if stale := self._stale():
            raise FileError(
                f"{self._folder} holds results that this job would not replace, such as "
                f"{min(stale)} ({len(stale):,} in all). Choose another folder, or give "
                "--overwrite to delete them."
            )
        if foreign := next(self._foreign(), None):
            raise FileError(
                f"{self._folder} holds {foreign}, which may be the result of another model. "
                "Choose another folder, or give --overwrite to write beside it."
            )

    def remove_stale(self) -> None:
        if not self._may_overwrite:
            return
        stale = self._stale()
        for path in stale:
            path.unlink()
        parents = {parent for path in stale for parent in path.relative_to(self._folder).parents}
        for parent in sorted(parents - {pathlib.Path()}, reverse=True):
            with contextlib.suppress(OSError):  # it is not empty, or is a link or a mount point
                (self._folder / parent).rmdir()

    def _stale(self) -> list[pathlib.Path]:
        """Finds the results under this job's output names that it will not write."""
        stale = []
        for output, target in zip(self._outputs, self.paths, strict=True):
            other_form = _other_form(output, target)
            if isinstance(output, SampleFolder):
                written = set(output.names)
                stale += [target / name for name in _results_in(target) if name not in written]
                if other_form.is_file() and not self._holds_a_source(other_form):
                    stale.append(other_form)
            elif not self._holds_a_source(other_form):
                stale += [other_form / name for name in _results_in(other_form)]
        return stale

    def _foreign(self) -> Iterator[pathlib.Path]:
        """Yields what looks like outputs of other names. They may be the user's, so they stay."""
        # A folder that holds the job's own model or data is the user's working folder.
        if not self._folder.is_dir() or self._holds_a_source(self._folder):
            return
        for path in sorted(set(self._folder.iterdir()).difference(self.paths)):
            if path.name.startswith("."):
                continue
            if path.is_dir():
                yield from (path / name for name in _results_in(path))
            elif path.suffix == ".npy":
                yield path

    def _holds_a_source(self, path: pathlib.Path) -> bool:
        real = _real(path)
        return any(source.is_relative_to(real) for source in self._sources)


def _real(path: pathlib.Path) -> pathlib.Path:
    return pathlib.Path(os.path.realpath(path))


def _other_form(output: Output | None, target: pathlib.Path) -> pathlib.Path:
    """Returns `y.npy` for the folder `y`, and the reverse."""
    if isinstance(output, SampleFolder):
        return target.with_name(f"{target.name}.npy")
    return target.with_name(target.name.removesuffix(".npy"))


def _results_in(folder: pathlib.Path) -> Iterator[str]:
    for name in folders.files_under(folder):
        is_hidden = "/." in f"/{name}"
        if folders.is_sample(name) and not is_hidden:
            yield name


def _check_way(output: Output | None, target: pathlib.Path) -> None:
    """Checks now, and not after all the work, that each file can take its place."""
    if not os.path.lexists(target):
        return
    files: Iterable[pathlib.Path] = [target]
    parents: Iterable[pathlib.Path] = []
    if isinstance(output, SampleFolder):
        files = (target / name for name in output.names)
        parents = (target / name for name in output.subfolders)
    for parent in filter(os.path.lexists, parents):
        if not parent.is_dir():
            raise _in_the_way(parent)
        if not os.access(parent, os.W_OK | os.X_OK):
            raise FileError(f"The outputs cannot be written to {parent}. Check its permissions.")
    for file in files:
        if file.is_dir():
            raise _in_the_way(file)


def _in_the_way(path: pathlib.Path) -> FileError:
    return FileError(f"{path} is in an output's way. Move it, or use another folder.")
