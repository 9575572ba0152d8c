"""Compares a program that has symbols with the static one, at many sizes."""

import itertools

import numpy as np

import npujit
from npujit.dispatch.dynamic_shapes import with_symbols
from npujit.runtime.base import sizes

# Both sides of the edges of vectors, register tiles, panels and blocks.
EDGES = (2, 3, 5, 6, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 97, 129)


def arrays_for(shapes, values, rng, dtype=np.float32):
    """Makes an array for each text, such as "b, n, 8"."""
    extents = ([values.get(w) if w in values else int(w) for w in t.split(", ")] for t in shapes)
    return [rng.standard_normal(shape).astype(dtype) for shape in extents]


def each_size(**choices):
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def traced_guards(function, shapes, *args):
    """Returns what tracing alone assumes of the sizes, each with the line that asked."""
    inner = npujit.jit(function, dynamic_shapes=shapes)._function
    call, _ = inner.inspect(args, {})
    guards = inner.trace(with_symbols(call, inner.axis_names(call))).conditions.guards
    return {str(guard): str(cause.line) for guard, cause in guards.items()}


def assert_same(got, want, tolerance=2e-5):
    for a, b in zip(*(map(np.asarray, npujit.tree.leaves(x)) for x in (got, want)), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if b.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b)
        else:
            a, b = (x.astype(complex if x.dtype.kind == "c" else float) for x in (a, b))
            scale = np.abs(b[np.isfinite(b)]).max(initial=0)
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale)


def assert_dynamic(function, shapes, cases, *, programs=1, reference=None, dtype=np.float32):
    """Runs it at each case's sizes with memory checks on, and allows it that many `programs`.

    The reference is the same function run op by op on NumPy, unless another is given.
    """
    assert sizes.guards.active.get() is None
    npujit.device_context.ascend.op_debug.debug_option("oom")
    rng, exact = np.random.default_rng(0), npujit.Policy(conv_allow_hf32=False)
    dynamic = npujit.jit(function, dynamic_shapes=shapes, policy=exact)
    for values in cases:
        args = arrays_for(shapes, values, rng, dtype)
        got = dynamic(*args)
        with npujit.disable_jit(reference is None):
            want = (reference or dynamic)(*args)
        try:
            assert_same(got, want)
        except AssertionError as error:
            error.add_note(f"At {values}.")
            raise
    assert dynamic.cache_info().misses <= programs, dynamic.lower(*args).as_text("guards")
    return dynamic
