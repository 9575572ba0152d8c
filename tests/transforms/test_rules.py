"""Every vjp rule against finite differences, and every batching rule against a loop."""

from typing import NamedTuple

import numpy as np
import pytest

import npujit
from npujit import nn
from npujit.lowering.ir import collectives, interpreter, ops
from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops.indexed import COMBINERS
from npujit.lowering.ir.ops.reductions import COMBINER
from npujit.runtime.base import dtypes
from npujit.tracing.bind import bind
from npujit.transforms.batching import BATCH_CONTROL
from npujit.transforms.reverse import LINEARISE
from npujit.transforms.rules import BATCHING, NAMED_VJP, NO_DERIVATIVE, VJP
from tests.onnx.models import parsed
from tests.transforms.checks import assert_close, check_batching, check_derivatives

# Passes insert these after all transforms.
LOWERING_ONLY = {
    ops.amend,
    ops.loop,
    ops.parallel_map,
    ops.sort,
    ops.term,
    *ops.SEARCHES,
    ops.saturate,
    ops.materialise,
    ops.round_mantissa,
}
PRIMITIVES = {
    op
    for op in vars(ops).values()
    if isinstance(op, Op) and op.kind is not Kind.SOURCE and op is not ops.result
} - LOWERING_ONLY


class Draw(NamedTuple):
    shape: tuple
    low: float = -2.0
    high: float = 2.0

    def __call__(self, rng, *batch):
        shape = (*batch, *self.shape)
        if isinstance(self.low, bool):
            return np.asarray(self.low | (rng.random(shape) < 0.5))  # with True, all are true
        draw = rng.integers if isinstance(self.low, int) else rng.uniform
        return np.asarray(draw(self.low, self.high, shape))


class Case(NamedTuple):
    op: Op
    operands: list
    attrs: dict

    def apply(self, *operands):
        return bind(self.op, *map(npujit.numpy.asarray, operands), **self.attrs)

    def __str__(self):
        return f"{self.op}{[draw.shape for draw in self.operands]}{[*self.attrs.values()]}"


def case(op, *operands, **attrs):
    return Case(op, [x if isinstance(x, Draw) else Draw(x) for x in operands], attrs)


def domain(op):
    """Returns the first of a few intervals on which the op is finite and not steep."""
    for low, high in [(-2.0, 2.0), (-0.9, 0.9), (0.5, 3.0), (1.1, 3.0)]:
        grid = np.meshgrid(*[np.linspace(low, high, 400)] * op.arity)
        values = interpreter.apply(op, grid, {})
        if np.isfinite(values).all() and (op.arity > 1 or abs(values).max() < 50):
            return low, high
    raise AssertionError(f"{op} is finite on none of these intervals. Add one.")


UFUNCS = [op for op in VJP if op in ops.ELEMENTWISE and op not in (ops.select, ops.cast)]
START = Draw((), -2, 7)
CASES = [
    *(case(op, *[Draw((2, 3), *domain(op))] * op.arity) for op in UFUNCS),
    case(ops.multiply, (), ()),
    case(ops.multiply, (0, 2), (0, 2)),
    case(ops.select, Draw((5,), False), (5,), (5,)),
    case(ops.check, (5,), Draw((5,), True), failure="CheckQuantile"),
    case(ops.cast, (3,), dtype=dtypes.FLOAT64),
    *(
        case(op, shape, axes=axes)
        for op in COMBINER
        if op not in ops.SEARCHES  # Only a pass makes those, after all transforms.
        for shape, axes in [
            ((2, 3, 4), (0, 2)),
            ((3, 2), (1,)),
            ((1,), (0,)),
            ((), ()),
            ((0, 2), (1,)),
        ]
    ),
    case(ops.reduce_sum, (2, 0), axes=(1,)),
    case(ops.reduce_prod, (2, 0), axes=(1,)),
    *(
        case(ops.cumulative, shape, axis=axis, combine=combine)
        for combine in COMBINERS
        for shape, axis in [((2, 7), 1), ((4, 2), 0), ((1,), 0), ((0,), 0)]
    ),
    *(
        case(ops.matmul, a, b)
        for a, b in [
            ((2, 3), (3, 4)),
            ((4, 3), (3, 1)),
            ((2, 4, 3), (3, 2)),
            ((2, 4, 3), (2, 3, 5)),
            ((1, 1), (1, 1)),
            ((2, 0), (0, 3)),
            ((0, 2, 3), (3, 1)),
        ]
    ),
    case(ops.reshape, (2, 3), shape=(3, 1, 2)),
    case(ops.reshape, (1, 1), shape=()),
    case(ops.transpose, (2, 3, 4), axes=(1, 2, 0)),
    case(ops.broadcast, (3, 1), shape=(2, 3, 4)),
    case(ops.broadcast, (), shape=(1, 2)),
    case(ops.broadcast, (1, 2), shape=(0, 2)),
    *(
        case(ops.strided_slice, (5, 7), ranges=(range(5)[rows], range(7)[columns]))
        for rows, columns in [
            np.s_[1:4, ::2],
            np.s_[::-1, 5:0:-3],
            np.s_[2:3:4, 6:5:-2],
            np.s_[3:3, :],
            np.s_[:, 1::9],
        ]
    ),
    *(case(ops.windows, (2, 6, 3), axis=1, size=size) for size in (1, 2, 5, 6)),
    case(ops.windows, (4,), axis=0, size=3),
    case(ops.concatenate, (2, 1), (2, 0), (2, 3), axis=1),
    case(ops.concatenate, (2,), axis=0),
    case(ops.pad, (2, 3), (), widths=((1, 0), (2, 1))),
    case(ops.pad, (0,), (), widths=((1, 1),)),
    case(ops.pad, (), (), widths=()),
    case(ops.gather, (3, 2), Draw((2, 4), -3, 3)),
    case(ops.gather, (3, 4), Draw((6,), -3, 3), Draw((6,), 0, 4)),
    case(ops.gather, (3, 2), Draw((), 0, 3)),
    case(ops.gather, (3,), Draw((0,), 0, 3)),
    *(
        case(ops.scatter, *operands, combine=combine)
        for combine in ("set", *COMBINERS)
        for operands in [
            [(3, 2), (7, 2), Draw((7,), -3, 3)],
            [(2, 2), (2, 3), Draw((2, 3), 0, 2), Draw((2, 3), -2, 2)],
            [(3, 2), (2,), Draw((), 0, 3)],
            [(3,), (0,), Draw((0,), 0, 3)],
        ]
    ),
    *(
        case(ops.dynamic_slice, (5, 4), START, START, sizes=s)
        for s in [(2, 3), (2, 4), (5, 4), (0, 1)]
    ),
    *(
        case(ops.dynamic_update_slice, (5, 4), s, START, START)
        for s in [(2, 3), (1, 4), (5, 4), (0, 1)]
    ),
    case(ops.dynamic_slice, (), sizes=()),
]
WITHOUT_DERIVATIVE = [
    case(ops.argsort, (2, 5)),
    case(ops.floor, (3,)),
    case(ops.less, (3,), (3,)),
    case(ops.bitcast, (3,), dtype=dtypes.INT64),
]


SPREAD = (Kind.ELEMENTWISE, Kind.CHECK, Kind.ROUTINE)  # These take a batch as they are.


def test_no_primitive_lacks_a_rule():
    assert not PRIMITIVES - {*VJP, *LINEARISE, *NO_DERIVATIVE}
    assert not {op for op in PRIMITIVES if op.kind not in SPREAD} - {
        *BATCHING,
        *BATCH_CONTROL,
    }


def test_no_rule_lacks_a_case():
    tested = {case.op for case in CASES + WITHOUT_DERIVATIVE}
    tested |= {op for op in PRIMITIVES if op.kind is Kind.ROUTINE}  # See tests/linalg.
    tested |= {ops.real, ops.imag, ops.make_complex}
    tested |= {collectives.all_reduce, collectives.reduce_scatter}  # See tests/meshes.
    tested |= {collectives.all_gather, collectives.all_to_all}
    tested |= {collectives.permute, collectives.vary, collectives.combine_ranks, ops.materialise}
    assert all("conv" in op.name for op in {*VJP, *BATCHING} - tested)  # those have their own file


def derivatives_of(case, rng, **options):
    operands = [draw(rng) for draw in case.operands]
    floats = [x for x in operands if x.dtype.kind == "f"]

    def function(*floats):
        rest = iter(floats)
        return case.apply(*(next(rest) if x.dtype.kind == "f" else x for x in operands))

    check_derivatives(function, *floats, **options)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_first_and_second_derivatives_match_finite_differences(case, rng):
    derivatives_of(case, rng, order=2)


@pytest.mark.parametrize("case", CASES + WITHOUT_DERIVATIVE, ids=str)
def test_batching_matches_a_loop(case, rng):
    check_batching(case.apply, *(draw(rng, 3) for draw in case.operands))
    check_batching(case.apply, *(draw(rng, 1) for draw in case.operands))


@pytest.mark.slow
@pytest.mark.parametrize("case", [c for c in CASES if c.op.kind is not Kind.ELEMENTWISE], ids=str)
def test_rules_hold_in_compiled_code(case, rng):
    derivatives_of(case, rng, wrap=npujit.jit)
    batches = [draw(rng, 3) for draw in case.operands]
    batched = npujit.vmap(case.apply)
    assert_close(npujit.jit(batched)(*batches), batched(*batches))


LAYERS = {
    "Relu": (nn.relu, (3, 4)),
    "Sigmoid": (nn.sigmoid, (3, 4)),
    "Swish": (nn.silu, (3, 4)),
    "Gelu": (nn.gelu, (3, 4)),
    "Softmax": (lambda x: nn.softmax(x, axis=0), (3, 4)),
    "LogSoftmax": (nn.log_softmax, (3, 4)),
    "LayerNorm": (nn.layer_norm, (3, 4), (4,), (4,)),
    "RmsNorm": (nn.rms_norm, (3, 4), (4,)),
    "FlashAttentionScore": (lambda *qkv: nn.attention(*qkv, causal=True), *[(1, 2, 3, 4)] * 3),
    "Sort": (npujit.numpy.sort, (2, 5)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_named_ops_differentiate_and_batch(name, rng):
    layer, *shapes = LAYERS[name]
    check_derivatives(layer, *(Draw(shape)(rng) for shape in shapes), order=2)
    check_batching(layer, *(Draw(shape)(rng, 2) for shape in shapes))


@pytest.mark.parametrize("name", LAYERS)
def test_a_named_op_and_its_gradient_stay_one_op_each(name, rng):
    layer, *shapes = LAYERS[name]

    def both(*args):
        result, pullback = npujit.vjp(layer, *args)
        return result, pullback(result)

    for function, batch in [(both, ()), (npujit.vmap(both), (2,))]:
        graph = npujit.jit(function).lower(*(Draw(shape)(rng, *batch) for shape in shapes)).graph
        nodes = [node for _, node in graph.nodes(data=True) if node["op_type"] != "Data"]
        assert {node["op_type"].removesuffix("V2") for node in nodes} == {name, f"{name}Grad"}
        assert len({(node["name"], node["source"]) for node in nodes}) == 1


@pytest.mark.parametrize(
    ("function", "x", "gradient"),
    [
        (nn.relu, [-1, 0, 1], [0, 0, 1]),
        (nn.relu6, [0, 1, 6, 7], [0, 1, 0, 0]),
        (nn.mish, [-1000, 0, 1000], [0, 0.6, 1]),
        (nn.sigmoid, [-1000, 1000], [0, 0]),
        (nn.silu, [-1000, 1000], [0, 1]),
        (nn.gelu, [-1000, 1000], [0, 1]),
        (np.tanh, [-1000, 1000], [0, 0]),
        (lambda x: nn.log_softmax(x)[0], [0, -np.inf], [0, 0]),
        (lambda x: np.logaddexp(x, 0), [-1000, 0, 1000], [0, 0.5, 1]),
        (lambda x: np.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
        (np.max, [3, 1, 3], [0.5, 0, 0.5]),
        (np.prod, [2, 0, 3], [0, 6, 0]),
        (np.prod, [0, 0, 3], [0, 0, 0]),
        (np.cumprod, [2, 0, 3], [1, 8, 0]),
        (lambda x: x**0 + x**1 + x**2, [0, -1], [1, -1]),
        (lambda x: 0.0**x, [1, 2], [0, 0]),
        (lambda x: np.hypot(x, x), [0], [0]),
        (lambda x: x[:1].at[np.array([0, 0])].multiply(x[1:]), [2, 0, 3], [0, 6, 0]),
        (lambda x: np.floor(x) + np.sign(x) + x.astype(int), [1.5], [0]),
    ],
)
def test_ties_zeros_and_overflow(function, x, gradient):
    got = npujit.grad(lambda x: function(x).sum())(np.float32(x))
    assert_close(got, np.float32(gradient), 1e-6)


def test_each_override_is_among_the_layers():
    checked_in_linalg = ["CholeskyOfWhole", "MatrixDeterminant", "Pinv"]  # by tests/linalg
    # ExactGelu is the body of Gelu.
    assert set(NAMED_VJP) <= {*LAYERS, "ExactGelu", *checked_in_linalg}


def test_an_onnx_op_that_shares_a_layers_op_type_keeps_its_own_gradient():
    model = npujit.load(parsed("g (float[2] x) => (float[2] y) { y = Swish<alpha=3.0>(x) }", 24))
    x = np.float32([0.5, -1])
    gate = 1 / (1 + np.exp(-3 * x))
    got = npujit.grad(lambda x: model(x)[0].sum())(x)
    assert_close(got, gate * (1 + 3 * x * (1 - gate)), 1e-6)
