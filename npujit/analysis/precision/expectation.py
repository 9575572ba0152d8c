"""An `Expectation` is what one call should give. The outputs of any run are held against it.

The reference's outputs come in, with where their samples and their padding lie. For each run, a
`Pair` for each judged output goes out.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npujit.analysis.precision import padding
from npujit.analysis.precision.comparison import Label, Pair
from npujit.analysis.precision.criteria import Criteria
from npujit.analysis.precision.samples import Samples
from npujit.data.samples import listed
from npujit.lowering.ir.graph import Graph
from npujit.runtime.base import locks
from npujit.runtime.base.dtypes import NDArray, Shape
from npujit.runtime.base.errors import ArgumentError, ShapeError


class CannotJudgeError(Exception):
    """Its text is the cause, as a clause."""


@dataclass(frozen=True)
class Output:
    """This is one of the outputs that are judged."""

    name: str
    position: int  # among all the outputs
    reference_position: int  # It differs where another model is the reference.
    token_axes: padding.TokenAxes


def mask_of(criteria: Criteria, inputs: Mapping[str, NDArray]) -> NDArray | None:
    name = criteria.padding_from
    if name is not None and name not in inputs:
        raise ArgumentError(
            f"padding_from names no input: there is no {name!r:.60} among {listed([*inputs])}."
        )
    return None if name is None else inputs[name]


def other_shapes(name: str, shape: Shape, reference: Shape) -> ShapeError:
    return ShapeError(
        f"The output {name!r} has shape {shape}, but the reference gives {reference} for it. Use a "
        "reference with the same outputs, or judge those that match, with outputs= or --outputs."
    )


@dataclass(frozen=True)
class Expectation:
    criteria: Criteria
    outputs: Sequence[Output]
    layouts: Sequence[Samples]  # There is one for each output of the call.
    reference: Sequence[NDArray]  # There is one for each judged output, as `arranged`.
    inputs: Mapping[str, NDArray]  # They have no rows that only fill a batch.
    labels: Sequence[Label] | None = None  # Without them, the samples are numbered.
    reference_graph: Callable[[], Graph] | None = None  # It is set if that is another model.
    failure: str | None = None  # This says why the reference gave no results, if so.

    @property
    def is_of_another_model(self) -> bool:
        return self.reference_graph is not None

    @property
    def is_empty(self) -> bool:
        return not any(x.size for x in self.reference)

    def of_run(self, results: Sequence[NDArray]) -> Expectation:
        """Returns the expectation that has this run of the same call as its reference."""
        return dataclasses.replace(self, reference=[x for x, _ in self._arranged(results)])

    def pairs(self, results: Sequence[NDArray]) -> list[Pair | None]:
        """An output that has no elements has no pair."""
        pairs: list[Pair | None] = []
        for number, (found, axis) in enumerate(self._arranged(results)):
            reference, is_judged = self._masked_reference[number]
            if found.shape != reference.shape:
                raise other_shapes(self.outputs[number].name, found.shape, reference.shape)
            found = _masked(found, is_judged)
            pairs.append(
                Pair(reference, found, axis, is_judged, self.labels) if found.size else None
            )
        return pairs

    def arrays(self, results: Sequence[NDArray]) -> tuple[tuple[NDArray, ...], ...]:
        """Returns copies of the reference's outputs and of these, for a user's metric."""
        masked = zip(self._arranged(results), self._masked_reference, strict=True)
        found = tuple(_masked(x, is_judged).copy() for (x, _), (_, is_judged) in masked)
        return tuple(x.copy() for x, _ in self._masked_reference), found

    def obstacle(self) -> str | None:
        """Returns why nothing can be compared with the reference, if so."""
        if self.failure:
            return self.failure
        if self.is_empty:
            return "there is no output with any element to compare"
        return self.not_finite()

    def not_finite(self) -> str | None:
        masked = [x for x, _ in self._masked_reference]
        if count := sum(x.size - np.count_nonzero(np.isfinite(x)) for x in masked):
            return (
                f"the reference itself is not finite, with {count:,} inf or NaN in its outputs at "
                f"full precision{self.where}. Check the sample inputs and the model"
            )
        return None

    @property
    def where(self) -> str:
        """Returns the end of a clause that names the batch, if there are several."""
        return f" in the batch that starts with {self.labels[0].name}" if self.labels else ""

    def all_padding(self) -> str:
        return f"{self.criteria.padding_from!r} is all zeros, so everything counts as padding"

    @property
    def is_all_padding(self) -> bool:
        masks = [mask for x, mask in self._masked_reference if x.size]
        return all(mask is not None and not mask.any() for mask in masks)

    def _arranged(self, results: Sequence[NDArray]) -> list[tuple[NDArray, int]]:
        layouts = [self.layouts[output.position] for output in self.outputs]
        arrays = [
            x.arranged(results[y.position]) for x, y in zip(layouts, self.outputs, strict=True)
        ]
        return [(x, layout.axis_in(x.shape)) for x, layout in zip(arrays, layouts, strict=True)]

    @locks.cached_property
    def _masked_reference(self) -> list[tuple[NDArray, NDArray | None]]:
        mask, masked = mask_of(self.criteria, self.inputs), []
        for output, x in zip(self.outputs, self.reference, strict=True):
            is_judged = None
            if mask is not None and x.ndim:
                axis = self.layouts[output.position].axis_in(x.shape)
                is_judged = padding.is_judged(mask, x.shape, axis, output.token_axes)
            masked.append((_masked(x, is_judged), is_judged))
        return masked


def _masked(x: NDArray, is_judged: NDArray | None) -> NDArray:
    return x if is_judged is None else np.where(is_judged, x, np.zeros((), x.dtype))
