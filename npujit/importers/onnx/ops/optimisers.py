"""The rules for ONNX's optimisers. Each takes one step, for any number of tensors.

After the learning rate and the step's number come all the tensors, then all their gradients, and
then all of each kind of state. The results are in the same order, with no gradients.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from npujit import numpy as xp
from npujit.importers.onnx.ops.registry import op
from npujit.runtime.base.dtypes import FLOAT64
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.arguments import choice
from npujit.tracing.tensor import Tensor

_DOMAIN = "ai.onnx.preview.training"
_Results = tuple[Tensor, ...]


def _for_each_tensor(
    update: Callable[..., _Results], operands: Sequence[Tensor], kinds: int
) -> _Results:
    count, rest = divmod(len(operands), kinds)
    if rest:
        raise ShapeError(f"It needs {kinds} operands for each tensor, and got {len(operands)}.")
    updated = [update(*operands[number::count]) for number in range(count)]
    return tuple(
        result.astype(x.dtype)
        for of_one_kind in zip(*updated, strict=True)
        for result, x in zip(of_one_kind, operands, strict=False)
    )


@op(f"{_DOMAIN}.Adagrad")
def adagrad(
    rate: Tensor,
    step: Tensor,
    *operands: Tensor,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> _Results:
    decayed = rate / (1 + step.astype(rate.dtype) * decay_factor)

    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> _Results:
        gradient = norm_coefficient * x + gradient
        squares = squares + gradient * gradient
        return x - decayed * gradient / (xp.sqrt(squares) + epsilon), squares

    return _for_each_tensor(update, operands, kinds=3)


@op(f"{_DOMAIN}.Adam")
def adam(
    rate: Tensor,
    step: Tensor,
    *operands: Tensor,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> _Results:
    count = step.astype(FLOAT64)
    correction = xp.where(step > 0, xp.sqrt(1 - beta**count) / (1 - alpha**count), 1)
    corrected = rate * correction.astype(rate.dtype)

    def update(x: Tensor, gradient: Tensor, mean: Tensor, squares: Tensor) -> _Results:
        gradient = norm_coefficient * x + gradient
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        moved = x - corrected * mean / (xp.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * moved, mean, squares

    return _for_each_tensor(update, operands, kinds=4)


@op(f"{_DOMAIN}.Momentum")
def momentum(
    rate: Tensor,
    step: Tensor,
    *operands: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> _Results:
    choice("Momentum", "mode", mode, ["standard", "nesterov"])

    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> _Results:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + xp.where(step > 0, beta * gradient, gradient)
        direction = velocity if mode == "standard" else gradient + alpha * velocity
        return x - rate * direction, velocity

    return _for_each_tensor(update, operands, kinds=3)
