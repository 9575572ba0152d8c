"""Differentiates a solution by the equation that it solves, and not through the solver's steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from npujit import numpy as xp
from npujit import tree
from npujit.lax.elementwise import stop_gradient
from npujit.runtime.base.errors import ArgumentError
from npujit.transforms.checkpointing import closure_convert
from npujit.transforms.custom import custom_jvp, custom_vjp, with_transpose
from npujit.transforms.derivatives import jvp, linear_transpose, vjp
from npujit.transforms.graphs import current_trace

__all__ = ["custom_linear_solve", "custom_root"]

_Function = Callable[..., Any]


def custom_linear_solve(
    matvec: _Function,
    b: Any,
    solve: _Function,
    transpose_solve: _Function | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """Returns `solve(matvec, b)`, which is the `x` for which `matvec(x) == b`.

    A derivative takes one more solve, with `transpose_solve` and the transpose of `matvec`.
    """
    b = tree.map(xp.asarray, b)
    transpose_solve = transpose_solve or (solve if symmetric else None)
    apply, captured = closure_convert(matvec, b)

    def solution(returned: Any) -> Any:
        return returned[0] if has_aux else returned

    @custom_vjp
    def solved(b: Any, values: Any) -> Any:
        return stop_gradient(solve(lambda x: apply(x, *values), b))

    def forward(b: Any, values: Any) -> Any:
        returned = solved(b, values)
        return returned, (solution(returned), values)

    def backward(saved: Any, cotangent: Any) -> Any:
        if transpose_solve is None:
            raise ArgumentError(
                "custom_linear_solve needs transpose_solve, or symmetric=True, for a derivative."
            )
        x, values = saved

        def product(y: Any) -> Any:
            return apply(y, *values)

        def transposed(y: Any) -> Any:
            return product(y) if symmetric else linear_transpose(product, y)(y)[0]

        def adjoint_of(y: Any) -> Any:
            solvers = transpose_solve, solve
            return solution(custom_linear_solve(transposed, y, *solvers, symmetric, has_aux))

        if current_trace().derivatives:
            adjoint = adjoint_of(solution(cotangent))
        else:
            adjoint = with_transpose(
                adjoint_of, lambda y: solution(solve(product, y)), solution(cotangent)
            )
        pullback = vjp(lambda values: apply(x, *values), values)[1]
        return adjoint, *pullback(tree.map(xp.negative, adjoint))

    solved.defvjp(forward, backward)
    return solved(b, captured)


def custom_root(
    f: _Function,
    initial_guess: Any,
    solve: _Function,
    tangent_solve: _Function,
    has_aux: bool = False,
) -> Any:
    """Returns `solve(f, initial_guess)`, which is an `x` for which `f(x) == 0`.

    `tangent_solve(g, y)` gives the `x` for which `g(x) == y`, where `g` is linear.
    """
    apply, captured = closure_convert(f, initial_guess)

    @custom_jvp
    def root(values: Any) -> Any:
        return stop_gradient(solve(lambda x: apply(x, *values), initial_guess))

    @root.defjvp
    def rule(primals: Any, tangents: Any) -> Any:
        (values,), returned = primals, root(*primals)
        x = returned[0] if has_aux else returned

        def slope(step: Any) -> Any:
            return jvp(lambda y: apply(y, *values), (x,), (step,))[1]

        moved = jvp(lambda values: apply(x, *values), primals, tangents)[1]
        step = tree.map(xp.negative, tangent_solve(slope, moved))
        return returned, (step, tree.map(xp.zeros_like, returned[1])) if has_aux else step

    return root(captured)
