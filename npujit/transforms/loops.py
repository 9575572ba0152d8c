"""Implements scan, while_loop and fori_loop.

A body comes in, and one op with its graph goes out.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from npujit import tree
from npujit.dispatch.captures import draws
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import BOOL, INT64, TensorType
from npujit.runtime.base.errors import (
    ArgumentError,
    ArgumentTypeError,
    ConcretizationError,
    IndexingError,
    ShapeError,
)
from npujit.tracing import promotion
from npujit.tracing.arguments import integer
from npujit.tracing.bind import tensor
from npujit.tracing.tensor import Signature, Tensor
from npujit.transforms import named_axes, side_effects
from npujit.transforms.functions import (
    TracedFunction,
    describe,
    flatten,
    name_of,
    require_callable,
    trace_tree,
    with_weakness,
)
from npujit.transforms.graphs import Function
from npujit.transforms.nesting import bind_unrolled_scan, bind_while, row_type
from npujit.transforms.operands import converted, joined, one_integer
from npujit.transforms.primitives import cast, zeros
from npujit.transforms.side_effects import SideEffects, emit_rows
from npujit.transforms.staging import staged

Body = Callable[[Any, Any], Any]  # from a carry and a row to a carry and a row

# A while loop keeps this much for its debug callbacks, since its number of steps is unknown.
_LOG_BYTES, _FEWEST_LOG_ROWS = 256 * 1024, 64


class _Loop(NamedTuple):
    """A traced body, with the types that its carry settled on."""

    body: TracedFunction
    start: list[Tensor]
    signatures: list[Signature]
    structure: tree.TreeDef
    given: list[Tensor]  # the carry before any conversion

    def step(self, *inputs: Tensor) -> list[Tensor]:
        return converted(self.body.replay(*inputs), self.signatures)

    def scanned(
        self,
        step: Function,
        start: Sequence[Tensor],
        arrays: Sequence[Tensor],
        count: int,
        reverse: bool,
        unroll: int,
    ) -> list[Tensor]:
        """Records a scan of `step`. It also stacks what the body's callbacks need."""
        side = self.body.side_effects
        if side is None:
            return bind_unrolled_scan(step, start, arrays, count, reverse, unroll)

        def observed(*inputs: Tensor) -> list[Tensor]:
            return [*step(*inputs), *side.operands(*inputs)]

        results = bind_unrolled_scan(observed, start, arrays, count, reverse, unroll)
        own = len(results) - sum(operands for _, operands in side.callbacks)
        if side.callbacks:
            emit_rows(side.call, tensor(promotion.operand(count)), results[own:], reverse=reverse)
        side.leave_unchanged([*self.given, *arrays])
        return results[:own]

    def repeated(
        self, test: Function, step: Function, start: Sequence[Tensor], of_test: SideEffects | None
    ) -> list[Tensor]:
        """Records a while loop of `step`, with the side effects of its test and its body."""
        side_effects.refuse(of_test, "the condition of while_loop", allows_callbacks=True)
        sides = [side for side in (of_test, self.body.side_effects) if side and side.callbacks]
        results = (
            _logged_while(test, step, start, sides) if sides else bind_while(test, step, start)
        )
        if of_test and of_test.callbacks:
            of_test.apply(results)
        if self.body.side_effects:
            self.body.side_effects.leave_unchanged(self.given)
        return results

    def carry(self, results: Sequence[Tensor]) -> Any:
        return self.structure.unflatten(with_weakness(results[: len(self.start)], self.signatures))


def _logged_while(
    test: Function, step: Function, start: Sequence[Tensor], sides: Sequence[SideEffects]
) -> list[Tensor]:
    """Each step writes its callbacks' operands to a row of logs, until those are full."""
    by_side = [side.traced.graph.output_types[len(side.assigned) :] for side in sides]
    types, count = [type for each in by_side for type in each], len(start)
    row_bytes = sum(sizes.hint(type.nbytes) for type in types)
    rows = max(_LOG_BYTES // max(row_bytes, 1), _FEWEST_LOG_ROWS)
    # The steps that find the logs full write to one more row, which is dropped.
    logs = [zeros(TensorType((rows + 1, *type.shape), type.dtype)) for type in types]

    def logged(*inputs: Tensor) -> list[Tensor]:
        state, (number, *logs) = inputs[:count], inputs[count:]
        operands = [x for side in sides for x in side.operands(*state)]
        row = number.clip(0, rows)
        logs = [log.at[row].set(x) for log, x in zip(logs, operands, strict=True)]
        return [*step(*state), number + 1, *logs]

    def run(*operands: Any) -> None:
        values = iter(operands)
        for side, own in zip(sides, by_side, strict=True):
            side.call(*itertools.islice(values, len(own)))

    first = [*start, zeros(TensorType((), INT64)), *logs]
    results = bind_while(lambda *inputs: test(*inputs[:count]), logged, first)
    emit_rows(run, results[count], [log[:rows] for log in results[count + 1 :]])
    return results[:count]


def _trace_body(
    op: str,
    body: Body,
    init: Any,
    rows: Sequence[Signature],
    row_structure: tree.TreeDef,
    scanned: Sequence[Any] = (),
) -> _Loop:
    """Traces it again while the carry takes on the types that it returns.

    A Python number takes a dtype. In a `shard_map`, a shared value may become each rank's own.
    """
    leaves, signatures, structure = flatten(init, f"The carry of {op}")
    arguments = tree.tuple_of(structure, row_structure)
    carry, scanned = leaves, scanned or [None] * len(rows)
    while True:
        with draws.refused(name_of(body), body):
            traced = trace_tree(body, [*signatures, *rows], arguments, like=[*carry, *scanned])
        if not traced.is_pair():
            raise ArgumentTypeError(
                f"The body of {op} must return a pair (carry, y), and {name_of(body)}() returns "
                f"{traced.describe()}. Give None for y if there is nothing to stack."
            )
        returned = traced.structure.children[0]
        results = traced.signatures[: returned.num_leaves]
        both = joined(signatures, results)
        if both is None or not returned.matches(structure):
            raise ArgumentTypeError(
                f"The carry of {op} must keep its nesting, shapes and dtypes, but it goes in as "
                f"{describe(structure, signatures)} and comes out as "
                f"{describe(returned, results)}. Start from a value of the type that the body "
                "returns, or convert what it returns."
            )
        grown = named_axes.settled(carry, traced.graph, [*scanned, *traced.captured])
        if both == signatures and not grown:
            return _Loop(traced, converted(leaves, signatures), signatures, structure, leaves)
        signatures, carry = both, grown or carry


def _length(scanned: Sequence[Tensor], length: int | None) -> int:
    if any(not x.shape for x in scanned):
        raise ShapeError("scan runs over axis 0 of xs, which holds a scalar. Close over that one.")
    lengths = {str(x.type): x.shape[0] for x in scanned}
    if length is not None:
        lengths[f"length={length}"] = integer("scan", "length", length)
    if not lengths:
        raise ArgumentError("scan needs arrays in xs, or a length.")
    first, *others = lengths.values()
    if any(other != first for other in others) or first < 0:
        raise ShapeError(f"scan needs one length, of 0 or more, and got {', '.join(lengths)}.")
    return first


def _steps_a_trip(unroll: int | bool | None, length: int) -> int:
    if unroll is not None and (not isinstance(unroll, int) or unroll < 0):
        raise ArgumentError(
            f"unroll is a number of steps, or True for all of them, not {unroll!r}."
        )
    return int(length if unroll is True else unroll or 1) or 1


def scan(
    f: Body,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> Any:
    """Runs `carry, y = f(carry, x)` along `xs`. Returns the last carry and the stacked `y`s."""
    require_callable("scan", f)

    def run(init: Any, xs: Any) -> tuple[Any, Any]:
        arrays, _, structure = flatten(xs, "xs")
        count, rows = _length(arrays, length), [Signature(row_type(x)) for x in arrays]
        loop = _trace_body("scan", f, init, rows, structure, arrays)
        steps = _steps_a_trip(unroll, count)
        results = loop.scanned(loop.step, loop.start, arrays, count, bool(reverse), steps)
        stacks = loop.body.structure.children[1].unflatten(results[len(loop.start) :])
        return loop.carry(results), stacks

    return staged("scan", run, init, xs)


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """Runs `while cond_fun(value): value = body_fun(value)`."""
    require_callable("while_loop", cond_fun, body_fun)

    @functools.wraps(body_fun, updated=())
    def body(value: Any, _: None) -> tuple[Any, None]:
        return body_fun(value), None

    def run(value: Any) -> Any:
        loop = _trace_body("while_loop", body, value, [], tree.structure(None))
        test = trace_tree(cond_fun, loop.signatures, tree.tuple_of(loop.structure))
        if test.structure != tree.LEAF or test.signatures[0].type != TensorType((), BOOL):
            raise ArgumentTypeError(
                f"The condition of while_loop must return one bool, and {name_of(cond_fun)}() "
                f"returns {test.describe()}. Compare it, or reduce it with any() or all()."
            )
        return loop.carry(loop.repeated(test.replay, loop.step, loop.start, test.side_effects))

    return staged("while_loop", run, init_val)


def fori_loop(
    lower: Any, upper: Any, body_fun: Body, init_val: Any, *, unroll: int | bool | None = None
) -> Any:
    """Runs `for i in range(lower, upper): value = body_fun(i, value)`.

    With bounds that are known while tracing it is a scan, and so has a gradient.
    """
    require_callable("fori_loop", body_fun)

    @functools.wraps(body_fun, updated=())
    def body(value: Any, index: Any) -> tuple[Any, None]:
        return body_fun(index, value), None

    def run(lower: Any, upper: Any, value: Any) -> Any:
        first, end = (one_integer(bound, "A bound of fori_loop") for bound in (lower, upper))
        first = cast(first, promotion.result_dtype(lower, upper))
        index = Signature(first.type, promotion.is_weak(lower) and promotion.is_weak(upper))
        try:
            loop = _trace_body("fori_loop", body, value, [index], tree.LEAF)
        except IndexingError:
            # A loop over an empty axis takes no step, and so reads nothing out of bounds.
            are_known = all(isinstance(x, int | sizes.Size) for x in (lower, upper))
            if not (are_known and lower >= upper):
                raise
            loop = _trace_body("fori_loop", lambda x, _: (x, None), value, [index], tree.LEAF)
        start = [*loop.start, first]

        def step(*state: Tensor) -> list[Tensor]:
            return [*loop.step(*state), state[-1] + 1]

        way_out = "Leave out unroll, or make the bounds static."
        try:
            bounds = (
                given
                if sizes.is_symbolic(given)
                else int(promotion.concrete(x, "Unrolling", way_out))
                for given, x in [(lower, first), (upper, end)]
            )
            count = sizes.length(sizes.span(*bounds))
        except ConcretizationError:
            if _steps_a_trip(unroll, sys.maxsize) > 1:
                raise
            return loop.carry(loop.repeated(lambda *state: [state[-1] < end], step, start, None))
        steps = _steps_a_trip(unroll, count)
        return loop.carry(loop.scanned(step, start, [], count, False, steps))

    return staged("fori_loop", run, lower, upper, init_val)
