"""Holds the trace context: the scopes, precision blocks and mstx ranges that are open.

`with` blocks push onto its stacks. Each traced node copies them, and the user's line, into its
`Origin`.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from npujit.lowering.precision.entries import Demand
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base.errors import ArgumentTypeError, Source

if TYPE_CHECKING:
    from npujit.tracing.trace import Trace

_Item = TypeVar("_Item")

active_trace: ContextVar[Trace | None] = ContextVar("npujit_trace", default=None)


# Each is a stack, outermost first. Context variables are per thread and per asyncio task.
scopes: ContextVar[tuple[str, ...]] = ContextVar("npujit_scopes", default=())
precision_blocks: ContextVar[tuple[Overlay, ...]] = ContextVar("npujit_precision", default=())
ranges: ContextVar[tuple[Any, ...]] = ContextVar("npujit_ranges", default=())
# False while a model is traced: its program serves every caller, so no op takes a caller's line.
records_lines = ContextVar("npujit_records_lines", default=True)
STACKS: tuple[ContextVar[Any], ...] = (scopes, precision_blocks, ranges)

# True in a `shard_map` whose types say which values the ranks share. Gradients follow those.
types_ranks = ContextVar("npujit_types_ranks", default=False)

is_jit_disabled = ContextVar("npujit_disabled", default=False)


@contextlib.contextmanager
def replaced(variable: ContextVar[_Item], value: _Item) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        try:  # noqa: SIM105  (Ctrl-C could strike in a call of `suppress`, before the reset)
            variable.reset(token)
        except ValueError:  # Ctrl-C cut the block's exit short, and its context is gone
            pass


@contextlib.contextmanager
def pushed(stack: ContextVar[tuple[_Item, ...]], item: _Item) -> Iterator[None]:
    with replaced(stack, (*stack.get(), item)):
        yield


def scope(name: str) -> contextlib._GeneratorContextManager[None]:
    """Prefixes the names of the ops traced in the block: `block3/Softmax_1`."""
    if not isinstance(name, str):
        raise ArgumentTypeError(f"A scope's name is a string, not {name!r}.")
    return pushed(scopes, name)


named_scope = scope  # JAX's name


def precision(
    policy_or_mode: Policy | str | None = None, **fields: Any
) -> contextlib._GeneratorContextManager[None]:
    """Changes the precision policy for all that is called, traced or computed in the block."""
    overlay = Overlay.of(policy_or_mode, **fields).for_many_functions(of_node_names=Demand.MATCH)
    return pushed(precision_blocks, overlay)


@functools.lru_cache(maxsize=4096)
def _is_users(filename: str) -> bool:
    packages = ("npujit", "npujit.lowering", "npujit.runtime", "numpy")
    folders = tuple(sys.modules[package].__path__[0] + os.sep for package in packages)
    is_wrapper = filename in (contextlib.__file__, functools.__file__)
    return not is_wrapper and not filename.startswith(folders)


def calling_line() -> Source | None:
    """Returns the innermost line on the stack that is not npujit's or NumPy's."""
    frame: Any = sys._getframe(1)
    while frame is not None and not _is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame and Source(frame.f_code.co_filename, frame.f_lineno)


def failing_line(traceback: TracebackType | None) -> Source | None:
    line = None
    while traceback is not None:
        if _is_users(filename := traceback.tb_frame.f_code.co_filename):
            line = Source(filename, traceback.tb_lineno)
        traceback = traceback.tb_next
    return line
