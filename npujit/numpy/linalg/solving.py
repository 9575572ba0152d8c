"""Linear systems, inverses, determinants and least squares. Each is one op of the graph."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from npujit.lowering.ir import ops
from npujit.numpy.complex_numbers import direction, squared_magnitude
from npujit.numpy.creation import arange, asarray, zeros
from npujit.numpy.cumulative import cumulative_prod
from npujit.numpy.elementwise import log
from npujit.numpy.joining import roll
from npujit.numpy.linalg.factorisations import svd
from npujit.numpy.linalg.matrices import (
    MatrixShapeError,
    adjoint,
    diagonal,
    epsilon,
    guarded,
    identity,
    matrices,
)
from npujit.numpy.linalg.matrices import hermitian as as_hermitian
from npujit.numpy.products import cross
from npujit.numpy.selection import where
from npujit.numpy.shapes import broadcast_to, moveaxis
from npujit.numpy.sorting import argsort
from npujit.numpy.taking import take_along_axis
from npujit.runtime.base.errors import ArgumentError
from npujit.tracing.bind import bind, bind_many, named_op, tensor
from npujit.tracing.promotion import as_float, broadcast_shapes, operand, promoted
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor, implements

# NumPy factors in float64 whatever the dtype. In float32 this cutoff would keep pure noise.
_NUMPYS_CUTOFF = 1e-15
_UNSET: Any = object()


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def solved(op_type: str, solver: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Any) -> Tensor:
    """Applies `solver` as one op, to operands of one batch. Only a 1-D `b` is a vector."""
    left, right = promoted(a, as_float(b))
    if right.ndim == 0 or right.shape[-2:][0] != a.shape[-1]:
        raise MatrixShapeError(
            f"Right-hand sides of shape {right.shape} do not fit matrices of shape {a.shape}. For "
            "a batch of vectors, pass b[..., None] and take [..., 0] of the result."
        )

    def body(a: Tensor, b: Tensor) -> Tensor:
        if b.ndim == 1:
            return body(a, b[:, None])[..., 0]
        *batch, n, count = b.shape
        if a.ndim == 2 and batch:  # The matrix is factored once, for all the columns together.
            columns = moveaxis(b, -2, 0).reshape(n, math.prod(batch) * count)
            return moveaxis(body(a, columns).reshape(n, *batch, count), 0, -2)
        shape = broadcast_shapes("solve", a.shape[:-2], b.shape[:-2]) + a.shape[-2:]
        return solver(broadcast_to(a, shape), broadcast_to(b, (*shape[:-1], count)))

    return named_op(op_type, body, left, right)


def in_order(a: Tensor, order: Tensor) -> Tensor:
    return take_along_axis(a, order[..., None], -2)


def unless_singular(x: Tensor, factor: Tensor) -> Tensor:
    """Under JAX's semantics, the division by zero leaves infinities and NaN."""
    return x if in_force().is_jax else guarded(x, (diagonal(factor) != 0).all(-1), "CheckSingular")


def by_elimination(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the solution, and the factors that say whether it is one."""
    factors, _, order = bind_many(ops.lu, bind(ops.stop_gradient, a))
    x = bind(ops.lu_solve, in_order(a, order), factors, in_order(b, order), transposed=False)
    return x, factors


def _solve(a: Tensor, b: Tensor) -> Tensor:
    return unless_singular(*by_elimination(a, b))


@implements("linalg.solve")
def solve(a: Any, b: Any) -> Tensor:
    return solved("MatrixSolve", _solve, matrices("solve", a, square=True), b)


@implements("linalg.inv")
def inv(a: Any) -> Tensor:
    def body(a: Tensor) -> Tensor:
        return _solve(a, broadcast_to(identity(a), a.shape))

    return named_op("MatrixInverse", body, matrices("inv", a, square=True))


def _pivots(a: Tensor) -> Tensor:
    """Returns numbers whose product is the determinant."""
    factors, swaps, _ = bind_many(ops.lu, a)
    return where(swaps == arange(a.shape[-1]), diagonal(factors), -diagonal(factors))


def _has_formula(a: Tensor) -> bool:
    """JAX does not factor these sizes, and its formula is exact on small integers."""
    return in_force().is_jax and a.shape[-1] in (2, 3)


def _by_cofactors(a: Tensor) -> Tensor:
    if a.shape[-1] == 2:
        return a[..., 0, 0] * a[..., 1, 1] - a[..., 0, 1] * a[..., 1, 0]
    # Two columns that follow one another cyclically give a minor with its sign.
    minors = a[..., 1:, 1:], a[..., 1:, ::-2], a[..., 1:, :2]
    first, second, third = (a[..., 0, n] * _by_cofactors(minor) for n, minor in enumerate(minors))
    return first + second + third


@implements("linalg.det")
def det(a: Any) -> Tensor:
    x = matrices("det", a, square=True)
    if _has_formula(x):
        return named_op("MatrixDeterminant", _by_cofactors, x)
    return named_op("MatrixDeterminant", lambda a: _pivots(a).prod(-1) + 0, x)  # never -0.0


def _triangle_adjugate(upper: Tensor) -> Tensor:
    """This is back substitution times the determinant, arranged so that no pivot divides."""
    pivots, places = diagonal(upper), arange(upper.shape[-1])
    before = cumulative_prod(pivots, axis=-1, include_initial=True)[..., :-1]
    after = cumulative_prod(pivots[..., ::-1], axis=-1, include_initial=True)[..., -2::-1]
    later = where(places > places[:, None], pivots[..., None, :], 1)
    between = cumulative_prod(later, axis=-1, include_initial=True)[..., :-1]
    ones = broadcast_to(identity(upper), upper.shape)
    minors = bind(ops.triangular_solve, upper * between, ones, lower=False, unit=True)
    return before[..., None] * minors * after[..., None, :]


def cofactors(a: Tensor) -> Tensor:
    """Returns the gradient of the determinant, which a singular matrix has too."""
    places = arange(a.shape[-1])
    if _has_formula(a) and a.shape[-1] == 2:
        return where(places == places[:, None], a, -a)[..., ::-1, ::-1]
    if _has_formula(a):
        return cross(roll(a, -1, -2), roll(a, -2, -2))
    factors, swaps, order = bind_many(ops.lu, a)
    of_upper = _triangle_adjugate(factors).mT
    of_ordered = bind(ops.triangular_solve, factors.mT, of_upper, lower=False, unit=True)
    is_odd = (swaps != places).sum(-1) % 2 == 1
    return in_order(where(is_odd[..., None, None], -of_ordered, of_ordered), argsort(order))


@implements("linalg.slogdet")
def slogdet(a: Any) -> SlogdetResult:
    def body(a: Tensor) -> tuple[Tensor, Tensor]:
        pivots = _pivots(a)
        return direction(pivots).prod(-1) + 0, log(abs(pivots)).sum(-1)

    x = matrices("slogdet", a, square=True)
    return SlogdetResult(*named_op("LogMatrixDeterminant", body, x))


def _reciprocals(values: Tensor, rcond: Tensor) -> Tensor:
    """Those singular values count as zero that are small beside the largest. NaN stays."""
    is_cut = values <= rcond[..., None] * values[..., :1]
    return where(is_cut, 0, 1 / where(is_cut, 1, values))


def _pseudo_inverse(a: Tensor, rcond: Tensor) -> Tensor:
    """The op has a derivative of its own, which holds at repeated singular values too."""

    def body(a: Tensor, rcond: Tensor) -> Tensor:
        u, s, vh = svd(a, full_matrices=False)
        return (adjoint(vh) * _reciprocals(s, rcond)[..., None, :]) @ adjoint(u)

    return named_op("Pinv", body, a, rcond)


@implements("linalg.pinv")
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Tensor:
    x = matrices("pinv", a, square=hermitian)
    if rcond is not None and rtol is not _UNSET:
        raise ArgumentError("rcond and rtol are two names for one thing. Pass one of them.")
    cutoff = rcond if rtol is _UNSET else rtol
    if cutoff is None and in_force().is_jax:
        cutoff = 10 * max(x.shape[-2:]) * epsilon(x)
    elif cutoff is None:
        cutoff = _usual_cutoff(x) if rtol is None or epsilon(x) > _NUMPYS_CUTOFF else _NUMPYS_CUTOFF
    if hermitian:
        x = as_hermitian(x, symmetrize=in_force().is_jax)
    return _pseudo_inverse(x, asarray(cutoff, x.real.dtype))


def _usual_cutoff(a: Tensor) -> float:
    return max(a.shape[-2:]) * epsilon(a)


@implements("linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The residuals' shape cannot follow the rank, so a tall matrix always has them."""
    x, right = map(tensor, promoted(matrices("lstsq", a), as_float(b)))
    m, n = x.shape[-2:]
    if right.ndim not in (x.ndim - 1, x.ndim) or right.shape[: x.ndim - 1] != x.shape[:-1]:
        raise MatrixShapeError(f"lstsq: b of shape {right.shape} does not fit a of {x.shape}.")
    is_vector = right.ndim < x.ndim

    def body(a: Tensor, b: Tensor, rcond: Tensor) -> tuple[Tensor, ...]:
        b, rcond = b[..., None] if is_vector else b, where(rcond < 0, epsilon(a), rcond)
        u, s, vh = svd(a, full_matrices=False)
        weights = _reciprocals(s, rcond)
        # The factors give the smaller residual, and the pseudo-inverse the better derivative.
        by_factors = adjoint(vh) @ (weights[..., None] * (adjoint(u) @ b))
        by_inverse = _pseudo_inverse(a, rcond) @ b
        solution = by_inverse + bind(ops.stop_gradient, by_factors - by_inverse)
        residuals = squared_magnitude(b - a @ solution).sum(-2)
        if m <= n and not in_force().is_jax:
            residuals = zeros((*a.shape[:-2], 0), s.dtype)
        rank = (weights != 0).sum(-1, "int32")
        return solution[..., 0] if is_vector else solution, residuals, rank, s

    cutoff = asarray(_usual_cutoff(x) if rcond is None else rcond, x.real.dtype)
    solution, residuals, rank, values = named_op("MatrixSolveLs", body, x, right, cutoff)
    return solution, residuals, rank, values


@implements("linalg.tensorinv")
def tensorinv(a: Any, ind: int = 2) -> Tensor:
    x = operand(a)
    if ind <= 0:
        raise ArgumentError(f"tensorinv: ind must be positive, and is {ind}.")
    matrix = x.reshape(math.prod(x.shape[:ind]), math.prod(x.shape[ind:]))
    return inv(matrix).reshape(x.shape[ind:] + x.shape[:ind])


@implements("linalg.tensorsolve")
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Tensor:
    x, right = operand(a), operand(b)
    if axes is not None:
        x = moveaxis(x, axes, range(-len(axes), 0))
    shape = x.shape[right.ndim :]
    return solve(x.reshape(-1, math.prod(shape)), right.reshape(-1)).reshape(shape)
