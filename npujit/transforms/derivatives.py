"""Implements grad, value_and_grad, vjp and jvp.

A user's function on pytrees comes in. It is traced, and `forward` or `reverse` transforms its
graph.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npujit import tree
from npujit.lowering.ir.graph import Graph
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError
from npujit.tracing.tensor import Signature, Tensor
from npujit.transforms import forward, named_axes, reverse
from npujit.transforms.functions import (
    Flat,
    TracedFunction,
    at_users_line,
    describe,
    flatten,
    name_of,
    require_callable,
    trace_tree,
    with_weakness,
)
from npujit.transforms.graphs import replay
from npujit.transforms.linearity import require_linear
from npujit.transforms.primitives import cast, full, zeros
from npujit.transforms.staging import staged
from npujit.transforms.variation import Axes

Argnums: TypeAlias = int | Sequence[int]
_NOT_LINEAR = "linear_transpose needs a linear function, and this one applies {op}. Use vjp."


class Space(NamedTuple):
    """The types of a pytree. Only its floats have derivatives; the others' are given as zeros."""

    structure: tree.TreeDef
    signatures: tuple[Signature, ...]
    # In a `shard_map`, a derivative is each rank's own along the axes that its leaf is.
    axes: tuple[Axes, ...] = ()

    @property
    def floats(self) -> list[bool]:
        return [dtypes.is_inexact(type.dtype) for type, _ in self.signatures]

    def __str__(self) -> str:
        return describe(self.structure, self.signatures)

    def build(self, derivatives: Sequence[Tensor]) -> Any:
        given, pairs = iter(derivatives), zip(self.signatures, self.floats, strict=True)
        leaves = [next(given) if is_float else zeros(s.type) for s, is_float in pairs]
        if self.axes:
            leaves = [*map(named_axes.varying_along, leaves, self.axes)]
        return self.structure.unflatten(with_weakness(leaves, self.signatures))

    def read(self, values: Any, what: str) -> list[Tensor]:
        """Returns the derivatives in a user's pytree. Python numbers take their leaf's dtype."""
        leaves, signatures, structure = flatten(values, what)
        found = f"{what} must match {self}, and got {describe(structure, signatures)}."
        if not structure.matches(self.structure):
            raise ArgumentTypeError(found)
        rows = [*compress(zip(leaves, signatures, self.signatures, strict=True), self.floats)]
        if any(x.shape != wanted.type.shape for x, _, wanted in rows):
            raise ShapeError(found)
        if any(x.dtype != w.type.dtype and not (s.is_weak or w.is_weak) for x, s, w in rows):
            raise DTypeError(f"{found} Convert with astype.")
        return [cast(x, wanted.type.dtype) for x, _, wanted in rows]


class _Problem(NamedTuple):
    """A traced function, and which of its inputs and outputs have derivatives."""

    traced: TracedFunction
    inputs: list[Tensor]
    domain: Space
    image: Space

    @property
    def varied(self) -> list[bool]:
        return self.domain.floats + [False] * len(self.traced.captured)

    @property
    def useful(self) -> list[bool]:
        floats = self.image.floats
        return floats + [False] * (len(self.traced.signatures) - len(floats))

    def result(self, outputs: Sequence[Tensor]) -> Any:
        return self.traced.structure.unflatten(with_weakness(outputs, self.traced.signatures))


def _problem(fun: Callable[..., Any], primals: Flat, has_aux: bool) -> _Problem:
    leaves, signatures, structure = primals
    traced = trace_tree(fun, signatures, structure, known_values=leaves, derivatives=1)
    graph = named_axes.for_gradient(traced.graph, [*leaves, *traced.captured])
    traced = traced._replace(graph=graph)
    main = traced.structure
    if has_aux:
        if not traced.is_pair():
            raise ArgumentTypeError(
                f"With has_aux=True, {name_of(fun)}() must return a pair (result, aux), and it "
                f"returned {traced.describe()}."
            )
        main = main.children[0]
    input_axes, output_axes = named_axes.axes_of_ends(graph, [*leaves, *traced.captured])
    domain = Space(structure, tuple(signatures), tuple(input_axes[: len(leaves)]))
    count = main.num_leaves
    outputs = Space(main, tuple(traced.signatures[:count]), tuple(output_axes[:count]))
    inputs = [x.__copy__() for x in (*leaves, *traced.captured)]
    if traced.side_effects:
        traced.side_effects.apply(leaves)
    return _Problem(traced, inputs, domain, outputs)


@tree.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Pullback:
    """Maps a cotangent of the result to a tuple of the arguments' cotangents. It is a pytree."""

    residuals: list[Tensor]
    backward: Graph = dataclasses.field(metadata={"static": True})
    domain: Space = dataclasses.field(metadata={"static": True})
    image: Space = dataclasses.field(metadata={"static": True})

    def __call__(self, cotangent: Any) -> Any:
        return staged("vjp", Pullback._apply, self, cotangent)

    def __repr__(self) -> str:
        return f"<pullback from {self.image} to {self.domain}>"

    def _apply(self, cotangent: Any) -> Any:
        given = self.image.read(cotangent, "The cotangent")
        residuals = flatten(self.residuals, "Residuals").leaves
        return self.domain.build(replay(self.backward, [*given, *residuals]))


def _pulled_back(problem: _Problem) -> tuple[Any, Pullback]:
    split = reverse.split(problem.traced.graph, problem.varied, problem.useful)
    outputs, count = replay(split.forward, problem.inputs), len(problem.useful)
    pullback = Pullback(outputs[count:], split.backward, problem.domain, problem.image)
    return problem.result(outputs[:count]), pullback


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """Returns `(fun(*primals), pullback)`, or with `has_aux`, `(result, pullback, aux)`."""
    require_callable("vjp", fun)

    def run(*primals: Any) -> tuple[Any, ...]:
        problem = _problem(fun, flatten(primals, "Differentiated arguments"), has_aux)
        result, pullback = _pulled_back(problem)
        return (result[0], pullback, result[1]) if has_aux else (result, pullback)

    return staged("vjp", run, *primals)


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """Returns `(fun(*primals), its derivative along tangents)`, and then `aux` if `has_aux`."""
    require_callable("jvp", fun)

    def run(primals: Any, tangents: Any) -> tuple[Any, ...]:
        if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
            raise ArgumentTypeError(
                "jvp takes primals and tangents as tuples, with one entry for each argument: "
                "jvp(f, (x,), (v,))."
            )
        # `fun` may assign to a primal that is also a tangent.
        tangents = tree.map(lambda x: x.__copy__() if isinstance(x, Tensor) else x, tangents)
        problem = _problem(fun, flatten((*primals,), "Differentiated arguments"), has_aux)
        varied, useful = problem.varied, problem.useful
        given = problem.domain.read((*tangents,), "The tangents")
        pushed = forward.push_forward(problem.traced.graph, varied, useful)
        both = replay(pushed, forward.interleave(problem.inputs, given, varied))
        outputs, derivatives = forward.separate(both, useful)
        result, derivative = problem.result(outputs), problem.image.build(derivatives)
        return (result[0], derivative, result[1]) if has_aux else (result, derivative)

    return staged("jvp", run, primals, tangents)


def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """Returns `(fun(*primals), linear)`, where `linear(*tangents)` is the derivative along them.

    `fun` is traced once. Its graph is run again for each call of `linear`.
    """
    require_callable("linearize", fun)

    def run(*primals: Any) -> tuple[Any, ...]:
        problem = _problem(fun, flatten(primals, "Differentiated arguments"), has_aux)
        pushed = forward.push_forward(problem.traced.graph, problem.varied, problem.useful)
        flags = tuple(problem.varied), tuple(problem.useful)
        linear = Pushforward(problem.inputs, pushed, flags, problem.domain, problem.image)
        result = problem.result(replay(problem.traced.graph, problem.inputs))
        return (result[0], linear, result[1]) if has_aux else (result, linear)

    return staged("linearize", run, *primals)


@tree.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Pushforward:
    """Maps tangents of the arguments to the result's. It is a pytree."""

    inputs: list[Tensor]
    graph: Graph = dataclasses.field(metadata={"static": True})
    # Which of the inputs and which of the outputs have derivatives.
    flags: tuple[Sequence[bool], Sequence[bool]] = dataclasses.field(metadata={"static": True})
    domain: Space = dataclasses.field(metadata={"static": True})
    image: Space = dataclasses.field(metadata={"static": True})

    def __call__(self, *tangents: Any) -> Any:
        return staged("linearize", Pushforward._apply, self, tangents)

    def _apply(self, tangents: Any) -> Any:
        (varied, useful), inputs = self.flags, flatten(self.inputs, "Inputs").leaves
        given = self.domain.read(tangents, "The tangents")
        both = replay(self.graph, forward.interleave(inputs, given, varied))
        return self.image.build(forward.separate(both, useful)[1])


def linear_transpose(fun: Callable[..., Any], *primals: Any) -> Callable[[Any], Any]:
    """Returns the transpose of a linear function. Only the types of `primals` are used."""
    require_callable("linear_transpose", fun)

    def at_origin(x: Any) -> Any:
        is_typed = hasattr(x, "shape") and hasattr(x, "dtype")
        return np.zeros(x.shape, x.dtype) if is_typed else type(x)(0)

    def run(*origin: Any) -> Pullback:
        problem = _problem(fun, flatten(origin, "Transposed arguments"), has_aux=False)
        require_linear(problem.traced.graph, problem.varied, _NOT_LINEAR)
        return _pulled_back(problem)[1]

    transposed: Pullback = staged("linear_transpose", run, *tree.map(at_origin, primals))
    return transposed


@at_users_line()
def with_respect_to(
    transform: str,
    fun: Callable[..., Any],
    argnums: Argnums,
    allow_int: bool,
    differentiate: Callable[[Callable[[Any], Any], Any], Any],
) -> Callable[..., Any]:
    """Wraps `differentiate(f, x)`: `x` is what `argnums` picks, and `f` is `fun` of only that."""
    require_callable(transform, fun)
    is_single = not isinstance(argnums, Sequence)
    try:
        listed = argnums if isinstance(argnums, Sequence) else [argnums]
        numbers = [operator.index(number) for number in listed]
    except TypeError:
        raise ArgumentTypeError(f"argnums is an int or a tuple of ints, not {argnums!r}.") from None

    @functools.wraps(fun, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        places = [n % len(args) for n in numbers if -len(args) <= n < len(args)]

        def partial(chosen: Any) -> Any:
            given = dict(zip(places, [chosen] if is_single else chosen, strict=True))
            return fun(*(given.get(place, x) for place, x in enumerate(args)), **kwargs)

        def run(*chosen: Any) -> Any:
            if len(set(places)) < len(numbers):
                raise (ArgumentTypeError if len(places) < len(numbers) else ArgumentError)(
                    f"{transform}: argnums={argnums} must name distinct positional arguments, and "
                    f"{name_of(fun)}() was called with {len(args)}."
                )
            if not allow_int:
                _require_floats(transform, places, chosen)
            return differentiate(partial, chosen[0] if is_single else chosen)

        partial.__name__ = name_of(fun)
        return staged(transform, run, *(args[place] for place in places))

    return wrapped


def _require_floats(transform: str, places: Sequence[int], arguments: Sequence[Any]) -> None:
    for place, argument in zip(places, arguments, strict=True):
        for type, _ in flatten(argument, "Differentiated arguments").signatures:
            if not dtypes.is_inexact(type.dtype):
                raise DTypeError(
                    f"{transform} needs floating-point inputs, and argument {place} holds {type}. "
                    "Write 2.0 for 2, convert it with astype, or leave it out of argnums."
                )


def require_kinds(transform: str, holomorphic: bool, x: Any, y: Any, *, real: Any) -> None:
    """One derivative says all about complex numbers only if the function is analytic in them.

    `real` is the side, `x` or `y`, that must otherwise be real.
    """
    is_complex = [
        dtypes.is_complex(leaf.dtype)
        for leaf in flatten((x, y) if holomorphic else real, transform).leaves
    ]
    if holomorphic and not all(is_complex):
        raise DTypeError(f"{transform} with holomorphic=True needs complex inputs and results.")
    if not holomorphic and any(is_complex):
        raise DTypeError(
            f"{transform} needs real {'results' if real is y else 'inputs'}. If the function is "
            "analytic, pass holomorphic=True. Otherwise use vjp or jvp."
        )


def _value_and_grad(
    has_aux: bool, holomorphic: bool, fun: Callable[[Any], Any], x: Any
) -> tuple[Any, Any]:
    value, pullback, *aux = vjp(fun, x, has_aux=has_aux)
    returned = f"{name_of(fun)}() returned {pullback.image}"
    if not isinstance(value, Tensor):
        raise ArgumentTypeError(
            f"grad needs a scalar result, and {returned}. For (loss, aux), pass has_aux=True."
        )
    if value.shape:
        raise ArgumentTypeError(
            f"grad needs a scalar result, and {returned}, of shape {value.shape}. Reduce it with "
            "sum or mean, or use jacrev, vjp or vmap(grad(...))."
        )
    if not dtypes.is_inexact(value.dtype):
        raise DTypeError(f"grad needs a floating-point result, and {returned}.")
    require_kinds("grad", holomorphic, x, value, real=value)
    (gradient,) = pullback(full(value.type, 1))
    return (value, *aux) if has_aux else value, gradient


def value_and_grad(
    fun: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """Makes a function that returns `(fun's result, gradient)`.

    With `has_aux` the result is a pair.
    """
    differentiate = functools.partial(_value_and_grad, has_aux, holomorphic)
    return with_respect_to("value_and_grad", fun, argnums, allow_int, differentiate)


def grad(
    fun: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """Makes the gradient of a scalar function. With `has_aux` that returns `(gradient, aux)`."""

    def differentiate(fun: Callable[[Any], Any], x: Any) -> Any:
        value, gradient = _value_and_grad(has_aux, holomorphic, fun, x)
        return (gradient, value[1]) if has_aux else gradient

    return with_respect_to("grad", fun, argnums, allow_int, differentiate)
