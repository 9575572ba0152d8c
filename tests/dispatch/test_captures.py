"""A jitted function follows the values that it captures, and recompiles for no others."""

import argparse
import collections
import dataclasses
import enum
import functools
import gc
import os
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import npujit
from npujit import lax
from npujit.dispatch.captures import snapshots
from npujit.errors import NpujitWarning, UnsupportedError

X = np.ones(2, np.float32)
RATE = 1.0


def follows(function, change, *args, **options):
    """Plain Python is the reference, before and after the change."""
    jitted, args = npujit.jit(function, **options), args or (X,)
    results = []
    for step in (lambda: None, change):
        step()
        for _ in range(2):
            got, want = np.asarray(jitted(*args)), np.asarray(function(*args))
            np.testing.assert_array_equal(got, want, strict=True)
        results.append((want.dtype, want.tobytes()))
    assert results[0] != results[1]
    assert jitted.cache_info().misses == 2


def scaled(x, offset=0):
    return x * RATE + offset


def by_import(x):
    from tests.dispatch import test_captures

    return x * test_captures.RATE


class Scaler:
    def __call__(self, x):
        return self.apply(x)

    def apply(self, x):
        return x * self.rate

    @property
    def rate(self):
        return RATE


doubled = npujit.custom_vjp(lambda x: x)
doubled.defvjp(lambda x: (x, None), lambda _, g: (g * RATE,))

vectorized = np.vectorize(scaled)

ROUTES = {
    "global": scaled,
    "helper": lambda x: scaled(x),
    "comprehension": lambda x: sum([x * RATE for _ in range(2)]),
    "partial": functools.partial(scaled, offset=1),
    "callable": Scaler(),
    "method": Scaler().apply,
    "made inside": lambda x: Scaler()(x),
    "jitted": npujit.jit(scaled),
    "grad": npujit.grad(lambda x: scaled(x).sum()),
    "vmap": npujit.vmap(scaled),
    "loop": lambda x: lax.fori_loop(0, 2, lambda _, y: scaled(y), x),
    "custom rule": npujit.grad(lambda x: doubled(x).sum()),
    "import": by_import,
    "np.vectorize": lambda x: x * vectorized(np.ones(2)),
    "globals()": lambda x: x * globals()["RATE"],
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_global_is_followed_by_every_route(route, monkeypatch):
    follows(ROUTES[route], lambda: monkeypatch.setitem(globals(), "RATE", 3.0))


Mode = enum.Enum("Mode", "TRAIN TEST")


@pytest.mark.parametrize(
    ("old", "new"),
    [(1, 2), (1, 1.0), (0.0, -0.0), (np.int8(2), np.int16(2)), ((1, 2), (1, 3)), ([1, 2], X)],
)
def test_a_closure_is_compared_by_type_and_bits(old, new):
    def rebind():
        nonlocal old
        old = new

    follows(lambda x: x * np.asarray(old), rebind, np.ones(2, np.int8))


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


class Local(threading.local):
    def __init__(self, value):
        self.value = value


@dataclasses.dataclass(eq=False)
class Plain:
    value: object
    step: int = 0


@pytest.mark.parametrize("make", [Plain, Slotted, types.SimpleNamespace, argparse.Namespace, Local])
def test_attributes(make):
    box = make(value=make(value=1.0))
    follows(lambda x: x * box.value.value, lambda: setattr(box.value, "value", 2.0))
    name = "value"
    follows(lambda x: x * getattr(box.value, name), lambda: setattr(box.value, name, 3.0))


def test_attributes_that_appear_or_belong_to_a_class_or_module():
    class Base:
        scale = 1.0

        def act(self, x):
            return x

    class Layer(Base):
        pass

    layer, config = Layer(), types.ModuleType("config")
    config.MODE = Mode.TRAIN
    for owner, scale in [(Base, 2.0), (Layer, 3.0), (layer, 4.0)]:
        follows(lambda x: x * layer.scale, functools.partial(setattr, owner, "scale", scale))
    follows(lambda x: layer.act(x), lambda: setattr(layer, "act", np.negative))
    follows(lambda x: x + getattr(layer, "bias", 0), lambda: setattr(layer, "bias", 1))
    follows(lambda x: x * (config.MODE is Mode.TRAIN), lambda: setattr(config, "MODE", Mode.TEST))


@pytest.mark.parametrize("length", [2, 100])
@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, collections.UserDict])
def test_entries(kind, length):
    table, items = kind.fromkeys(range(length), 1), [1] * length
    follows(lambda x: x * table[1], lambda: table.update({1: 2}))
    follows(lambda x: x * sum(table.values()), lambda: table.update({length - 1: 5}))
    follows(lambda x: x * table.get("new", 1), lambda: table.update(new=2))
    follows(lambda x: x * items[-1], lambda: items.append(3))
    follows(lambda x: x * sum(items), lambda: items.__setitem__(1, 7))


def test_a_mapping_that_computes_its_items_and_a_proxy_cause_no_recompile():
    class Doubling(dict):
        def __getitem__(self, key):
            return 2 * super().__getitem__(key)

    table, proxy = Doubling(w=X), weakref.proxy(X)
    follows(lambda x: x * table["w"] * len(proxy), lambda: table.update(w=3 * X))


def test_a_view_of_a_dict():
    rates = {"first": 1.0}
    values = rates.values()
    follows(lambda x: x * sum(values), lambda: rates.update(first=2.0))


def test_the_entries_of_an_array_of_objects():
    weights = np.array([np.ones(2), np.ones(3)], object)
    follows(lambda x: x * weights[0], lambda: weights[0].fill(2))


@pytest.mark.parametrize("mask", [np.ma.nomask, [False, False]])
def test_the_mask_of_an_array(mask):
    weights = np.ma.array([1.0, 2.0], mask=mask)
    follows(lambda x: x * weights.filled(0), lambda: weights.__setitem__(0, np.ma.masked))


def test_the_coefficients_of_a_polynomial():
    old, new = np.poly1d([1.0, 2.0]), np.polynomial.Polynomial([1.0, 2.0])
    follows(lambda x: x * old(2), lambda: old.__setitem__(0, 5))
    follows(lambda x: x * new(2), lambda: new.coef.fill(5))


def test_helpers_and_defaults():
    def helper(x, table={"rate": 1}):  # noqa: B006
        return x * table["rate"]

    def rebind():
        nonlocal helper
        helper = np.negative

    follows(helper, lambda: helper.__defaults__[0].update(rate=2))
    follows(helper, lambda: setattr(helper, "__defaults__", ({"rate": 3},)))
    follows(lambda x: helper(x), rebind)


def test_the_fields_of_a_static_argument():
    box = Plain([1.0])
    follows(lambda x, c: x * c.value[0], lambda: box.value.insert(0, 2.0), X, box, static_argnums=1)
    box.value = np.ones(2)
    follows(lambda x, c: x * c.value, lambda: box.value.fill(2), X, box, static_argnums=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-2, 1:]])
def test_any_write_into_a_small_array_is_seen(dtype, view, rng):
    weights = np.zeros((snapshots.MOST_WHOLE_BYTES // 64, 8), dtype)[view]
    index = tuple(rng.integers(weights.shape))
    follows(lambda x: x[0] * weights, lambda: weights.__setitem__(index, 1))


@pytest.mark.parametrize("view", [np.asarray, np.transpose, lambda w: w[::2, ::-1]])
def test_a_large_array_is_sampled_and_seen_to_be_rebound(view):
    box = Plain(view(np.ones((300, 200), np.float32)))
    follows(lambda x: x[0] * box.value, lambda: box.value[:9].fill(2))
    nearly = box.value.copy()
    nearly[0, 1] = 5
    follows(lambda x: x[0] * box.value, lambda: setattr(box, "value", nearly))


def test_a_change_that_the_function_cannot_see_compiles_nothing():
    box, state, rate, log = Plain(2.0), {"adam": {"rate": 1.0, "step": 0}}, float("0.5"), []

    @npujit.jit
    def function(x):
        if box.value < 0:
            log.append("negative")
        return x * box.value * state["adam"]["rate"] * rate

    for step in range(3):
        box.step = state["adam"]["step"] = step
        rate = float("0.5")
        log.append(step)
        function(X)
    assert function.cache_info().misses == 1


def test_what_a_trace_changes_itself_causes_no_other():
    count, log, box, memo = 0, [], Plain(None), {}

    @npujit.jit
    def function(x):
        nonlocal count
        count += 1
        box.step += 1
        log.extend(x.shape)
        if box.value is None:
            box.value = np.ones(1, np.float32)
        return x * box.value + memo.setdefault(x.shape, np.zeros_like(box.value))

    for _ in range(3):
        function(X), function(X[:1])
        log.clear()
    assert count == 2
    box.value[0] = 4
    assert function(X).tolist() == [4, 4]


def test_a_method_follows_its_instance_and_lets_it_go():
    class Layer:
        def __init__(self):
            self.part, self.act = Plain(self), lambda x: x * self.part.step

        @npujit.jit
        def forward(self, x):
            return self.act(x) + (self.part.value is self)

    layer = Layer()
    assert layer.forward(X).tolist() == [1, 1]
    layer.part.step = 2
    assert layer.forward(X).tolist() == [3, 3]
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None


def test_a_value_that_keeps_changing_is_named():
    box = Plain(np.zeros(2))
    function = npujit.jit(lambda x: x + box.value)
    with pytest.warns(NpujitWarning, match=r"box\.value keeps changing") as caught:
        for step in range(12):
            box.value[0] = step
            assert function(X)[0] == step + 1
    assert len(caught) == 1 and function.cache_info().currsize == 1


def test_a_deleted_value_raises_as_in_python():
    table = {"rate": 2}
    function = npujit.jit(lambda x: x * table["rate"])
    function(X)
    table.clear()
    with pytest.raises(KeyError):
        function(X)


@pytest.mark.parametrize("position", [0, 11, 19])
@pytest.mark.parametrize("kind", [list, dict])
def test_one_of_many_captured_arrays_is_seen_to_change(kind, position):
    arrays = [np.full(2, float(number)) for number in range(20)]
    weights = arrays if kind is list else dict(enumerate(arrays))

    def function(x):
        return x + sum(number * weights[number] for number in range(len(weights)))

    jitted, x = npujit.jit(function), np.ones(2)
    jitted(x)
    jitted(x)
    assert jitted.cache_info().misses == 1
    weights[position] = weights[position].copy()  # It is equal, but a write now goes elsewhere.
    jitted(x)
    weights[position][1] = -7
    np.testing.assert_array_equal(jitted(x), function(x))
    assert jitted.cache_info().misses == 3
    if kind is dict:  # The same arrays in the same order, under other keys.
        weights = dict(zip(reversed(weights), weights.values(), strict=True))
        np.testing.assert_array_equal(jitted(x), function(x))


def test_a_draw_from_an_outside_generator_is_refused():
    modern, box = np.random.default_rng(0), Plain(np.random.RandomState(0))
    for draw in [modern.normal, lambda: box.value.rand(), lambda: np.random.rand(), random.random]:
        with pytest.raises(UnsupportedError, match=r"drew random numbers.*npujit\.random"):
            npujit.jit(lambda x, draw=draw: x + draw())(X)
    with pytest.raises(UnsupportedError, match="`modern`"):
        npujit.export(lambda x: x + modern.normal(), X)


def test_a_draw_in_a_loops_body_is_refused(rng):
    def inside_jit(x):
        local = np.random.default_rng(0)
        return lax.map(lambda row: row + local.normal(), x)

    for loop in [
        npujit.jit(inside_jit),
        lambda x: lax.fori_loop(0, 2, lambda *_: rng.random(2), x),
    ]:
        with pytest.raises(UnsupportedError, match="drew random numbers"):
            loop(X)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.random.default_rng(),
        lambda seed=None: np.random.default_rng(seed),
        lambda: np.random.Generator(np.random.Philox()),
    ],
)
def test_a_draw_from_an_unseeded_generator_that_is_made_inside_is_refused(make):
    with pytest.raises(UnsupportedError, match=r"no seed.*default_rng\(0\)"):
        npujit.jit(lambda x: x + make().normal())(X)
    assert sys.getprofile() is None


def test_an_unseeded_generator_that_does_not_reach_the_result_is_fine():
    def dropout(x, is_training=False):
        generator = np.random.default_rng()
        return x * generator.integers(0, 2, x.shape) if is_training else x + 1

    np.testing.assert_array_equal(npujit.jit(dropout)(X), X + 1)


def test_a_function_with_a_seeded_generator_is_traced_once():
    traces = []

    def function(x, seed=3):
        traces.append(seed)
        return x + np.random.default_rng(seed).normal()

    npujit.jit(function)(X)
    assert traces == [3]


def test_a_generator_that_is_unused_or_made_inside_is_fine():
    outside = np.random.default_rng(0)

    def function(x):
        return x + (outside if x.ndim > 1 else np.random.default_rng(1)).normal()

    jitted = npujit.jit(function)
    np.testing.assert_array_equal(jitted(X), function(X))
    outside.normal()
    jitted(X)
    assert jitted.cache_info().misses == 1


def test_long_and_cyclic_structures_are_walked():
    chain = None
    for _ in range(sys.getrecursionlimit() + 1):
        chain = Plain(chain)
    ring = [[1.0] for _ in range(5000)]
    ring.append(ring)
    follows(lambda x: x * len(ring) * bool(chain.value), lambda: ring.pop())


def test_every_part_of_a_large_matrix_has_its_share_of_the_sample():
    for rows, columns in [(127, 128), (1016, 16), (128, 768), (254, 64)]:
        seen = np.unravel_index(snapshots.sample(rows * columns), (rows, columns))
        assert len(set(seen[0])) > 100 and len(set(seen[1])) >= min(columns, 100) / 2


def test_get_reads_one_entry():
    config = {"rate": 2.0, "step": 0}

    def function(x):
        return x * config.get("rate", 1.0) + config.get("offset", 0)

    jitted = npujit.jit(function)
    for config["step"] in range(3):
        jitted(X)
    assert jitted.cache_info().misses == 1
    follows(function, lambda: config.update(rate=3.0))
    follows(function, lambda: config.update(offset=1))
    follows(function, lambda: config.pop("rate"))


def test_choosing_a_numpy_function_by_name_reads_no_other_attribute():
    box = Plain("square")

    def function(x):
        return getattr(np, box.value)(x)

    jitted = npujit.jit(function)
    for box.step in range(3):
        jitted(X)
    assert jitted.cache_info().misses == 1
    follows(function, lambda: setattr(box, "value", "negative"))


def test_an_environment_variable(monkeypatch):
    follows(lambda x: x * int(os.getenv("SCALE", "1")), lambda: monkeypatch.setenv("SCALE", "2"))


class Stateful:
    def __init__(self):
        self.velocity, self.past, self.moments = np.zeros(2, np.float32), None, {"w": 0.0}
        self.steps, self.rates, self.mask = 0, iter([1.0, 2.0, 3.0]), None
        self.key, self.counts = npujit.random.key(0), {"steps": 0}

    def momentum(self, x):
        self.velocity = 0.9 * self.velocity + x
        return -self.velocity

    def key_cache(self, x):
        self.past = x if self.past is None else np.concatenate([self.past, x])
        return self.past.sum()

    def moments_by_name(self, x):
        for name in self.moments:
            self.moments[name] += x
        return self.moments

    def bias_correction(self, x):
        self.steps += 1
        return x / (1 - 0.9**self.steps)

    def warm_up(self, x):
        self.counts["steps"] += 1
        return x * self.counts["steps"]

    def schedule(self, x):
        return x * next(self.rates)

    def noise(self, x):
        self.key = npujit.random.fold_in(self.key, 1)
        return x + npujit.random.uniform(self.key)

    def keeps_an_activation(self, x):
        self.velocity = np.tanh(x)
        return self.velocity * x

    def caches_a_constant(self, x):
        if self.mask is None:
            self.mask = npujit.numpy.arange(2) * 2.0
        return x * self.mask

    def numbers_its_scopes(self, x):
        self.steps += 1
        with npujit.scope(f"layer{self.steps}"):
            return x + 1


@pytest.mark.parametrize(
    "method",
    ["momentum", "key_cache", "moments_by_name", "bias_correction", "warm_up", "schedule", "noise"],
)
def test_state_that_one_call_hands_to_the_next_is_refused(method):
    with pytest.raises(UnsupportedError, match=f"{method}.. changes .* would be lost"):
        npujit.jit(getattr(Stateful(), method))(X)


@pytest.mark.parametrize(
    "method", ["keeps_an_activation", "caches_a_constant", "numbers_its_scopes"]
)
def test_state_that_changes_no_later_result_is_fine(method):
    jitted = npujit.jit(getattr(Stateful(), method))
    for _ in range(3):
        np.testing.assert_allclose(jitted(X), getattr(Stateful(), method)(X), rtol=1e-6)
    assert jitted.cache_info().misses == 1


class CountsFromItsClass:
    step = 0

    def __call__(self, x):
        self.step += 1
        return x * self.step


def counting_on_one_line():
    state = {"n": 0}

    def function(x):
        state["n"] += 1; return x * state["n"]  # noqa: E702  # fmt: skip

    return function


class TogglesFromItsClass:
    is_on = False

    def __call__(self, x):
        self.is_on = not self.is_on
        return x * self.is_on


def counting_in_a_list():
    count = [0]

    def function(x):
        count[0] += 1
        return x * count[0]

    return function


def growing_a_list():
    history = []

    def function(x):
        history.append(1)
        return x * len(history)

    return function


def emptying_a_list():
    rates = [3.0, 2.0, 1.0]
    return lambda x: x * rates.pop()


@pytest.mark.parametrize(
    "make",
    [
        CountsFromItsClass,
        TogglesFromItsClass,
        counting_on_one_line,
        counting_in_a_list,
        growing_a_list,
        emptying_a_list,
    ],
)
def test_a_count_or_a_list_that_would_freeze_is_refused(make):
    with pytest.raises(npujit.errors.UnsupportedError, match="update would be lost"):
        npujit.jit(make())(np.ones(2, np.float32))


def test_a_count_of_traces_in_a_list_causes_no_second_trace():
    traces = [0]

    @npujit.jit
    def function(x):
        traces[0] += 1
        return x[0] * x.shape[0]

    assert [float(function(np.ones(2))) for _ in range(2)] == [2, 2]
    assert traces == [1]


def test_a_legacy_generator_inside_the_function_needs_a_seed():
    seeded = npujit.jit(lambda x: x + np.random.RandomState(0).rand(2))
    np.testing.assert_array_equal(seeded(np.zeros(2)), np.random.RandomState(0).rand(2))
    with pytest.raises(npujit.errors.UnsupportedError, match="no seed"):
        npujit.jit(lambda x: x + np.random.RandomState().rand(2))(np.zeros(2))
