"""Writes a file atomically: a reader finds the old content or the new, never a part."""

from __future__ import annotations

import contextlib
import errno
import os
import pathlib
import shutil
from collections.abc import Iterator
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], *, is_durable: bool = True) -> Iterator[BinaryIO]:
    """Yields a new file, which takes the place of `path` if the block ends without an error.

    A durable file is whole even after a power cut, which takes milliseconds.
    """
    target = pathlib.Path(os.path.realpath(path))  # a link stays a link
    if target.exists() and not target.is_file():  # such as /dev/null, which must stay
        raise OSError(errno.EINVAL, "It is not a regular file", os.fspath(path))
    unfinished = target.parent / f".{os.urandom(16).hex()}.part"
    try:
        with unfinished.open("xb") as file:
            with contextlib.suppress(OSError):  # there is no old file, or the disk has no modes
                shutil.copymode(target, unfinished)
            yield file
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(unfinished, target)
    finally:
        unfinished.unlink(missing_ok=True)


def move(source: pathlib.Path, target: pathlib.Path) -> None:
    """Renames a file. To another file system it is copied, and the source stays."""
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with source.open("rb") as original, replacing(target, is_durable=False) as copy:
            shutil.copyfileobj(original, copy)
