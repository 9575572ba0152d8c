import pickle
import tracemalloc

import numpy as np
import onnx
import pytest

import npujit
from npujit.errors import (
    ArgumentTypeError,
    DTypeError,
    IndexingError,
    ShapeError,
)
from npujit.importers.onnx.graph import OnnxGraph
from npujit.importers.onnx.sources import source_of
from npujit.onnx import backend
from tests.onnx.models import assert_like_onnxruntime, parsed
from tests.support import normal, run_python

LAYER = """
g (float[batch, 4, 10] x) => (float[batch, ?] y) {
    [shape] s = Shape<end = 1>(x)
    rest = Constant<value = int64[1] {-1}>()
    [join] target = Concat<axis = 0>(s, rest)
    [flatten] flat = Reshape(x, target)
    [tie] t = Transpose(w)
    [project] h = MatMul(flat, t)
    [act] a = Elu(h)
    [probabilities] y = Softmax(a)
}"""
FUNCTIONS = """
g (float[N] x) => (float[N] y) {
    [first] h = local.Block<slope = 0.25>(x)
    [second] y = local.Block(h)
}
<domain: "local", opset_import: ["" : 18, "local" : 1]>
Block <slope: float = 0.5> (v) => (u) {
    [leak] a = local.Leak<alpha: float = @slope>(v)
    [sum] u = Add(a, v)
}
<domain: "local", opset_import: ["" : 18]>
Leak <alpha> (v) => (u) { u = LeakyRelu<alpha: float = @alpha>(v) }
"""
RESHAPE = """
g (float[N] x, int64[2] half, int64[M] other) => (float[?, ?] y, int64[1] z) {
    shape = Add(half, half)
    y = Reshape(x, shape)
    length = Shape(other)
    z = ConstantOfShape<value = int64[1] {7}>(length)
}"""


@pytest.fixture
def layer(rng):
    return parsed(LAYER, w=normal(rng, 50, 40))


def ops_of(function, *args):
    nodes = npujit.jit(function).lower(*args).graph.nodes.values()
    return {n["name"]: n["op_type"] for n in nodes if n["op_type"] not in ("Data", "Const")}


def test_importing_npujit_does_not_import_onnx():
    run_python("import sys, npujit, npujit.importers.onnx.graph; assert 'onnx' not in sys.modules")


def test_the_op_tables_import_no_transform():
    run_python("import sys, npujit.importers.onnx.ops; assert 'npujit.lax' not in sys.modules")


def test_inputs_and_outputs(layer):
    graph = OnnxGraph.load(layer)
    assert graph.inputs == [("x", ("batch", 4, 10), np.float32)]
    assert graph.outputs == [("y", ("batch", None), np.float32)]


def test_an_initializer_that_is_listed_as_an_input_is_no_input(layer):
    layer.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [50, 40]))
    assert [info.name for info in OnnxGraph.load(layer).inputs] == ["x"]


@pytest.mark.parametrize("batch", [1, 3])
def test_shape_arithmetic_folds_for_each_shape(rng, layer, batch):
    assert_like_onnxruntime(layer, {"x": normal(rng, batch, 4, 10)})


def test_each_node_is_one_op_under_its_own_name(rng, layer):
    assert ops_of(OnnxGraph.load(layer), normal(rng, 3, 4, 10)) == {
        "flatten": "Reshape",
        "tie": "Transpose",
        "project": "MatMul",
        "act": "Elu",
        "probabilities": "SoftmaxV2",
    }


def test_the_nodes_of_local_functions_stay_ops(rng):
    model, x = parsed(FUNCTIONS), normal(rng, 9)
    assert [*ops_of(OnnxGraph.load(model), x)] == [
        f"{call}/{node}" for call in ("first", "second") for node in ("leak/LeakyRelu_1", "sum")
    ]
    want = np.where(x < 0, 1.25 * 1.5 * x, 4 * x)
    np.testing.assert_allclose(backend.run_model(model, [x])[0], want, rtol=1e-6)


def test_a_sixteen_bit_op_rounds_once():
    model = parsed("g (float16[2] x) => (float16[1] y) { y = ReduceL2(x) }")
    assert backend.run_model(model, [np.float16([3000, 4000])])[0] == 5000  # the squares overflow


def test_a_constant_is_rounded_where_it_is_used():
    model = parsed("g (float[1] x) => (float[1] y) { y = Mul(x, big) }", big=np.float32(-3e38))
    as_written = npujit.Policy("force_fp16", toolchain="none")
    (y,) = npujit.jit(OnnxGraph.load(model), policy=as_written)(np.zeros(1, np.float32))
    assert np.isnan(y)


def test_weights_are_not_copied_for_a_shape(rng):
    weight = normal(rng, 50_000, 40)
    graph = OnnxGraph.load(parsed(LAYER, w=weight))
    npujit.jit(graph).lower(normal(rng, 4, 4, 10))
    tracemalloc.start()
    npujit.jit(graph).lower(normal(rng, 5, 4, 10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weight.nbytes / 2


def test_only_inputs_whose_values_decide_a_shape_are_static(rng):
    model = parsed(RESHAPE)
    assert OnnxGraph.load(model).static_inputs == {"half"}
    prepared, x = backend.prepare(model), normal(rng, 24)
    for half in ([1, 6], [3, 2], [1, 6]):
        y, z = prepared.run([x, np.array(half), np.arange(1)])
        np.testing.assert_array_equal(y, x.reshape(2 * half[0], -1))
        assert z == 7


def test_a_static_input_may_be_traced(rng):
    function = npujit.jit(OnnxGraph.load(parsed(RESHAPE)))
    assert function(normal(rng, 24), np.array([1, 6]), np.arange(1))[0].shape == (2, 12)


def test_a_shape_may_come_from_a_product_of_weights():
    text = """g (float[1] x) => (float[N] y) {
        product = MatMul(u, v)
        shape = Cast<to = 7>(product)
        y = Expand(x, shape)
    }"""
    model = parsed(text, u=np.ones((1, 2000), "f4"), v=np.ones(2000, "f4"))
    assert backend.run_model(model, [np.float32([3])])[0].shape == (2000,)


def test_the_execute_timeout_stops_an_endless_loop_that_a_shape_depends_on():
    text = """g (float[1] x) => (float[N] y) {
        shape = Loop("", go, start) <body = step (int64 i, bool c, int64[1] n)
            => (bool d, int64[1] m) { d = Identity(c) m = Add(n, n) }>
        y = Expand(x, shape)
    }"""
    model = parsed(text, go=np.array(True), start=np.array([1]))
    npujit.device_context.ascend.op_debug.execute_timeout(1)
    with pytest.raises(npujit.errors.ExecutionTimeoutError):
        backend.run_model(model, [np.float32([3])])


def test_nodes_that_differ_in_an_attribute_or_a_static_operand_share_no_trace(rng):
    text = """g (float[3, 3] x) => (float[3, 3] a, float[3, 3] b, float[3] c, float[3] d) {
        a = Softmax<axis = 0>(x)
        b = Softmax<axis = 1>(x)
        c = ReduceSum<keepdims = 0>(x, first)
        d = ReduceSum<keepdims = 0>(x, second)
    }"""
    model = parsed(text, first=np.array([0]), second=np.array([1]))
    assert_like_onnxruntime(model, {"x": normal(rng, 3, 3)})


def test_a_node_that_repeats_another_is_named_in_its_own_errors():
    text = """g (float[3] x, int64[1] i, int64[1] j) => (float[1] a, float[1] b) {
        a = Gather(x, i)
        b = Gather(x, j)
    }"""
    with pytest.raises(IndexError, match="Gather_2"):
        backend.run_model(parsed(text), [np.ones(3, "f4"), np.array([0]), np.array([7])])


def test_nodes_out_of_order_are_sorted(rng, layer):
    x = normal(rng, 2, 4, 10)
    (want,) = backend.run_model(layer, [x])
    layer.graph.node.reverse()
    np.testing.assert_array_equal(backend.run_model(layer, [x])[0], want)


def test_split_join_pickle_and_eager_mode_agree(rng, layer):
    before = layer.SerializeToString()
    graph, x = OnnxGraph.load(layer), normal(rng, 2, 4, 10)
    content, weights = graph.split()
    assert layer.SerializeToString() == before and len(content) < 1000 and [*weights] == ["0:w"]
    (want,) = npujit.jit(graph)(x)
    for other in (OnnxGraph.join(content, weights), pickle.loads(pickle.dumps(graph))):
        np.testing.assert_array_equal(npujit.jit(other)(x)[0], want)
    np.testing.assert_allclose(graph(x)[0], want, rtol=1e-4)


def test_grad_and_vmap_see_through_a_graph(rng):
    graph, x = OnnxGraph.load(parsed(FUNCTIONS)), normal(rng, 3, 9)
    slopes = npujit.jit(npujit.vmap(npujit.grad(lambda row: graph(row)[0].sum())))(x)
    np.testing.assert_allclose(slopes, np.where(x < 0, 1.25 * 1.5, 4))


def test_errors_name_the_node_its_module_and_its_line(rng, layer):
    trace = 'File "net.py", line 7, in forward\n    return self.head(x)\n'
    trace += '  File "/lib/torch/nn/linear.py", line 9, in forward\n    return F.linear(x)'
    node = next(node for node in layer.graph.node if node.name == "project")
    node.metadata_props.add(key="namespace", value=": Net/net.head: Linear/linear: aten.linear")
    node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    with pytest.raises(ShapeError) as raised:
        npujit.jit(OnnxGraph.load(layer))(normal(rng, 2, 4, 9))
    assert "'project' (MatMul)" in str(raised.value)
    assert "net.head (net.py:7): return self.head(x)" in str(raised.value)


def test_pytorchs_placeholder_for_a_module_is_no_layer():
    node, empty = onnx.NodeProto(), "_empty_nn_module_stack_from_metadata_hook"
    node.metadata_props.add(key="namespace", value=f"{empty}: {empty}/size: aten.sym_size.int")
    assert source_of(node) is None


def test_a_bad_index_names_its_node(rng):
    model = parsed("g (int64[2] i) => (float[2] y) { [embed] y = Gather(w, i) }", w=normal(rng, 5))
    with pytest.raises(IndexingError, match="embed"):
        backend.run_model(model, [np.array([1, 5])])


def test_the_backend_takes_lists_dicts_and_names_its_outputs(rng, layer):
    prepared, x = backend.prepare(layer), normal(rng, 2, 4, 10)
    assert type(prepared.run([x])[0]) is np.ndarray
    np.testing.assert_array_equal(prepared.run({"x": x})["y"], prepared.run(x)[0])
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    for inputs in ([], {"z": x}):
        with pytest.raises(ArgumentTypeError, match=r"takes \['x'\]"):
            prepared.run(inputs)
    with pytest.raises(DTypeError, match="'x' must be float32"):
        prepared.run([x.astype(float)])


def test_a_value_that_is_listed_as_an_output_by_name_alone_gets_its_type(rng):
    text = "f (float[n, 64] x) => (int64[n, 1] y) { h = MatMul(x, w) y = ArgMax<axis = 1>(h) }"
    model = parsed(text, w=rng.standard_normal((64, 32), np.float32))
    model.graph.output.add(name="h")
    assert npujit.load(model).outputs[1] == ("h", ("n", 32), np.float32)
    assert_like_onnxruntime(model, {"x": rng.standard_normal((3, 64), np.float32)})


def test_softplus_has_the_sigmoid_for_its_gradient():
    model = npujit.load(parsed("f (float[3] x) => (float[3] y) { y = Softplus(x) }"))
    gradient = npujit.jit(npujit.grad(lambda x: model(x)[0].sum()))(np.float32([-100, 0, 100]))
    np.testing.assert_allclose(gradient, [0, 0.5, 1], atol=1e-7)


def test_layer_norm_from_before_its_opset_is_imported_as_onnx_runtime_writes_it(rng):
    text = "f (float[2, 8] x) => (float[2, 8] y) { y = LayerNormalization<epsilon = 0.1>(x, w, b) }"
    w, b, x = rng.standard_normal(8, "f4"), np.ones(8, "f4"), rng.standard_normal((2, 8), "f4")
    assert_like_onnxruntime(parsed(text, 12, w=w, b=b), {"x": x})
