"""`Criteria` holds what a user asks of a verdict. Keywords come in, and checked values go out."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npujit.analysis.precision.metrics import METRICS
from npujit.data.samples import listed
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError


@dataclass(frozen=True)
class Criteria:
    tolerance: float = 1e-2
    metric: str | Callable[..., Any] = "l2"
    padding_from: str | None = None
    outputs: Any = None  # It is a name or a position, or several of them. None means all.

    def __post_init__(self) -> None:
        tolerance, metric = self.tolerance, self.metric
        if not isinstance(tolerance, int | float | np.floating) or not 0 <= tolerance < math.inf:
            raise ArgumentError(f"tolerance must be a number such as 1e-2, not {tolerance!r}.")
        object.__setattr__(self, "tolerance", float(tolerance))
        if not callable(metric) and not (isinstance(metric, str) and metric in METRICS):
            raise ArgumentError(
                f"{metric!r:.60} is not a metric. Use a function, or one of: {', '.join(METRICS)}."
            )
        if not isinstance(self.padding_from, str | None):
            kind = type(self.padding_from).__name__
            raise ArgumentTypeError(f"padding_from takes the name of an input, not a {kind}.")

    @property
    def metric_name(self) -> str:
        metric = self.metric
        if isinstance(metric, str):
            return metric
        return str(getattr(metric, "__name__", type(metric).__name__))

    def positions(
        self, names: Sequence[str], by_key: Callable[[], Mapping[str, Sequence[int]]]
    ) -> list[int]:
        """Returns the outputs to judge. `by_key` has those of a function that returns a dict."""
        if self.outputs is None:
            return [*range(len(names))]
        is_several = isinstance(self.outputs, Iterable) and not isinstance(self.outputs, str)
        positions: list[int] = []
        for wanted in self.outputs if is_several else [self.outputs]:
            is_position = isinstance(wanted, numbers.Integral) and not isinstance(wanted, bool)
            if is_position and -len(names) <= wanted < len(names):
                positions.append(int(wanted) % len(names))
            elif isinstance(wanted, str) and wanted in names:
                positions.append(names.index(wanted))
            elif isinstance(wanted, str) and wanted in by_key():
                positions += by_key()[wanted]
            else:
                raise ArgumentError(
                    f"There is no output {wanted!r:.60}. The outputs are "
                    f"{listed([*by_key()] or names)}, at positions 0 to {len(names) - 1}."
                )
        if not positions:
            raise ArgumentError(f"outputs names no output. Choose from {listed(names)}.")
        return [*dict.fromkeys(positions)]
