"""`np.fft` gives NumPy's values at any length, and has derivatives."""

import numpy as np
import pytest

import npujit
from npujit import numpy as xp
from npujit.errors import ArgumentError, DTypeError
from tests.linalg.common import assert_close, assert_compiles_like, assert_derivatives, draw

ALONG_ONE_AXIS = [{}, {"n": 7, "axis": 0, "norm": "ortho"}, {"n": 2, "norm": "forward"}]
ALONG_SEVERAL = [{}, {"s": (4, 3), "axes": (2, 0), "norm": "ortho"}, {"s": (-1, 8), "axes": (0, 1)}]
CASES = [
    *(
        (name, k)
        for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        for k in ALONG_ONE_AXIS
    ),
    *((f"{p}fft{n}", k) for p in ("", "i", "r", "ir") for n in "2n" for k in ALONG_SEVERAL),
    *((name, k) for name in ("fftshift", "ifftshift") for k in ({}, {"axes": -1})),
]


def signal(rng, name, bits=64):
    is_real = name.startswith(("r", "ih"))
    return draw(rng, 3, 4, 5, dtype=f"float{bits}" if is_real else f"complex{2 * bits}")


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_each_transform_matches_numpy_and_finite_differences(name, options, rng):
    def function(x):
        return getattr(xp.fft, name)(x, **options)

    for x in (signal(rng, name), signal(rng, name, 32), np.arange(60).reshape(3, 4, 5)):
        assert_close(function(x), getattr(np.fft, name)(x, **options))
    assert_derivatives(rng, function, signal(rng, name))


def test_the_namespace_is_complete():
    assert set(np.fft.__all__) <= set(xp.fft.__all__)
    for n in (1, 6, 7):
        assert_close(xp.fft.fftfreq(n, 0.1), np.fft.fftfreq(n, 0.1))
        assert_close(xp.fft.rfftfreq(n, 0.1), np.fft.rfftfreq(n, 0.1))


@pytest.mark.parametrize(
    "lengths",
    [
        [1, 2, 3, 8, 17, 60, 143, 512],
        pytest.param(
            [*range(4, 8), 31, 32, 49, 97, 1000, 1024, 4099, 2**16], marks=pytest.mark.slow
        ),
    ],
    ids=["short", "long"],
)
def test_compiled_transforms_of_any_length(lengths, rng):
    signals = [draw(rng, 2, n, dtype="complex128" if n % 2 else "complex64") for n in lengths]
    assert_compiles_like(lambda signals: [*map(np.fft.fft, signals)], signals, ulps=8)


def test_a_filter_in_two_dimensions_under_vmap_and_grad(rng):
    def filtered(x):
        return np.fft.irfft2(np.fft.rfft2(x) * np.exp(-1j * np.arange(4)), x.shape)

    x = draw(rng, 2, 5, 6)
    assert_close(npujit.jit(npujit.vmap(filtered))(x), np.stack([*map(filtered, x)]))
    assert_derivatives(rng, lambda x: abs(xp.fft.rfft(x, 4)), x[0], wrap=npujit.jit)


def test_mistakes_are_named():
    with pytest.raises(DTypeError, match=r"x\.real"):
        xp.fft.rfft(np.ones(4, complex))
    with pytest.raises(ArgumentError, match="at least 1 point"):
        xp.fft.fft(np.ones(0))
    with pytest.raises(ArgumentError, match="ortho"):
        xp.fft.fft(np.ones(4), norm="unit")
