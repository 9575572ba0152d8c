"""`jax.experimental.ode`. A derivative and times come in, and the states at those times go out.

Dormand and Prince's method takes steps that end on each time. The gradient solves the adjoint
equation backwards.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from npujit import lax, tree
from npujit import numpy as xp
from npujit.jax.utilities import flatten_util
from npujit.tracing.promotion import as_float
from npujit.tracing.tensor import Tensor
from npujit.transforms import custom_vjp, vjp
from npujit.transforms.checkpointing import closure_convert
from npujit.transforms.staging import staged

__all__ = ["odeint"]

# A row gives a stage from those before it. The last stage is at the end of the step.
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


def _solve(slope: Callable[..., Any], y0: Any, times: Tensor, limits: tuple[Any, ...]) -> Any:
    rtol, atol, most_steps, longest = limits
    start, unravel = flatten_util.ravel_pytree(y0)

    def flat_slope(y: Tensor, time: Tensor) -> Tensor:
        return flatten_util.ravel_pytree(slope(unravel(y), time))[0].astype(y.dtype)

    def advance(state: Any, end: Tensor) -> tuple[Any, Any]:
        def step(state: Any) -> Any:
            y, first, time, planned, count = state
            length = xp.minimum(planned, end - time)
            slopes = [first]
            for row in _STAGES:
                new = (y + length * sum(map(xp.multiply, row, slopes))).astype(y.dtype)
                slopes.append(flat_slope(new, time + length * sum(row)))
            error = abs(length * sum(map(xp.multiply, _ERROR, slopes)))
            ratio = xp.sqrt(xp.mean((error / (atol + rtol * xp.maximum(abs(y), abs(new)))) ** 2))
            factor = xp.where(ratio == ratio, xp.clip(0.9 * ratio**-0.2, 0.2, 10), 0.2)
            reached = xp.where(length < planned, end, time + length)
            moved = tree.map(
                lambda *pair: xp.where(ratio <= 1, *pair), (new, slopes[-1], reached), state[:3]
            )
            is_cut_short = (length < planned) & (ratio <= 1)
            planned = xp.where(is_cut_short, planned, xp.minimum(length * factor, longest))
            return *moved, planned.astype(time.dtype), count + 1

        def goes_on(state: Any) -> Any:
            _, _, time, planned, count = state
            return (time < end) & (time + planned > time) & (count < most_steps)

        *state, _ = lax.while_loop(goes_on, step, (*state, 0))
        return tuple(state), unravel(xp.where(state[2] < end, math.nan, state[0]))

    first_length = xp.minimum((times[-1] - times[0]) / 100, longest)
    state = start, flat_slope(start, times[0]), times[0], first_length
    return lax.scan(advance, state, times)[1]


def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Any:
    """Solves `dy/dt = func(y, t, *args)` for increasing times. One that is not reached has NaN."""
    limits = rtol, atol, mxstep, hmax

    def run(y0: Any, times: Tensor, args: Any) -> Any:
        slope, captured = closure_convert(func, y0, times[0], *args)

        @custom_vjp
        def solve(y0: Any, times: Tensor, values: Any) -> Any:
            return _solve(lambda y, time: slope(y, time, *values), y0, times, limits)

        def forward(y0: Any, times: Tensor, values: Any) -> Any:
            ys = solve(y0, times, values)
            return ys, (ys, times, values)

        solve.defvjp(forward, lambda saved, cotangents: _adjoint(slope, saved, cotangents, limits))
        return solve(y0, times, (*args, *captured))

    def as_floats(values: Any) -> Any:
        return tree.map(lambda x: xp.asarray(as_float(x)), values)

    return staged("odeint", run, as_floats(y0), as_floats(xp.asarray(t)), args)


def _adjoint(
    slope: Callable[..., Any], saved: Any, cotangents: Any, limits: Any
) -> tuple[Any, Tensor, Any]:
    """Returns the cotangents of the first state, the times and the other values."""
    ys, times, values = saved

    def backwards(state: Any, negated_time: Tensor) -> Any:
        y, adjoint, _, _ = state
        change, pullback = vjp(
            lambda y, time, values: slope(y, time, *values), y, -negated_time, values
        )
        return tree.map(xp.negative, change), *pullback(adjoint)

    def interval(carry: Any, row: Any) -> tuple[Any, Tensor]:
        (adjoint, of_start, of_values), (y, cotangent, earlier, later) = carry, row
        changes = tree.map(lambda a, b: xp.sum(a * b).real, slope(y, later, *values), cotangent)
        of_time = sum(tree.leaves(changes), xp.zeros_like(later)).astype(later.dtype)
        state = y, tree.map(xp.add, adjoint, cotangent), of_start - of_time, of_values
        solved = _solve(backwards, state, xp.stack([-later, -earlier]), limits)
        return tree.map(lambda x: x[1], solved[1:]), of_time

    first = tree.map(lambda x: x[0], cotangents)
    start = tree.map(xp.zeros_like, (first, times[0], values))
    rows = *tree.map(lambda x: x[1:], (ys, cotangents)), times[:-1], times[1:]
    (adjoint, of_start, of_values), of_times = lax.scan(interval, start, rows, reverse=True)
    return tree.map(xp.add, adjoint, first), xp.concatenate([of_start[None], of_times]), of_values
