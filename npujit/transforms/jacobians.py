"""Implements Jacobians and Hessians.

A function comes in, and its vjp or jvp is mapped over a basis.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from npujit import tree
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.errors import DTypeError
from npujit.tracing.tensor import Tensor
from npujit.transforms.derivatives import Argnums, jvp, require_kinds, vjp, with_respect_to
from npujit.transforms.functions import Flat, flatten, name_of
from npujit.transforms.primitives import cast, positions, reshape, take
from npujit.transforms.vectorise import vmap


def _spans(values: Flat) -> list[range]:
    """Returns where each leaf lies once all are laid end to end."""
    edges = itertools.accumulate((x.size for x in values.leaves), initial=0)
    return [sizes.span(*pair) for pair in itertools.pairwise(edges)]


def _over_basis(function: Callable[[Any], Any], values: Flat, out_axes: Any) -> Any:
    """Maps `function` over the trees like `values` that have a single one in them."""
    count = sum(x.size for x in values.leaves)

    def units(x: Tensor, span: range) -> Tensor:
        shape = (count, x.size)
        is_one = positions(shape, 0) == positions(shape, 1) + span.start
        return reshape(cast(is_one, x.dtype), (count, *x.shape))

    basis = values.structure.unflatten(map(units, values.leaves, _spans(values)))
    return vmap(function, out_axes=out_axes, axis_size=count)(basis)


def jacrev(
    fun: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """Makes the Jacobian, row by row. It is a tree like the result, of trees like the arguments."""

    def differentiate(fun: Callable[[Any], Any], x: Any) -> Any:
        y, pullback, *aux = vjp(fun, x, has_aux=has_aux)
        outputs = flatten(y, "The result")
        if not all(dtypes.is_inexact(leaf.dtype) for leaf in outputs.leaves):
            raise DTypeError(
                f"jacrev needs floating-point results, and {name_of(fun)}() returned "
                f"{pullback.image}. Return the others as aux, with has_aux=True."
            )
        require_kinds("jacrev", holomorphic, x, y, real=y)
        (rows,) = _over_basis(pullback, outputs, 0)

        def block(y: Tensor, span: range) -> Any:
            return tree.map(lambda r: reshape(take(r, {0: span}), y.shape + r.shape[1:]), rows)

        jacobian = outputs.structure.unflatten(map(block, outputs.leaves, _spans(outputs)))
        return (jacobian, *aux) if has_aux else jacobian

    return with_respect_to("jacrev", fun, argnums, allow_int, differentiate)


def jacfwd(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """Makes the Jacobian, column by column. That beats `jacrev` where there are fewer inputs."""

    def differentiate(fun: Callable[[Any], Any], x: Any) -> Any:
        inputs = flatten(x, "Differentiated arguments")

        def column(tangent: Any) -> Any:
            return jvp(fun, (x,), (tangent,), has_aux)[1:]

        def blocks(columns: Tensor) -> Any:
            return inputs.structure.unflatten(
                reshape(take(columns, {columns.ndim - 1: span}), columns.shape[:-1] + leaf.shape)
                for leaf, span in zip(inputs.leaves, _spans(inputs), strict=True)
            )

        columns, *aux = _over_basis(column, inputs, (-1, None) if has_aux else -1)
        require_kinds("jacfwd", holomorphic, x, columns, real=x)
        jacobian = tree.map(blocks, columns)
        return (jacobian, *aux) if has_aux else jacobian

    return with_respect_to("jacfwd", fun, argnums, False, differentiate)


def hessian(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
