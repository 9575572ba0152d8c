import numpy as np

import npujit
from npujit import lax


def run(function, *args):
    lowered = npujit.jit(function).lower(*args)
    return lowered.compile()(*args), lowered.as_text("fused")


def test_a_scan_keeps_only_the_carries_that_feed_what_is_read():
    def step(carry, x):
        a, b, c, unread = carry
        return (b, c, c + x, np.exp(unread + a)), np.tanh(x)

    result, text = run(lambda xs: lax.scan(step, (0.0,) * 4, np.abs(xs))[0][0], np.arange(5.0))
    assert result == 0 + 1 + 2
    assert "Exp" not in text
    assert "Tanh" not in text


def test_a_while_loop_keeps_its_condition_and_a_branch_inside_it_is_trimmed_too():
    def step(state):
        n, total, unread = state
        return n - 1, *lax.cond(n % 2, lambda: (total + n, np.exp(unread)), lambda: (total, unread))

    result, text = run(lambda n: lax.while_loop(lambda s: s[0] > 0, step, (n, 0, 0.0))[1], 5)
    assert result == 5 + 3 + 1
    assert "Exp" not in text
