"""The elementwise ops on complex numbers, in real arithmetic.

Each function takes the real and imaginary parts of its operands, and gives those of its result.
Branch cuts are NumPy's, and the sign of a zero picks the side. The inverse functions follow Kahan,
"Branch cuts for complex elementary functions" (1987).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.lowering.passes.terms import Term, each, where

_FLAT_TANH = 20  # Past this, tanh is 1 in float64, and its imaginary part decays as an exponential.
_FAR = 2.0**40  # Past this, arctanh is 1 / z beside its limit, and squares may overflow.


class Parts(NamedTuple):
    real: Term
    imag: Term

    def filled(self, real: float, imag: float = 0) -> Parts:
        return Parts(*(self.real.full(self.real.shape, value) for value in (real, imag)))


def choose(condition: Term, yes: Parts, no: Parts) -> Parts:
    return Parts(where(condition, yes.real, no.real), where(condition, yes.imag, no.imag))


def add(z: Parts, w: Parts) -> Parts:
    return Parts(z.real + w.real, z.imag + w.imag)


def subtract(z: Parts, w: Parts) -> Parts:
    return Parts(z.real - w.real, z.imag - w.imag)


def multiply(z: Parts, w: Parts) -> Parts:
    return Parts(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def divide(z: Parts, w: Parts) -> Parts:
    """Smith's method takes no square, which could overflow."""
    is_wide = abs(w.real) >= abs(w.imag)
    large, small = choose(is_wide, w, Parts(w.imag, w.real))
    ratio = where(large.equals(0), 0, small / large)
    scale = where(large.equals(0), 0, large + small * ratio)
    real = where(is_wide, z.real + z.imag * ratio, z.real * ratio + z.imag)
    imag = where(is_wide, z.imag - z.real * ratio, z.imag * ratio - z.real)
    return Parts(real / scale, imag / scale)


def _times(large: Term, small: Term) -> Term:
    """An exact zero stays one, even where the other factor has overflowed."""
    return where(small.equals(0), small * _sign(large), large * small)


def _sign(x: Term) -> Term:
    return each(ops.copysign, 1, x)


def _exp(z: Parts) -> Parts:
    size = each(ops.exp, z.real)
    angle = where(size.equals(0) & ~(abs(z.imag) < math.inf), 0, z.imag)
    return Parts(size * each(ops.cos, angle), _times(size, each(ops.sin, angle)))


def _expm1(z: Parts) -> Parts:
    versine = 2 * each(ops.sin, z.imag / 2).square()
    return Parts(each(ops.expm1, z.real) * each(ops.cos, z.imag) - versine, _exp(z).imag)


def _log(z: Parts) -> Parts:
    return Parts(each(ops.log, each(ops.hypot, *z)), each(ops.arctan2, z.imag, z.real))


def _log_to(base: float, z: Parts) -> Parts:
    return Parts(*(part / math.log(base) for part in _log(z)))


def _log1p(z: Parts) -> Parts:
    far = _log(Parts(z.real + 1, z.imag))
    near = each(ops.log1p, z.real * (z.real + 2) + z.imag.square()) / 2
    return Parts(where(abs(z.real) + abs(z.imag) < 0.5, near, far.real), far.imag)


def _sqrt(z: Parts) -> Parts:
    # Scaling by a power of two is exact, and keeps the sum from overflowing or vanishing.
    scale = where(abs(z.real) + abs(z.imag) > 1, z.filled(2).real, 0.5)
    x, y = (part * (0.5 / scale.square()) for part in z)
    large = (abs(x) + each(ops.hypot, x, y)).sqrt() * scale
    is_infinite = abs(z.imag).equals(math.inf)
    small = where(large.equals(0), 0, abs(z.imag) / (2 * large))
    real, imag = choose(z.real >= 0, Parts(large, small), Parts(small, large))
    imag = each(ops.copysign, where(is_infinite, math.inf, imag), z.imag)
    return Parts(where(is_infinite, math.inf, real), imag)


def _power(z: Parts, w: Parts) -> Parts:
    of_zero = choose(w.real > 0, z.filled(0), z.filled(math.nan, math.nan))
    result = choose(_equal(z, z.filled(0)), of_zero, _exp(multiply(w, _log(z))))
    return choose(_equal(w, w.filled(0)), z.filled(1), result)


def whole_power(z: Parts, exponent: int) -> Parts:
    """Products keep `1j ** 2` exact, as NumPy's do."""
    if exponent <= 0:
        return divide(z.filled(1), whole_power(z, -exponent)) if exponent else z.filled(1)
    result = z
    for bit in f"{exponent:b}"[1:]:
        result = multiply(result, result)
        result = multiply(result, z) if bit == "1" else result
    return result


def _sinh(z: Parts) -> Parts:
    sinh, cosh = each(ops.sinh, z.real), each(ops.cosh, z.real)
    return Parts(sinh * each(ops.cos, z.imag), _times(cosh, each(ops.sin, z.imag)))


def _cosh(z: Parts) -> Parts:
    sinh, cosh = each(ops.sinh, z.real), each(ops.cosh, z.real)
    return Parts(cosh * each(ops.cos, z.imag), _times(sinh, each(ops.sin, z.imag)))


def _tanh(z: Parts) -> Parts:
    tan, sinh = each(ops.tan, z.imag), each(ops.sinh, z.real)
    secant_squared = 1 + tan.square()
    scale = 1 / secant_squared + sinh.square()
    near = Parts(sinh * each(ops.cosh, z.real) / scale, tan / secant_squared / scale)
    decay = 4 * each(ops.exp, -2 * abs(z.real))
    far = Parts(_sign(z.real), tan / secant_squared * decay)
    return choose(abs(z.real) > _FLAT_TANH, far, near)


def _roots_around(z: Parts) -> tuple[Parts, Parts]:
    return _sqrt(Parts(1 - z.real, -z.imag)), _sqrt(Parts(1 + z.real, z.imag))


def _arcsin(z: Parts) -> Parts:
    a, b = _roots_around(z)
    real = each(ops.arctan2, z.real, a.real * b.real - a.imag * b.imag)
    return Parts(real, each(ops.arcsinh, a.real * b.imag - a.imag * b.real))


def _arccos(z: Parts) -> Parts:
    a, b = _roots_around(z)
    imag = each(ops.arcsinh, b.real * a.imag - b.imag * a.real)
    return Parts(2 * each(ops.arctan2, a.real, b.real), imag)


def _arccosh(z: Parts) -> Parts:
    angle, size = _arccos(z)
    return Parts(abs(size), each(ops.copysign, angle, z.imag))


def _arctanh(z: Parts) -> Parts:
    x, y = abs(z.real), z.imag
    real = each(ops.log1p, 4 * x / ((1 - x).square() + y.square())) / 4
    imag = each(ops.arctan2, 2 * y, (1 - x) * (1 + x) - y.square()) / 2
    far = Parts(divide(z.filled(1), z).real, each(ops.copysign, math.pi / 2, y))
    return choose(x + abs(y) > _FAR, far, Parts(each(ops.copysign, real, z.real), imag))


def _times_i(z: Parts) -> Parts:
    return Parts(-z.imag, z.real)


def _rotated(function: Callable[[Parts], Parts], z: Parts) -> Parts:
    """Returns `f(i z) / i`, which leads from a hyperbolic function to its circular one and back."""
    result = function(_times_i(z))
    return Parts(result.imag, -result.real)


def _equal(z: Parts, w: Parts) -> Term:
    return z.real.equals(w.real) & z.imag.equals(w.imag)


def _is_nan(z: Parts) -> Term:
    return ~_equal(z, z)


def _ordered(op: Op, z: Parts, w: Parts) -> Term:
    """NumPy orders by the real part, and then by the imaginary one."""
    by_parts = where(z.real.equals(w.real), each(op, z.imag, w.imag), each(op, z.real, w.real))
    return by_parts & ~_is_nan(z) & ~_is_nan(w)


def _extreme(op: Op, z: Parts, w: Parts) -> Parts:
    return choose(_is_nan(z) | _ordered(op, z, w), z, w)


# A result that is one `Term` is real or boolean.
FUNCTIONS: dict[Op, Callable[..., Parts | Term]] = {
    ops.real: lambda z: z.real,
    ops.imag: lambda z: z.imag,
    ops.make_complex: Parts,
    ops.add: add,
    ops.subtract: subtract,
    ops.multiply: multiply,
    ops.divide: divide,
    ops.square: lambda z: multiply(z, z),
    ops.power: _power,
    ops.sqrt: _sqrt,
    ops.exp: _exp,
    ops.expm1: _expm1,
    ops.log: _log,
    ops.log1p: _log1p,
    ops.log2: functools.partial(_log_to, 2),
    ops.log10: functools.partial(_log_to, 10),
    ops.sinh: _sinh,
    ops.cosh: _cosh,
    ops.tanh: _tanh,
    ops.sin: functools.partial(_rotated, _sinh),
    ops.cos: lambda z: _cosh(_times_i(z)),
    ops.tan: functools.partial(_rotated, _tanh),
    ops.arcsin: _arcsin,
    ops.arccos: _arccos,
    ops.arctan: functools.partial(_rotated, _arctanh),
    ops.arcsinh: functools.partial(_rotated, _arcsin),
    ops.arccosh: _arccosh,
    ops.arctanh: _arctanh,
    ops.equal: _equal,
    ops.not_equal: lambda z, w: ~_equal(z, w),
    **{
        op: functools.partial(_ordered, op)
        for op in (ops.less, ops.less_equal, ops.greater, ops.greater_equal)
    },
    ops.maximum: functools.partial(_extreme, ops.greater_equal),
    ops.minimum: functools.partial(_extreme, ops.less_equal),
}
