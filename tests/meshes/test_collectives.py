"""Each collective is held against NumPy, on a mesh, under pmap and under vmap."""

import ml_dtypes
import numpy as np
import pytest

import npujit
import npujit.numpy as xp
from npujit import P, errors, lax

RANKS = 4
X = np.random.default_rng(0).normal(size=(RANKS, RANKS, 3)).astype(np.float32)
SHIFT = [(0, 1), (1, 2), (2, 3)]


def for_all(value):
    return np.broadcast_to(value, (RANKS, *np.shape(value)))


CASES = {
    "psum": (lambda x: lax.psum(x, "i"), lambda x: for_all(x.sum(0))),
    "pmean": (lambda x: lax.pmean(x, "i"), lambda x: for_all(x.mean(0))),
    "pmax": (lambda x: lax.pmax(x, "i"), lambda x: for_all(x.max(0))),
    "pmin": (lambda x: lax.pmin(x, "i"), lambda x: for_all(x.min(0))),
    "all_gather": (lambda x: lax.all_gather(x, "i", axis=1), lambda x: for_all(x.swapaxes(0, 1))),
    "psum_scatter": (lambda x: lax.psum_scatter(x, "i", tiled=True), lambda x: x.sum(0)[:, None]),
    "all_to_all": (lambda x: lax.all_to_all(x, "i", 0, 1), lambda x: x.transpose(1, 2, 0)),
    "pswapaxes": (lambda x: lax.pswapaxes(x, "i", 0), lambda x: x.swapaxes(0, 1)),
    "ppermute": (lambda x: lax.ppermute(x, "i", SHIFT), lambda x: np.r_[0 * x[:1], x[:-1]]),
    "axis_index": (lambda x: x * lax.axis_index("i"), lambda x: x * np.arange(4)[:, None, None]),
}


def on_mesh(function):
    mesh = npujit.make_mesh((RANKS,), ("i",))
    return npujit.shard_map(
        lambda x: npujit.tree.map(lambda y: y[None], function(x[0])), mesh, P("i"), P("i")
    )


MAPS = {
    "shard_map": on_mesh,
    "pmap": lambda function: npujit.pmap(function, "i"),
    "vmap": lambda function: npujit.jit(npujit.vmap(function, axis_name="i")),
}


@pytest.mark.parametrize("how", MAPS)
def test_values_and_gradients(how):
    mapped = MAPS[how](lambda x: {name: ours(x) for name, (ours, _) in CASES.items()})
    results = mapped(X)
    for name, (_, reference) in CASES.items():
        np.testing.assert_allclose(results[name], reference(X), rtol=1e-5, atol=1e-6, err_msg=name)

    rng = np.random.default_rng(1)
    weights = {name: rng.normal(size=y.shape).astype(np.float32) for name, y in results.items()}

    def loss(results):
        return sum((results[name] * weights[name]).sum() for name in CASES)

    def exact(x):
        return loss({name: reference(x) for name, (_, reference) in CASES.items()})

    steps = np.eye(X.size).reshape(-1, *X.shape) * 1e-6
    wanted = np.reshape([(exact(X + step) - exact(X - step)) / 2e-6 for step in steps], X.shape)
    gradient = npujit.grad(lambda x: loss(mapped(x)))(X)
    np.testing.assert_allclose(gradient, wanted, rtol=1e-4, atol=1e-4)


def test_an_outer_and_an_inner_vmap_pass_through_collectives():
    def every(x):
        return [ours(x) for ours, _ in CASES.values()]

    batch = np.stack([X, 2 * X[::-1]])
    outer = npujit.vmap(on_mesh(every))(batch)
    inner = npujit.vmap(npujit.vmap(every), in_axes=1, out_axes=1, axis_name="i")(batch)
    for (_, reference), *found in zip(CASES.values(), outer, inner, strict=True):
        for each in found:
            np.testing.assert_allclose(each, [*map(reference, batch)], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("transform", [npujit.pmap, npujit.vmap])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_sums_round_at_each_step_in_the_strict_order(transform, dtype):
    r = (np.random.default_rng(2).normal(size=(6, 500)) * 100).astype(dtype)
    total = transform(lambda x: lax.psum(x, "i"), axis_name="i")(r)
    wanted = ((r[0] + r[4]) + r[2]) + ((r[1] + r[5]) + r[3])
    np.testing.assert_array_equal(np.asarray(total)[5], wanted)


def test_a_mean_overflows_where_its_sum_does():
    mean = npujit.pmap(lambda x: lax.pmean(x, "i"), "i")
    x = np.full(4, 30_000, np.float16)
    assert np.isposinf(mean(x)).all()
    with npujit.precision("force_fp16"):
        assert np.isposinf(mean(x.astype(np.float32))).all()
    with npujit.precision(soc_version="Ascend310P3"):
        np.testing.assert_array_equal(mean(x), np.float16(65504) / 4)


@pytest.mark.parametrize(
    ("chip", "dtype", "collective"),
    [
        ("Ascend910B3", np.float64, lax.psum),
        ("Ascend910B3", np.uint8, lax.psum),
        ("Ascend910A", np.int16, lax.psum),
        ("Ascend310P3", np.int16, lax.pmax),
        ("Ascend310B1", np.float32, lax.all_gather),
    ],
)
def test_a_chip_refuses_what_its_hccl_lacks(chip, dtype, collective):
    mapped = npujit.pmap(lambda x: collective(x, "i"), "i")
    with npujit.precision(soc_version=chip), pytest.raises(errors.UnsupportedError, match=chip):
        mapped(np.ones(2, dtype))


def test_a_mesh_of_two_axes():
    mesh = npujit.make_mesh((2, 3), ("a", "b"))
    x = np.arange(24, dtype=np.float32).reshape(4, 6)

    def body(x):
        rank = lax.axis_index(("b", "a")).reshape(1, 1)
        return lax.psum(x, "a"), lax.psum(x, ("a", "b")), rank

    mapped = npujit.shard_map(body, mesh, P("a", "b"), (P(None, "b"), P(), P("a", "b")))
    with npujit.disable_jit():
        unrolled = mapped(x)
    for rows, total, ranks in (mapped(x), unrolled):
        np.testing.assert_array_equal(rows, x[:2] + x[2:])
        np.testing.assert_array_equal(total, x.reshape(2, 2, 3, 2).sum((0, 2)))
        np.testing.assert_array_equal(ranks, [[0, 2, 4], [1, 3, 5]])


def test_loops_and_branches_hold_collectives():
    def body(x):
        def step(carry, row):
            return xp.tanh(carry + lax.pmean(carry * row, "i")), lax.pmax(row, "i")

        carry, rows = lax.scan(step, x[0], x)
        is_large = lax.psum(x.sum(), "i") > -100
        return lax.cond(is_large, lambda y: lax.psum(y, "i"), lambda y: y, carry) + rows.sum(0)

    def reference(x):
        carry = x[:, 0]
        for number in range(RANKS):
            carry = xp.tanh(carry + (carry * x[:, number]).mean(0))
        return xp.broadcast_to(carry.sum(0) + x.max(0).sum(0), (RANKS, 3))

    def with_gradient(function):
        return npujit.value_and_grad(lambda x: (function(x) ** 2).sum())

    value, gradient = with_gradient(reference)(X)
    mapped = with_gradient(on_mesh(body))
    with npujit.disable_jit():
        unrolled = mapped(X)
    for found in (mapped(X), unrolled):
        np.testing.assert_allclose(found[0], value, rtol=1e-5)
        np.testing.assert_allclose(found[1], gradient, rtol=1e-4, atol=1e-4)


def test_a_loop_around_a_shard_map_and_forward_mode():
    mean = on_mesh(lambda x: x + lax.pmean(x, "i"))

    def twice(x):
        return lax.fori_loop(0, 2, lambda _, x: mean(x), x)

    value, tangent = npujit.jvp(twice, (X,), (2 * X,))
    np.testing.assert_allclose(value, X + 3 * X.mean(0), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(tangent, 2 * np.asarray(value), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("has_types", [True, False])
def test_a_gradient_inside_sums_over_the_ranks_that_share_its_argument(has_types):
    def body(w, x):
        def step(w, _):
            return w, npujit.grad(lambda w: (w * x).sum())(w)

        return lax.scan(step, w, length=1)[1]

    mesh = npujit.make_mesh((RANKS,), ("i",))
    found = npujit.shard_map(body, mesh, (P(), P("i")), P("i"), check_vma=has_types)(X[0], X)
    np.testing.assert_allclose(found, for_all(X.sum(0)) if has_types else X, rtol=1e-5, atol=1e-6)


def test_the_result_of_a_psum_under_vmap_needs_no_axis():
    shares = npujit.vmap(
        lambda x: (lax.psum(x, "i"), lax.psum(1, "i")), out_axes=None, axis_name="i"
    )
    total, count = shares(np.arange(5.0))
    assert (total, count) == (10, 5)


def test_index_groups_meet_apart():
    groups = [[0, 3], [2, 1]]

    def body(x):
        mean = lax.pmean(x, "i", axis_index_groups=groups)
        return mean * lax.all_gather(x, "i", axis_index_groups=groups)[0]

    def reference(x):
        return (x + x[::-1]) / 2 * x[np.array([0, 2, 2, 0])]

    def gradient(function):
        return npujit.grad(lambda x: xp.sin(function(x)).sum())(X)

    for mapped in (on_mesh(body), npujit.pmap(body, "i")):
        np.testing.assert_allclose(mapped(X), reference(X), rtol=1e-6)
        np.testing.assert_allclose(gradient(mapped), gradient(reference), rtol=1e-4, atol=1e-5)


def test_ranks_that_never_meet_take_their_own_ways():
    def body(x):
        stage = lax.axis_index("stage")
        x = lax.cond(stage == 1, lambda x: x + lax.psum(x, "i"), lambda x: -x, x)
        return lax.fori_loop(0, stage, lambda _, x: lax.ppermute(x, "i", [(0, 1), (1, 0)]) + 1, x)

    mesh = npujit.make_mesh((2, 3), ("i", "stage"))
    mapped = npujit.shard_map(body, mesh, P("i", "stage"), P("i", "stage"))
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    for found in (mapped(x), *npujit.export(mapped, x)(x)):
        np.testing.assert_array_equal(found, [[0, 10, 0], [-3, 7, -3]])


@pytest.mark.parametrize(
    "body",
    [
        lambda x: lax.cond(x.sum() > 1, lambda x: lax.psum(x, "i"), lambda x: x, x),
        lambda x: lax.while_loop(lambda x: x.sum() < 3, lambda x: x + lax.pmean(x, "i"), x),
    ],
)
def test_an_export_refuses_ranks_that_disagree(body):
    x = np.arange(4, dtype=np.float32)
    with pytest.raises(errors.NpujitError, match="EI0005"):
        npujit.export(npujit.pmap(body, "i"), x)(x)


def gradient_at(x, point):
    return npujit.grad(lambda z: (z * x).sum())(point)


def descend(z, x):
    return z + x - 0.1 * npujit.grad(lambda z: ((z * x) ** 2).sum())(z)


@pytest.mark.parametrize(
    "body",
    [
        lambda x: descend(xp.ones_like(x), x),
        lambda x: descend(xp.full_like(x[0], 2, np.int32, shape=x.shape).astype(x.dtype), x),
        lambda x: lax.fori_loop(0, 3, lambda _, z: descend(z, x), xp.ones(x.shape, x.dtype)),
        lambda x: descend(npujit.grad(lambda z: 2 * z.sum())(x), x),
        lambda x: gradient_at(x, npujit.grad(lambda z: xp.floor(z).sum())(x)),
        lambda x: gradient_at(x, npujit.grad(lambda unused, z: z.sum())(x, x)),
        lambda x: gradient_at(x, npujit.jvp(lax.stop_gradient, (x,), (x,))[1]),
    ],
)
def test_the_gradient_for_a_ranks_own_value_is_not_summed(body):
    np.testing.assert_allclose(on_mesh(body)(X), npujit.vmap(body)(X), atol=1e-5)
