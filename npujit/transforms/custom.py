"""Implements custom_vjp and custom_jvp.

A function and the user's rule come in, and a function that differentiates by that rule goes out.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import compress
from typing import Any

from npujit import tree
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph
from npujit.runtime.base.errors import (
    ArgumentError,
    ArgumentTypeError,
    ShapeError,
    UnsupportedError,
)
from npujit.tracing.bind import bind, bind_many
from npujit.tracing.tensor import Operand, Tensor
from npujit.tracing.trace_context import active_trace
from npujit.transforms import side_effects
from npujit.transforms.dependence import Flow, of_outputs
from npujit.transforms.derivatives import Space
from npujit.transforms.functions import (
    Flat,
    at_users_line,
    describe,
    flatten,
    is_none,
    name_of,
    require_callable,
    trace_tree,
    with_weakness,
)
from npujit.transforms.graphs import current_trace, custom_gradient, trace
from npujit.transforms.primitives import cast, zeros
from npujit.transforms.reverse import apply_transposed

_CLOSED_OVER = (
    "A function with a custom derivative is differentiated with respect to a value that it closes "
    "over, which its rule does not cover. Pass that value as an argument."
)
_NOT_LINEAR = (
    "A custom_jvp's rule must be linear in its tangents, and this one applies {op} to them. To "
    "change a gradient in other ways, such as by clipping it, use custom_vjp."
)
# `export` sets it to a list. That gets an item whenever a rule is left out of the graph.
dropped_rules: ContextVar[list[bool] | None] = ContextVar("npujit_dropped_rules", default=None)


def note_dropped_rule() -> None:
    if (dropped := dropped_rules.get()) is not None:
        dropped.append(True)


def without_derivative(
    results: Sequence[Tensor], sources: Sequence[Operand], refusal: str
) -> Sequence[Tensor]:
    """Returns `results`. Differentiating them with respect to `sources` raises `refusal`."""
    note_dropped_rule()
    if not current_trace().derivatives:
        return results
    return bind_many(
        custom_gradient,
        *results,
        *sources,
        results=len(results),
        arguments=0,
        closed_over=len(sources),
        backward=trace(lambda *_: [], [x.type for x in results]).graph,
        refusal=refusal,
    )


def with_transpose(linear: Callable[..., Any], transpose: Callable[..., Any], x: Any) -> Any:
    """Returns `linear(x)`, which has the types of `x`, for use in a backward rule.

    Forward mode transposes that rule, and then uses `transpose` and not the ops of `linear`.
    """
    leaves, structure = tree.flatten(x)
    results = tree.leaves(linear(structure.unflatten(bind(ops.stop_gradient, y) for y in leaves)))
    backward, residuals = trace(
        lambda *cotangents: tree.leaves(transpose(structure.unflatten(cotangents))),
        [y.type for y in results],
    )
    marked = bind_many(
        custom_gradient,
        *(*results, *leaves, *residuals),
        results=len(results),
        arguments=len(leaves),
        closed_over=0,
        backward=backward,
        refusal=_CLOSED_OVER,
    )
    return structure.unflatten(marked)


class _Custom:
    """The arguments at `nondiff_argnums` may be any Python objects. A rule gets them first."""

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        require_callable(type(self).__name__, fun)
        functools.update_wrapper(self, fun, updated=())
        self.fun, self.nondiff_argnums = fun, sorted(nondiff_argnums)
        self._rule: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    @at_users_line()
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        current = active_trace.get()
        if current is None or not current.derivatives:
            note_dropped_rule()
            return self.fun(*args, **kwargs)
        if self._rule is None:
            method = type(self).__name__.replace("custom_", "def")
            raise ArgumentError(f"{name_of(self.fun)} has no rule yet. Give it one with {method}.")
        return self._record(*self._rule, self._by_position(args, kwargs))

    def _by_position(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        if not kwargs and not inspect.isfunction(inspect.unwrap(self.fun)):
            return args
        bound = inspect.signature(self.fun).bind(*args, **kwargs)
        bound.apply_defaults()
        if names := sorted(bound.kwargs.keys() & kwargs.keys()):
            raise ArgumentTypeError(
                f"The rule of {name_of(self.fun)} cannot be given keyword-only arguments, such as "
                f"{names[0]}. Make them positional."
            )
        return bound.args

    def _parted(self, args: Sequence[Any]) -> tuple[dict[int, Any], tuple[Any, ...]]:
        static = {place: args[place] for place in self.nondiff_argnums}
        return static, tuple(x for place, x in enumerate(args) if place not in static)

    def _record(self, fwd: Callable[..., Any], bwd: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Traces both halves now, while all that they close over is alive.

        They serve the first derivative, so they are traced for one fewer. That also ends the
        recursion when `fwd` calls this function.
        """
        static, varied = self._parted(args)
        arguments = flatten(varied, "Arguments outside of nondiff_argnums")
        traced: list[tuple[Flat, Graph]] = []

        def forward(*varied: Any) -> list[Tensor]:
            rest = iter(varied)
            pair = fwd(*(static[n] if n in static else next(rest) for n in range(len(args))))
            result, saved = _pair(fwd, pair, "residuals")
            results = flatten(result, f"The result of {name_of(fwd)}()")

            def backward(*cotangents: Tensor) -> list[Tensor]:
                given = bwd(*static.values(), saved, results.structure.unflatten(cotangents))
                is_users = not getattr(bwd, "__module__", "").startswith("npujit.")
                if is_users and current_trace().effects:
                    raise UnsupportedError(
                        f"The backward rule {name_of(bwd)}() cannot hold debug.print or "
                        "debug.callback. Look at the gradient that it leads to."
                    )
                return _cotangents(name_of(bwd), given, arguments)

            graph, residuals = trace(backward, [x.type for x in results.leaves])
            traced.append((results, graph))
            return [*results.leaves, *residuals]

        leaves, signatures, structure = arguments
        both = trace_tree(forward, signatures, structure, name_of(fwd), leaves, derivatives=-1)
        ((results, graph),) = traced
        where = f"under a derivative, {name_of(self.fun)}(), which has its own rule,"
        side_effects.refuse(both.side_effects, where, allows_callbacks=True)
        if both.side_effects:
            both.side_effects.apply(leaves)
        outputs, count = both.replay(*leaves), len(results.leaves)
        sources = set().union(*of_outputs(both.graph, Flow.DERIVATIVES)[:count])
        closed = [x for place, x in enumerate(both.captured, len(leaves)) if place in sources]
        marked = bind_many(
            custom_gradient,
            *(*outputs[:count], *leaves, *closed, *outputs[count:]),
            results=count,
            arguments=len(leaves),
            closed_over=len(closed),
            backward=graph,
            refusal=_CLOSED_OVER,
        )
        return results.structure.unflatten(with_weakness(marked, results.signatures))


class custom_vjp(_Custom):
    """Makes derivatives of `fun` use the rule that `defvjp` gives."""

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` returns `(result, residuals)`.

        `bwd(residuals, cotangent)` returns a tuple: each argument's cotangent, or None for zero.
        """
        require_callable("defvjp", fwd, bwd)
        self._rule = fwd, bwd


class custom_jvp(_Custom):
    """Makes derivatives of `fun` use the rule that `defjvp` gives."""

    def defjvp(self, jvp: Callable[..., Any]) -> Callable[..., Any]:
        """`jvp(primals, tangents)` returns `(result, tangent)`, and is linear in the tangents."""
        require_callable("defjvp", jvp)

        def fwd(*args: Any) -> tuple[Any, Any]:
            return self(*args), self._parted(args)[1]

        def bwd(*given: Any) -> Any:
            *static, primals, cotangent = given
            inputs, outputs = flatten(primals, "Arguments"), flatten(cotangent, "Cotangents")
            domain, image = (Space(x.structure, (*x.signatures,)) for x in (inputs, outputs))

            def linear(*tangents: Tensor) -> list[Tensor]:
                _, tangent = _pair(jvp, jvp(*static, primals, domain.build(tangents)), "tangent")
                return image.read(tangent, f"The tangent of {name_of(jvp)}()")

            types = [x.type for x in compress(inputs.leaves, domain.floats)]
            cotangents = [*compress(outputs.leaves, image.floats)]
            return domain.build(apply_transposed(linear, types, cotangents, refusal=_NOT_LINEAR))

        fwd.__name__ = name_of(self.fun)
        self._rule = fwd, bwd
        return jvp


def _pair(rule: Callable[..., Any], returned: Any, second: str) -> Sequence[Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ArgumentTypeError(f"{name_of(rule)}() must return a pair (result, {second}).")
    return returned


def _cotangents(name: str, given: Any, arguments: Flat) -> list[Tensor]:
    """Returns one cotangent for each leaf of the arguments, from what `bwd` returned."""
    wanted = describe(arguments.structure, arguments.signatures)
    problem = f"{name}() must return a tuple with a cotangent or None for each of {wanted}"
    entries, structure = tree.flatten((*given,) if type(given) is list else given, is_none)
    try:
        parts = structure.flatten_up_to(arguments.structure.unflatten(arguments.leaves))
    except ArgumentError:
        raise ArgumentTypeError(f"{problem}, and returned {structure}.") from None
    cotangents = []
    for entry, part in zip(entries, parts, strict=True):
        if entry is None:
            cotangents += [zeros(x.type) for x in tree.leaves(part)]
            continue
        (cotangent,) = flatten(entry, f"The result of {name}()").leaves
        if not isinstance(part, Tensor):
            raise ArgumentTypeError(f"{problem}, and returned {structure}.")
        if cotangent.shape != part.shape:
            raise ShapeError(f"{problem}, and returned {cotangent.type} for {part.type}.")
        cotangents.append(cast(cotangent, part.dtype))
    return cotangents
