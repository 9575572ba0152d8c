"""scan, while_loop and fori_loop."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from npujit import tree
from npujit.runtime.dtypes import BOOL, TensorType
from npujit.runtime.errors import ArgumentError, ArgumentTypeError, ConcretizationError, ShapeError
from npujit.tracing import promotion
from npujit.tracing.bind import Signature
from npujit.tracing.tensor import Tensor
from npujit.transforms.functions import (
    Flat,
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


def _trace_body(
    op: str, body: Body, carry: Flat, rows: Flat
) -> tuple[TracedFunction, list[Signature]]:
    """Traces it again while Python numbers in the carry take on the types that it returns."""
    signatures, structure = carry.signatures, tree.tuple_of(carry.structure, rows.structure)
    while True:
        traced = trace_tree(body, [*signatures, *rows.signatures], structure)
        if not traced.is_pair():
            raise ArgumentTypeError(
                f"The body of {op} must return a pair (carry, y), and {name_of(body)}() returns "
                f"{traced.describe()}. Give None for y if there is nothing to stack."
            )
        returned = traced.structure.children[0]
        results = traced.signatures[: returned.num_leaves]
        both = joined(signatures, results)
        if both is None or not returned.matches(carry.structure):
            raise ArgumentTypeError(
                f"The carry of {op} must keep its nesting, shapes and dtypes, but it goes in as "
                f"{describe(carry.structure, signatures)} and comes out as "
                f"{describe(returned, results)}. Start from a value of the type that the body "
                "returns, or convert what it returns."
            )
        if both == signatures:
            return traced, signatures
        signatures = both


def _length(scanned: Sequence[Tensor], length: int | None) -> int:
    if any(not x.shape for x in scanned):
        raise ShapeError("scan runs over axis 0 of xs, which holds a scalar. Close over that one.")
    lengths = {str(x.type): x.shape[0] for x in scanned}
    if length is not None:
        lengths[f"length={length}"] = operator.index(length)
    if not lengths:
        raise ArgumentError("scan needs arrays in xs, or a length.")
    first, *others = set(lengths.values())
    if others or first < 0:
        raise ShapeError(f"scan needs one length, of 0 or more, and got {', '.join(lengths)}.")
    return first


def _scan(
    op: str, body: Body, length: int | None, reverse: bool, unroll: int, init: Any, xs: Any
) -> tuple[Any, Any]:
    require_callable(op, body)
    if not isinstance(unroll, int) or unroll < 0:
        raise ArgumentError(f"{op}: unroll is a number of steps, or True for all, not {unroll!r}.")
    carry, scanned = flatten(init, f"The carry of {op}"), flatten(xs, "xs")
    length = _length(scanned.leaves, length)
    rows = scanned._replace(signatures=[Signature(row_type(x)) for x in scanned.leaves])
    traced, signatures = _trace_body(op, body, carry, rows)
    results = bind_unrolled_scan(
        lambda *inputs: converted(traced.replay(*inputs), signatures),
        converted(carry.leaves, signatures),
        scanned.leaves,
        length,
        bool(reverse),
        unroll=max(1, length if unroll is True else unroll),
    )
    final, stacks = results[: len(signatures)], results[len(signatures) :]
    return (
        carry.structure.unflatten(with_weakness(final, signatures)),
        traced.structure.children[1].unflatten(stacks),
    )


def scan(
    f: Body,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> Any:
    """Runs `carry, y = f(carry, x)` along `xs`. Returns the last carry and the stacked `y`s."""
    return staged("scan", functools.partial(_scan, "scan", f, length, reverse, unroll), init, xs)


def _while(op: str, condition: Callable[[Any], Any], body: Body, init: Any) -> Any:
    carry = flatten(init, f"The carry of {op}")
    traced, signatures = _trace_body(op, body, carry, flatten(None, "xs"))
    test = trace_tree(condition, signatures, tree.tuple_of(carry.structure))
    if test.structure != tree.LEAF or test.signatures[0].type != TensorType((), BOOL):
        raise ArgumentTypeError(
            f"The condition of {op} must return one bool, and {name_of(condition)}() returns "
            f"{test.describe()}. Compare it, or reduce it with any() or all()."
        )
    results = bind_while(
        test.replay,
        lambda *inputs: converted(traced.replay(*inputs), signatures),
        converted(carry.leaves, signatures),
    )
    return carry.structure.unflatten(with_weakness(results, signatures))


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """`while cond_fun(value): value = body_fun(value)`."""

    @functools.wraps(body_fun, updated=())
    def body(value: Any, _: None) -> tuple[Any, None]:
        return body_fun(value), None

    def run(value: Any) -> Any:
        require_callable("while_loop", cond_fun, body_fun)
        return _while("while_loop", cond_fun, body, value)

    return staged("while_loop", run, init_val)


def fori_loop(
    lower: Any, upper: Any, body_fun: Body, init_val: Any, *, unroll: int | bool | None = None
) -> Any:
    """`for i in range(lower, upper): value = body_fun(i, value)`.

    With bounds that are known while tracing it is a scan, and so has a gradient.
    """

    @functools.wraps(body_fun, updated=())
    def body(carry: tuple[Any, Any], _: None) -> tuple[Any, None]:
        return (carry[0] + 1, body_fun(*carry)), None

    def run(lower: Any, upper: Any, value: Any) -> Any:
        require_callable("fori_loop", body_fun)
        first, end = (one_integer(bound, "A bound of fori_loop") for bound in (lower, upper))
        dtype = promotion.result_dtype(lower, upper)
        is_weak = promotion.is_weak(lower) and promotion.is_weak(upper)
        (counter,) = with_weakness(
            [cast(first, dtype)], [Signature(TensorType((), dtype), is_weak)]
        )
        way_out = "Leave out unroll, or make the bounds static."
        try:
            steps = range(
                *(promotion.concrete(x, "An unrolled loop", way_out) for x in (first, end))
            )
        except ConcretizationError:
            if unroll not in (None, False, 1) or unroll is True:
                raise
            return _while("fori_loop", lambda carry: carry[0] < upper, body, (counter, value))[1]
        final, _ = _scan("fori_loop", body, len(steps), False, unroll or 1, (counter, value), None)
        return final[1]

    return staged("fori_loop", run, lower, upper, init_val)
