"""Implements scan, while_loop and fori_loop.

A body comes in, and one op with its graph goes out.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from npujit import tree
from npujit.dispatch.captures import draws
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import BOOL, TensorType
from npujit.runtime.base.errors import (
    ArgumentError,
    ArgumentTypeError,
    ConcretizationError,
    ShapeError,
)
from npujit.tracing import promotion
from npujit.tracing.arguments import integer
from npujit.tracing.tensor import Signature, Tensor
from npujit.transforms.functions import (
    TracedFunction,
    describe,
    flatten,
    name_of,
    require_callable,
    trace_tree,
    with_weakness,
)
from npujit.transforms.nesting import bind_unrolled_scan, bind_while, row_type
from npujit.transforms.operands import converted, joined, one_integer
from npujit.transforms.primitives import cast
from npujit.transforms.staging import staged

Body = Callable[[Any, Any], Any]  # from a carry and a row to a carry and a row


class _Loop(NamedTuple):
    """A traced body, with the types that its carry settled on."""

    body: TracedFunction
    start: list[Tensor]
    signatures: list[Signature]
    structure: tree.TreeDef

    def step(self, *inputs: Tensor) -> list[Tensor]:
        return converted(self.body.replay(*inputs), self.signatures)

    def carry(self, results: Sequence[Tensor]) -> Any:
        return self.structure.unflatten(with_weakness(results[: len(self.start)], self.signatures))


def _trace_body(
    op: str, body: Body, init: Any, rows: Sequence[Signature], row_structure: tree.TreeDef
) -> _Loop:
    """Traces it again while Python numbers in the carry take on the types that it returns."""
    leaves, signatures, structure = flatten(init, f"The carry of {op}")
    while True:
        with draws.refused(name_of(body), body):
            traced = trace_tree(body, [*signatures, *rows], tree.tuple_of(structure, row_structure))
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
        if both == signatures:
            return _Loop(traced, converted(leaves, signatures), signatures, structure)
        signatures = both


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
        loop = _trace_body("scan", f, init, rows, structure)
        steps = _steps_a_trip(unroll, count)
        results = bind_unrolled_scan(loop.step, loop.start, arrays, count, bool(reverse), steps)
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
        return loop.carry(bind_while(test.replay, loop.step, loop.start))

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
        loop = _trace_body("fori_loop", body, value, [index], tree.LEAF)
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
            return loop.carry(bind_while(lambda *state: [state[-1] < end], step, start))
        steps = _steps_a_trip(unroll, count)
        return loop.carry(bind_unrolled_scan(step, start, [], count, False, steps))

    return staged("fori_loop", run, lower, upper, init_val)
