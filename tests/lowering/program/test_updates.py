"""Updates and loop carries must give the eager values, and not touch more than they change."""

import numpy as np
import pytest

import npujit
import npujit.numpy as xp
from npujit import lax
from npujit.lowering import pipeline
from npujit.lowering.kernels import templates
from npujit.lowering.program import steps
from npujit.runtime.base.errors import IndexingError
from tests.sizes.harness import assert_dynamic, each_size
from tests.support import normal


def two_carries(i, a, b):
    return a.at[i].set(b[i - 1] + a[i]), b.at[i].set(a[i] - b[i + 1])


def under_cond(i, a, b):
    return lax.cond(a[i].sum() > 0, lambda a: a.at[i].add(a[i - 1]), lambda a: a, a), b


def overlapping_block(i, a, b):
    block = lax.dynamic_slice_in_dim(a, i, 4)
    return lax.dynamic_update_slice_in_dim(a, block[::-1] * 2, i + 1, 0), b


def nested(i, a, b):
    return lax.fori_loop(0, 3, lambda j, a: a.at[i + j].set(a[i] + b[j]), a), b


def one_hot(i, a):
    return (xp.arange(len(a)) == i).reshape(-1, *[1] * (a.ndim - 1))


SMALL_STEPS = {
    "recurrence": lambda i, a, b: (a.at[i].set(a[i - 1] * 0.5 + a[i]), b),
    "addition": lambda i, a, b: (a.at[i].add(a[i + 1]), b),
    "exchange": lambda i, a, b: (a.at[i].set(a[i + 2]).at[i + 2].set(a[i]), b),
    "masked": lambda i, a, b: (xp.where(b[i].sum() > 0, a.at[i].set(a[0]).at[0].add(1), a), b),
    "masked out": lambda i, a, b: (xp.where(i % 2 == 0, a, a.at[1:3].set(a[2:4] + b[i])), b),
    "one-hot": lambda i, a, b: (xp.where(one_hot(3 * i - 7, a), a[i - 1] + b, a), b),
    "two carries": two_carries,
    "under cond": under_cond,
    "overlapping block": overlapping_block,
    "nested": nested,
}
WHOLE_STEPS = {
    "stencil": lambda i, a, b: (a.at[1:-1, 2:-1].set(a[:-2, 1:-2] - a[2:, 3:]), b),
    "rotation": lambda i, a, b: (b, a[::-1] + b),
    "exchange": lambda i, a, b: (b, a),
    "one value twice": lambda i, a, b: (a[::-1] + b[::-1],) * 2,
    "nested": lambda i, a, b: (lax.fori_loop(0, i, lambda _, c: c[::-1] + 1, b), a[:, ::-1]),
}


def looped(step, stop=8):
    return lambda a, b: lax.fori_loop(1, stop, lambda i, carry: step(i, *carry), (a, b))


def assert_like_eager(function, *args):
    npujit.device_context.ascend.op_debug.debug_option("oom")
    got = npujit.jit(function)(*args)
    with npujit.disable_jit():
        want = function(*map(xp.asarray, args))
    np.testing.assert_array_equal(got, want)


@pytest.fixture
def launches(monkeypatch):
    """Lowers a call, and lists the operations of each launch, in loops only or everywhere."""
    programs, schedule = [], pipeline.schedule

    def recorded(*args):
        programs.append(schedule(*args))
        return programs[-1]

    def operations(function, *args, in_loops=True):
        function.lower(*args).as_text("fused")
        roots = programs[-1].main.steps
        if in_loops:
            roots = [s for loop in roots if isinstance(loop, steps.Loop) for s in loop.body.steps]
        found = (step for step in steps.walk(roots) if isinstance(step, steps.Launch))
        return [templates.operations(each.work) // getattr(each.work, "steps", 1) for each in found]

    monkeypatch.setattr(pipeline, "schedule", recorded)
    return operations


@pytest.mark.parametrize("name", SMALL_STEPS)
@pytest.mark.parametrize(("shape", "dtype"), [((5000,), "f4"), ((2000, 3), "f2")])
def test_a_small_update_costs_only_itself(rng, launches, name, shape, dtype):
    function, args = looped(SMALL_STEPS[name]), normal(rng, 2, *shape).astype(dtype)
    assert_like_eager(function, *args)
    assert sum(launches(npujit.jit(function), *args)) < shape[0]


@pytest.mark.parametrize("name", WHOLE_STEPS)
@pytest.mark.parametrize("stop", [4, 5])
def test_carries_that_swap_their_memory(rng, name, stop):
    assert_like_eager(looped(WHOLE_STEPS[name], stop), *normal(rng, 2, 70, 67))


def test_a_stencil_passes_over_its_carry_once(rng, launches, each_cpu):
    function, args = looped(WHOLE_STEPS["stencil"]), normal(rng, 2, 70, 67)
    assert_like_eager(function, *args)
    assert sum(count > args[0].size for count in launches(npujit.jit(function), *args)) == 1


def test_a_chain_of_updates_copies_once(rng, launches):
    def chain(x):
        for i in range(1, 9):
            x = x.at[i].set(x[i - 1] + x[i])
        return x

    x = normal(rng, 300, 5)
    assert_like_eager(chain, x)
    assert sum(count > x.size for count in launches(npujit.jit(chain), x, in_loops=False)) == 1


@pytest.mark.parametrize("stop", [1, 6])
def test_a_carry_under_a_policy_is_rounded_only_if_a_step_runs(rng, launches, stop):
    def copy_on(x, stop):
        return lax.fori_loop(1, stop, lambda i, x: x.at[i].set(x[i - 1]), x)

    x = normal(rng, 5000)
    function = npujit.jit(copy_on, policy=npujit.Policy(precision_mode="force_fp16"))
    want = x.astype("f2").astype("f4") if stop > 1 else x.copy()
    want[:stop] = want[0]
    np.testing.assert_array_equal(function(x, np.int32(stop)), want)
    assert sum(launches(function, x, np.int32(stop))) < x.size


def test_adding_to_a_column_of_a_narrow_carry(rng, launches):
    function = looped(lambda j, a, b: (a.at[:, j].add(a[:, j - 1]), b))
    args = normal(rng, 2, 20, 300).astype("f2")
    assert_like_eager(function, *args)
    assert sum(launches(npujit.jit(function), *args)) < args[0].size


def test_a_large_update_that_reads_only_its_own_place_is_one_kernel(rng, launches):
    function = looped(lambda i, a, b: (a.at[1:].add(b[1:] - b[:-1]), b))
    args = normal(rng, 2, 5000)
    assert_like_eager(function, *args)
    assert len(launches(npujit.jit(function), *args)) == 1


def running_total(x):
    def step(state, value):
        total, ring = state
        return (total + value, xp.roll(ring, 1).at[0].set(total)), ring.sum()

    return lax.scan(step, (x[0], 0 * x[0] + xp.zeros(5, x.dtype)), x)[1]


@pytest.mark.parametrize("length", [1, 2, 5003])
def test_a_small_loop_runs_in_bursts(rng, each_cpu, length):
    x = rng.integers(0, 9, length)
    totals = x[0] + np.cumsum(x) - x
    function = npujit.jit(running_total)
    np.testing.assert_array_equal(function(x), np.convolve(totals, [0, 1, 1, 1, 1, 1])[:length])
    assert "burst" in function.lower(x).as_text("fused")


def test_bursts_serve_every_length():
    assert_dynamic(running_total, ("n",), each_size(n=[2, 3, 700]))


def test_a_burst_ends_with_its_condition():
    @npujit.jit
    def count_to(limit):
        return lax.while_loop(lambda s: s[1] < limit, lambda s: (s[0] + 3, s[1] + 2.0), (1, 0.0))[0]

    for count in [0, 1, 7, 30_001]:
        assert count_to(np.float64(2 * count)) == 1 + 3 * count


def test_a_burst_names_the_op_whose_index_is_bad():
    def step(i, state):
        total, x = state
        return total + x[i % 3], x.at[i].set(total)

    function = npujit.jit(lambda x: lax.fori_loop(0, 300, step, (x[0], x)))
    with pytest.raises(IndexingError, match="Scatter"):
        np.asarray(function(np.zeros(200, np.float32))[1])


def test_a_bad_index_stops_the_loop():
    function = npujit.jit(lambda x: lax.fori_loop(0, 10**12, lambda i, x: x.at[i].add(1), x))
    with pytest.raises(IndexingError, match="200"):
        np.asarray(function(np.zeros(200, np.float32)))


@pytest.mark.parametrize("step", [two_carries, WHOLE_STEPS["stencil"], WHOLE_STEPS["rotation"]])
def test_one_program_serves_all_sizes(step):
    assert_dynamic(looped(step, 4), ("n, 70", "n, 70"), each_size(n=[9, 64, 17, 130]))
