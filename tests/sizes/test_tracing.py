"""What is traced at one size must be right at others, and assume no more of them than it needs.

The graphs run on the interpreter, against the same expression run eagerly at those sizes.
"""

import math
import numbers
import re

import numpy as np
import pytest

import npujit
from npujit import lax, nn, random
from npujit import numpy as xp
from npujit.dispatch.dynamic_shapes import with_symbols
from npujit.lowering.ir import interpreter, specialising
from npujit.numpy import dynamic
from npujit.runtime.base import sizes
from tests.sizes.expressions import FIXING, GENERAL
from tests.sizes.harness import assert_same

SHAPES = ("b, n", "n", "n, n", "n", "b, n, _", "_, _, b, n")
FIRST = (13, 22)
# Equal sizes, the hint of a symbol, both orders and both parities show accidental guards.
OTHERS = ((11, 11), (64, 9), (10, 64))


def weights(*shape):
    return np.random.default_rng(1).standard_normal(shape).astype(np.float32)


def arguments(b, n):
    indices = np.random.default_rng(0).integers(0, n, n)
    floats = weights(b, n), weights(n), weights(n, n)
    return *floats, indices, weights(b, n, 4), weights(2, 2, b, n)


def function_of(expression):
    def function(x, v, m, i, t, image):
        modules = {"np": np, "xp": xp, "nn": nn, "lax": lax, "random": random, "npujit": npujit}
        names = {"math": math, "numbers": numbers, "weights": weights, "key": random.key(0)}
        arrays = {"x": x, "v": v, "m": m, "i": i, "t": t, "image": image}
        return eval(expression, modules | names | arrays | dict(zip("bn", x.shape, strict=True)))

    return function


def gradient_of(function):
    def loss(*args):
        results = (xp.asarray(y) for y in npujit.tree.leaves(function(*args)))
        return sum((xp.sin(y).sum() for y in results if y.dtype.kind == "f"), 0.0)

    return npujit.grad(loss, (0, 1, 2, 4, 5))


def mapped(function):
    return lambda *args: npujit.vmap(function)(*(xp.stack([x, xp.flip(x)]) for x in args))


def traced(function, at):
    inner = npujit.jit(function, dynamic_shapes=SHAPES)._function
    call, _ = inner.inspect(arguments(*at), {})
    graph, _, conditions, *_ = inner.trace(with_symbols(call, inner.axis_names(call)))
    return graph, conditions.guards


def assert_right(function, graph, at):
    args = arguments(*at)
    got = interpreter.evaluate(specialising.at_sizes(graph, at), args)
    with npujit.disable_jit():
        want = npujit.tree.leaves(npujit.jit(function)(*args))
    assert_same(got, want, tolerance=1e-3)


def assert_general(function, checked_at):
    graph, guards = traced(function, FIRST)
    failed = [f"{g}: {cause}" for g, cause in guards.items() if not all(map(g.holds, OTHERS))]
    assert not failed
    assert_right(function, graph, checked_at)


@pytest.mark.parametrize("expression", GENERAL)
def test_one_trace_serves_other_sizes(expression):
    assert_general(function_of(expression), OTHERS[1])


@pytest.mark.slow
@pytest.mark.parametrize("transform", [gradient_of, mapped])
@pytest.mark.parametrize("expression", [each for each in GENERAL if "random" not in each])
def test_one_transformed_trace_serves_other_sizes(expression, transform):
    assert_general(transform(function_of(expression)), OTHERS[0])


@pytest.mark.parametrize("expression", FIXING)
def test_what_needs_a_value_fixes_the_size_and_names_the_line(expression):
    function = function_of(expression)
    graph, guards = traced(function, FIRST)
    assert not sizes.all_hold(guards, (17, 35))
    assert all(cause.users_line for guard, cause in guards.items() if guard.fixes_a_size)
    assert_right(function, graph, FIRST)


def test_every_function_that_reads_a_shape_has_an_expression():
    used = set(re.findall(r"\w+", " ".join(GENERAL + FIXING)))
    of_dtypes = {"can_cast", "finfo", "iinfo", "iscomplexobj", "isdtype", "isrealobj"}
    of_dtypes |= {"issubdtype", "promote_types", "result_type"}
    functions = {
        name
        for module in (xp, lax, random)
        for name, value in vars(module).items()
        if type(value) is type(weights) and value.__module__.startswith("npujit.")
        if name in getattr(module, "__all__", [name]) and not name.startswith("_")
    }
    assert functions - used - of_dtypes - set(dynamic.__all__) == set()
