"""Callbacks run each time the program gets to them, and `debug_nans` names the op and its line."""

import numpy as np
import pytest

import npujit
from npujit import debug, errors, lax
from npujit import numpy as xp
from tests.support import run_python

X = np.array([1.0, 2.0, 3.0])
in_and_out_of_jit = pytest.mark.parametrize("wrap", [lambda f: f, npujit.jit], ids=["eager", "jit"])


@in_and_out_of_jit
def test_print_shows_the_values_of_each_call(wrap, capsys):
    @wrap
    def f(x):
        debug.print("{} {total:.1f} {}", x, "text", total=x.sum())
        debug.print("done", ordered=True)

    f(X), f(X * 2)
    assert capsys.readouterr().out == "[1. 2. 3.] 6.0 text\ndone\n[2. 4. 6.] 12.0 text\ndone\n"


@in_and_out_of_jit
def test_callbacks_follow_loops_and_branches(wrap):
    seen = []

    def note(label, *values):
        debug.callback(lambda *given: seen.append((label, *map(float, given))), *values)

    def step(total, x):
        note("step", x)
        lax.cond(x == 2, lambda: note("two", total), lambda: note("other"))
        return total + x, x

    def goes_on(n):
        note("test", n)
        return n < 2

    def grow(n):
        lax.fori_loop(0, n.astype(int), lambda i, _: note("inner", i, n), None)
        return n + 1

    @wrap
    def f(x):
        total, _ = lax.scan(step, 0.0, x, reverse=True)
        return total + lax.while_loop(goes_on, grow, x[0])

    for _ in range(2):
        seen.clear()
        assert f(X) == 8
        assert seen == [
            *[("step", 3), ("other",), ("step", 2), ("two", 3), ("step", 1), ("other",)],
            *[("test", 1), ("inner", 0, 1), ("test", 2)],
        ]
    assert not hasattr(f, "cache_info") or f.cache_info().misses == 1


@in_and_out_of_jit
def test_callbacks_under_grad_and_vmap(wrap, capsys):
    def square(x, scale):
        debug.print("scale {}", scale)
        debug.print("x {}", x)
        return x * x * scale

    slopes = wrap(npujit.vmap(npujit.grad(square), in_axes=(0, None)))(X, 2.0)
    np.testing.assert_array_equal(slopes, 4 * X)
    assert capsys.readouterr().out == "scale 2.0\nx 1.0\nx 2.0\nx 3.0\n"


def test_jax_debug_print_under_checkpoint_and_a_while_loop():
    run_python("""
        import contextlib, io, npujit
        npujit.install_as_jax()
        import jax

        @jax.checkpoint
        def square(x):
            jax.debug.print("x={x}", x=x)
            return x * x

        def count(n):
            jax.debug.print("{}", n)
            return n + 1

        with contextlib.redirect_stdout(io.StringIO()) as out:
            assert jax.jit(jax.grad(square))(3.0) == 6
            jax.jit(lambda n: jax.lax.while_loop(lambda n: n < 2, count, n))(0)
        assert out.getvalue().split() == ["x=3.0", "0", "1"], out.getvalue()
    """)


def test_a_long_while_loop_says_how_many_steps_it_showed():
    seen = []

    def body(x):
        debug.callback(lambda x: seen.append(x[0]), x)
        return x + 1

    with pytest.warns(errors.NpujitWarning, match="took 70 steps.*first 64"):
        lax.while_loop(lambda x: x[0] < 70, body, xp.zeros(1024))
    assert seen == [*range(64)]


def logarithms(x):
    def step(total, x):
        return total + xp.log(x - 2), None

    return lax.scan(step, 0.0, x * 1)[0]


@pytest.mark.parametrize("wrap", [lambda f: f, npujit.jit, npujit.value_and_grad])
def test_debug_nans_names_the_op_and_the_line(wrap):
    f = wrap(logarithms)
    f(X)
    with npujit.debug_nans():
        f(X + 2)
        with pytest.raises(FloatingPointError, match=r"(?s)nan.* Log.*xp.log\(x - 2\)"):
            f(X)
    f(X)


def test_debug_nans_sees_eager_ops_written_arguments_and_policies():
    def root(x):
        x[0] = np.sqrt(-x[1])

    def overflow(x):
        return (x * x) / (x * x + 1)

    with npujit.debug_nans():
        with pytest.raises(FloatingPointError, match=r"(?s)Sqrt.*xp.sqrt"):
            xp.sqrt(-X)
        with pytest.raises(FloatingPointError, match="Sqrt"):
            npujit.jit(root)(X.copy())
        with pytest.raises(FloatingPointError, match="given it in an argument"):
            npujit.jit(overflow)(X * np.nan)
        with pytest.raises(FloatingPointError, match="Div"):
            npujit.jit(overflow, policy="force_fp16")(np.float32([300]))
