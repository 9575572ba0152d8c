"""The rules for If, Loop and Scan. Their subgraphs come in as functions, and `lax` ops come out.

Each becomes native control flow if it can. Where a shape depends on the path taken, the branch is
chosen or the loop unrolled at import instead.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit import tree
from npujit.importers import limits
from npujit.importers.onnx.ops.registry import number, op
from npujit.importers.values import Leaf, Value, as_tensor, static, type_of
from npujit.runtime.base.dtypes import INT64
from npujit.runtime.base.errors import ConcretizationError
from npujit.tracing.tensor import Tensor

_Body = Callable[..., list[Any]]
_TRUE = np.array(True)


def _tensors(values: Any) -> Any:
    return tree.map(as_tensor, values)


def _require_same_types(found: Sequence[Value], expected: Sequence[Value], why: str) -> None:
    """Raises a `ConcretizationError`, on which the caller tries to decide the path at import."""
    (leaves, nesting), (wanted, wanted_nesting) = tree.flatten([*found]), tree.flatten([*expected])
    if nesting != wanted_nesting or [*map(type_of, leaves)] != [*map(type_of, wanted)]:
        first, second = (tree.map(lambda x: str(type_of(x)), [*v]) for v in (found, expected))
        raise ConcretizationError(
            f"{why}, {first} and {second}, so a shape depends on a value that is only known when "
            "the program runs. Export the model with one shape for both."
        )


@op("If", is_direct=True, flow="branch")
def branch(condition: Leaf, *, then_branch: _Body, else_branch: _Body) -> tuple[Value, ...]:
    from npujit import lax

    def taken(value: Any) -> tuple[Value, ...]:
        return tuple((then_branch if number(value) else else_branch)())

    if isinstance(condition, np.ndarray):
        return taken(condition)
    seen: list[list[Value]] = []

    def traced(body: _Body) -> Any:
        seen.append(body())
        _require_same_types(seen[0], seen[-1], "The branches of If give different types")
        return _tensors(seen[-1])

    try:
        predicate = as_tensor(condition).reshape(())
        return tuple(lax.cond(predicate, lambda: traced(then_branch), lambda: traced(else_branch)))
    except ConcretizationError as error:
        return _decided_at_import(error, lambda: taken(static(condition)))


def _decided_at_import(
    error: ConcretizationError, at_import: Callable[[], Any]
) -> tuple[Value, ...]:
    """Returns what `at_import` gives. If the path is unknown then too, `error` says best why."""
    try:
        return tuple(at_import())
    except ConcretizationError:
        raise error from None


@op("Loop", is_direct=True, flow="loop")
def loop(
    count: Leaf | None, condition: Leaf | None, *carry: Value, body: _Body, output_count: int
) -> tuple[Value, ...]:
    def step(position: Any, is_running: Any, *carry: Value) -> list[Any]:
        """With no condition given, the one that the body computes is ignored."""
        goes_on, *results = body(position, is_running, *carry, position=position)
        return [_TRUE if condition is None else goes_on, *results]

    start = _TRUE if condition is None else condition
    native = _counted_loop if output_count > len(carry) else _while_loop
    try:
        return tuple(native(step, count, start, [*carry]))
    except ConcretizationError as error:
        return _decided_at_import(error, lambda: _unrolled_loop(step, count, start, [*carry]))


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
    is_running, rows = static(start), []
    for position in itertools.count() if count is None else range(number(static(count))):
        if not number(is_running):
            break
        limits.UNROLLED_STEPS.check(position + 1)
        following, *results = step(np.array(position, INT64), _TRUE, *carry)
        is_running = static(following)
        carry = results[: len(carry)]
        rows.append(results[len(carry) :])
    if not rows:  # a step that is never run gives the types of the empty stacks
        examples = step(np.array(0, INT64), _TRUE, *carry)[1 + len(carry) :]
        return [*carry, *(xp.zeros((0, *t.shape), t.dtype) for t in map(type_of, examples))]
    return [*carry, *map(xp.stack, zip(*_tensors(rows), strict=True))]


@op("Scan", since=9, is_direct=True, flow="scan")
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
