"""`now()` gives the time in nanoseconds, on the clock that native code reads too."""

from __future__ import annotations

import functools
import time

ID = time.CLOCK_MONOTONIC
now = functools.partial(time.clock_gettime_ns, ID)
