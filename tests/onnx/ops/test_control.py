import numpy as np
import pytest

import npujit
from npujit.errors import ConcretizationError
from npujit.importers.onnx.graph import OnnxGraph
from tests.onnx.models import assert_like_onnxruntime, parsed
from tests.support import normal

BRANCH = """
g (float[N, 40] x) => (float[N, 40] y) {
    zero = Constant<value = float {0}>()
    total = ReduceSum<keepdims = 0>(x)
    is_positive = Greater(total, zero)
    y = If(is_positive) <
        then_branch = yes () => (float[N, 40] a) { a = MatMul(x, w) },
        else_branch = no () => (float[N, 40] b) { b = Neg(x) }>
}"""
RANK_BRANCH = """
g (float[1, 3] x, bool c) => (float[] y) {
    y = If(c) <
        then_branch = yes () => (float[3] a) { a = Squeeze(x) },
        else_branch = no () => (float[1, 3] b) { b = Neg(x) }>
}"""
DOUBLING = """
g (float[3] x, int64 most, bool go) => (float[3] y) {
    y = Loop(most, go, x) <body = step (int64 i, bool c, float[3] v) => (bool more, float[3] u) {
        bound = Constant<value = float {100}>()
        u = Add(v, v)
        peak = ReduceMax<keepdims = 0>(u)
        more = Less(peak, bound)
    }>
}"""
STACKING = """
g (float[5, 3] x, float[3] start, int64 n, bool go) => (float[3] y, float[N, 3] rows) {
    y, rows = Loop(n, go, start) <
        body = step (int64 i, bool c, float[3] v) => (bool more, float[3] u, float[3] row) {
            more = Identity(c)
            row = Gather(x, i)
            u = Add(v, row)
        }>
}"""
GROWING = """
g (float[2] x, int64 n) => (float[N] y) {
    y = Loop(n, "", x) <body = step (int64 i, bool c, float[A] v) => (bool more, float[B] u) {
        more = Identity(c)
        u = Concat<axis = 0>(v, x)
    }>
}"""
STOPPING = """
g (float[2] x, int64 n, bool go) => (float[2] y, float[N, 2] rows) {
    y, rows = Loop(n, go, x) <
        body = step (int64 i, bool c, float[2] v) => (bool more, float[2] u, float[2] row) {
            two = Constant<value = int64 {2}>()
            more = Less(i, two)
            u = Mul(v, x)
            row = Neg(u)
        }>
}"""
SCANNING = """
g (float[2] start, float[2, 5] x) => (float[2] y, float[2, 5] rows) {
    y, rows = Scan(start, x) <
        num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = step (float[2] v, float[2] column) => (float[2] u, float[2] row) {
            u = Add(v, column)
            row = Mul(u, start)
        }>
}"""


def arrays(**values):
    return {name: np.asarray(value) for name, value in values.items()}


def test_a_branch_on_data_is_one_program(rng):
    model = parsed(BRANCH, w=normal(rng, 40, 40))
    graph = OnnxGraph.load(model)
    for sign in (1, -1):
        assert_like_onnxruntime(model, {"x": sign * abs(normal(rng, 2, 40))})
    assert "MatMul" in npujit.jit(graph).lower(normal(rng, 2, 40)).as_text("traced")


def test_a_condition_may_decide_the_shape(rng):
    for c in (True, False):
        assert_like_onnxruntime(parsed(RANK_BRANCH), arrays(x=normal(rng, 1, 3), c=c))


def test_branch_shapes_that_differ_are_explained_where_no_host_can_choose(rng):
    graph = OnnxGraph.load(parsed(RANK_BRANCH))
    with pytest.raises(ConcretizationError, match=r"'If_1' \(If\).*different types.*f32\[1,3\]"):
        npujit.vmap(graph)(normal(rng, 2, 1, 3), np.array([True, False]))


@pytest.mark.parametrize(("most", "go"), [(3, True), (2**63 - 1, True), (5, False), (0, True)])
def test_a_loop_stops_on_its_count_or_its_condition(most, go):
    model = parsed(DOUBLING)
    assert_like_onnxruntime(model, arrays(x=np.float32([1, 2, 3]), most=most, go=go))


@pytest.mark.parametrize(("n", "go"), [(4, True), (0, True), (4, False)])
def test_a_loop_stacks_rows(rng, n, go):
    model = parsed(STACKING)
    assert_like_onnxruntime(model, arrays(x=normal(rng, 5, 3), start=normal(rng, 3), n=n, go=go))


def test_a_carry_may_grow(rng):
    assert_like_onnxruntime(parsed(GROWING), arrays(x=normal(rng, 2), n=3))


def test_a_loop_that_stacks_rows_may_stop_early(rng):
    model = parsed(STOPPING)
    assert_like_onnxruntime(model, arrays(x=normal(rng, 2), n=9, go=True))


def test_scan_axes_and_directions(rng):
    assert_like_onnxruntime(parsed(SCANNING), {"start": normal(rng, 2), "x": normal(rng, 2, 5)})
