"""JAX's initialisers. Each makes a function from a key, a shape and a dtype to an array.

They give JAX's numbers under either semantics.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from npujit import numpy as xp
from npujit.random import derived, jax_methods
from npujit.runtime.base.dtypes import Shape
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.arguments import choice, integers, normalise_shape
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor

__all__ = [
    "Initializer", "constant", "delta_orthogonal", "glorot_normal", "glorot_uniform", "he_normal",
    "he_uniform", "kaiming_normal", "kaiming_uniform", "lecun_normal", "lecun_uniform", "normal",
    "ones", "orthogonal", "truncated_normal", "uniform", "variance_scaling", "xavier_normal",
    "xavier_uniform", "zeros",
]  # fmt: skip

Initializer: TypeAlias = Callable[..., Tensor]

_TRUNCATED_DEVIATION = 0.8796256610342398  # of a standard normal that is cut off at -2 and 2
_FANS: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda inputs, _: inputs,
    "fan_out": lambda _, outputs: outputs,
    "fan_avg": lambda inputs, outputs: (inputs + outputs) / 2,
    "fan_geo_avg": lambda inputs, outputs: (inputs * outputs) ** 0.5,
}


def _initializer(draw: Callable[[Any, Shape, Any], Tensor], default: Any) -> Initializer:
    def init(key: Any, shape: Any, dtype: Any = default, out_sharding: None = None) -> Tensor:
        choice("An initializer", "out_sharding", out_sharding, [None])
        dtype = jax_methods.default_dtype("init", None, "f") if dtype is None else dtype
        dtype = xp.result_type(dtype)
        return draw(key, normalise_shape("An initializer", shape), in_force().narrowed(dtype))

    return init


def constant(value: Any, dtype: Any = None) -> Initializer:
    return _initializer(lambda _, shape, dtype: xp.full(shape, value, dtype), dtype)


def zeros(key: Any, shape: Any, dtype: Any = None) -> Tensor:
    return constant(0)(key, shape, dtype)


def ones(key: Any, shape: Any, dtype: Any = None) -> Tensor:
    return constant(1)(key, shape, dtype)


def _scaled(x: Tensor, scale: Any) -> Tensor:
    return x * xp.asarray(scale, x.dtype)


def uniform(scale: Any = 0.01, dtype: Any = None) -> Initializer:
    return _initializer(lambda *draw: _scaled(jax_methods.uniform(*draw), scale), dtype)


def normal(stddev: Any = 0.01, dtype: Any = None) -> Initializer:
    return _initializer(lambda *draw: _scaled(jax_methods.normal(*draw), stddev), dtype)


def truncated_normal(
    stddev: Any = 0.01, dtype: Any = None, lower: Any = -2.0, upper: Any = 2.0
) -> Initializer:
    """`stddev` and the bounds are those of the normal before it is cut off."""

    def draw(key: Any, shape: Shape, dtype: Any) -> Tensor:
        return _scaled(jax_methods.truncated_normal(key, lower, upper, shape, dtype), stddev)

    return _initializer(draw, dtype)


def variance_scaling(
    scale: Any,
    mode: str,
    distribution: str,
    in_axis: Any = -2,
    out_axis: Any = -1,
    batch_axis: Any = (),
    dtype: Any = None,
) -> Initializer:
    """The variance is `scale` over the fan that `mode` names. Other axes count towards each fan."""
    op = "variance_scaling"
    choice(op, "mode", mode, _FANS)
    choice(op, "distribution", distribution, ["truncated_normal", "normal", "uniform"])

    def draw(key: Any, shape: Shape, dtype: Any) -> Tensor:
        if in_axis == -2 and len(shape) < 2:
            raise ShapeError(f"{op} finds no fans in shape {shape}. Give in_axis and out_axis.")
        inputs, outputs, batch = (
            math.prod(shape[axis] for axis in integers(op, "each axis", axes))
            for axes in (in_axis, out_axis, batch_axis)
        )
        if 0 in shape:
            return xp.zeros(shape, dtype)
        field = math.prod(shape) / (inputs * outputs * batch)
        deviation = (scale / _FANS[mode](inputs * field, outputs * field)) ** 0.5
        if distribution == "uniform":
            return _scaled(jax_methods.uniform(key, shape, dtype, -1), 3**0.5 * deviation)
        if distribution == "normal":
            return normal(deviation)(key, shape, dtype)
        return truncated_normal(deviation / _TRUNCATED_DEVIATION)(key, shape, dtype)

    return _initializer(draw, dtype)


glorot_uniform = xavier_uniform = functools.partial(variance_scaling, 1, "fan_avg", "uniform")
glorot_normal = xavier_normal = functools.partial(
    variance_scaling, 1, "fan_avg", "truncated_normal"
)
he_uniform = kaiming_uniform = functools.partial(variance_scaling, 2, "fan_in", "uniform")
he_normal = kaiming_normal = functools.partial(variance_scaling, 2, "fan_in", "truncated_normal")
lecun_uniform = functools.partial(variance_scaling, 1, "fan_in", "uniform")
lecun_normal = functools.partial(variance_scaling, 1, "fan_in", "truncated_normal")


def orthogonal(scale: Any = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    def draw(key: Any, shape: Shape, dtype: Any) -> Tensor:
        if len(shape) < 2:
            raise ShapeError(f"orthogonal needs two axes or more, not shape {shape}.")
        rows = [*shape]
        columns = rows.pop(column_axis)
        matrix = derived.orthogonal(key, math.prod(rows), (), dtype, columns)
        return _scaled(xp.moveaxis(matrix.reshape(*rows, columns), -1, column_axis), scale)

    return _initializer(draw, dtype)


def delta_orthogonal(scale: Any = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """Makes a convolution's filters, which are orthogonal at the central tap and 0 elsewhere."""

    def draw(key: Any, shape: Shape, dtype: Any) -> Tensor:
        if len(shape) < 3 or shape[-1] < shape[-2]:
            raise ShapeError(
                f"delta_orthogonal needs the shape (*taps, inputs, outputs), with no more inputs "
                f"than outputs, not {shape}."
            )
        centre = tuple((taps - 1) // 2 for taps in shape[:-2])
        matrix = orthogonal(scale, column_axis)(key, shape[-2:], dtype)
        filters: Tensor = xp.zeros(shape, dtype).at[centre].set(matrix)
        return filters

    return _initializer(draw, dtype)
