"""Writes lowering/llvm/math/coefficients.py: Chebyshev fits, computed with mpmath."""

import pathlib

import mpmath as mp

mp.mp.dps = 50
HALF_LN2 = 0.35
# name: (function, interval, terms for float32, terms for float64)
FITS = {
    "exp": (lambda r: mp.hyp1f1(1, 3, r) / 2, (-HALF_LN2, HALF_LN2), 5, 11),
    "erf": (lambda s: 2 / mp.sqrt(mp.pi) * mp.hyp1f1(0.5, 1.5, -s) - 1, (0, 1), 7, 13),
    "erfc": (
        lambda t: (lambda x: mp.erfc(x) * mp.exp(x * x))(1 / (t + 0.3125) - 1),
        (1 / 7 - 0.3125, 0.5 - 0.3125),
        7,
        17,
    ),
}

if __name__ == "__main__":
    table = {
        (name, bits): tuple(map(float, mp.chebyfit(function, interval, terms)))
        for name, (function, interval, *counts) in FITS.items()
        for bits, terms in zip((32, 64), counts, strict=True)
    }
    target = pathlib.Path(__file__).parents[1] / "lowering/llvm/math/coefficients.py"
    target.write_text(f'"""Written by tools/derive_coefficients.py."""\n\nCOEFFICIENTS = {table}\n')
