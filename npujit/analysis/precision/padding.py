"""Finds the entries of an output that stand for padding, which are not judged.

A mask comes in, whose zeros mark the padding of the inputs. A mask for each output goes out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit import tree
from npujit.lowering.ir.graph import Graph
from npujit.runtime.base.dtypes import NDArray

TokenAxes = tuple[int, ...] | None  # They count from the end. None means that they are unknown.


def token_axes(
    graph: Graph, trace: Callable[[Any], Graph], arguments: Any, mask: NDArray
) -> Sequence[TokenAxes]:
    """Traces the call with one more token, and returns the axes of each output that grow.

    Lengths alone could mislead: an embedding may have as many features as the batch has tokens.
    """

    def longer(leaf: Any) -> Any:
        if getattr(leaf, "shape", ())[:2] != mask.shape:
            return leaf
        array = np.asarray(leaf)
        return np.concatenate([array, array[:, -1:]], axis=1)

    if mask.ndim != 2:
        return [None] * len(graph.outputs)
    try:
        other = trace(tree.map(longer, arguments))
        return [
            tuple(a for a in range(-len(x.shape), 0) if x.shape[a] != grown.shape[a])
            for x, grown in zip(graph.outputs, other.outputs, strict=True)
        ]
    except Exception:  # A function may insist on its length in any way.
        return [None] * len(graph.outputs)


def is_judged(mask: NDArray, shape: Sequence[int], axis: int, axes: TokenAxes) -> NDArray | None:
    """Returns a mask that broadcasts to an output, or None if that has no entries for padding."""
    is_token, rank = mask != 0, len(shape)
    if axes is None:
        leads = mask.ndim and axis == 0 and tuple(shape[: mask.ndim]) == mask.shape
        return is_token.reshape(mask.shape + (1,) * (rank - mask.ndim)) if leads else None
    judged = None
    for token_axis in (each + rank for each in axes):
        sizes = [extent if a in (axis, token_axis) else 1 for a, extent in enumerate(shape)]
        if token_axis == axis and shape[axis] == mask.size:  # All the tokens lie along one axis.
            along = is_token.reshape(sizes)
        elif token_axis != axis and (shape[axis], shape[token_axis]) == mask.shape:
            along = (is_token if axis < token_axis else is_token.T).reshape(sizes)
        else:
            continue
        judged = along if judged is None else judged & along
    return judged
