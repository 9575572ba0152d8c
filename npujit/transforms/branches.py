"""Implements cond and switch. Python functions come in, and one op with their graphs goes out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from npujit.runtime.base.dtypes import BOOL, INT64
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError
from npujit.tracing.tensor import Tensor
from npujit.transforms.functions import (
    TracedFunction,
    flatten,
    require_callable,
    trace_tree,
    with_weakness,
)
from npujit.transforms.nesting import bind_switch
from npujit.transforms.operands import converted, joined, one_index, one_scalar
from npujit.transforms.primitives import cast, zeros
from npujit.transforms.side_effects import SideEffects, emit
from npujit.transforms.staging import staged

_ABSENT: Any = object()


def _branch(op: str, index: Tensor, branches: dict[str, Callable[..., Any]], operands: Any) -> Any:
    require_callable(op, *branches.values())
    leaves, signatures, structure = flatten(operands, f"The operands of {op}")
    traced = {
        label: trace_tree(each, signatures, structure, like=leaves)
        for label, each in branches.items()
    }
    (first_label, first), *others = traced.items()
    results = first.signatures
    for label, other in others:
        both = joined(results, other.signatures)
        if both is None or not other.structure.matches(first.structure):
            raise ArgumentTypeError(
                f"The branches of {op} must return the same nesting, shapes and dtypes, but "
                f"{first_label} returns {first.describe()} and {label} returns {other.describe()}."
            )
        results = both

    def run(branch: TracedFunction) -> list[Tensor]:
        return converted(branch.replay(*leaves), results)

    outputs = bind_switch(index, [functools.partial(run, branch) for branch in traced.values()])
    sides = [branch.side_effects for branch in traced.values()]
    for number, side in enumerate(sides):
        if side and side.callbacks:
            _emit_if(index.clip(0, len(sides) - 1) == number, side, leaves)
    for side in filter(None, sides):
        side.leave_unchanged(leaves)
    return first.structure.unflatten(with_weakness(outputs, results))


def _emit_if(is_taken: Tensor, side: SideEffects, leaves: Sequence[Tensor]) -> None:
    def run(is_taken: Any, *operands: Any) -> None:
        if is_taken:
            side.call(*operands)

    types = side.traced.graph.output_types[len(side.assigned) :]
    branches = [lambda: [*map(zeros, types)], lambda: side.operands(*leaves)]
    emit(run, [is_taken, *(bind_switch(cast(is_taken, INT64), branches) if types else [])])


def cond(
    pred: Any,
    true_fun: Callable[..., Any],
    false_fun: Callable[..., Any],
    *operands: Any,
    operand: Any = _ABSENT,
) -> Any:
    """Returns `true_fun(*operands) if pred else false_fun(*operands)`. Only one of them runs."""

    def run(pred: Any, *operands: Any) -> Any:
        way_out = "Use np.where to choose element by element."
        index = cast(cast(one_scalar(pred, "The predicate of cond", way_out), BOOL), INT64)
        return _branch("cond", index, {"false_fun": false_fun, "true_fun": true_fun}, operands)

    return staged("cond", run, pred, *operands, *([] if operand is _ABSENT else [operand]))


def switch(
    index: Any, branches: Sequence[Callable[..., Any]], *operands: Any, operand: Any = _ABSENT
) -> Any:
    """Returns `branches[index](*operands)`. The index is clamped."""

    def run(index: Any, *operands: Any) -> Any:
        if not isinstance(branches, Iterable):
            raise ArgumentTypeError("switch takes its branches as one list: switch(i, [f, g], x).")
        labelled = {f"branch {number}": branch for number, branch in enumerate(branches)}
        if not labelled:
            raise ArgumentError("switch needs at least one branch.")
        return _branch("switch", one_index(index, "The index of switch"), labelled, operands)

    return staged("switch", run, index, *operands, *([] if operand is _ABSENT else [operand]))
