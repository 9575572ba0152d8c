import copy
import io
import json
import pickle

import networkx
import numpy as np
import onnx
import pytest

import npujit
from npujit import lax

X = np.ones((2, 3), np.float32)
ODD_NAMES = ['a<b>&"c', "<b>bold</b>", '"a"b"', "ends in \\", 'a\\"b', "nul\0\x1b\n", "é:ü", "node"]


def with_loop(x):
    total, rows = lax.scan(lambda total, row: (total + row, row > 0), x[0], x)
    return lax.cond(total[0] > 0, np.exp, np.tanh, total), rows


def named_graph(names):
    nodes = [
        onnx.helper.make_node("Neg", [f"v{number}"], [f"v{number + 1}"], name=name)
        for number, name in enumerate(names)
    ]
    ends = [[onnx.helper.make_tensor_value_info(f"v{n}", 1, X.shape)] for n in (0, len(names))]
    model = onnx.helper.make_model(onnx.helper.make_graph(nodes, "odd", *ends))
    return npujit.load(model).lower(X).graph


@pytest.fixture(params=["loop", "bfloat16", "odd names"])
def graph(request):
    if request.param == "odd names":
        return named_graph(ODD_NAMES)
    policy = "force_fp16" if request.param == "loop" else "allow_mix_precision_bf16"
    return npujit.jit(lambda x: with_loop(x @ x.T), policy=policy).lower(X).graph


@pytest.mark.parametrize("write", [networkx.write_graphml_xml, networkx.write_graphml_lxml])
def test_graphml_reads_back(graph, write):
    file = io.BytesIO()
    write(graph, file)
    read = networkx.parse_graphml(file.getvalue(), node_type=int)
    assert set(read.edges) == set(graph.edges)
    for number, node in graph.nodes.items():
        assert read.nodes[number]["op_type"] == node["op_type"]
        assert read.nodes[number]["shape"] == str(node["shape"])


def test_graphml_keeps_names_and_escapes_control_characters():
    graph = named_graph(['a<b>&"c', "é\x1b"])
    read = networkx.parse_graphml("".join(networkx.generate_graphml(graph)))
    assert [name for _, name in read.nodes(data="name")][1:] == ['a<b>&"c', "é\\x1b"]


def test_json_reads_back(graph):
    read = networkx.node_link_graph(json.loads(json.dumps(networkx.node_link_data(graph))))
    assert set(read.edges) == set(graph.edges)
    assert dict(read.nodes(data="name")) == dict(graph.nodes(data="name"))


def test_dot_reads_back(graph):
    pytest.importorskip("pydot")
    file = io.StringIO()
    networkx.nx_pydot.write_dot(graph, file)
    read = networkx.nx_pydot.read_dot(io.StringIO(file.getvalue()))
    assert {(int(u), int(v)) for u, v in read.edges()} == set(graph.edges)
    assert all(
        {"label", "op_type", "shape", "precision"} <= node.keys() for node in read.nodes.values()
    )


@pytest.mark.parametrize(
    "copied",
    [
        lambda graph: graph,
        lambda graph: graph.copy(),
        lambda graph: graph.reverse(),
        lambda graph: graph.subgraph([1, 2]).copy(),
        lambda graph: pickle.loads(pickle.dumps(graph)),
        copy.deepcopy,
    ],
)
def test_attributes_are_values_and_not_text(copied):
    graph = copied(npujit.jit(lambda x: np.tanh(x), policy="force_fp16").lower(X).graph)
    node = graph.nodes[2]
    assert isinstance(graph, networkx.DiGraph)
    assert (node["name"], node["shape"], node["dtype"]) == ("Tanh_1", (2, 3), np.float16)
    assert node.get("dtype").itemsize == dict(graph.nodes(data="dtype"))[2].itemsize == 2
    assert node["source"].file == __file__
    assert node["precision"].operand_format == "float16"
    assert graph.nodes[1]["precision"] is None


def test_named_sizes_are_written_as_text():
    graph = npujit.jit(lambda x: x[1:] * 2, dynamic_shapes=("n, _",)).lower(X).graph
    read = networkx.node_link_graph(json.loads(json.dumps(networkx.node_link_data(graph))))
    assert read.nodes[0]["shape"] == ["n", 3]
    assert read.nodes[len(read) - 1]["shape"] == ["n - 1", 3]
