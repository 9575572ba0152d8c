"""Random operands of any inexact dtype, and comparisons that keep imaginary parts."""

import numpy as np

import npujit


def draw(rng, *shape, dtype="float64"):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values, dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def positive(rng, *shape, dtype="float64"):
    a = draw(rng, *shape, dtype=dtype)
    return a @ adjoint(a) + shape[-1] * np.eye(shape[-1], dtype=dtype)


def assert_close(found, wanted, ulps=100, what=""):
    """Errors count in units of the last place of the largest wanted value."""
    for got, want in zip(*map(npujit.tree.leaves, (found, wanted)), strict=True):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.shape, got.dtype) == (want.shape, want.dtype), what
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, what)
            continue
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(
            got, want, 0, ulps * np.finfo(want.dtype).eps * scale, True, what
        )


def assert_compiles_like(function, *args, ulps=100):
    assert_close(npujit.jit(function)(*args), function(*args), ulps)


def assert_derivatives(rng, function, *args, wrap=lambda f: f, order=1):
    """Holds jvp against central differences, and vjp against jvp in JAX's convention."""
    tangents = tuple(draw(rng, *x.shape, dtype=x.dtype) for x in args)

    def flat(*args):
        return npujit.tree.leaves(function(*args))

    def at(step):
        moved = (npujit.numpy.asarray(x + step * t) for x, t in zip(args, tangents, strict=True))
        return [*map(np.asarray, wrap(flat)(*moved))]

    def pushed(*args):
        return npujit.jvp(flat, args, tangents)[1]

    slopes = [*map(np.asarray, wrap(pushed)(*args))]
    for slope, after, before in zip(slopes, at(1e-6), at(-1e-6), strict=True):
        np.testing.assert_allclose(slope, (after - before) / 2e-6, 1e-5, 1e-6)

    cotangents = [draw(rng, *y.shape, dtype=y.dtype) for y in slopes]

    def pulled(*args):
        return npujit.vjp(flat, *args)[1](cotangents)

    def paired(xs, ys):
        return sum(np.sum(np.asarray(x) * y).real for x, y in zip(xs, ys, strict=True))

    backward = paired(wrap(pulled)(*args), tangents)
    np.testing.assert_allclose(backward, paired(slopes, cotangents), 1e-8, 1e-9)
    if order > 1:
        assert_derivatives(rng, pulled, *args, order=order - 1)
