"""The fast Fourier transform. Rows of complex numbers come in, and their spectra go out.

A length with small factors takes a few of Stockham's stages, each one kernel that holds a whole
butterfly in registers. Any other length becomes a convolution, as Bluestein showed.
"""

from __future__ import annotations

import cmath
import itertools
import math
from collections.abc import Sequence

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.passes.complex.functions import Parts, add, multiply, subtract
from npujit.lowering.passes.terms import Term, apply, concatenate, map_rows, padded
from npujit.runtime.base import sizes

_PRIMES = (2, 3, 5, 7, 11, 13)  # A prime's butterfly grows with its square.
_LARGEST_RADIX = 16  # With 32, registers spill, and 1,024 points took 1.7 times as long.
# Such a row goes through all its stages in the cache. A shorter one is too little work for a chunk.
_LENGTHS_BY_ROWS = range(128, 4097)


def fft(x: Term) -> Term:
    count, length = x.shape
    is_by_rows = length in _LENGTHS_BY_ROWS and not sizes.same(count, 1)
    return map_rows(_transformed, x) if is_by_rows else _transformed(x)


def _transformed(x: Term) -> Term:
    radices = _radices(x.shape[1])
    return _bluestein(x) if radices is None else _stockham(x, radices)


def _radices(length: int) -> list[int] | None:
    """Returns the fewest stages, of similar sizes. With a large prime there are none."""
    factors = []
    for prime in reversed(_PRIMES):
        while length % prime == 0:
            factors.append(prime)
            length //= prime
    if length > 1:
        return None
    for stages in itertools.count(1):
        radices = [1] * stages
        for factor in factors:
            radices[radices.index(min(radices))] *= factor
        if max(radices) <= _LARGEST_RADIX:
            break
    return sorted(radices, reverse=True)


def _stockham(x: Term, radices: Sequence[int]) -> Term:
    """Each stage splits the axis of times, and puts one more digit of the frequency behind it."""
    batch, length = x.shape
    parts = Parts(x.real, x.imag)
    digits: tuple[int, ...] = ()
    for radix in radices:
        length //= radix
        real, imag = (part.reshape(batch, radix, length, *digits) for part in parts)
        outputs = _butterfly([Parts(real[:, j : j + 1], imag[:, j : j + 1]) for j in range(radix)])
        if length > 1:
            turns = np.arange(length).reshape(length, *[1] * len(digits)) / (length * radix)
            for k in range(1, radix):
                twiddles = np.exp(-2j * np.pi * k * turns)
                factor = Parts(real.constant(twiddles.real), real.constant(twiddles.imag))
                outputs[k] = multiply(outputs[k], factor)
        both = concatenate([z[n] for n in (0, 1) for z in outputs], 1)
        both = both.reshape(batch, 2, radix, length, *digits)
        both = both.transpose(0, 1, 3, 2, *range(4, 4 + len(digits)))
        if length > 1 and not digits:  # From here on, vectors run along this first digit.
            both = both.stored()
        parts, digits = Parts(both[:, 0], both[:, 1]), (radix, *digits)
    return apply(ops.make_complex, *(part.reshape(*x.shape) for part in parts))


def _butterfly(x: Sequence[Parts]) -> list[Parts]:
    """Transforms a few values, with the roots of unity as literals."""
    count = len(x)
    if count == 1:
        return [*x]
    if count == 2:
        return [add(*x), subtract(*x)]
    if count in _PRIMES:
        return _odd_butterfly(x)
    first = next(n for n in (4, *_PRIMES) if count % n == 0 and n < count)
    inner = [_butterfly(x[j::first]) for j in range(first)]
    outer = [
        _butterfly([_turned(inner[j][k], j * k, count) for j in range(first)])
        for k in range(count // first)
    ]
    return [column[j] for j in range(first) for column in outer]


def _odd_butterfly(x: Sequence[Parts]) -> list[Parts]:
    """Opposite inputs share a cosine and a sine, and so do opposite outputs."""
    count, half = len(x), range(1, len(x) // 2 + 1)
    sums, differences = ([op(x[j], x[-j]) for j in half] for op in (add, subtract))
    outputs = [x[0]] * count
    for k in half:
        outputs[0] = add(outputs[0], sums[k - 1])
        roots = [cmath.exp(-2j * math.pi * j * k / count) for j in half]
        even = add(x[0], _weighted(sums, [root.real for root in roots]))
        odd = _weighted(differences, [root.imag for root in roots])
        outputs[k] = Parts(even.real - odd.imag, even.imag + odd.real)
        outputs[-k] = Parts(even.real + odd.imag, even.imag - odd.real)
    return outputs


def _weighted(values: Sequence[Parts], weights: Sequence[float]) -> Parts:
    total, *rest = (Parts(z.real * w, z.imag * w) for z, w in zip(values, weights, strict=True))
    for term in rest:
        total = add(total, term)
    return total


def _turned(z: Parts, steps: int, count: int) -> Parts:
    """Multiplies by `exp(-2 pi i steps / count)`."""
    if steps == 0:
        return z
    if 4 * steps == count:
        return Parts(z.imag, -z.real)
    root = cmath.exp(-2j * math.pi * steps / count)
    return multiply(z, z.filled(root.real, root.imag))


def _bluestein(x: Term) -> Term:
    """Since `2 j k = j^2 + k^2 - (k - j)^2`, the transform is a convolution with a chirp."""
    length = x.shape[1]
    size = min(odd << ((2 * length - 2) // odd).bit_length() for odd in (1, 3, 5))
    chirp = np.exp(-1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    kernel = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    signal = padded(x * x.constant(chirp), 1, 0, size - length)
    product = _transformed(signal) * x.constant(np.fft.fft(kernel) / size)
    return _transformed(product.conj())[:, :length].conj() * x.constant(chirp)
