"""Assignment gives NumPy's results and NumPy's arguments, or is refused at its line."""

import numpy as np
import pytest

import npujit
from npujit import errors, lax
from npujit import numpy as xp

M = np.arange(12.0).reshape(3, 4) - 4


def function_of(body, module=xp):
    namespace = {"np": np, "xp": module, "lax": lax, "npujit": npujit}
    exec(compile("def f(x):\n " + body.replace("; ", "\n "), "<body>", "exec"), namespace)
    return namespace["f"]


def assert_as_numpy(body, make=M.copy):
    ours, theirs = make(), make()
    jitted, plain = npujit.jit(function_of(body), device="cpu"), function_of(body, np)
    for _ in range(2):  # The second call is a cached one.
        results, expected = npujit.tree.leaves(jitted(ours)), npujit.tree.leaves(plain(theirs))
        for result, wanted in zip([ours, *results], [theirs, *expected], strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-12, strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "x[0] = 1; x[1:, ::-2] += x[:2, :2]; x[2, 3] *= 5; x[...] /= 2",
        "x[1:] += x[:-1]; x[[0, 0, 2]] += 1; x[x > 3] = 0; return x",
        "x[x > 0] *= 2; x[:, x[0] < -2] = 9",
        "row = x[1]; s = x[1, 0]; z = x[1, 0, ...]; x.T[0] = 7; z[...] += 1; return row, s, z",
        "a, b = np.split(x, 2, 1); a[:], b[:] = b, a; np.flip(x)[0] = 3; return a",
        "x.reshape(2, 6)[1, ::2] = 0; x.T.reshape(-1)[0] = 50; x[:, ::2].ravel()[1] = 60",
        "flat = x.T.reshape(-1); seen = x.ravel(); x[0] = 9; return flat, seen",
        "x.T.flat[1:4] = 8; part = x.flat[:2]; part[0] = 99; x.flat[::5] += 1",
        "d = np.diag(x); np.einsum('ii->i', x[:, :3])[...] += 5; return d",
        "p = x[:, 0].argmax(); row = x[p]; x[[0, p]] = x[[p, 0]]; row[1:] *= 2; return row",
        "row = x[0]; row += 1; row *= 2; x[0] = row; row[0] = 5; x[0, 1] = 6; return row",
        "np.multiply(x, 2, out=x); np.exp(x[0], x[1]); np.add(x, 1, out=x, where=x > 0)",
        "x.sum(0, out=x[0]); np.dot(x[:2], x[2], out=x[2, :2]); np.clip(x, 0, 9, out=x)",
        "np.add.at(x, ([0, 0], [1, 1]), 2); np.fill_diagonal(x, [1, 2]); np.put(x, [5, -1], 7)",
        "np.copyto(x[0], 4, where=x[1] > 1); np.putmask(x, x < 0, [1, 2]); x[2].fill(3)",
        "np.put_along_axis(x, x.argmax(1)[:, None], 0, 1); x.T.sort()",
        "z = x * 1j; z.real[0] = 2; part = z.imag; z[1] = 3j; return z, part",
        "x.view(np.int64)[0] = 0; n = xp.zeros(4, int); n[:] = x[2] / 2; n[0] += 1.5; return n",
        "y = (x.T * 2).reshape(-1); y[0] = 1; z = x.T.copy(); z.ravel()[1] = 0; return y, z",
        "np.diff(x, 0)[0] = 1; np.diff(x)[1] = 2; np.linalg.matrix_power(x[:, :3], 1)[2] = 3",
        "e = np.linalg.matrix_power(x[:, :3], 0); e[0] = 4; return e",
        "np.nan_to_num(x, False)[0] = 5; np.nan_to_num(x)[1] = 6",
        "n = x[0].astype(int); np.nan_to_num(n)[0] = 6; np.ix_(n, n)[0][1] = 7; return n",
        "np.trim_zeros(x[1])[0] = 8",
        "x.conj()[0] = 8; np.conj(x)[1] = 9",
        "s = x.sum(); s += 1; h = x * 2; h += s; h[0] = 0; return h",
        "ys = [+x, xp.array(x), x.astype(float), x.copy(), np.roll(x, 0), np.floor(x)]; "
        "for y in [*ys, *np.meshgrid(x[0], x[1])]:;  y[0] = 77",
    ],
)
def test_a_statement_has_numpys_meaning(body):
    assert_as_numpy(body)


@pytest.mark.parametrize(
    "make", [lambda: np.asfortranarray(M), lambda: M.repeat(2, 1)[:, ::2], lambda: M.astype(">f8")]
)
def test_an_argument_of_any_layout_is_written_back(make):
    assert_as_numpy("x[1:] += x[:-1]", make)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x += 1; x[0] = 0; return x", "caller's array"),
        ("h = x * 2; row = h[0]; row += 1; h[0, 0] = 7; return row", r"x\[...\] \+= y"),
        ("h = x * 2; row = h[x.argmin()]; row += 1; s = h.sum(); x[0] = s + row", "old values"),
        ("y = x.T * 2; y.reshape(-1)[0] = 1; return y", "layout"),
        ("y = np.zeros_like(x.T); flat = y.ravel(); y[0] = 1; return flat", "layout"),
        ("np.broadcast_to(x, (2, 3, 4))[0] = 1", "read-only"),
        ("x.diagonal()[0] = 1", "read-only"),
        ("n = x.astype(int); n[0] += 0.5", "cannot cast float64 to int64"),
        ("n = x.astype(int); n[[0, 1]] += 0.5", "cannot cast f64.* to i64"),
        ("y = xp.ndarray(4)", "`empty` for `ndarray`"),
        ("x[0] = 1j", "complex"),
        ("x[0] = x", "cannot be broadcast"),
        ("np.sum(x, 0, out=x)", "shape"),
        ("y = np.zeros(4); y[:] = x[0]", "change `np` to `npujit.numpy`"),
        ("y = np.zeros(4); y[0] = x[0, 0]", "change `np` to `npujit.numpy`"),
        ("y = np.zeros(4); y += x[0]", "change `np` to `npujit.numpy`"),
        ("def g(i, c):;  x[i] = 0;  return c; lax.fori_loop(0, 2, g, 0)", "function around"),
        ("def g(i, c):;  c[i] = 0;  return c; return lax.fori_loop(0, 2, g, x) + x", "read later"),
        ("def g(a, b):;  a[0] = 0;  return b; return npujit.vmap(g)(x, x)", "another name"),
    ],
)
def test_what_could_differ_from_numpy_is_refused(body, message):
    x = M.copy()
    with pytest.raises(errors.NpujitError, match=message) as caught:
        npujit.jit(function_of(body))(x)
    assert caught.value.source.file == "<body>"
    np.testing.assert_array_equal(x, M)


def test_arguments_that_cannot_be_written_back_are_refused():
    @npujit.jit
    def copy(a, b):
        a[...] = b

    x = M.copy()
    copy(x, M * 2)
    for a, b, message in [
        (x, x, "shares memory"),
        (np.broadcast_to(M, M.shape), x, "read-only"),
        (xp.asarray(M), x, "immutable Array"),
    ]:
        with pytest.raises(errors.UnsupportedError, match=message):
            copy(a, b)
    with pytest.raises(errors.UnsupportedError, match="C-contiguous"):
        npujit.jit(function_of("x.reshape(-1)[0] = 1"))(np.asfortranarray(M))
    with pytest.raises(errors.UnsupportedError, match="Return the array"):
        npujit.export(copy, x, M)


def test_an_assigned_argument_must_not_be_captured_too():
    held = M.copy()

    @npujit.jit
    def f(x):
        x[0] = 1
        return held.sum() + x

    f(M.copy())
    with pytest.raises(errors.UnsupportedError, match="captures"):
        f(held[::-1])


def test_tools_take_a_function_that_assigns_and_leave_its_argument():
    x, f = M.astype(np.float32), function_of("x[0] *= 2; return {'y': x @ x.T}")
    assert npujit.precision_report(f, x, policy="force_fp16").outputs
    np.testing.assert_array_equal(x, M)
    np.testing.assert_array_equal(npujit.tree.leaves(npujit.export(f, x)(x))[0], f(x.copy())["y"])
    np.testing.assert_array_equal(x, M)


def test_an_array_stays_as_it_is_and_jax_refuses():
    jitted, x = npujit.jit(function_of("x[0] = 0; return x")), xp.asarray(M)
    assert not jitted(x)[0].any() and (x == M).all()
    with pytest.raises(TypeError, match="Array is immutable"):
        x[0] = 0
    with npujit.semantics("jax"), pytest.raises(TypeError, match=r"x.at\[index\].set"):
        jitted(M.copy())


def test_a_failed_call_writes_nothing_and_a_stream_writes_back():
    @npujit.jit
    def clear(x, row):
        x[row] = 0

    x = M.copy()
    with pytest.raises(IndexError):
        clear(x, 3)
    np.testing.assert_array_equal(x, M)
    with npujit.Stream():
        clear(x, 1)
        assert not x[1].any()


def test_one_program_assigns_at_all_sizes():
    body = "x[1:-1] += x[2:]; x.T[0] = 1"
    jitted = npujit.jit(function_of(body), dynamic_shapes=("n, _",))
    for n in (6, 9):
        ours, theirs = (np.arange(n * 2.0).reshape(n, 2) for _ in range(2))
        jitted(ours), function_of(body)(theirs)
        np.testing.assert_array_equal(ours, theirs)
    assert jitted.cache_info().misses == 1


LOSS = "y = x * x; row = y[1]; y[:, 0] = x[:, 1]; row[1:] *= row[:-1]; x[0] *= y[2]; "


@pytest.mark.parametrize("wrap", [lambda f: f, npujit.jit])
def test_derivatives_and_vmap_see_assignments_and_write_back(wrap):
    f = function_of(LOSS + "y[y > 20] = 1; return (x * y).sum()")
    steps = np.eye(12).reshape(12, 3, 4) * 1e-6
    expected = [(f(M + step) - f(M - step)) / 2e-6 for step in steps]
    ours, theirs = M.copy(), M.copy()
    f(theirs)
    np.testing.assert_allclose(wrap(npujit.grad(f))(ours).ravel(), expected, atol=1e-5)
    np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_allclose(wrap(npujit.jacfwd(f))(xp.asarray(M)).ravel(), expected, atol=1e-5)

    ours, theirs = (np.stack([M, M + 1], axis=1) for _ in range(2))
    totals = wrap(npujit.vmap(f, in_axes=1))(ours)
    np.testing.assert_array_equal(totals, [f(theirs[:, 0]), f(theirs[:, 1])])
    np.testing.assert_array_equal(ours, theirs)


def test_a_pullback_keeps_the_values_that_it_was_made_with():
    body = "y, back = npujit.vjp(lambda a: a * a, x); x[...] = 0; return back(x + 1)[0]"
    np.testing.assert_array_equal(npujit.jit(function_of(body))(M.copy()), 2 * M)


def test_a_tangent_is_read_before_its_primal_is_written_back():
    body = "def g(a):;  a[0] *= 3;  return a * 1; return npujit.jvp(g, (x,), (x,))[1]"
    np.testing.assert_array_equal(npujit.jit(function_of(body))(M.copy()), M * [[3], [1], [1]])


def test_one_number_for_a_mask_along_some_axes_needs_no_size():
    f = function_of("x[:, x[0] < -2] = 9; x[x[:, 3] > 0, 1] = 8; x[None, ..., x[2] > 6] = 7")
    ours, theirs = (np.stack([M, -M]) for _ in range(2))
    npujit.jit(npujit.vmap(f))(ours)
    f(theirs[0]), f(theirs[1])
    np.testing.assert_array_equal(ours, theirs)


def test_a_loop_assigns_to_its_carry():
    body = "def g(i, c):;  c[i] += c[i - 1];  return c; x[:] = lax.fori_loop(1, 3, g, x.copy())"
    x = M.copy()
    npujit.jit(function_of(body))(x)
    np.testing.assert_array_equal(x, M.cumsum(0))
