"""Executable in, results out: devices, streams, memory and native code. Never sees a graph."""

import time

IMPORTED_AT_NS = time.time_ns()  # Source files that are newer may not be what this process runs.
