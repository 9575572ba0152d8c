"""Refusing a trace that draws from a random generator which lives outside it.

Python runs once while tracing, so the numbers would be the same at each call or loop step. The
generators among a function's captures come in, and their states are compared around the trace.
"""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from npujit.dispatch import captures
from npujit.runtime.base.errors import UnsupportedError


class Generators:
    """The generators that a walk found, and their states before the trace."""

    def __init__(self, function_name: str, walk: captures.Walk) -> None:
        self._function_name = function_name
        self._generators = dict(walk.generators)
        # Code that the walk did not read may draw from NumPy's, but so may another thread.
        is_named = "random" in walk.names.attributes or "numpy.random" in walk.names.modules
        if is_named or ("numpy.random" in sys.modules and threading.active_count() == 1):
            self._generators["np.random"] = np.random.mtrand._rand
        self._states = {name: _state(generator) for name, generator in self._generators.items()}

    def refuse_if_drawn(self) -> None:
        for name, generator in self._generators.items():
            if _state(generator) != self._states[name]:
                raise UnsupportedError(
                    f"{self._function_name}() drew random numbers from `{name}` while it was "
                    "traced, so it would get the same ones each time. Draw them outside and pass "
                    "them as an argument, or pass a key and use npujit.random. For a constant, "
                    "make the generator inside the function: np.random.default_rng(0)."
                )


@contextlib.contextmanager
def refused(name: str, body: Callable[..., Any]) -> Iterator[None]:
    """Surrounds the tracing of a loop's body. A body of npujit's own has nothing to search."""
    if str(getattr(body, "__module__", None)).startswith("npujit."):
        yield
        return
    generators = Generators(name, captures.find({name: body}))
    yield
    generators.refuse_if_drawn()


def _state(generator: Any) -> bytes:
    if isinstance(generator, random.Random):
        return pickle.dumps(generator.getstate())
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    bits = getattr(generator, "bit_generator", generator)
    return pickle.dumps((bits.state, getattr(bits.seed_seq, "n_children_spawned", 0)))
