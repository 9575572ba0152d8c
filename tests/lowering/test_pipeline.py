import shutil
import struct

import networkx
import numpy as np
import pytest

import npujit
from npujit import nn
from npujit.errors import ArgumentError, UnsupportedError
from npujit.lowering import cpus, pipeline
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph
from npujit.runtime.cache import weights
from tests.support import normal, run_python

WEIGHT = normal(np.random.default_rng(1), 64, 80)


def block(x):
    with npujit.scope("block3"):
        return nn.softmax(nn.gelu(x @ WEIGHT + 1))


def test_the_graph_has_ascend_op_types_stable_names_and_source_lines(rng):
    graphs = [npujit.jit(block).lower(normal(rng, rows, 64)).graph for rows in (3, 9)]
    assert isinstance(graphs[0], networkx.DiGraph)
    assert networkx.is_directed_acyclic_graph(graphs[0])
    few, many = ({node["name"]: node for node in graph.nodes.values()} for graph in graphs)
    assert few.keys() == many.keys()
    softmax = few["block3/Softmax_1"]
    assert (softmax["op_type"], softmax["shape"], softmax["dtype"]) == (
        "SoftmaxV2",
        (3, 80),
        "float32",
    )
    assert "nn.softmax(nn.gelu(" in softmax["source"].quote()


@pytest.mark.parametrize(
    "stage, shows",
    [
        ("traced", "= MatMul("),
        ("precision", "must_keep_origin_dtype"),
        ("fold_constants", "= SoftmaxV2("),
        ("inline_named_ops", "= reduce_max("),
        ("fused", "gemm block3/MatMul_1"),
        ("loops", "multiply_add("),
        ("llvm", "define i64 @npujit_main("),
        ("asm", "npujit_main:"),
    ],
)
def test_lower_shows_every_stage(rng, stage, shows):
    assert shows in npujit.jit(block).lower(normal(rng, 9, 64)).as_text(stage)


def test_the_graph_is_printed_after_any_pass(rng):
    lowered = npujit.jit(lambda x: (x * x).sum() / 4).lower(normal(rng, 2**17))
    texts = {name: lowered.as_text(name) for name in pipeline.PASSES}
    assert "= divide(" in texts["legalise"]
    assert "= divide(" not in texts["simplify"]
    assert texts["store_left_operands"].count("= reduce_sum(") == 1
    assert texts["split_reductions"].count("= reduce_sum(") == 2


def test_the_tests_verify_the_graph_after_a_pass(monkeypatch, rng):
    def reverse(graph):
        return Graph(graph.nodes[::-1], graph.inputs, graph.outputs)

    monkeypatch.setattr(pipeline, "legalise", reverse)
    with pytest.raises(pytest.fail.Exception, match="legalise made a malformed graph"):
        npujit.jit(block).lower(normal(rng, 9, 64))


def test_an_unknown_stage_lists_the_known_ones(rng):
    with pytest.raises(ArgumentError, match="traced, precision, fused, loops, llvm, asm"):
        npujit.jit(block).lower(normal(rng, 9, 64)).as_text("hlo")


@pytest.mark.parametrize(
    "name, instruction, elf_machine",
    [
        ("icelake-server", "%zmm", 62),
        ("haswell", "%ymm", 62),
        ("x86-64", "mulps", 62),
        ("neoverse-n1", "fmla", 183),
    ],
)
def test_every_cpu_compiles_to_object_code(monkeypatch, rng, name, instruction, elf_machine):
    monkeypatch.setenv("NPUJIT_CPU", name)
    jitted, x = npujit.jit(block, policy="force_fp16"), normal(rng, 9, 64)
    lowered = jitted.lower(x)
    assert instruction in lowered.as_text("asm")
    for code, _ in lowered._lowering.object_code():
        assert code[:4] != b"\x7fELF" or struct.unpack_from("<H", code, 18) == (elf_machine,)
    if not cpus.named(name).runs_here():
        with pytest.raises(UnsupportedError, match="Unset NPUJIT_CPU"):
            jitted(x)


def test_an_unknown_cpu_lists_the_known_ones(monkeypatch):
    monkeypatch.setenv("NPUJIT_CPU", "pentium")
    with pytest.raises(ArgumentError, match="haswell"):
        npujit.jit(np.negative)(1.0)


def test_packed_weights_are_shared_between_shapes(rng):
    lowerings = [npujit.jit(block).lower(normal(rng, rows, 64))._lowering for rows in (3, 40)]
    (few,), (many,) = (lowering.artifact().constants for lowering in lowerings)
    assert few.values is many.values


def test_a_constant_is_a_snapshot_named_by_its_content(rng):
    array = normal(rng, 40, 40)
    before, original = Constant.of(array), array.copy()
    array[0, 0] += 1
    np.testing.assert_array_equal(before.value(), original)
    assert before == Constant.of(original) != Constant.of(array)


def test_temporaries_share_the_arena(rng):
    def chain(x):
        for _ in range(20):
            x = x @ x
        return x

    x = normal(rng, 64, 64)
    assert npujit.jit(chain).lower(x)._lowering.memory.arena_bytes == 2 * x.nbytes


def test_a_second_process_finds_the_code_on_disk_whatever_the_weights(tmp_path):
    code = """
        import os, numpy as np, npujit
        w = np.full((40, 40), float(os.environ["FILL"]))
        f = npujit.jit(lambda x: x @ w)
        print(float(f(np.ones((9, 40)))[0, 0]), f.cache_info().compiles)
    """
    runs = [run_python(code, NPUJIT_CACHE_DIR=str(tmp_path), FILL=fill).stdout for fill in "12"]
    assert runs == ["40.0 1\n", "80.0 0\n"]


def test_a_jitted_call_runs_no_numpy_reference(monkeypatch, rng):
    jitted, x = npujit.jit(block), normal(rng, 9, 64)
    want = np.asarray(block(x))
    compiled = jitted.lower(x).compile()
    monkeypatch.setattr("npujit.lowering.ir.interpreter.apply", None)
    np.testing.assert_allclose(np.asarray(compiled(x)), want, atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 2), (300, 20)])
def test_a_constant_in_fortran_order(rng, shape):
    array = np.asfortranarray(normal(rng, *shape))
    np.testing.assert_array_equal(Constant.of(array).resident().values, array)


def test_packed_weights_of_a_models_size_are_read_from_the_store(monkeypatch, tmp_path, rng):
    monkeypatch.setenv("NPUJIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("npujit.lowering.ir.constants._MOST_UNMAPPED_BYTES", 0)
    x, w = (rng.integers(-4, 5, shape).astype(np.float32) for shape in [(3, 200), (200, 150)])
    layer = npujit.jit(lambda x: x @ w)
    np.testing.assert_array_equal(layer(x), x @ w)
    packed = [array for array in weights.shared.values() if array.shape[-2:-1] == (200,)]
    assert [array.flags.writeable for array in packed if array.ndim == 3] == [False]

    shutil.rmtree(tmp_path)
    np.testing.assert_array_equal(layer(x), x @ w)
