"""An export with dynamic_shapes serves every size, also once it is saved."""

import json
import pickle
import zipfile

import numpy as np
import pytest

import npujit
from npujit import lax, nn
from npujit import numpy as xp
from npujit.errors import ArgumentError, ModelError, ShapeError, UnsupportedError
from npujit.inference.traced import TracedGraphs
from npujit.runtime.base import sizes
from npujit.saved.domains import Domain
from tests.inference.samples import FIXTURES, rewritten, wave, windowed
from tests.sizes.expressions import GENERAL
from tests.sizes.harness import assert_same
from tests.sizes.test_tracing import FIRST, OTHERS, assert_right, function_of, traced

FIXTURE = FIXTURES / "dynamic-v2.npum"


def interpreted(model, *args):
    """Runs the graph that the model chooses, and compiles nothing."""
    return model.definition.source(*args)


def eagerly(function, *args):
    return npujit.tree.leaves(function(*map(xp.asarray, args)))


def saved(model):
    return pickle.loads(pickle.dumps(model))


def test_the_fixture_serves_every_size_and_shows_the_names():
    model = npujit.load(FIXTURE)
    assert [each.shape for each in model.inputs] == [("b", "n", 4), ("n",)]
    shapes = {each.name: each.shape for each in model.outputs}
    assert (shapes["flat"], shapes["head"]) == (("b*n", 4), ("b", 4))
    for b, n in [(0, 3), (1, 1), (2, 2), (1, 8), (3, 7), (12, 9), (5, 130)]:
        args = wave(b, n, 4), wave(n)
        assert_same(interpreted(model, *args), eagerly(windowed, *args))
    assert_same(model(*args), eagerly(windowed, *args), tolerance=1e-3)  # It convolves in HF32.


def test_sizes_that_no_graph_serves_are_refused_with_the_guard():
    model = npujit.load(FIXTURE)
    with pytest.raises(ShapeError, match="no graph for b = 2, n = 0: the nearest one needs n >= 2"):
        model(wave(2, 0, 4), wave(0))
    with pytest.raises(ShapeError, match="'n' is 9 in the input 'x' and 8 in 'scale'"):
        model(wave(2, 9, 4), wave(8))
    halves = npujit.export(lambda x: x.reshape(2, -1), wave(4), dynamic_shapes="n")
    with pytest.raises(ShapeError, match=r"n = 7: the nearest one needs .*n // 2"):
        halves(wave(7))


def branching(x):
    n = x.shape[0]
    return x * (1 if n < 700 else 2 if n < 720 else 3 if n == 5000 else 4 + n % 2 * (n % 3 == 0))


def recurrent(x):
    return npujit.grad(lambda x: lax.scan(lambda c, r: (xp.tanh(c + r), c), 0.0, x)[1].mean())(x)


def attending(x):
    t = xp.stack([x, -x], 1)
    return nn.attention(t, t, t, causal=True), xp.pad(x, (0, -x.shape[0] % 8)), x[::-2], x[3:-1]


@pytest.mark.parametrize("function", [branching, recurrent, attending, xp.sort])
@pytest.mark.parametrize("example", [1, 20])
def test_every_branch_is_found_from_any_example(function, example):
    model = saved(npujit.export(function, wave(example), dynamic_shapes="n"))
    large = (699, 700, 719, 720, 723, 5000) if function is branching else ()
    for n in (1, 2, 3, 4, 5, 16, 33, *large):
        assert_same(interpreted(model, wave(n)), eagerly(function, wave(n)))


def test_names_that_the_function_ties_together_stay_dynamic():
    model = saved(npujit.export(xp.dot, wave(1), wave(1), dynamic_shapes=("n", "m")))
    for n in (0, 1, 6):
        assert_same(interpreted(model, wave(n), wave(n)), [wave(n) @ wave(n)])
    with pytest.raises(ShapeError, match="needs n == m"):
        model(wave(3), wave(4))


def test_a_model_takes_the_symbols_of_the_function_that_calls_it():
    model = npujit.load(FIXTURE)

    def outer(x):
        return model(x.swapaxes(0, 1)[:, 1:], x[1:, 0, 0])

    again = saved(npujit.export(outer, wave(4, 3, 4), dynamic_shapes="n, b, _"))
    for x in (wave(2, 1, 4), wave(2, 5, 4), wave(12, 2, 4)):
        assert_same(interpreted(again, x), eagerly(windowed, x.swapaxes(0, 1)[:, 1:], x[1:, 0, 0]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x / len(x), "needs n == 5"),
        (lambda x: x + np.ones(5), "needs n == 5"),
        (lambda x: x * len(x) if x.shape[0] > 100 else x, "needs n == 101"),
    ],
)
def test_a_function_that_fixes_a_size_is_refused_with_its_line(function, message):
    with pytest.raises(ShapeError, match=message) as caught:
        npujit.export(function, wave(5), dynamic_shapes="n")
    assert caught.value.source.line == function.__code__.co_firstlineno


def test_other_refusals():
    with pytest.raises(ShapeError, match="fails wherever n is 2 or more: squeeze"):
        npujit.export(lambda x: x.squeeze(0), wave(1), dynamic_shapes="n")
    with pytest.raises(ShapeError, match="changes its rank"):
        npujit.export(xp.squeeze, wave(3), dynamic_shapes="n")
    with pytest.raises(ArgumentError, match="not both"):
        npujit.export(xp.sin, wave(3), dynamic_shapes="n", batch_sizes=[1, 2])


def test_custom_rules_are_still_known_to_be_lost():
    double = npujit.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, g: (g,))
    model = saved(npujit.export(lambda x: double(x[2:]), wave(4), dynamic_shapes="n"))
    with pytest.raises(UnsupportedError, match="cannot be differentiated"):
        npujit.grad(lambda x: model(x)[0].sum())(wave(5))


def test_input_shapes_narrow_it_and_infer_needs_no_padding(tmp_path):
    npujit.export(lambda x: x - x.mean(1, keepdims=True), wave(1, 3), dynamic_shapes="b, n").save(
        tmp_path / "m"
    )
    narrowed = saved(npujit.load(tmp_path / "m", input_shapes={"x": (2, 5)}))
    assert narrowed.outputs[0].shape == (2, 5)
    x = wave(7, 5)
    (got,) = npujit.tree.leaves(npujit.infer(npujit.load(tmp_path / "m"), x, batch_size=4))
    assert_same(got, x - x.mean(1, keepdims=True))


def changed(tmp_path, change):
    with zipfile.ZipFile(FIXTURE) as members:
        document = json.loads(members.read("graphs.json"))
    change(document)
    return rewritten(FIXTURE, tmp_path / "m", lambda all: all.update({"graphs.json": document}))


NESTED = [[1, "n"]]
for _ in range(110):
    NESTED = [[1, "n", {"minimum": [NESTED, [[9]]]}]]


@pytest.mark.parametrize(
    "size",
    [
        [[1, "unknown"]],
        [[]],
        [[1.5, "n"]],
        [["n"]],
        [[1, 3]],
        [[-1, "n"]],
        [[2**100, "n"]],
        [[1, "n"], [1, "n"]],
        [[1, *["n"] * 9]],
        [[1, {"power": [[[1, "n"]], [[2]]]}]],
        [[1, {"floor_divide": [[[1, "n"]], []]}]],
        [[1, {"floor_divide": [[[1, "n"]], [[-1, "b"]]]}]],
        [[1, {"minimum": [[[1, "n"]]]}]],
        [[1, "n"], [1]],
        NESTED,
    ],
)
def test_a_damaged_size_is_refused(size, tmp_path):
    def change(document):
        document["graphs"][0]["nodes"][0]["types"][0]["shape"][1] = size

    with pytest.raises(ModelError, match="cannot be loaded"):
        npujit.load(changed(tmp_path, change))


@pytest.mark.parametrize(
    "change",
    [
        lambda document: document["domains"].pop(),
        lambda document: document["axes"].pop(),
        lambda document: document.pop("axes"),
        lambda document: document["domains"][0].update(example=[1, 1]),
        lambda document: document["domains"][0].update(example=[2]),
        lambda document: document["domains"][0].update(guards=[[[[1, "n"]], "<"]]),
        lambda document: document["domains"][0].update(guards=[[[[1, "n"]], "=="]]),
    ],
)
def test_a_damaged_domain_is_refused(change, tmp_path):
    with pytest.raises(ModelError, match="cannot be loaded"):
        npujit.load(changed(tmp_path, change))


def test_a_graph_whose_guards_are_lost_still_reads_nothing_outside_its_arrays(tmp_path):
    def change(document):
        for domain in document["domains"]:
            domain["guards"] = []

    args = wave(2, 5, 4), wave(5)
    model = npujit.load(changed(tmp_path, change))
    assert_same(interpreted(model, *args), eagerly(windowed, *args))


@pytest.mark.slow
@pytest.mark.parametrize("expression", GENERAL[::3])
def test_a_saved_graph_serves_all_that_its_trace_did(expression):
    """Reading asks the questions of the ops' type rules again, and must add no restriction."""
    graph, guards = traced(function_of(expression), FIRST)
    source = TracedGraphs([graph], [("b", "n")], [Domain(FIRST, tuple(guards))])
    loaded = TracedGraphs.join(*source.split())
    for at in OTHERS:
        assert sizes.all_hold(loaded.domains[0].guards, at)
    assert_right(function_of(expression), loaded.graphs[0], OTHERS[0])
