"""cond, switch, scan and the loops, as `npujit.lax` offers them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from npujit import tree
from npujit.runtime import dtypes
from npujit.runtime.dtypes import BOOL, INT64, TensorType
from npujit.runtime.errors import (
    ArgumentError,
    ArgumentTypeError,
    ConcretizationError,
    DTypeError,
    ShapeError,
)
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
from npujit.transforms.graphs import bind_scan, bind_switch, bind_while, row_type
from npujit.transforms.primitives import cast, where
from npujit.transforms.staging import at_users_line, staged

_KIND_RANK = {"b": 0, "i": 1, "u": 1, "f": 2}


def _join(a: Signature, b: Signature) -> Signature | None:
    """A type that holds both. Only a Python number gives way, and not to a lower kind."""
    if a.type.shape != b.type.shape:
        return None
    low, high = sorted(
        (a, b), key=lambda s: (_KIND_RANK[dtypes.info(s.type.dtype).kind], not s.is_weak)
    )
    if low.is_weak:
        return high
    return low if low.type == high.type else None


def _joined(ours: Sequence[Signature], theirs: Sequence[Signature]) -> list[Signature] | None:
    joined = [s for s in map(_join, ours, theirs) if s is not None]
    return joined if len(joined) == len(ours) else None


def _converted(values: Sequence[Tensor], signatures: Sequence[Signature]) -> list[Tensor]:
    """Casts the leading values, and keeps the rest."""
    leading = [cast(x, s.type.dtype) for x, s in zip(values, signatures, strict=False)]
    return [*leading, *values[len(signatures) :]]


def _scalar(value: Any, what: str, way_out: str = "") -> Tensor:
    leaves, signatures, structure = flatten(value, what)
    if structure != tree.LEAF or leaves[0].shape:
        found = describe(structure, signatures)
        raise ArgumentTypeError(f"{what} must be a scalar, and is {found}. {way_out}".strip())
    return leaves[0]


def _integer(value: Any, what: str) -> Tensor:
    x = _scalar(value, what)
    if dtypes.is_float(x.dtype):
        raise DTypeError(f"{what} must be an integer, and is {x.type}. Convert it with astype.")
    return x


def _branch(op: str, index: Tensor, branches: dict[str, Callable[..., Any]], operands: Any) -> Any:
    leaves, signatures, structure = flatten(operands, f"The operands of {op}")
    traced = {
        label: trace_tree(branch, signatures, structure, known_values=leaves)
        for label, branch in branches.items()
    }
    (first_label, first), *others = traced.items()
    results = first.signatures
    for label, other in others:
        joined = other.structure.matches(first.structure) and _joined(results, other.signatures)
        if not isinstance(joined, list):
            raise ArgumentTypeError(
                f"The branches of {op} must return the same nesting, shapes and dtypes, but "
                f"{first_label} returns {first.describe()} and {label} returns {other.describe()}."
            )
        results = joined

    def run(branch: TracedFunction) -> list[Tensor]:
        return _converted(branch.replay(*leaves), results)

    outputs = bind_switch(index, [functools.partial(run, branch) for branch in traced.values()])
    return first.structure.unflatten(with_weakness(outputs, results))


def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`. Only one of them runs."""

    def run(pred: Any, *operands: Any) -> Any:
        require_callable("cond", true_fun, false_fun)
        way_out = "Use np.where to choose element by element."
        index = cast(cast(_scalar(pred, "The predicate of cond", way_out), BOOL), INT64)
        return _branch("cond", index, {"false_fun": false_fun, "true_fun": true_fun}, operands)

    return staged("cond", run, pred, *operands)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`branches[index](*operands)`. The index is clamped."""

    def run(index: Any, *operands: Any) -> Any:
        labelled = {f"branch {number}": branch for number, branch in enumerate(branches)}
        if not labelled:
            raise ArgumentError("switch needs at least one branch.")
        require_callable("switch", *labelled.values())
        index = _integer(index, "The index of switch")
        return _branch("switch", as_index(index), labelled, operands)

    return staged("switch", run, index, *operands)


def as_index(x: Tensor) -> Tensor:
    """An integer that is to be clamped, as int64. A huge unsigned one stays huge."""
    index = cast(x, INT64)
    return where(index < 0, 2**63 - 1, index) if x.dtype == "uint64" else index


def _trace_step(
    op: str, step: Callable[..., Any], name: str, carry: Flat, rows: Flat
) -> tuple[TracedFunction, list[Signature]]:
    """Traces `step(carry, rows)`, which returns a pair, until the carry's types settle."""
    signatures, structure = carry.signatures, tree.TreeDef(tuple, None, (carry[2], rows[2]))
    while True:
        traced = trace_tree(step, [*signatures, *rows.signatures], structure, name)
        if traced.structure.container not in (tuple, list) or len(traced.structure.children) != 2:
            raise ArgumentTypeError(
                f"The body of {op} must return a pair (carry, y), and {name}() returns "
                f"{traced.describe()}. Give None for y if there is nothing to stack."
            )
        returned = traced.structure.children[0]
        results = traced.signatures[: returned.num_leaves]
        joined = returned.matches(carry.structure) and _joined(signatures, results)
        if not isinstance(joined, list):
            raise ArgumentTypeError(
                f"The carry of {op} must keep its nesting, shapes and dtypes, but {name}() takes "
                f"{describe(carry.structure, signatures)} and returns {describe(returned, results)}"
                ". Start from a value of the type that the body returns, or cast it back."
            )
        if joined == signatures:
            return traced, signatures
        signatures = joined


def _length(scanned: Sequence[Tensor], length: int | None) -> int:
    if any(not x.shape for x in scanned):
        raise ShapeError(
            "scan runs over axis 0 of xs, which holds a scalar. Close over it instead."
        )
    lengths = {x.shape[0] for x in scanned} | (
        {operator.index(length)} if length is not None else set()
    )
    if not lengths:
        raise ArgumentError("scan needs arrays in xs, or a length.")
    if len(lengths) > 1 or min(lengths) < 0:
        found = [str(x.type) for x in scanned] + [f"length={length}"] * (length is not None)
        raise ShapeError(f"scan needs one length, of 0 or more, and got {', '.join(found)}.")
    return lengths.pop()


def _scan(
    op: str, f: Callable[..., Any], name: str, length: int | None, reverse: bool, init: Any, xs: Any
) -> tuple[Any, Any]:
    carry, scanned = flatten(init, f"The carry of {op}"), flatten(xs, "xs")
    length = _length(scanned.leaves, length)
    rows = scanned._replace(signatures=[Signature(row_type(x)) for x in scanned.leaves])
    traced, signatures = _trace_step(op, f, name, carry, rows)
    results = bind_scan(
        lambda *inputs: _converted(traced.replay(*inputs), signatures),
        _converted(carry.leaves, signatures),
        scanned.leaves,
        length,
        bool(reverse),
    )
    final, stacks = results[: len(signatures)], results[len(signatures) :]
    return (
        carry.structure.unflatten(with_weakness(final, signatures)),
        traced.structure.children[1].unflatten(stacks),
    )


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> Any:
    """Runs `carry, y = f(carry, x)` over axis 0 of `xs`. Returns the carry and the stacked `y`s."""
    with at_users_line():
        require_callable("scan", f)
    return staged(
        "scan", functools.partial(_scan, "scan", f, name_of(f), length, reverse), init, xs
    )


def _while(
    op: str, cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], name: str, init: Any
) -> Any:
    carry = flatten(init, f"The carry of {op}")
    body, signatures = _trace_step(
        op, lambda x, _: (body_fun(x), None), name, carry, flatten(None, "")
    )
    test = trace_tree(cond_fun, signatures, tree.TreeDef(tuple, None, (carry.structure,)))
    if test.structure != tree.LEAF or test.signatures[0].type != TensorType((), BOOL):
        raise ArgumentTypeError(
            f"The condition of {op} must return one bool, and {name_of(cond_fun)}() returns "
            f"{test.describe()}. Compare it, or reduce it with any() or all()."
        )
    initial = _converted(carry.leaves, signatures)
    results = bind_while(
        test.replay, lambda *inputs: _converted(body.replay(*inputs), signatures), initial
    )
    return carry.structure.unflatten(with_weakness(results, signatures))


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """`while cond_fun(value): value = body_fun(value)`."""
    with at_users_line():
        require_callable("while_loop", cond_fun, body_fun)
    run = functools.partial(_while, "while_loop", cond_fun, body_fun, name_of(body_fun))
    return staged("while_loop", run, init_val)


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    """`for i in range(lower, upper): value = body_fun(i, value)`.

    With bounds that are known while tracing it is a scan, and so has a gradient.
    """

    def step(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        return carry[0] + 1, body_fun(*carry)

    def run(lower: Any, upper: Any, value: Any) -> Any:
        require_callable("fori_loop", body_fun)
        bounds = [_integer(bound, "A bound of fori_loop") for bound in (lower, upper)]
        dtype, name = promotion.result_dtype(lower, upper), name_of(body_fun)
        is_weak = promotion.is_weak(lower) and promotion.is_weak(upper)
        counter = Signature(TensorType((), dtype), is_weak)
        start = (*with_weakness([cast(bounds[0], dtype)], [counter]), value)
        try:
            count = len(range(*(promotion.concrete(bound, name, "") for bound in bounds)))
        except ConcretizationError:
            return _while("fori_loop", lambda carry: carry[0] < upper, step, name, start)[1]
        return _scan("fori_loop", lambda c, _: (step(c), None), name, count, False, start, None)[0][
            1
        ]

    return staged("fori_loop", run, lower, upper, init_val)
