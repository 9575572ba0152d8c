"""Pauses Python's cycle collector for a block, and never leaves it off."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator

_pauses: set[object] = set()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Only a block that finds the collector on turns it off, and that block turns it on again."""
    if not gc.isenabled():
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def _resume_in_child() -> None:
    """The thread that would have ended the pause does not exist in a forked child."""
    if _pauses:
        gc.enable()
        _pauses.clear()


os.register_at_fork(after_in_child=_resume_in_child)
