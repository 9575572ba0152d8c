"""A graph that passes a saved model's checks is safe to run, though no tracing would make it.

Random damage to a file seldom gets past those checks. These graphs are built to.
"""

import contextlib
import random

import numpy as np
import pytest

import npujit
from npujit.errors import IndexingError, NpujitError
from npujit.inference.traced import TracedGraphs
from npujit.lowering.ir import interpreter, ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Kind, Origin
from npujit.runtime.base import dtypes
from npujit.saved import graphs, primitives, values

# NumPy refuses some integer powers, and a check fails on random conditions. The ops of complex
# numbers and the routines reach no kernel: passes write them with the others.
LEFT_OUT = ("parameter", "constant", "power", "check", "real", "imag", "make_complex")
OPS = [getattr(ops, name) for name in primitives.PRIMITIVES if name not in LEFT_OUT]
OPS = [op for op in OPS if op.kind not in (Kind.CONTROL, Kind.ROUTINE)]
# These compute addresses. A size is one number, and has none.
ADDRESSING = [op for op in OPS if op.kind is not Kind.ELEMENTWISE and op is not ops.size]
OPS += ADDRESSING * 4
TOLERANCES = {"bfloat16": 2**-6, "float16": 2**-9, "float32": 1e-5, "float64": 1e-12}
OBJECTIONS = (NpujitError, ArithmeticError, LookupError, TypeError, ValueError)
EXTENTS = [0, 1, 1, 2, 2, 3, 3, 5, 17]


def random_attribute(name, like, pick):
    """As JSON. Most have one entry for each axis of the shape `like`."""

    def count():
        return pick([0, 1, 1, 2, 3])

    def stride():
        return pick([1, 1, 1, 2, 3, 2**47])

    def padding():
        return pick([-2, -1, 0, 0, 1, 2, 6])

    def axis(size):
        window = {"taps": pick([1, 2, 3]), "stride": stride(), "dilation": stride()}
        return {"size": pick([size, size, 3]), "before": padding(), "after": padding(), **window}

    return {
        "axes": [pick(range(len(like))) for _ in like[pick([0, 0, 1, 2]) :]],
        "combine": pick(["set", "add", "multiply", "maximum", "minimum"]),
        "dtype": pick([*values.DTYPES]),
        "geometry": [*map(axis, like[2:])],
        "ranges": [
            {"start": count(), "count": count(), "step": pick([-1, 1]) * stride()} for _ in like
        ],
        "shape": [pick(EXTENTS) for _ in range(pick([0, 1]))] + [pick([n, n, 3]) for n in like],
        "sizes": [count() for _ in like],
        "widths": [[count(), count()] for _ in like],
    }.get(name, count())


def random_graph(pick, first):
    """It starts with the op `first`, if that can be given more than one element to work on."""
    build, dtype = Builder(), dtypes.canonical(pick([*values.DTYPES, *["float32"] * 6]))
    made = []

    def operand(rank):
        if made and pick([True, False]):
            return pick(made)
        shape = tuple(pick(EXTENTS) for _ in range(pick([0, rank, rank])))
        return build.parameter(dtypes.TensorType(shape, pick([dtype, dtype, dtypes.INT64])))

    for op, tries in [(first, 20_000), *((pick(OPS), 300) for _ in range(3))]:
        for _ in range(tries):  # until the op's shape rule has no objection
            rank = pick(range(5))
            args = [operand(rank) for _ in range(pick([0, 1, 1, 2, 2, 2, 3]))]
            args += args[-1:] * pick([0, 0, 1])
            with contextlib.suppress(*OBJECTIONS):
                attributes = {
                    name: primitives.ATTRIBUTES[name].decode(
                        random_attribute(name, args[0].shape if args else (), pick)
                    )
                    for name in primitives.PRIMITIVES[op.name]
                }
                node = build(op, *args, **attributes)
                if made or (node.op is op and node.type.size > 1):
                    made.append(node)
                    break
    used = {arg for node in made for arg in node.args}
    build.inputs = [node for node in build.inputs if node in used]
    return build.finish(made)


def outcome(function, *args):
    """The results, or None if an index is out of bounds."""
    try:
        return [np.asarray(result) for result in function(*args)]
    except IndexingError:
        return None


@pytest.mark.slow
def test_a_verified_graph_keeps_to_its_buffers_and_computes_what_it_says(seeds):
    npujit.device_context.ascend.op_debug.debug_option("oom")
    usual = 2 * len(ADDRESSING)
    chosen, compared = seeds(usual), set()
    for seed in chosen:
        graph = random_graph(random.Random(seed).choice, ADDRESSING[seed % len(ADDRESSING)])
        loaded = TracedGraphs.join(*graphs.encode([graph]))
        rng = np.random.default_rng(seed)
        inputs = [rng.integers(-1, 3, shape).astype(dtype) for shape, dtype in graph.input_types]
        results = outcome(npujit.jit(loaded, device="cpu"), *inputs)
        wanted = outcome(interpreter.evaluate, graph, inputs)
        indexed = [node for node in graph.nodes if node.op in (ops.gather, ops.scatter)]
        if all(node.type.size and node.args[1].type.size for node in indexed):
            assert (results is None) == (wanted is None), f"seed {seed}"
        if results is None or wanted is None:  # an index that moves no element need not be checked
            continue
        # Each op is judged on the operands that it really got, so that no rounding adds up.
        known = dict(zip((*graph.inputs, *graph.outputs), (*inputs, *results), strict=True))
        for node in graph.outputs:
            want = interpreter.apply(node.op, [known[arg] for arg in node.args], node.attrs)
            assert_same(known[node], want, f"{node.op} of seed {seed}")
            if want.size > 1:
                compared.add(node.op)
    if chosen == range(usual):  # other seeds may miss an op by chance
        assert set(ADDRESSING) - compared == set()


def assert_same(got, want, label):
    assert (got.shape, got.dtype) == (want.shape, want.dtype), label
    if tolerance := TOLERANCES.get(want.dtype.name):
        got, want = got.astype(float), want.astype(float)
        np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=label)
    else:
        np.testing.assert_array_equal(got, want, err_msg=label)


def test_padding_takes_two_widths_an_axis():
    build = Builder()
    x, fill = (build.parameter(dtypes.TensorType(shape, dtypes.INT64)) for shape in [(3,), ()])
    with pytest.raises(NpujitError, match="widths"):
        build(ops.pad, x, fill, widths=((1,),))


def test_an_empty_range_writes_nothing():
    npujit.device_context.ascend.op_debug.debug_option("oom")
    assert npujit.jit(lambda: npujit.numpy.arange(0))().shape == (0,)


def test_an_op_under_a_false_op_type_is_not_replaced_by_that_types_variant():
    build, x = Builder(), np.float32([1, 2])
    build.origin = Origin("Gelu_1", "Gelu")
    operand = build.parameter(dtypes.TensorType(x.shape, x.dtype))
    loaded = TracedGraphs.join(*graphs.encode([build.finish([build(ops.add, operand, operand)])]))
    policy = npujit.Policy(op_precision_mode={"Gelu": "high_performance"})
    assert npujit.jit(loaded, policy=policy)(x)[0].tolist() == [2, 4]
