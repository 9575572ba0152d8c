import numpy as np
import pytest

from npujit.lowering.ir import ops
from npujit.lowering.ir.analysis import Analysis
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph
from npujit.runtime.base.dtypes import FLOAT32, TensorType
from tests.support import run_python

SCALAR = TensorType((), FLOAT32)


def test_each_operand_is_a_use_and_a_shared_body_counts_once():
    inner = Builder()
    x = inner.parameter(SCALAR)
    square = inner(ops.multiply, x, x)
    body = inner.finish([square])
    outer = Builder()
    index, value = outer.parameter(ops.INDEX), outer.parameter(SCALAR)
    analysis = Analysis(outer.finish([outer(ops.switch, index, value, branches=(body, body))]))

    assert analysis.users(x) == [square, square]
    assert analysis.users(square) == []
    assert analysis.cut({x, square}) == {square}
    assert analysis.descendants([value]).isdisjoint(body.nodes)


@pytest.mark.parametrize("seed", range(20))
def test_answers_agree_with_pruning(seed):
    rng, build = np.random.default_rng(seed), Builder()
    nodes = [build.parameter(SCALAR) for _ in range(3)]
    for _ in range(15):
        nodes.append(build(ops.add, *rng.choice(nodes, 2)))
    graph = build.finish(nodes[-3:])
    analysis, some = Analysis(graph), [*rng.choice(graph.nodes, 4, replace=False)]

    def needed_for(node):
        return {*Graph.pruned(graph.nodes, [], [node]).nodes}

    def needed_up_to_some(node):
        return {node}.union(*map(needed_up_to_some, () if node in some else node.args))

    assert analysis.ancestors(some) == set().union(*map(needed_for, some))
    assert analysis.ancestors(nodes[-1:], stopping_at=some) == needed_up_to_some(nodes[-1])
    assert analysis.descendants(some) == {n for n in graph.nodes if needed_for(n) & {*some}}
    read_outside = {arg for node in graph.nodes if node not in some for arg in node.args}
    assert analysis.cut(some) == {*some} & {*read_outside, *graph.outputs}


def test_networkx_is_imported_neither_by_tracing_nor_by_a_compile_that_asks_nothing(tmp_path):
    code = """
        import sys, numpy as np, npujit
        def total(x): return npujit.lax.scan(lambda c, row: (c * row, c), x[0], x)[0].sum()
        x = np.ones((3, 4), np.float32)
        npujit.eval_shape(npujit.grad(total), x)
        npujit.jit(lambda x: np.tanh(x) @ x.T)(x)
        print("networkx" in sys.modules)
    """
    assert run_python(code, NPUJIT_CACHE_DIR=str(tmp_path)).stdout == "False\n"
