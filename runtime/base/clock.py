"""The clock that native code reads too, in nanoseconds."""

from __future__ import annotations

import functools
import time

ID = time.CLOCK_MONOTONIC
now = functools.partial(time.clock_gettime_ns, ID)
