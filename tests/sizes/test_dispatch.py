"""`jit(dynamic_shapes=...)` as its users meet it."""

import dataclasses
import pickle
import re
import warnings
from typing import NamedTuple

import numpy as np
import pytest

import npujit
from npujit import numpy as xp
from npujit.errors import ArgumentError, ArgumentTypeError, NpujitError, ShapeError
from tests.inference.samples import wave
from tests.sizes.harness import assert_same, traced_guards


def shapes_seen(shapes, *args, **kwargs):
    """Returns the shape of each leaf, as the function sees it."""
    seen = []

    def function(x, y=None, *rest, scale=None):
        leaves = npujit.tree.leaves((x, y, rest, scale))
        seen[:] = [str(leaf.shape) for leaf in leaves]
        return leaves

    npujit.jit(function, dynamic_shapes=shapes).lower(*args, **kwargs)
    return seen


class Pair(NamedTuple):
    first: object
    second: object


A, V = wave(3, 5), wave(5)


@pytest.mark.parametrize(
    ("shapes", "args", "kwargs", "expected"),
    [
        (("b, n",), (A, V), {}, ["(b, n)", "(5,)"]),
        ("b _", (A,), {}, ["(b, 5)"]),
        (["..., n", "(n,)"], (A, V), {}, ["(3, n)", "(n,)"]),
        (("b, 5", None), (A, 2.0), {}, ["(b, 5)", "()"]),
        (("b, ...",), ([A, A[:, 0]],), {}, ["(b, 5)", "(b,)"]),
        (({"z": "n", "a": None},), ({"z": V, "a": A},), {}, ["(3, 5)", "(n,)"]),
        ((Pair("b, _", "n"),), (Pair(A, V),), {}, ["(b, 5)", "(n,)"]),
        (("b, n", "n"), (), {"y": V, "x": A}, ["(b, n)", "(n,)"]),
        (("b, n", "n"), (A,), {}, ["(b, n)"]),
        (("b, n", "n"), (A, None), {}, ["(b, n)"]),
        ((None, None, "n"), (A, V, V), {}, ["(3, 5)", "(5,)", "(n,)"]),
        ({"x": "b, _", "scale": "n"}, (A,), {"scale": V}, ["(b, 5)", "(n,)"]),
        (("b, n",), (A[:1, :0],), {}, ["(1, 0)"]),
        (None, (A,), {}, ["(3, 5)"]),
    ],
)
def test_entries_reach_their_arrays(shapes, args, kwargs, expected):
    assert shapes_seen(shapes, *args, **kwargs) == expected


@pytest.mark.parametrize(
    ("shapes", "args", "error", "message"),
    [
        (("n",), (A,), ShapeError, r"describes x as 'n', but its shape is \(3, 5\)"),
        (("b, 4",), (A,), ShapeError, "describes x as 'b, 4'"),
        (("n, _", "n"), (A, V), ShapeError, "'n' is 3 in the input 'x' and 5 in 'y'"),
        (("n, 2*n",), (A,), ArgumentError, "is not an axis"),
        (("n", None, None), (V,), ArgumentError, "has 3 entries"),
        (({"a": "n"},), ({"b": V},), ArgumentError, "nest the texts"),
        ((("b", "n"),), (A,), ArgumentError, "one text"),
        (({0: 7},), (V,), ArgumentTypeError, "in one text"),
        (True, (V,), ArgumentTypeError, "an entry for each"),
        ({"z": "n"}, (V,), ArgumentError, "not among the parameters"),
    ],
)
def test_entries_that_do_not_fit_are_refused(shapes, args, error, message):
    with pytest.raises(error, match=message):
        shapes_seen(shapes, *args)


class Layer:
    def __init__(self):
        self.gain = 2.0

    @npujit.jit(dynamic_shapes=(None, "n"))
    def apply(self, x):
        return x * self.gain / x.shape[0]

    @npujit.jit(dynamic_shapes="n")
    def mistaken(self, x):
        return x


def test_a_method_follows_what_it_captures_at_old_and_new_sizes():
    layer = Layer()
    for gain, n in [(2.0, 4), (2.0, 6), (3.0, 7), (3.0, 4)]:
        layer.gain = gain
        assert_same(layer.apply(wave(n)), wave(n) * gain / n)
    with pytest.raises(ArgumentError, match="for self, which is not traced"):
        layer.mistaken(V)


def scaled(x, power):
    return x * x.shape[0] ** power


def test_static_arguments_and_pickles():
    jitted = npujit.jit(scaled, static_argnames="power", dynamic_shapes=("n", None))
    for function in (jitted, pickle.loads(pickle.dumps(jitted))):
        assert_same(function(V, power=2), V * 25)
        assert "[n]" in function.lower(V, -0.5).as_text("traced")
    with pytest.raises(ArgumentError, match="for power, which is not traced"):
        npujit.jit(scaled, static_argnums=1, dynamic_shapes=("n", "n"))(V, 2)


def test_an_inner_jit_sees_the_sizes_of_the_outer_one():
    inner = npujit.jit(lambda x: x * len(x), dynamic_shapes="k")
    assert_same(npujit.jit(inner)(V), V * 5)
    assert [*traced_guards(inner, "n", V)] == ["n == 5"]


@npujit.tree.register_dataclass
@dataclasses.dataclass
class Sized:
    values: object
    length: int = dataclasses.field(metadata={"static": True})


def test_a_size_comes_back_as_a_number():
    def function(x):
        return x.shape, Sized(x, x.shape[0]), {x.shape[0]: x}

    jitted = npujit.jit(function, dynamic_shapes="n")
    for n in (3, 4):
        shape, sized, by_length = jitted(wave(n))
        assert (int(shape[0]), type(sized.length), sized.length, [*by_length]) == (n, int, n, [n])


def test_a_size_that_outlives_its_call_says_so():
    kept = []
    npujit.jit(lambda x: kept.append(x.shape[0]) or x, dynamic_shapes="n").lower(V)
    with pytest.raises(NpujitError, match="The size n is only known while"):
        np.zeros(3)[: kept[0]]


def test_a_compiled_program_takes_the_sizes_that_pass_its_guards():
    def head(x):
        return x[:4] * 2

    lowered = npujit.jit(head, dynamic_shapes="n").lower(npujit.ShapeDtypeStruct((9,), np.float32))
    (guard,) = (each for each in lowered.guards if each.source)
    assert (guard.condition, guard.source.line) == ("n >= 4", head.__code__.co_firstlineno + 1)
    compiled = lowered.compile()
    assert_same(compiled(wave(9)), wave(9)[:4] * 2)
    with pytest.raises(ArgumentTypeError, match="must pass its guards"):
        compiled(wave(3))


def test_the_picture_and_the_stages_of_a_dynamic_program(tmp_path):
    lowered = npujit.jit(lambda x: x.mean(1) / x.shape[0], dynamic_shapes="b, n").lower(A)
    lowered.draw(tmp_path / "graph.svg")
    assert "<svg" in (tmp_path / "graph.svg").read_text()
    assert all(map(lowered.as_text, ["traced", "precision", "fused", "loops", "llvm"]))
    assert len(lowered.graph) > 2


def warning_after(jitted, call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(2, 13):
            call(jitted, n)
    (warning,) = caught
    return str(warning.message)


def pooled(batch, weight, *, mask=None):
    return batch["x"][0, 0] * weight[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda f, n: f({"x": wave(n, 3)}, V), ({"x": "n, _"}, None)),
        (
            lambda f, n: f({"x": wave(n, n + 1)}, V, mask=wave(n)),
            {"batch": {"x": "n, n1"}, "mask": "n"},
        ),
    ],
)
def test_the_warning_spells_an_argument_that_works(call, expected):
    message = warning_after(npujit.jit(pooled), call)
    assert re.search("dynamic_shapes=(.*) to jit", message)[1] == repr(expected)
    assert "[n," in call(npujit.jit(pooled, dynamic_shapes=expected).lower, 5).as_text("traced")


@pytest.mark.slow
def test_the_warning_names_the_line_that_fixed_a_size():
    def function(x):
        return xp.sum(x) / len(x)

    message = warning_after(npujit.jit(function, dynamic_shapes="n"), lambda f, n: f(wave(n)))
    assert f"test_dispatch.py:{function.__code__.co_firstlineno + 1}" in message


def test_an_update_of_a_view_fixes_no_size():
    def function(x):
        rest = (2 * x)[1:]
        rest += 1
        x = x[::-1]
        x *= 3
        return rest, x

    assert not traced_guards(function, "n", xp.asarray(V))
