"""What the runtime's tests share."""

import contextlib
import csv
import json
import threading

import numpy as np

import npujit

# For scripts that run in a process of their own.
PRELUDE = """
import os, signal, threading, time
import numpy as np
import npujit
from npujit import lax

double = npujit.jit(lambda x: x * 2)
spin = npujit.jit(lambda stop: lax.while_loop(lambda n: n != stop, lambda n: (n + 1) % 9, 0))
"""


def script(code):
    return f"{PRELUDE}\nif True:\n{code}"


double = npujit.jit(lambda x: x * 2)
pick = npujit.jit(lambda x, index: x[index])
ONES = np.ones(4, np.float32)


@contextlib.contextmanager
def held(stream):
    """Nothing that is queued on `stream` in the block starts before the block ends."""
    gate = threading.Event()
    stream.submit(lambda: gate.wait(60))
    try:
        yield
    finally:
        gate.set()


def rows(directory, name):
    path = directory / "ASCEND_PROFILER_OUTPUT" / name
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def events(directory):
    return json.loads((directory / "ASCEND_PROFILER_OUTPUT" / "trace_view.json").read_text())
