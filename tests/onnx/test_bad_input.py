import os

import numpy as np
import onnx
import pytest
from onnx import helper

import npujit
from npujit.errors import ModelError, NpujitError, UnsupportedError
from npujit.importers import limits
from npujit.importers.onnx.graph import OnnxGraph
from npujit.onnx import backend
from tests.onnx.models import parsed
from tests.onnx.ops.test_control import BRANCH, GROWING
from tests.support import normal

PRODUCT = "g (float[N, 40] x) => (float[N, 40] y) { y = MatMul(x, w) }"


def unary(nodes, **options):
    return parsed(f"g (float[N] x) => (float[N] y) {{ {nodes} }}", **options)


@pytest.fixture
def saved(rng, tmp_path):
    """A model in a folder of its own, with its weight in the file "data"."""
    (folder := tmp_path / "model").mkdir()
    model = parsed(PRODUCT, w=normal(rng, 40, 40))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="data")
    return folder / "m.onnx"


def test_all_that_is_unsupported_is_listed_at_once():
    nodes = """
        [a] p = local.Fancy(x)  [b] q = local.Fancy(p)  [c] r = Cast<to = 14>(q)
        y = If(r) <then_branch = t () => (float[N] u) { [d] u = StringNormalizer(x) },
                   else_branch = e () => (float[N] v) { [e] v = Nonsense(x) }>"""
    with pytest.raises(UnsupportedError) as raised:
        OnnxGraph.load(unary(nodes))
    for line in ("local.Fancy: 'a', 'b'", "complex64: 'c'", "Normalizer: 'd'", "Nonsense: 'e'"):
        assert line in str(raised.value)


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ("y = Relu(x)", 999, "Upgrade onnx"),
        ("y = Add(x, x)", 6, "Add of opset 6"),
        ("y = Gelu(x)", 18, "Gelu of opset 18"),
        ("y = Relu(z)", 18, "nothing defines 'z'"),
        ("y = Relu(z) z = Relu(y)", 18, "cycle"),
        ("y = Relu(x, x)", 18, "2 inputs"),
        ("y = Relu<slope = 1>(x)", 18, "no attribute 'slope'"),
        ("y = Concat(x)", 18, "needs the attribute 'axis'"),
        ('y = Softmax<axis = "last">(x)', 18, "'Softmax_1'.*must have the type int"),
        ('y = Add(x, "")', 18, "'Add_1'"),
    ],
)
def test_an_invalid_graph(nodes, opset, message):
    with pytest.raises(NpujitError, match=message):
        backend.run_model(unary(nodes, opset=opset), [np.ones(2, np.float32)])


@pytest.mark.parametrize(("source", "message"), [(b"", "not bytes"), (onnx.ModelProto(), "ONNX")])
def test_what_is_no_model(source, message):
    with pytest.raises(NpujitError, match=message):
        OnnxGraph.load(source)


def test_a_file_cut_anywhere_is_called_truncated(rng, tmp_path):
    content, path = parsed(PRODUCT, w=normal(rng, 2, 2)).SerializeToString(), tmp_path / "m.onnx"
    for length in range(len(content) - len(b"B\t\n\x05local\x10\x01")):
        path.write_bytes(content[:length])
        with pytest.raises(ModelError, match="truncated"):
            OnnxGraph.load(path)


def test_any_flipped_bit_gives_our_error_or_a_model(rng):
    content, weights = OnnxGraph.load(parsed(BRANCH, w=normal(rng, 40, 40))).split()
    x = normal(rng, 2, 40)
    refused = 0
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 1 << rng.integers(8)
        try:
            graph = OnnxGraph.join(bytes(damaged), weights)
            results = npujit.eval_shape(graph, x)
        except NpujitError:
            refused += 1
        else:  # the flip was in a name that nothing reads, or made another valid model
            assert [y.dtype for y in results] == [output.dtype for output in graph.outputs]
    assert len(content) / 2 < refused < len(content)


def test_external_data_loads_whatever_the_suffix(rng, saved, monkeypatch):
    x, w = normal(rng, 2, 40), np.fromfile(saved.with_name("data"), np.float32).reshape(40, 40)
    monkeypatch.chdir(saved.parent)
    graph = OnnxGraph.load(saved.rename(saved.with_suffix(".json")).name)
    np.testing.assert_allclose(npujit.jit(graph)(x)[0], x @ w, atol=1e-4)


def _linked(link):
    return lambda data: link(data.rename(data.with_name("blob")), data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (os.remove, "data is missing"),
        (lambda data: os.truncate(data, 100), "truncated"),
        (lambda data: data.write_text("version https://git-lfs.github.com/spec/v1\n"), "lfs pull"),
        (_linked(os.symlink), "is a link"),
        (_linked(os.link), "is a link"),
    ],
)
def test_damaged_external_data(saved, damage, message):
    damage(saved.with_name("data"))
    with pytest.raises(ModelError, match=message):
        OnnxGraph.load(saved)


@pytest.mark.parametrize("location", ["../data", "{parent}/data", "exit/data"])
def test_external_data_outside_the_folder_is_refused(saved, tmp_path, location):
    saved.with_name("data").rename(tmp_path / "data")
    saved.with_name("exit").symlink_to(tmp_path)
    model = onnx.load(saved, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(parent=tmp_path)
    saved.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's folder"):
        OnnxGraph.load(saved)


def test_a_proto_without_its_external_data(saved):
    with pytest.raises(ModelError, match="Pass the model's path"):
        OnnxGraph.load(onnx.load(saved, load_external_data=False))


def _calling(levels, calls):
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    functions = [
        f"{header} F{n} (v0) => (v{calls}) {{"
        + " ".join(f"v{c + 1} = local.F{(n + 1) % levels}(v{c})" for c in range(calls))
        + "}"
        for n in range(levels)
    ]
    return parsed("g (float[N] x) => (float[N] y) { y = local.F0(x) }" + "\n".join(functions))


def test_recursion_is_refused():
    with pytest.raises(ModelError, match="levels of subgraphs and function calls"):
        OnnxGraph.load(_calling(2, 1))


def test_functions_that_multiply_are_refused():
    model = _calling(20, 4)
    for node in model.functions[-1].node:
        node.op_type, node.domain = "Relu", ""
    with pytest.raises(ModelError, match="100,000 nodes"):
        OnnxGraph.load(model)


def test_weights_that_cannot_fit_are_refused_before_they_are_read(saved):
    model = onnx.load(saved, load_external_data=False)
    model.graph.initializer[0].dims[0] = 2**50
    with pytest.raises(ModelError, match="bytes of weights"):
        OnnxGraph.load(model)


def test_sparse_weights_count_together():
    model, length = unary("y = Relu(x)"), limits.UNPACKED_BYTES.most // 8
    for name in "abc":
        values, indices = helper.make_tensor(name, 1, [1], [1]), helper.make_tensor("", 7, [1], [0])
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [length]))
    with pytest.raises(ModelError, match="bytes of weights"):
        OnnxGraph.load(model)


def test_a_huge_constant_is_never_built():
    nodes = "big = ConstantOfShape<value = float[1] {2}>(n) some = Slice(big, start, end)"
    sizes = {"n": np.array([2**40]), "start": np.array([0]), "end": np.array([2])}
    model = unary(nodes + " y = Mul(x, some)", **sizes)
    assert backend.run_model(model, [np.float32([1, 2])])[0].tolist() == [2, 4]


@pytest.mark.parametrize(
    "nodes",
    [
        "big = ConstantOfShape(n) at = NonZero(big) y = Gather(x, at)",
        "big = ConstantOfShape(n) peak = ArgMax(big) y = Expand(x, peak)",
        'y = Resize(x, "", "", n)',
    ],
)
def test_a_shape_that_needs_a_huge_constant_is_refused(nodes):
    with pytest.raises(ModelError, match=r"limit of .* elements"):
        backend.run_model(unary(nodes, n=np.array([2**40])), [np.float32([1, 2])])


def test_endless_unrolling_is_refused():
    graph = OnnxGraph.load(parsed(GROWING))
    with pytest.raises(ModelError, match="steps of a loop"):
        npujit.eval_shape(lambda x: graph(x, np.array(2**62)), np.float32([1, 2]))


def test_an_endless_loop_that_the_host_drives_is_stopped():
    npujit.device_context.ascend.op_debug.execute_timeout(1)
    with pytest.raises(npujit.errors.ExecutionTimeoutError, match="Loop_1"):
        backend.run_model(parsed(GROWING), [np.float32([1, 2]), np.array(2**62)])
