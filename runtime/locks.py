"""Locks that a forked child can use."""

from __future__ import annotations

import os
import threading


def held_across_fork() -> threading.RLock:
    """A process-wide lock. `fork` waits for it, so no child inherits half-changed state."""
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock
