"""Refuses a trace that draws random numbers which plain Python would draw afresh each time.

Python runs once while tracing, so the numbers would be the same at each call or loop step. A walk
of the function's captures comes in. `Generators` finds a draw from a generator that lives outside
the function, and `Entropy` one from a generator that it makes without a seed.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from npujit.dispatch.captures.walk import Walk, find
from npujit.lowering.ir.fingerprint import fingerprint
from npujit.lowering.ir.graph import Graph
from npujit.runtime.base.errors import UnsupportedError

# Given no seed, each of these takes one from `os.urandom`. `RandomState` does so even when it is
# given one, and then costs a second trace.
_SELF_SEEDING = frozenset(["default_rng", "RandomState", "SeedSequence"]) | frozenset(
    ["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"]
)


class Generators:
    """The generators that a walk found, and their states before the trace."""

    def __init__(self, function_name: str, walk: Walk) -> None:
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


class Entropy:
    """Notices that a trace takes a seed from the operating system.

    That alone is no fault, since the function may never draw from the generator. It is one if a
    second trace then gives another graph.
    """

    def __init__(self, function_name: str, walk: Walk) -> None:
        self._function_name = function_name
        self._may_be_taken = bool(_SELF_SEEDING & (walk.names.attributes | walk.names.globals))
        self.was_taken = False

    @contextlib.contextmanager
    def noticed(self) -> Iterator[None]:
        """Surrounds a trace. The hook is slow, so only code that names a generator gets it."""
        if not self._may_be_taken or sys.getprofile() is not None:  # A profiler keeps its hook.
            yield
            return
        try:
            sys.setprofile(self._on_event)
            yield
        finally:
            sys.setprofile(None)

    def _on_event(self, frame: object, event: str, callee: object) -> None:
        if event == "c_call" and callee is os.urandom:
            self.was_taken = True

    def refuse_if_drawn(self, first: Graph, second: Graph) -> None:
        if fingerprint(first) != fingerprint(second):
            raise UnsupportedError(
                f"{self._function_name}() drew random numbers from a generator with no seed while "
                "it was traced, so it would get the same ones each time. Draw them outside and "
                "pass them as an argument, or pass a key and use npujit.random. For a constant, "
                "give the generator a seed: np.random.default_rng(0)."
            )


@contextlib.contextmanager
def refused(name: str, body: Callable[..., Any]) -> Iterator[None]:
    """Surrounds the tracing of a loop's body. A body of npujit's own has nothing to search."""
    if str(getattr(body, "__module__", None)).startswith("npujit."):
        yield
        return
    generators = Generators(name, find({name: body}))
    yield
    generators.refuse_if_drawn()


def _state(generator: Any) -> bytes:
    if isinstance(generator, random.Random):
        return pickle.dumps(generator.getstate())
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    bits = getattr(generator, "bit_generator", generator)
    return pickle.dumps((bits.state, getattr(bits.seed_seq, "n_children_spawned", 0)))
