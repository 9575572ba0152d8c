"""`scipy.linalg`'s functions, with its signatures, for traced values and `jax.scipy.linalg`.

Arrays are immutable, so no `overwrite_` flag is used. As in JAX, `check_finite` is not either: what
is not finite gives NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from npujit.lowering.ir import ops
from npujit.numpy.complex_numbers import conjugated
from npujit.numpy.creation import arange, asarray
from npujit.numpy.diagonals import tril, triu
from npujit.numpy.elementwise import exp2, log2
from npujit.numpy.floats import ceil
from npujit.numpy.joining import concatenate
from npujit.numpy.linalg import factorisations, solving
from npujit.numpy.linalg.matrices import adjoint, diagonal, identity, matrices
from npujit.numpy.linalg.solving import unless_singular
from npujit.numpy.padding import pad
from npujit.numpy.selection import where
from npujit.numpy.shapes import atleast_1d, atleast_2d, broadcast_to, shape, sliding_window_view
from npujit.numpy.sorting import argsort
from npujit.numpy.taking import take_along_axis
from npujit.runtime.base.dtypes import INT32, INT64
from npujit.tracing.arguments import choice
from npujit.tracing.bind import bind, bind_many, named_op
from npujit.tracing.promotion import promoted
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor

__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cholesky", "det", "eigh", "expm", "inv", "lu",
    "lu_factor", "lu_solve", "qr", "solve", "solve_triangular", "svd", "toeplitz",
]  # fmt: skip

_TRANSPOSES = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}
_PADE = [math.comb(13, power) / math.perm(26, power) for power in range(14)]
_PADE_REACH = 5.37  # Up to this norm, the approximant is exact in float64.


def _transposed(op: str, a: Tensor, trans: Any) -> tuple[Tensor, bool]:
    """Returns the matrices that `trans` means, and whether their triangles have changed places."""
    choice(op, "trans", trans, _TRANSPOSES)
    if _TRANSPOSES[trans] == "N":
        return a, False
    return adjoint(a) if _TRANSPOSES[trans] == "C" else a.mT, True


def _substituted(a: Tensor, b: Tensor, lower: bool, unit: bool = False) -> Tensor:
    return bind(ops.triangular_solve, a, b, lower=bool(lower), unit=bool(unit))


def _solved(op_type: str, solver: Callable[..., Tensor], a: Tensor, b: Any) -> Tensor:
    """In JAX's forms of these solvers, a `b` with one axis fewer is a batch of vectors."""
    if in_force().is_jax and len(shape(b)) == a.ndim - 1 and shape(b)[-1] == a.shape[-1]:
        return solving.solved(op_type, solver, a, asarray(b)[..., None])[..., 0]
    return solving.solved(op_type, solver, a, b)


def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    def solver(a: Tensor, b: Tensor) -> Tensor:
        a, is_flipped = _transposed("solve_triangular", a, trans)
        x = _substituted(a, b, bool(lower) != is_flipped, unit_diagonal)
        return x if unit_diagonal else unless_singular(x, a)

    return _solved("MatrixTriangularSolve", solver, matrices("solve_triangular", a, square=True), b)


def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Tensor:
    return factorisations.cholesky(a, upper=not lower, symmetrize_input=False)


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, bool]:
    return cholesky(a, lower), lower


def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    factor, lower = c_and_lower

    def solver(c: Tensor, b: Tensor) -> Tensor:
        c = c if lower else adjoint(c)
        return _substituted(adjoint(c), _substituted(c, b, lower=True), lower=False)

    return _solved("CholeskySolve", solver, matrices("cho_solve", factor, square=True), b)


def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Tensor, ...]:
    def body(a: Tensor) -> tuple[Tensor, ...]:
        factors, swaps, _ = bind_many(ops.lu, a)
        return factors, swaps.astype(INT32)

    return named_op("Lu", body, matrices("lu_factor", a))


def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> tuple[Tensor, ...]:
    """Returns P, L and U, whose product is `a`."""

    def body(a: Tensor) -> tuple[Tensor, ...]:
        factors, _, order = bind_many(ops.lu, a)
        rank, places = min(a.shape[-2:]), argsort(order)
        lower, upper = tril(factors[..., :rank], -1), triu(factors[..., :rank, :])
        lower = lower + identity(lower)
        if permute_l:
            return solving.in_order(lower, places), upper
        matrix = (places[..., None] == arange(a.shape[-2])).astype(a.real.dtype)
        return places.astype(INT32) if p_indices else matrix, lower, upper

    return named_op("Lu", body, matrices("lu", a))


def _order_after(swaps: Any) -> Tensor:
    """Composes the swaps as a tree of permutations, which takes a logarithmic number of steps."""
    rows, swaps = arange(shape(swaps)[-1]), asarray(swaps, INT64)[..., None]
    own = rows[:, None]
    orders = where(rows == own, swaps, where(rows == swaps, own, rows))
    while (count := orders.shape[-2]) > 1:
        pairs = take_along_axis(orders[..., : count - 1 : 2, :], orders[..., 1::2, :], -1)
        orders = concatenate([pairs, orders[..., count - count % 2 :, :]], -2)
    return orders.reshape(swaps.shape[:-1])


def lu_solve(
    lu_and_piv: tuple[Any, Any],
    b: Any,
    trans: Any = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    factors, swaps = lu_and_piv

    def solver(factors: Tensor, b: Tensor) -> Tensor:
        order = broadcast_to(_order_after(swaps), b.shape[:-1])
        factors, is_flipped = _transposed("lu_solve", factors, trans)
        b = b if is_flipped else solving.in_order(b, order)
        halfway = _substituted(factors, b, lower=True, unit=not is_flipped)
        x = _substituted(factors, halfway, lower=False, unit=is_flipped)
        return solving.in_order(x, argsort(order)) if is_flipped else x

    return _solved("LuSolve", solver, matrices("lu_solve", factors, square=True), b)


def _solved_by_cholesky(a: Tensor, b: Tensor, lower: bool) -> Tensor:
    """The factor is scaled into LU's, for the derivative of a general solve, which JAX gives."""
    fixed = bind(ops.stop_gradient, a)
    root = cholesky(fixed if lower else adjoint(fixed), lower=True)
    scales = diagonal(root)
    factors = tril(root / scales[..., None, :], -1) + scales[..., None] * adjoint(root)
    return bind(ops.lu_solve, a, factors, b, transposed=False)


def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Tensor:
    choice("solve", "assume_a", assume_a, ["gen", "sym", "her", "pos"])
    if assume_a == "pos" and in_force().is_jax:
        solver = functools.partial(_solved_by_cholesky, lower=lower)
        return _solved("CholeskySolve", solver, matrices("solve", a, square=True), b)
    if assume_a == "pos":
        return cho_solve(cho_factor(a, lower), b)
    return solving.solve(a, b)  # As in JAX, a symmetric matrix must be given whole.


def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    return solving.inv(a)


def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    return solving.det(a)


def eigh(
    a: Any, *, lower: bool = True, eigvals_only: bool = False, check_finite: bool = True
) -> Any:
    values, vectors = factorisations.eigh(a, "L" if lower else "U")
    return values if eigvals_only else (values, vectors)


def qr(
    a: Any, overwrite_a: bool = False, *, mode: str = "full", check_finite: bool = True
) -> tuple[Tensor, ...]:
    choice("qr", "mode", mode, ["full", "economic", "r"])
    q, r = factorisations.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
) -> Any:
    return factorisations.svd(a, full_matrices, compute_uv)


def expm(A: Any, *, max_squarings: int = 16) -> Tensor:
    """Scales, takes Pade's approximant of degree 13, and squares, as Higham (2005) does.

    A matrix that needs more than `max_squarings` gives NaN.
    """

    def body(a: Tensor) -> Tensor:
        norm = abs(bind(ops.stop_gradient, a)).sum(-2, keepdims=True)
        norm = norm.max(-1, keepdims=True, initial=_PADE_REACH)
        squarings = ceil(log2(norm / _PADE_REACH))
        a = a * exp2(-squarings)
        square, even, odd = a @ a, identity(a) * _PADE[12], identity(a) * _PADE[13]
        for power in range(10, -1, -2):
            even = even @ square + identity(a) * _PADE[power]
            odd = odd @ square + identity(a) * _PADE[power + 1]
        odd = a @ odd
        result, _ = solving.by_elimination(even - odd, even + odd)
        for count in range(max_squarings):
            needed = where(count < squarings, result, 0)  # The others must not overflow.
            result = where(count < squarings, needed @ needed, result)
        return where(squarings <= max_squarings, result, math.nan)

    return named_op("MatrixExp", body, matrices("expm", A, square=True))


def toeplitz(c: Any, r: Any = None) -> Tensor:
    column, row = promoted(atleast_1d(c), conjugated(atleast_1d(c)) if r is None else atleast_1d(r))
    line = concatenate([row[..., :0:-1], column], -1)
    return sliding_window_view(line, row.shape[-1], -1)[..., ::-1]


def block_diag(*arrs: Any) -> Tensor:
    blocks = promoted(*map(atleast_2d, arrs or [[]]))
    width, rows, start = sum(block.shape[-1] for block in blocks), [], 0
    for block in blocks:
        rows.append(pad(block, {block.ndim - 1: (start, width - start - block.shape[-1])}))
        start += block.shape[-1]
    return concatenate(rows, -2)
