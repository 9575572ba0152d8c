"""The rules for If, Loop and Scan. Their subgraphs come in as functions, and `lax` ops come out.

Each becomes native control flow if it can. Where a shape depends on the path taken, the host reads
the condition instead: only the branch that is taken is imported, and a loop is driven by the host.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit import tree
from npujit.importers import limits
from npujit.importers.onnx.ops.registry import number, op
from npujit.importers.values import Leaf, Value, as_tensor, at_import, static, type_of
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import INT64
from npujit.runtime.base.errors import ConcretizationError, NpujitError, UnsupportedError
from npujit.tracing import size_reads
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Tracer

_Body = Callable[..., list[Any]]
_TRUE = np.array(True)
_FIRST_STEP = np.array(0, INT64)
_MOST_STEPS_WORTH_UNROLLING = 32


def _tensors(values: Any) -> Any:
    return tree.map(as_tensor, values)


def _require_same_types(
    found: Sequence[Value], expected: Sequence[Value], why: str, agree: Any = operator.eq
) -> None:
    """Raises a `ConcretizationError`, on which the caller lets the host decide the path."""
    (leaves, nesting), (wanted, wanted_nesting) = tree.flatten([*found]), tree.flatten([*expected])
    if nesting != wanted_nesting or not agree([*map(type_of, leaves)], [*map(type_of, wanted)]):
        first, second = (tree.map(lambda x: str(type_of(x)), [*v]) for v in (found, expected))
        raise ConcretizationError(
            f"{why}, {first} and {second}, so a shape depends on a value that is only known when "
            "the program runs. Export the model with one shape for both."
        )


@op("If", is_direct=True)
def branch(condition: Leaf, *, then_branch: _Body, else_branch: _Body) -> tuple[Value, ...]:
    from npujit import lax

    def taken(value: Any) -> tuple[Value, ...]:
        return tuple((then_branch if number(value) else else_branch)())

    if (known := at_import(condition)) is not None:
        return taken(known)
    if size_reads.is_free_to_read(condition):  # A merged decoder would else be imported twice over.
        return taken(static(condition))
    seen: list[list[Value]] = []

    def traced(body: _Body) -> Any:
        seen.append(body())
        why = "The branches of If give different types"
        _require_same_types(seen[0], seen[-1], why, sizes.same)
        return _tensors(seen[-1])

    try:
        with size_reads.refused():  # A branch must not run before it is known to be taken.
            yes, no = (lambda: traced(then_branch)), (lambda: traced(else_branch))
            return tuple(lax.cond(_scalar(condition), yes, no))
    except NpujitError as error:
        failure = error
    return taken(_or_raise(failure, lambda: static(condition)))


def _or_raise(error: NpujitError, by_host: Callable[[], Any]) -> Any:
    """Returns what `by_host` gives. If the host cannot decide either, `error` says best why."""
    try:
        return by_host()
    except ConcretizationError:
        raise error from None


@op("Loop", is_direct=True)
def loop(
    count: Leaf | None,
    condition: Leaf | None,
    *carry: Value,
    body: Any,
    output_count: int,
    op_name: str,
) -> tuple[Value, ...]:
    def step(position: Any, is_running: Any, *carry: Value) -> list[Any]:
        """With no condition given, the one that the body computes is ignored."""
        goes_on, *results = body(position, is_running, *carry, position=position)
        return [_TRUE if condition is None else goes_on, *results]

    stacks_rows = output_count > len(carry)
    arguments = step, count, _TRUE if condition is None else condition, [*carry]
    try:
        return tuple((_counted_loop if stacks_rows else _while_loop)(*arguments))
    except ConcretizationError as error:
        failure = error
    holds_arrays = not any(x is None or isinstance(x, list) for x in carry)
    if not (holds_arrays and size_reads.can_drive_loop()):
        return tuple(_or_raise(failure, lambda: _unrolled_loop(*arguments)))
    if isinstance(count, np.ndarray) and number(count) <= _MOST_STEPS_WORTH_UNROLLING:
        with contextlib.suppress(ConcretizationError), size_reads.refused():
            return tuple(_unrolled_loop(*arguments))
    return tuple(_host_loop(*arguments, body, op_name, stacks_rows=stacks_rows))


def _next_carry(results: list[Value], carry: list[Value]) -> Any:
    _require_same_types(carry, results[: len(carry)], "A loop's carry changes its type")
    return _tensors(results[: len(carry)])


def _while_loop(step: _Body, count: Leaf | None, start: Leaf, carry: list[Value]) -> list[Value]:
    from npujit import lax

    def goes_on(state: tuple[Tensor, Tensor, Any]) -> Tensor:
        position, is_running, _ = state
        return is_running if count is None else is_running & (position < _scalar(count))

    def advance(state: tuple[Tensor, Tensor, Any]) -> tuple[Tensor, Tensor, Any]:
        position, is_running, carry = state
        following, *results = step(position, is_running, *carry)
        return position + 1, _scalar(following), _next_carry(results, carry)

    state = xp.zeros((), INT64), _scalar(start), _tensors(carry)
    results: list[Value] = lax.while_loop(goes_on, advance, state)[2]
    return results


def _scalar(x: Leaf) -> Tensor:
    return as_tensor(x).reshape(())


def _counted_loop(step: _Body, count: Leaf | None, start: Leaf, carry: list[Value]) -> list[Value]:
    """The number of stacked rows is a shape, so the loop must not be able to stop early."""
    from npujit import lax

    unknown = ConcretizationError(
        "A Loop stacks a row for each step, and how many steps it takes is only known when the "
        "program runs. Export it with a fixed trip count."
    )

    def advance(carry: Any, position: Tensor) -> tuple[Any, Any]:
        following, *results = step(position, _TRUE, *carry)
        if not isinstance(following, np.ndarray) or not following.all():
            raise unknown
        return _next_carry(results, carry), _tensors(results[len(carry) :])

    if count is None:
        raise unknown
    length = max(number(static(count)), 0) if number(static(start)) else 0
    carry, stacks = lax.scan(advance, _tensors(carry), xp.arange(length))
    return [*carry, *stacks]


def _unrolled_loop(step: _Body, count: Leaf | None, start: Leaf, carry: list[Value]) -> list[Value]:
    most = None if count is None else number(static(count))
    is_running, rows = start, []
    for position in itertools.count():
        if (most is not None and position >= most) or not number(static(is_running)):
            break
        limits.UNROLLED_STEPS.check(position + 1)
        is_running, *results = step(np.array(position, INT64), _TRUE, *carry)
        carry = results[: len(carry)]
        rows.append(results[len(carry) :])
    if not rows:
        return _without_steps(step, carry)
    return [*carry, *map(xp.stack, zip(*_tensors(rows), strict=True))]


def _without_steps(step: _Body, carry: list[Value]) -> list[Value]:
    """A step that is never run gives the types of the empty stacks."""
    examples = step(_FIRST_STEP, _TRUE, *carry)[1 + len(carry) :]
    return [*carry, *(xp.zeros((0, *t.shape), t.dtype) for t in map(type_of, examples))]


def _host_loop(
    step: _Body,
    count: Leaf | None,
    start: Leaf,
    carry: list[Any],
    body: Any,
    op_name: str,
    *,
    stacks_rows: bool,
) -> list[Value]:
    """Traces one step for a state of any shape, which the host then runs as often as it must.

    The state says whether a step follows, and has that step's number, the carry and the stacks.
    """

    def state_at(position: Tensor, is_running: Leaf, values: list[Any]) -> list[Tensor]:
        goes_on = _scalar(is_running)
        goes_on = goes_on if count is None else goes_on & (position < _scalar(count))
        return [goes_on, position, *_tensors(values)]

    def after_step(state: Sequence[Tensor]) -> list[Tensor]:
        _, position, *values = state
        is_running, *results = step(position, _TRUE, *values[: len(carry)])
        stacks = [as_tensor(row)[None] for row in results[len(carry) :]]
        if earlier := values[len(carry) :]:
            stacks = [*map(xp.concatenate, zip(earlier, stacks, strict=True))]
        return state_at(position + 1, is_running, [*results[: len(carry)], *stacks])

    first = state_at(as_tensor(_FIRST_STEP), start, carry)
    if stacks_rows:  # Only a step can tell the types of the rows.
        if not number(static(first[0])):
            return _without_steps(step, carry)
        first = after_step(first)
    invariants = [x for x in (count, *body.captured) if isinstance(x, Tracer)]
    loop, state = size_reads.enter_loop(first, invariants, op_name)
    for name, x in zip(body.body.inputs[2:], state[2:], strict=False):
        for declared, extent in zip(body.body.declared[name].shape or (), x.shape, strict=False):
            if isinstance(declared, int):
                int(extent)  # Kernels are faster where they know a length.
    if not number(static(state[0])):
        return [*state[2:]]

    following = after_step(state)
    if [(x.ndim, x.dtype) for x in following] != [(x.ndim, x.dtype) for x in state]:
        raise UnsupportedError(
            "The loop's carry changes its rank or its dtype from step to step. Export the model "
            "with a first value that has those of the later ones."
        )
    size_reads.repeat_loop(loop, following)


@op("Scan", since=9, is_direct=True)
def scan(
    *operands: Leaf,
    body: Any,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    from npujit import lax

    def advance(carry: Any, step: tuple[list[Tensor], Tensor | None]) -> tuple[Any, Any]:
        rows, position = step
        results = body(*carry, *rows, position=position)
        return _next_carry(results, carry), _tensors(results[len(carry) :])

    tensors = _tensors([*operands])
    carry = tensors[:-num_scan_inputs]
    scanned = tensors[-num_scan_inputs:]
    scanned = [
        xp.moveaxis(x, axis or 0, 0)[:: -1 if is_reversed else 1]
        for x, axis, is_reversed in itertools.zip_longest(
            scanned, scan_input_axes, scan_input_directions
        )
    ]
    positions = xp.arange(scanned[0].shape[0]) if body.is_random else None
    carry, stacks = lax.scan(advance, carry, (scanned, positions))
    return *carry, *(
        xp.moveaxis(stack[:: -1 if is_reversed else 1], 0, axis or 0)
        for stack, axis, is_reversed in itertools.zip_longest(
            stacks, scan_output_axes, scan_output_directions
        )
    )
