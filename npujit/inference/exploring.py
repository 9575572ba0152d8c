"""Traces a function for all the sizes that an export may meet, since it will have no function then.

A call and the names of its axes come in. A graph goes out for each leaf of the guards' decision
tree. To find more leaves, the sizes of each known one are varied, one at a time.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npujit import tree
from npujit.dispatch.arguments import Call
from npujit.dispatch.function import Function
from npujit.dispatch.tracing import Tracing
from npujit.lowering.ir.graph import Graph
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import ShapeError
from npujit.runtime.base.sizes.guards import Cause, Guard
from npujit.runtime.base.sizes.polynomials import Symbol
from npujit.runtime.base.sizes.size import of
from npujit.saved.domains import SMALLEST_SYMBOL, Axes, Domain, symbols_of

MOST_TRACES = 256  # Five names take 243, since each may be 0, 1 or more.
_MOST_VALUES_FIXED = 12  # One line may test for this many values, as `n in (8, 16, 32)` does.
_LARGEST_TRIED = 2**26
# Every small size is tried, and then ever larger steps are taken.
_TRIED = (*range(64), *(round(64 * 1.25**step) for step in range(50)))


class Leaf(NamedTuple):
    """What tracing gave for the sizes of one domain."""

    domain: Domain
    causes: dict[Guard, Cause]
    graph: Graph
    results: tree.TreeDef


class _Failure(NamedTuple):
    domain: Domain
    error: Exception


def explore(function: Function, call: Call, axes: Axes) -> list[Leaf]:
    """Returns the leaves at which the function works, with those that have most symbols first."""
    symbols = symbols_of(axes)
    named = (zip(names, x.shape, strict=True) for names, x in zip(axes, call.types, strict=True))
    given = {name: size for pairs in named for name, size in pairs}
    first = _trace(function, call, axes, tuple(given[symbol.name] for symbol in symbols))
    if isinstance(first, _Failure):
        raise first.error

    found: list[Leaf | _Failure] = [first]
    conditions = [[*first.domain.conditions(symbols)]]
    for known, own in zip(found, conditions, strict=False):  # The lists grow as they are read.
        for example in _neighbours(known.domain):
            if any(sizes.all_hold(each, example) for each in (own, *conditions)):
                continue
            if len(found) == MOST_TRACES:
                break
            found.append(_trace(function, call, axes, example))
            conditions.append([*found[-1].domain.conditions(symbols)])
            _refuse_endless(function.name, [each for each in found if isinstance(each, Leaf)])
    for symbol in symbols:
        _refuse_fixed(function.name, symbol, found)
    leaves = [each for each in found if isinstance(each, Leaf)]
    return sorted(leaves, key=lambda leaf: sum(n < SMALLEST_SYMBOL for n in leaf.domain.example))


def _trace(function: Function, call: Call, axes: Axes, example: tuple[int, ...]) -> Leaf | _Failure:
    extents = {
        symbol.name: size if size < SMALLEST_SYMBOL else of(symbol.polynomial)
        for symbol, size in zip(symbols_of(axes), example, strict=True)
    }

    def named(type: TensorType, names: Sequence[str | None]) -> TensorType:
        pairs = zip(names, type.shape, strict=True)
        return type._replace(shape=tuple(extents[name] if name else size for name, size in pairs))

    signatures = tuple(
        each._replace(type=named(each.type, names))
        for each, names in zip(call.signatures, axes, strict=True)
    )
    tracing = Tracing(function.name, function.python, is_users=True)
    try:
        traced = tracing.trace(call.with_signatures(signatures, example))
    except Exception as error:  # The function has no result there, as for the maximum of nothing.
        return _Failure(Domain(example, tuple(tracing.guards.recorded)), error)
    causes = dict(traced.conditions.guards)
    return Leaf(Domain(example, tuple(causes)), causes, traced.graph, traced.result_structure)


def _neighbours(domain: Domain) -> Iterator[tuple[int, ...]]:
    """Yields the example with one size changed, also to where a guard or an equality may turn."""
    example = domain.example
    turns = {abs(guard.polynomial.constant) for guard in domain.guards} | {*example}
    near = {turn + step for turn in turns for step in (-1, 0, 1) if 0 < turn <= _LARGEST_TRIED}
    for size in sorted({*_TRIED, *near}):
        for position in range(len(example)):
            yield (*example[:position], size, *example[position + 1 :])


def _refuse_endless(name: str, leaves: Sequence[Leaf]) -> None:
    """Refuses a line that makes a graph of its own for each size, as `len(x)` does."""
    fixed = collections.defaultdict(set)
    for leaf in leaves:
        for guard, cause in leaf.causes.items():
            if guard.fixes_a_size:
                fixed[cause].add(guard)
    for leaf in leaves:
        for guard, cause in leaf.causes.items():
            if guard.fixes_a_size and len(fixed[cause]) > _MOST_VALUES_FIXED:
                raise _fixed(name, guard, cause)


def _refuse_fixed(name: str, symbol: Symbol, found: Sequence[Leaf | _Failure]) -> None:
    """Refuses a name that the function takes at only a few sizes."""
    varied = [each for each in found if each.domain.example[symbol.position] >= SMALLEST_SYMBOL]
    fixing = []
    for leaf in (each for each in varied if isinstance(each, Leaf)):
        own = [g for g in leaf.causes if g.fixes_a_size and symbol in g.polynomial.symbols()]
        if not own:
            return
        fixing.append((own[0], leaf.causes[own[0]]))
    if fixing:
        raise _fixed(name, *fixing[0])
    cause = next((each.error for each in varied if isinstance(each, _Failure)), None)
    raise ShapeError(
        f"{name} cannot be exported with a size {symbol} that varies, since it fails wherever "
        f"{symbol} is 2 or more: {cause}"
    ) from cause


def _fixed(name: str, guard: Guard, cause: Cause) -> ShapeError:
    error = ShapeError(
        f"{name} cannot be exported with these dynamic_shapes, since a line of it needs {guard}. "
        "Write x.shape[0] for len(x), lax.scan for a Python loop, and npujit.numpy's arrays and "
        "functions for those of NumPy and math. Or leave that axis static, with _."
    )
    error.source = cause.users_line or cause.line
    return error
