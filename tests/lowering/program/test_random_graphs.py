"""Random graphs of views, updates and control flow, compiled with checked memory accesses.

They are where dropping copies and sharing the arena could go wrong. The interpreter is the oracle,
and int32 arithmetic makes every comparison exact.
"""

import numpy as np
import pytest

import npujit
from npujit.lowering import cpus
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.interpreter import evaluate
from npujit.lowering.ir.verifier import verify
from npujit.lowering.options import Options
from npujit.lowering.pipeline import Lowering
from npujit.runtime.base.dtypes import INT32, INT64, TensorType
from npujit.runtime.executable import Executable

SIDE = 6
SQUARE, ROW = TensorType((SIDE, SIDE), INT32), TensorType((SIDE,), INT32)


class RandomGraph:
    def __init__(self, rng, input_types, depth):
        self.rng, self.depth, self.build = rng, depth, Builder()
        self.inputs = [self.build.parameter(type) for type in input_types]
        self.pool = [node for node in self.inputs if node.type == SQUARE]

    def pick(self):
        return self.pool[-1 - min(self.rng.geometric(0.4) - 1, len(self.pool) - 1)]

    def grow(self, count):
        makers = [self.arithmetic] * 3 + [self.view, self.reduce, self.update, self.assemble]
        makers += [self.product, self.scan, self.switch, self.while_loop] if self.depth else []
        for _ in range(count):
            made = self.rng.choice(makers)(self.build)
            self.pool += made if isinstance(made, list) else [made]
        return self

    def row(self):
        start = int(self.rng.integers(SIDE))
        return self.build.reshape(self.build.slice(self.pick(), 0, range(start, start + 1)), [SIDE])

    def indices(self):
        row = self.row()
        return self.build.cast(self.build(ops.fmod, row, self.build.full(ROW, SIDE)), INT64)

    def scalar(self):
        return self.build.reshape(self.build.slice(self.indices(), 0, range(1)), ())

    def arithmetic(self, build):
        op = self.rng.choice([ops.add, ops.subtract, ops.multiply, ops.maximum, ops.floor_divide])
        return build(op, self.pick(), self.pick())

    def product(self, build):
        return build(ops.matmul, self.pick(), self.pick())

    def view(self, build):
        x = self.pick()
        return self.rng.choice(
            [
                lambda: build.transpose(x, (1, 0)),
                lambda: build.slice(x, int(self.rng.integers(2)), range(SIDE)[::-1]),
                lambda: build.reshape(build.transpose(build.reshape(x, (4, 9)), (1, 0)), x.shape),
                lambda: build(ops.gather, x, self.indices()),
                lambda: build.cast(build(ops.argsort, x), INT32),
            ]
        )()

    def reduce(self, build):
        axes = [(0,), (1,), (0, 1)][self.rng.integers(3)]
        reduced = build(self.rng.choice([ops.reduce_sum, ops.reduce_max]), self.pick(), axes=axes)
        kept = build.reshape(reduced, [1 if axis in axes else SIDE for axis in (0, 1)])
        return build(ops.subtract, self.pick(), build.broadcast(kept, SQUARE.shape))

    def update(self, build):
        x, block = (
            self.pick(),
            build(ops.dynamic_slice, self.pick(), self.scalar(), self.scalar(), sizes=(2, 5)),
        )
        combine = self.rng.choice(["set", "add", "maximum"])
        return self.rng.choice(
            [
                lambda: build(ops.dynamic_update_slice, x, block, self.scalar(), self.scalar()),
                lambda: build(ops.scatter, x, self.pick(), self.indices(), combine=combine),
                lambda: build(ops.cumulative, x, axis=int(self.rng.integers(2)), combine="add"),
            ]
        )()

    def assemble(self, build):
        axis, cut = int(self.rng.integers(2)), int(self.rng.integers(1, SIDE))
        late, early = (build.slice(self.pick(), axis, r) for r in (range(cut, SIDE), range(cut)))
        if self.rng.integers(2):
            return build(ops.concatenate, late, early, axis=axis)
        widths = ((cut, 0), (0, 0))[:: -1 if axis else 1]
        return build(ops.pad, late, build.constant(7, INT32), widths=widths)

    def nested(self, input_types):
        return RandomGraph(self.rng, input_types, self.depth - 1)

    def scan(self, build):
        body = self.nested([SQUARE] * 3 + [ROW])
        body.pool.insert(0, body.build.broadcast(body.inputs[3], SQUARE.shape))
        body.grow(self.rng.integers(4))
        graph = body.build.finish([body.pick(), body.pick(), body.row()])
        operands, reverse = [self.pick() for _ in range(4)], bool(self.rng.integers(2))
        node = build(
            ops.scan, *operands, body=graph, fixed=1, carried=2, length=SIDE, reverse=reverse
        )
        return build.results(node)

    def switch(self, build):
        bodies = [self.nested([SQUARE] * 2).grow(self.rng.integers(3)) for _ in range(3)]
        branches = tuple(body.build.finish([body.pick(), body.pick()]) for body in bodies)
        return build.results(
            build(ops.switch, self.scalar(), self.pick(), self.pick(), branches=branches)
        )

    def while_loop(self, build):
        types = [SQUARE, TensorType((), INT64), SQUARE, SQUARE]
        test, body = self.nested(types), self.nested(types).grow(self.rng.integers(4))
        condition = test.build.finish(
            [test.build(ops.less, test.inputs[1], test.build.constant(3))]
        )
        count = body.build(ops.add, body.inputs[1], body.build.constant(1))
        graph = body.build.finish([count, body.pick(), body.pick()])
        operands = self.pick(), self.scalar(), self.pick(), self.pick()
        return build.results(
            build(ops.while_loop, *operands, condition=condition, body=graph, fixed=1)
        )[1:]


def check(seed):
    rng = np.random.default_rng(seed)
    maker = RandomGraph(rng, [SQUARE] * 2, depth=2).grow(rng.integers(2, 10))
    graph = maker.build.finish([maker.pool[-1], maker.pick(), maker.pick()])
    device = npujit.devices("cpu")[0]
    lowering = Lowering(
        graph, Options(npujit.Policy(), device.chip, cpus.selected(), checks_memory=True)
    )
    verify(lowering.optimised)
    executable = Executable(lowering.artifact())

    inputs = list(rng.integers(-9, 10, (2, SIDE, SIDE), INT32))
    untouched, outputs = [x.copy() for x in inputs], executable.allocate_outputs(device.memory)
    executable.run(inputs, outputs, device.memory)
    np.testing.assert_array_equal(outputs, evaluate(graph, untouched))
    np.testing.assert_array_equal(inputs, untouched)


@pytest.mark.parametrize("seed", range(25))
def test_compiled_graph_agrees_with_the_interpreter(seed):
    check(seed)


@pytest.mark.slow
def test_many_more_graphs():
    for seed in range(25, 150):
        check(seed)
