"""Special functions under SciPy's names. Arrays come in, and go out in their own float dtype.

Each is one op, which computes in float64 and rounds once. Its formula is differentiated as it
stands, so each branch gets an argument that is harmless where the other branch is taken.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

from npujit.lowering.ir import ops
from npujit.numpy.elementwise import exp, log, log1p, maximum, sin, sqrt, tan
from npujit.numpy.floats import floor, rint
from npujit.numpy.normal_tail import mills_ratio
from npujit.numpy.selection import where
from npujit.runtime.base.dtypes import FLOAT64
from npujit.runtime.base.errors import DTypeError
from npujit.tracing import promotion
from npujit.tracing.bind import bind, named_op, tensor
from npujit.tracing.tensor import Tensor

__all__ = [
    "beta", "betaln", "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "expit", "factorial",
    "gamma", "gammaln", "gammasgn", "i0", "i0e", "i1", "i1e", "kl_div", "log_ndtr", "logit", "ndtr",
    "ndtri", "polygamma", "rel_entr", "xlog1py", "xlogy", "zeta",
]  # fmt: skip

_Formula = Callable[..., Tensor]

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4 and so on
_SHIFT = 10  # From here on, the asymptotic series with those numbers are right to the last bit.
_TAIL, _TAIL_TERMS = 2, 40  # where erfc turns to a continued fraction, and the terms that it needs
_BESSEL_SWITCH, _BESSEL_TERMS, _BESSEL_FAR_TERMS = 20, 36, 24
_ROOT_PI, _ROOT_TWO = math.sqrt(math.pi), math.sqrt(2)


def floats(name: str, *operands: Any) -> list[Tensor]:
    """Returns the operands in one float dtype and one shape."""
    promoted = map(promotion.as_float, promotion.promoted(*operands))
    return [*map(tensor, promotion.broadcast_together(name, *promoted))]


def in_float64(op_type: str, formula: _Formula, *operands: Any) -> Tensor:
    def body(*arrays: Tensor) -> Tensor:
        if promotion.kind_of(arrays[0]) == "c":
            raise DTypeError(
                f"{op_type} takes only real numbers here, not {arrays[0].dtype}. Pass x.real, or "
                "compute it with SciPy outside the traced function."
            )
        return formula(*(x.astype(FLOAT64) for x in arrays)).astype(arrays[0].dtype)

    return named_op(op_type, body, *floats(op_type, *operands))


def _special(op_type: str) -> Callable[[_Formula], _Formula]:
    def define(formula: _Formula) -> _Formula:
        signature = inspect.signature(formula)

        @functools.wraps(formula)
        def function(*args: Any, **kwargs: Any) -> Tensor:
            return in_float64(op_type, formula, *signature.bind(*args, **kwargs).args)

        return function

    return define


def _constant(x: Tensor) -> Tensor:
    return bind(ops.stop_gradient, x)


def _polynomial(x: Tensor, coefficients: list[float]) -> Any:
    """The coefficients start with the constant term."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def erf(x: Any) -> Tensor:
    return bind(ops.erf, promotion.as_float(x))


def _far_erfcx(x: Tensor) -> Tensor:
    return mills_ratio(x * _ROOT_TWO, _TAIL_TERMS) * math.sqrt(2 / math.pi)


@_special("Erfc")
def erfc(x: Tensor) -> Tensor:
    far = where(x > _TAIL, x, _TAIL)
    return where(x > _TAIL, exp(-far * far) * _far_erfcx(far), 1 - erf(x))


@_special("Erfcx")
def erfcx(x: Tensor) -> Tensor:
    near, far = where(x > _TAIL, 0, x), where(x > _TAIL, x, _TAIL)
    return where(x > _TAIL, _far_erfcx(far), exp(near * near) * (1 - erf(near)))


def _inverse_erf(y: Tensor, rest: Tensor) -> Tensor:
    """Takes `y` from 0 to 1, and `rest = 1 - y`, which has the digits that `y` lacks near 1.

    Winitzki's closed form has nearly three right digits, and each Halley step triples them.
    """
    is_central = y < 0.5
    tail = where(rest > 0, rest, 1)
    logarithm = _constant(where(is_central, log1p(-y * y), log(tail * (2 - tail))))
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    x = sqrt(maximum(sqrt(middle * middle - logarithm / 0.147) - middle, 0))
    for _ in range(3):
        half = exp(x * x / 2)  # Its square may overflow.
        step = where(is_central, erf(x) - y, tail - erfc(x)) * half * half * (_ROOT_PI / 2)
        x = x - step / (1 + x * step)
    return where(rest > 0, x, where(rest == 0, math.inf, math.nan))


@_special("Erfinv")
def erfinv(y: Tensor) -> Tensor:
    side = where(y < 0, -1.0, 1.0)
    return side * _inverse_erf(y * side, 1 - y * side)


@_special("Ndtr")
def ndtr(x: Tensor) -> Tensor:
    return erfc(-x / _ROOT_TWO) / 2


@_special("LogNdtr")
def log_ndtr(x: Tensor) -> Tensor:
    below, above = where(x < 0, x, 0), where(x < 0, 0, x)
    lower_tail = log(erfcx(-below / _ROOT_TWO) / 2) - below * below / 2
    return where(x < 0, lower_tail, log1p(-ndtr(-above)))


@_special("Ndtri")
def ndtri(p: Tensor) -> Tensor:
    side, rest = where(p < 0.5, -1.0, 1.0), 2 * where(p < 0.5, p, 1 - p)
    return side * _inverse_erf(1 - rest, rest) * _ROOT_TWO


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & (x == floor(x))


def _reflected(x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns `x` or `1 - x`, whichever is positive, and the angle of the reflection formula."""
    return where(x > 0, x, 1 - x), math.pi * where(x > 0, 0.5, x - rint(x))


@_special("Lgamma")
def gammaln(x: Tensor) -> Tensor:
    """Uses Stirling's series, after raising a small argument by `gamma(z + 1) = z * gamma(z)`."""
    z, angle = _reflected(x)
    small = where(z < _SHIFT, z, 1)
    rising = functools.reduce(lambda total, n: total * (small + n), range(1, _SHIFT), small)
    large = where(z < _SHIFT, z + _SHIFT, z)
    terms = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
    series = _polynomial(1 / (large * large), terms) / large
    y = (large - 0.5) * log(large) - large + math.log(2 * math.pi) / 2 + series
    y = y - where(z < _SHIFT, log(rising), 0)
    y = where((z == 1) | (z == 2), y - _constant(y), y)  # These are its exact zeros.
    y = where(x > 0, y, log(math.pi / abs(sin(angle))) - y)
    return where(abs(x) == math.inf, math.inf, y)


@_special("Sign")
def gammasgn(x: Tensor) -> Tensor:
    is_negative = where(x == 0, 1 / x < 0, (x < 0) & (floor(x) % 2 == 1))
    is_undefined = (x != x) | (_is_pole(x) & (x != 0))
    return _constant(where(is_undefined, math.nan, where(is_negative, -1.0, 1.0)))


@_special("Gamma")
def gamma(x: Tensor) -> Tensor:
    return gammasgn(x) * exp(gammaln(x))


@_special("Gamma")
def factorial(n: Tensor) -> Tensor:
    return where(n < 0, 0, gamma(n + 1))


@_special("LogBeta")
def betaln(a: Tensor, b: Tensor) -> Tensor:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


@_special("Beta")
def beta(a: Tensor, b: Tensor) -> Tensor:
    return gammasgn(a) * gammasgn(b) * gammasgn(a + b) * exp(betaln(a, b))


@_special("Digamma")
def digamma(x: Tensor) -> Tensor:
    z, angle = _reflected(x)
    large = z + _SHIFT
    terms = [0.0, *(b / (2 * n) for n, b in enumerate(_BERNOULLI, 1))]
    y = log(large) - 0.5 / large - _polynomial(1 / (large * large), terms)
    y = y - sum(1 / (z + n) for n in range(_SHIFT))
    return where(x > 0, y, where(_is_pole(x), math.nan, y - math.pi / tan(angle)))


@_special("Zeta")
def zeta(x: Tensor, q: Tensor) -> Tensor:
    """Hurwitz's zeta function for `x > 1`. A negative `q` needs a whole `x`."""
    is_negative = q < 0
    start = where(is_negative, q % 1, q)
    # The terms at q, q + 1 and so on up to zero mirror a stretch of the series on the other side.
    near, far = where(is_negative, 1 - start, 1), where(is_negative, 1 - q, 1)
    sign = _constant(where(is_negative, -1.0, 1.0) ** x)
    mirrored = sign * (_zeta_series(x, near) - _zeta_series(x, far))
    return _zeta_series(x, start) + where(is_negative, mirrored, 0)


def _zeta_series(x: Tensor, q: Tensor) -> Tensor:
    """Sums it for `q > 0`, by the formula of Euler and Maclaurin."""
    large = q + _SHIFT
    total = large / (x - 1) + 0.5
    factor = x / large
    for n, bernoulli in enumerate(_BERNOULLI, 1):
        total = total + factor * (bernoulli / math.factorial(2 * n))
        factor = factor * (x + (2 * n - 1)) * (x + 2 * n) / (large * large)
    total = total * large**-x + sum((q + n) ** -x for n in range(_SHIFT))
    return where(x < 1, math.nan, total)


@_special("Polygamma")
def polygamma(n: Tensor, x: Tensor) -> Tensor:
    order = _constant(maximum(n, 1))
    derivative = where(order % 2 == 1, 1.0, -1.0) * factorial(order) * zeta(order + 1, x)
    return where(n == 0, digamma(x), derivative)


def _scaled_bessel(order: int, x: Tensor) -> Tensor:
    """Returns `exp(-abs(x)) * I(order, x)`, by its power series or its asymptotic one."""
    is_near = abs(x) < _BESSEL_SWITCH
    near, far = where(is_near, x, 0), where(is_near, _BESSEL_SWITCH, abs(x))
    terms = [1 / (math.factorial(n) * math.factorial(n + order)) for n in range(_BESSEL_TERMS)]
    series = _polynomial(near * near / 4, terms) * exp(-abs(near))
    terms = [1.0]
    for n in range(1, _BESSEL_FAR_TERMS):
        terms.append(terms[-1] * ((2 * n - 1) ** 2 - 4 * order**2) / (8 * n))
    asymptote = _polynomial(1 / far, terms) / sqrt(2 * math.pi * far)
    if order == 0:
        return where(is_near, series, asymptote)
    return where(is_near, series * near / 2, where(x < 0, -asymptote, asymptote))


@_special("BesselI0e")
def i0e(x: Tensor) -> Tensor:
    return _scaled_bessel(0, x)


@_special("BesselI1e")
def i1e(x: Tensor) -> Tensor:
    return _scaled_bessel(1, x)


@_special("BesselI0")
def i0(x: Tensor) -> Tensor:
    return i0e(x) * exp(abs(x))


@_special("BesselI1")
def i1(x: Tensor) -> Tensor:
    return i1e(x) * exp(abs(x))


def expit(x: Any) -> Tensor:
    return named_op("Sigmoid", lambda x: 1 / (1 + exp(-x)), promotion.as_float(x))


@_special("Logit")
def logit(p: Tensor) -> Tensor:
    return log(p / (1 - p))


def _times_logarithm(op_type: str, logarithm: _Formula, root: int, x: Any, y: Any) -> Tensor:
    """The product is 0 where `x` is, even if the logarithm is not finite. `root` has the log 0."""

    def body(x: Tensor, y: Tensor) -> Tensor:
        is_void = (x == 0) & ((y <= root - 1) | (y == math.inf))
        return x * logarithm(where(is_void, root, y))

    return named_op(op_type, body, *floats(op_type, x, y))


def xlogy(x: Any, y: Any) -> Tensor:
    return _times_logarithm("Xlogy", log, 1, x, y)


def xlog1py(x: Any, y: Any) -> Tensor:
    return _times_logarithm("Xlog1py", log1p, 0, x, y)


@_special("Entr")
def entr(x: Tensor) -> Tensor:
    return where(x < 0, -math.inf, -xlogy(x, x))


@_special("RelEntr")
def rel_entr(p: Tensor, q: Tensor) -> Tensor:
    is_inside = ((p > 0) & (q > 0)) | (p != p) | (q != q)
    inside = xlogy(where(is_inside, p, 1), where(is_inside, p, 1) / where(is_inside, q, 1))
    return where(is_inside, inside, where((p == 0) & (q >= 0), 0, math.inf))


@_special("KlDiv")
def kl_div(p: Tensor, q: Tensor) -> Tensor:
    return rel_entr(p, q) - p + q
