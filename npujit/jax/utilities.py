"""JAX's small modules, each as a class whose attributes are the module's names."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable
from typing import Any

from npujit import mstx, tree
from npujit import numpy as xp
from npujit.numpy import out_of_range
from npujit.runtime.base import dtypes
from npujit.runtime.profiler.profile import profile
from npujit.tracing.tensor import Tensor


def _segmented(method: str, identity: Callable[[Any], Any]) -> Any:
    def reduce(
        data: Any,
        segment_ids: Any,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: Any = None,
    ) -> Tensor:
        """Rows whose segment is out of range are dropped. The other options change no result."""
        values, segments = xp.asarray(data), xp.asarray(segment_ids)
        count = int(segments.max()) + 1 if num_segments is None else num_segments
        shape = (count, *values.shape[segments.ndim :])
        start = xp.full(shape, identity(values.dtype), values.dtype)
        return out_of_range.update(start, segments, method, values, mode, wraps=False)

    return staticmethod(reduce)


class ops:
    segment_sum = _segmented("add", lambda _: 0)
    segment_prod = _segmented("multiply", lambda _: 1)
    segment_max = _segmented("max", lambda dtype: dtypes.extremes(dtype)[0])
    segment_min = _segmented("min", lambda dtype: dtypes.extremes(dtype)[1])


class flatten_util:
    @staticmethod
    def ravel_pytree(pytree: Any) -> tuple[Tensor, Callable[[Any], Any]]:
        """Returns all the leaves as one vector, and the function that takes one apart again."""
        leaves, structure = tree.flatten(tree.map(xp.asarray, pytree))
        types = [x.type for x in leaves]
        ends = [*itertools.accumulate(x.size for x in leaves)]
        is_mixed = len({x.dtype for x in leaves}) > 1

        def unravel(flat: Any) -> Any:
            parts = zip(xp.split(flat, ends[:-1]), types, strict=False)
            return structure.unflatten(
                xp.asarray(part, dtype if is_mixed else None).reshape(shape)
                for part, (shape, dtype) in parts
            )

        return xp.concatenate([x.ravel() for x in leaves] or [xp.zeros(0)]), unravel


_profiling = contextlib.ExitStack()


class profiler:
    @staticmethod
    def trace(log_dir: Any) -> Any:
        return profile(os.fspath(log_dir))

    @staticmethod
    def start_trace(log_dir: Any) -> None:
        _profiling.enter_context(profiler.trace(log_dir))

    @staticmethod
    def stop_trace() -> None:
        _profiling.close()

    @staticmethod
    def TraceAnnotation(name: str, **details: Any) -> Any:
        return mstx.annotate(" ".join([name, *(f"{key}={x}" for key, x in details.items())]))

    StepTraceAnnotation = TraceAnnotation

    @staticmethod
    def annotate_function(func: Callable[..., Any], name: str | None = None) -> Any:
        return mstx.annotate(name or func.__qualname__)(func)
