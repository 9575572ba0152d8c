"""Branches and loops, alone and under grad and vmap."""

import numpy as np
import pytest

import npujit
from npujit import errors, grad, jit, lax, nn, vmap
from npujit import numpy as xp
from tests.support import normal
from tests.transforms.checks import assert_close, check_batching, check_derivatives, interpreted


def python_scan(f, carry, xs, reverse=False):
    ys = []
    for x in xs[::-1] if reverse else xs:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, np.stack(ys[::-1] if reverse else ys)


def test_cond_and_switch_run_one_branch():
    table = np.arange(3.0)

    @jit
    def f(index, x):
        safe = lax.cond(index < 3, lambda: xp.asarray(table)[index], lambda: -1)
        return safe, lax.switch(index, [np.negative, lambda x: x * index, np.square], x)

    for index, want in [(-2, (1.0, -3.0)), (1, (1.0, 3.0)), (2, (2.0, 9.0)), (99, (-1.0, 9.0))]:
        assert_close(f(index, 3.0), want)
    assert lax.cond(2.5, lambda _: 1, lambda _: 0, operand=None) == 1
    assert lax.switch(np.uint64(2**63), [lambda: 0, lambda: 1]) == 1


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("unroll", [1, 3, True])
def test_scan_matches_a_python_loop(reverse, unroll, rng):
    def step(carry, x):
        a, b = carry
        return (b, a * 0.5 + x), a - b

    init, xs = (normal(rng, 3), normal(rng, 3)), normal(rng, 7, 3)
    got = jit(lambda *args: lax.scan(step, *args, reverse=reverse, unroll=unroll))(init, xs)
    assert_close(got, python_scan(step, init, xs, reverse), 1e-6)


def test_loops_of_no_steps_run_nothing():
    def f(table, index):
        def step(carry, _):
            return carry + table[index], carry

        never = lax.while_loop(lambda x: x < 0, lambda x: x + table[index], 1.0)
        return lax.scan(step, 1.0, length=0), never, lax.fori_loop(3, 1, np.add, 5)

    assert_close(jit(f)(np.ones(2), 9), ((1.0, np.zeros(0)), 1.0, 5))


def test_a_loop_of_no_steps_may_index_an_empty_axis():
    def running_sum(x):
        return lax.fori_loop(1, x.shape[0], lambda i, y: y.at[i].add(y[i - 1]), x)

    function = jit(running_sum, dynamic_shapes="n")
    for length in (3, 0, 1):
        np.testing.assert_array_equal(function(np.ones(length)), np.ones(length).cumsum())
    with pytest.raises(IndexError, match="empty axis"):
        jit(lambda x: lax.fori_loop(0, 1, lambda i, total: total + x[i], 0.0))(np.ones(0))


def test_while_and_fori_loops_with_run_time_bounds():
    @jit
    def f(n):
        def collatz(state):
            x = state["x"]
            return {"x": np.where(x % 2, 3 * x + 1, x // 2), "steps": state["steps"] + 1}

        final = lax.while_loop(lambda state: state["x"] != 1, collatz, {"x": n, "steps": 0})
        return final["steps"], lax.fori_loop(2, n, lambda i, total: total + i, 0)

    assert_close((f(27), f(1)), ((111, 350), (0, 0)))
    assert f.cache_info().misses == 1


def test_python_numbers_take_the_type_that_they_meet():
    xs = np.ones(3, np.float32)

    @jit
    def f(xs):
        return (
            lax.scan(lambda total, x: (total + x, None), 0, xs)[0],
            lax.scan(lambda pair, x: ((pair[1], x), None), (0.0, 0.0), xs)[0][0],
            lax.fori_loop(0, 3, lambda i, x: x * i + 0.5, xs),
            lax.while_loop(lambda x: x > 0, lambda x: 0, xs[0]),
            lax.cond(xs[0] > 0, lambda: 0, lambda: xs[1]),
            lax.cond(xs[0] > 0, lambda: 1, lambda: 2.5) * xs,
            lax.fori_loop(0, 2, lambda i, x: x + 0.25, 0) * xs,
        )

    results = f(xs)
    assert {result.dtype for result in results} == {xs.dtype}
    assert [float(result.sum()) for result in results] == [3, 1, 7.5, 0, 0, 3, 1.5]


def test_a_loop_outside_jit_is_compiled_and_follows_no_process_wide_policy(rng):
    def total(xs):
        return lax.fori_loop(0, 3_000_000, lambda i, total: total + 1, 0), lax.map(np.exp, xs * xs)

    npujit.device_context.ascend.op_precision.precision_mode("force_fp16")
    for xs in normal(rng, 2, 5):
        assert_close(total(xs), (3_000_000, np.exp(xs * xs)), 1e-6)


def recurrent(w, h, xs):
    def step(h, x):
        h = np.tanh(h @ (w * w).T + x)
        return h, nn.softmax(h)

    return lax.scan(step, h, xs)


def carries_that_feed_each_other(w, h, xs):
    def step(carry, x):
        a, b, unchanged, count = carry
        return (b, np.sin(a) * x + unchanged[0], unchanged, count + 1), (a * count, x, w)

    (a, _, _, _), ys = lax.scan(step, (xp.zeros(3), h, w, 0), xs, reverse=True, unroll=3)
    return a, ys


def nested_loops(w, h, xs):
    def outer(i, h):
        return lax.scan(lambda h, row: (np.sin(h * row) + xp.take(xs, i, 0), None), h, w)[0]

    return lax.fori_loop(0, len(xs), outer, h)


def branch_in_loop(w, h, xs):
    def step(h, x):
        branches = [lambda h: np.exp(-h * h), lambda h: np.tanh(w @ h) * x, lambda h: xp.ones(3)]
        return lax.switch(np.argmax(x), branches, h) + h, None

    return lax.scan(step, h, xs)[0]


def loop_in_branch(w, h, xs):
    return lax.cond(h[0] > 0, lambda: recurrent(w, h, xs), lambda: (h * h, xs))


def filled_buffer(w, h, xs):
    def step(i, buffer):
        return buffer.at[i].set(
            np.cos(buffer[i - 1] * h) + lax.dynamic_index_in_dim(w, i, 1, False)
        )

    return lax.fori_loop(1, 4, step, xs)


def until_small(w, h, xs):
    def step(state):
        return np.sin(w @ state[0]) * state[1], state[1] / 2, state[2] + xs[0]

    return lax.while_loop(lambda state: state[1] > 0.1, step, (h, abs(h[0]) * 3, xp.zeros(3)))


PROGRAMS = [
    recurrent,
    carries_that_feed_each_other,
    nested_loops,
    branch_in_loop,
    loop_in_branch,
    filled_buffer,
    until_small,
]


def arguments(rng, *batch):
    return [rng.normal(size=(*batch, *shape)) for shape in [(3, 3), (3,), (4, 3)]]


@pytest.mark.parametrize("program", PROGRAMS)
def test_derivatives_match_finite_differences(program, rng):
    options = {"wrap": interpreted, "reverse": program is not until_small}
    args = arguments(rng)
    check_derivatives(program, *args, order=2, **options)
    for n in range(len(args)):
        check_derivatives(lambda x, n=n: program(*args[:n], x, *args[n + 1 :]), args[n], **options)
    check_derivatives(vmap(program), *arguments(rng, 4), **options)


@pytest.mark.parametrize("program", PROGRAMS)
def test_batching_matches_a_loop(program, rng):
    with npujit.disable_jit():
        check_batching(program, *arguments(rng, 4))
        check_batching(
            vmap(program, (None, 0, 0)),
            *(x[:, 0] if n == 0 else x for n, x in enumerate(arguments(rng, 2, 3))),
        )


@pytest.mark.parametrize("program", PROGRAMS)
def test_compiled_batches_of_derivatives_match_the_interpreter(program, rng):
    def derivative(*args):
        if program is until_small:
            return npujit.jvp(program, args, args)
        results, pullback = npujit.vjp(program, *args)
        return results, pullback(results)

    args = arguments(rng, 4)
    want = interpreted(vmap(derivative))(*args)
    assert_close(jit(vmap(derivative))(*args), want)
    assert_close(jit(derivative)(*(x[0] for x in args)), npujit.tree.map(lambda x: x[0], want))


def test_unused_results_of_a_loop_do_not_spoil_the_gradient():
    def f(x):
        return lax.scan(lambda c, _: ((c[0] * x, np.sqrt(c[1])), np.sqrt(c[0])), (x, x), length=2)[
            0
        ][0]

    assert interpreted(grad(f))(0.0) == 0


def test_a_while_loop_that_no_gradient_needs_is_no_obstacle():
    def f(x):
        steps = lax.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + 1.0), (x, 0.0))[1]
        return x * steps

    assert interpreted(grad(f))(8.0) == 3


def test_the_backward_scan_stacks_only_what_changes(rng):
    def f(table, w, tokens):
        def step(carry, token):
            h, w = carry
            return (np.tanh(h @ (w * 2) + table[token]), w), None

        return lax.scan(step, (table[0], w), tokens)[0][0].sum()

    args = normal(rng, 50, 8), normal(rng, 8, 8), np.arange(11)
    text = jit(grad(f, (0, 1))).lower(*args).as_text("traced")
    assert "[11,8,8]" not in text
    assert "[11,50,8]" not in text
    assert "f32[50,8] = Add" not in text  # rows are added into the running total


def test_examples_off_a_branch_raise_no_index_error_and_do_not_loop():
    table = np.arange(3.0)

    def f(n):
        looked_up = lax.cond(n < 3, lambda: xp.asarray(table)[n], lambda: -1.0)
        halved = lax.cond(
            n > 0, lambda: lax.while_loop(lambda x: x != 1, lambda x: x // 2, n), lambda: n
        )
        walked = lax.while_loop(lambda i: i < 3, lambda i: i + xp.ones(3, int)[i], n)
        return looked_up, halved, walked

    batched = jit(vmap(f))
    assert [x.tolist() for x in batched(np.array([0, 2, 9]))] == [[0, 2, -1], [0, 1, 1], [3, 3, 9]]
    assert [x.tolist() for x in batched(np.array([7, 8, 9]))] == [[-1] * 3, [1] * 3, [7, 8, 9]]
    with pytest.raises(IndexError):
        np.asarray(batched(np.array([0, -4, 9]))[0])


def test_examples_off_a_branch_put_no_nan_in_gradients():
    def f(w, x):
        return lax.cond(x > 0, lambda: w * np.sqrt(w * x), lambda: x * w)

    summed = jit(grad(lambda w, xs: vmap(f, (None, 0))(w, xs).sum(), (0, 1)))
    assert_close(summed(1.0, np.array([-1.0, 0.0, 4.0])), (2.0, np.array([1, 1, 0.25])))
    assert_close(summed(1.0, np.array([-1.0, 0.0, -2.0])), (-3.0, np.ones(3)))
    each = jit(vmap(grad(f), (None, 0)))
    assert_close(each(1.0, np.array([-1.0, 0.0, 4.0])), np.array([-1.0, 0, 3]))


ROW = np.ones(3, np.float32)


def same(x):
    return x


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lax.cond(True, np.sum, same, ROW), TypeError, r"f32\[3\] and true_fun.* f32\[\]"),
        (lambda: lax.cond(True, same, np.signbit, ROW), TypeError, r"returns bool\[3\]"),
        (lambda: lax.cond(True, lambda: (1, 2), lambda: [1, 2]), TypeError, "same nesting"),
        (lambda: lax.cond(True, lambda: 1.5, lambda: np.int8(1)), TypeError, "dtypes"),
        (lambda: lax.cond(ROW > 0, same, same, 1), TypeError, r"scalar.*np\.where"),
        (lambda: lax.cond(True, 1.0, 2.0), TypeError, "takes a function"),
        (lambda: lax.switch(0.5, [same], 1), TypeError, "must be an integer"),
        (lambda: lax.switch(0, same, same), TypeError, "as one list"),
        (lambda: lax.scan(divmod, 0.0, length=2.5), TypeError, "length must be an integer"),
        (lambda: lax.switch(0, []), ValueError, "at least one branch"),
        (lambda: lax.scan(np.add, 0.0, ROW), TypeError, r"pair \(carry, y\)"),
        (
            lambda: lax.scan(lambda c, x: (c + ROW, x), 0.0, ROW),
            TypeError,
            r"comes out as f32\[3\]",
        ),
        (lambda: lax.scan(lambda c, x: ((c, c), x), 0.0, ROW), TypeError, "keep its nesting"),
        (lambda: lax.scan(divmod, 0.0, (ROW, ROW[1:])), ValueError, r"f32\[3\], f32\[2\]"),
        (lambda: lax.scan(divmod, 0.0, ROW, length=2), ValueError, "length=2"),
        (lambda: lax.scan(divmod, 0.0, 1.0), ValueError, "holds a scalar"),
        (lambda: lax.scan(divmod, 0.0), ValueError, "or a length"),
        (lambda: lax.scan(divmod, 0.0, ROW, unroll=-1), ValueError, "unroll"),
        (lambda: lax.while_loop(np.any, lambda x: x / 2, np.int32(4)), TypeError, r"in as i32\[\]"),
        (lambda: lax.while_loop(np.isnan, same, ROW), TypeError, r"one bool.*bool\[3\]"),
        (lambda: lax.fori_loop(0, 2.0, np.add, 0), TypeError, "must be an integer"),
        (lambda: lax.fori_loop(0, 2, lambda i, x: x[1:], ROW), TypeError, r"out as f32\[2\]\."),
        (lambda: jit(lambda n: lax.fori_loop(0, n, np.add, 0, unroll=2))(4), TypeError, "unroll"),
        (lambda: grad(lambda x: lax.while_loop(np.isnan, np.sin, x))(1.0), TypeError, r"lax\.scan"),
    ],
)
def test_mistakes_are_explained_at_the_users_line(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert caught.value.source[:2] == (__file__, call.__code__.co_firstlineno)


def test_a_value_that_escapes_from_a_body_is_reported():
    escaped = []
    with pytest.raises(errors.LeakedTracerError):
        jit(lambda x: lax.map(lambda row: escaped.append(row), x) or escaped[0] + 1)(ROW)
