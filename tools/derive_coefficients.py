"""Writes lowering/llvm/math/coefficients.py: minimax polynomials and long constants.

Run it as `python tools/derive_coefficients.py`. It prints each fit's length and error.
"""

from __future__ import annotations

import itertools
import pathlib
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import mpmath as mp
import numpy as np
from scipy import optimize, special

mp.mp.dps = 80

Real: TypeAlias = Any  # mpmath's
Function: TypeAlias = Callable[[Real], Real]
_GRID_POINTS = 400
_TWO_OVER_PI_BITS = 1168  # the largest float64 exponent, and a window of 192 bits past it


class Fit(NamedTuple):
    """`weight` turns the polynomial's error into the relative error of the result that uses it."""

    target: Function
    weight: Function
    interval: tuple[float, float]
    terms: dict[int, int]  # by the width of the floats that evaluate it


def _of_square(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def _odd(function: Function, reach: float, terms: dict[int, int]) -> Fit:
    """function(x) = x + x**3 P(x**2)"""
    target = _of_square(lambda x: (function(x) - x) / x**3)
    return Fit(target, _of_square(lambda x: x**3 / function(x)), (0, reach**2), terms)


def _exp(terms: dict[int, int]) -> Fit:
    """exp(r) = 1 + r + r**2 P(r)"""
    return Fit(
        lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.exp(r), (-0.347, 0.347), terms
    )


def _log(terms: dict[int, int]) -> Fit:
    """log((1 + s) / (1 - s)) = 2 s + s**3 P(s**2)"""
    fit = _odd(mp.atanh, 0.1716, terms)
    return fit._replace(target=lambda z: 2 * fit.target(z), weight=lambda z: fit.weight(z) / 2)


_LOG = _log({32: 3, 64: 7})
FITS = {
    "exp": _exp({32: 5, 64: 10}),
    "expm1": _exp({32: 5, 64: 11})._replace(weight=lambda r: abs(r**2 / mp.expm1(r))),
    "wide_exp": _exp({64: 6}),
    "log": _LOG,
    "wide_log": _log({64: 5}),
    # log((1 + s) / (1 - s)) = 2 s + 2/3 s**3 + s**5 P(s**2)
    "paired_log": Fit(
        lambda z: (_LOG.target(z) - mp.mpf(2) / 3) / z,
        lambda z: _LOG.weight(z) * z,
        _LOG.interval,
        {64: 8},
    ),
    "sinh": _odd(mp.sinh, 1, {32: 3, 64: 7}),
    # r coth(r) = 1 + r**2 P(r**2)
    "coth": Fit(
        _of_square(lambda r: (r * mp.coth(r) - 1) / r**2),
        lambda z: z,
        (0, 0.1735**2),
        {32: 2, 64: 5},
    ),
    "sin": _odd(mp.sin, 0.7855, {32: 3, 64: 6}),
    # cos(r) = 1 - r**2 / 2 + r**4 P(r**2)
    "cos": Fit(
        _of_square(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4),
        _of_square(lambda r: r**4 / mp.cos(r)),
        (0, 0.7855**2),
        {32: 3, 64: 6},
    ),
    "arcsin": _odd(mp.asin, 0.5, {32: 5, 64: 12}),
    "arctan": _odd(mp.atan, 0.5, {32: 5, 64: 12}),
    # erf(x) = x + x P(x**2)
    "erf": Fit(
        _of_square(lambda x: mp.erf(x) / x - 1),
        _of_square(lambda x: x / mp.erf(x)),
        (0, 1),
        {64: 13},
    ),
    # erf(1 + t) = 1 - exp(P(t))
    "log_erfc": Fit(lambda t: mp.log(mp.erfc(1 + t)), lambda t: mp.erfc(1 + t), (0, 5), {64: 18}),
}


class Sample(NamedTuple):
    x: Real
    target: Real
    weight: Real


def _errors(coefficients: Sequence[Real], samples: Sequence[Sample]) -> list[Real]:
    return [weight * (mp.polyval(coefficients, x) - target) for x, target, weight in samples]


def _remez(samples: Sequence[Sample], terms: int) -> list[Real]:
    """The polynomial, highest power first, with the least worst error on the samples."""
    reference = [int(i) for i in np.linspace(0, len(samples) - 1, terms + 1)]
    for _ in range(100):
        points = [samples[i] for i in reference]
        system = [
            [*(x**power for power in reversed(range(terms))), (-1) ** row / weight]
            for row, (x, _, weight) in enumerate(points)
        ]
        *coefficients, level = mp.lu_solve(system, [point.target for point in points])
        errors = _errors(coefficients, samples)
        sizes = [abs(error) for error in errors]
        if max(sizes) < 1.001 * abs(level):
            return coefficients
        peaks = [i for i, size in enumerate(sizes) if size > 0.999 * abs(level)]
        runs = itertools.groupby(peaks, key=[error > 0 for error in errors].__getitem__)
        reference = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(reference) > terms + 1:
            reference.pop(0 if sizes[reference[0]] < sizes[reference[-1]] else -1)
    raise ArithmeticError(f"The exchange did not settle for {terms} terms.")


def derive(fit: Fit, bits: int) -> tuple[list[float], Real]:
    """The coefficients as floats of that width, and the worst error that they leave."""
    low, high = fit.interval
    angles = (mp.pi * (i + 0.5) / _GRID_POINTS for i in range(_GRID_POINTS))
    grid = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    samples = [Sample(x, fit.target(x), fit.weight(x)) for x in grid]
    rounded = np.dtype(f"float{bits}").type
    coefficients = [float(rounded(exact)) for exact in _remez(samples, fit.terms[bits])]
    return coefficients, max(map(abs, _errors(coefficients, samples)))


def derive_erf_ratio() -> tuple[list[float], list[float], float]:
    """erf(x) = N / (N + Q(x)**2), where N = x + x**2 P(x): P, Q and the error, for float32.

    The fit is not linear, so it is by least squares, with Lawson's reweighting towards minimax.
    """
    rise_terms, rest_terms = 4, 6
    x = np.linspace(1e-3, 4, _GRID_POINTS)
    erf, erfc = special.erf(x), special.erfc(x)
    strictness = np.where(x == 4, 4, 1)  # there the ratio must round to 1

    def errors(both: Any) -> Any:
        rise = x + x**2 * np.polyval(both[:rise_terms], x)
        return strictness * (rise / (rise + np.polyval(both[rise_terms:], x) ** 2) / erf - 1)

    def linearised(upper_rest: Any) -> tuple[Any, Any]:
        """Once Q is chosen, the best P is a linear problem. Q(0) sets the slope at 0."""
        rest = np.r_[upper_rest, (np.pi / 4) ** 0.25]
        square = np.polyval(rest, x) ** 2
        weight = erfc**2 / erf / square
        basis = np.vander(x, rise_terms) * (weight * x**2)[:, None]
        target = weight * (square * erf / erfc - x)
        rise = np.linalg.lstsq(basis, target)[0]
        return np.r_[rise, rest], basis @ rise - target

    def solved(residuals: Function, start: Any, weights: Any = 1) -> Any:
        def in_ulps(trial: Any) -> Any:
            return residuals(trial) * np.sqrt(weights) * 2**24

        return optimize.least_squares(in_ulps, start, method="lm", x_scale="jac", max_nfev=60).x

    guess = np.poly([0.1] * (rest_terms - 1))[:0:-1]  # of the starts tried, this one ends best
    both = linearised(solved(lambda rest: linearised(rest)[1], guess))[0]
    weights = np.ones_like(x)
    for _ in range(10):
        both = solved(errors, both, weights)
        weights *= abs(errors(both))
        weights /= weights.mean()
    rounded = both.astype(np.float32).tolist()
    return rounded[:rise_terms], rounded[rise_terms:], max(abs(errors(rounded)))


def _polynomials() -> Iterator[tuple[str, int, list[float], Real]]:
    for name, fit in FITS.items():
        for bits in fit.terms:
            yield name, bits, *derive(fit, bits)
    rise, rest, error = derive_erf_ratio()
    yield from [("erf_rise", 32, rise, error), ("erf_rest", 32, rest, error)]


def _module() -> str:
    lines = ['"""Written by tools/derive_coefficients.py, which says what each polynomial fits."""']
    lines += ["", "from fractions import Fraction", ""]
    for name, value in {"PI": mp.pi, "LN2": mp.ln2, "LN10": mp.ln10}.items():
        lines.append(f'{name} = Fraction("{mp.nstr(value, 60)}")')
    with mp.workprec(2 * _TWO_OVER_PI_BITS):
        digits = f"{int(mp.ldexp(2 / mp.pi, _TWO_OVER_PI_BITS)):X}"
    lines += ["", f"TWO_OVER_PI_BITS = {_TWO_OVER_PI_BITS}", "TWO_OVER_PI = int("]
    lines.append("\n".join(f'    "{part}"' for part in textwrap.wrap(digits, 80)) + ",")
    lines += ["    16,", ")", "", "# By name and float width, highest power first.", "# fmt: off"]
    lines.append("COEFFICIENTS: dict[tuple[str, int], list[float]] = {")
    for name, bits, coefficients, error in _polynomials():
        quality = f"relative error 2**{float(mp.log(error, 2)):.1f}"
        print(f"{name}, float{bits}: {len(coefficients)} terms, {quality}")
        text = " ".join(f"{np.dtype(f'float{bits}').type(c)!s}," for c in coefficients)
        lines.append(f'    ("{name}", {bits}): [  # {quality}')
        lines += [*(" " * 8 + line for line in textwrap.wrap(text, 92)), "    ],"]
    return "\n".join([*lines, "}", "# fmt: on", ""])


if __name__ == "__main__":
    (pathlib.Path(__file__).parents[1] / "lowering/llvm/math/coefficients.py").write_text(_module())
