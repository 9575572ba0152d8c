"""Implements `debug_nans`. Results come in, and an error names the op that first made a NaN."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from npujit import settings
from npujit.lowering.ir import interpreter, ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import NpujitError, Source
from npujit.tracing import trace_context


class NanError(NpujitError, FloatingPointError):
    """Under `debug_nans`, a result has a NaN."""


@contextlib.contextmanager
def debug_nans(enabled: bool = True) -> Iterator[None]:
    """In the block, a result with a NaN raises a `FloatingPointError`, in every thread."""
    before = settings.current.debugs_nans
    settings.update(lambda current: dataclasses.replace(current, debugs_nans=bool(enabled)))
    try:
        yield
    finally:
        settings.update(lambda current: dataclasses.replace(current, debugs_nans=before))


def has_nan(values: Iterable[Any]) -> bool:
    arrays = map(np.asarray, values)
    return any(dtypes.is_inexact(x.dtype) and np.isnan(x).any() for x in arrays)


def refuse(maker: str, source: Source | None = None) -> NoReturn:
    error = NanError(f"invalid value (nan) encountered in {maker}.")
    error.source = source or trace_context.calling_line()
    raise error


def find_first(graph: Graph, inputs: Sequence[NDArray]) -> None:
    """Runs the graph op by op on NumPy, and raises at the first that makes a NaN of numbers."""

    def watched(node: Node, build: Builder) -> Node | None:
        if not node.args or node.op is ops.result:
            return None

        def reference(*operands: Any, **attrs: Any) -> Any:
            result = node.op.reference(*operands, **attrs)
            if has_nan(result if isinstance(result, list) else [result]) and not has_nan(operands):
                refuse(f"{node.origin.name} ({node.origin.op_type})", node.origin.source)
            return result

        op = dataclasses.replace(node.op, reference=reference)
        return build.append(dataclasses.replace(node, op=op))

    interpreter.evaluate(rewrite(graph, watched), inputs)


def explain(name: str, graphs: Iterable[Graph], inputs: Sequence[NDArray]) -> NoReturn:
    """Raises for a call whose result has a NaN. `graphs` are forms of it, the nearest first."""
    for graph in graphs:
        find_first(graph, inputs)
    if has_nan(inputs):
        refuse(f"{name}, which was given it in an argument")
    refuse(
        f"{name}, though no op makes one when they run one by one. It comes from a captured "
        "array, or from the compiled kernels' rounding, which npujit.precision_report locates"
    )
