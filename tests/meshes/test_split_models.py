import gc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import npujit
from npujit import errors
from npujit.cli import main
from npujit.lowering import segments, stages
from npujit.lowering.ir import ops
from npujit.lowering.ir.stops import Action, Stop

WIDTH, WIDE, BLOCKS = 32, 512, 6
BLOCK_BYTES = 2 * WIDTH * WIDE * 4


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Each block widens its input, narrows it again and adds it."""
    rng, nodes, weights = np.random.default_rng(0), [], []
    for n in range(BLOCKS):
        for name, shape in ((f"up{n}", (WIDTH, WIDE)), (f"down{n}", (WIDE, WIDTH))):
            values = rng.standard_normal(shape, np.float32) / shape[0] ** 0.5
            weights.append(numpy_helper.from_array(values, name))
        nodes += [
            helper.make_node("MatMul", [f"x{n}", f"up{n}"], [f"wide{n}"]),
            helper.make_node("Tanh", [f"wide{n}"], [f"bent{n}"]),
            helper.make_node("MatMul", [f"bent{n}", f"down{n}"], [f"narrow{n}"]),
            helper.make_node("Add", [f"x{n}", f"narrow{n}"], [f"x{n + 1}"]),
        ]
    first, *outputs = (
        helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["batch", WIDTH])
        for n in (0, BLOCKS, 1)
    )
    graph = helper.make_graph(nodes, "blocks", [first], outputs, weights)
    path = tmp_path_factory.mktemp("split") / "blocks.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


@pytest.fixture
def x():
    return np.random.default_rng(1).standard_normal((8, WIDTH), np.float32)


@pytest.mark.parametrize("policy", [None, "force_fp16"])
def test_the_stages_give_the_results_of_one_device(path, x, policy):
    whole = npujit.load(path, policy=policy)
    split = npujit.load(path, policy=policy, device=[3, 1, 2])
    for found, wanted in zip(split(x), whole(x), strict=True):
        np.testing.assert_array_equal(found, wanted)
        assert found.device.index == 2


def test_a_model_too_large_for_one_device_runs_on_three(path, x, monkeypatch):
    wanted, _ = npujit.load(path, device="cpu")(x)
    npujit.clear_caches()
    gc.collect()  # What earlier tests have left must not make room later.
    for device in npujit.devices()[5:]:
        limit = device.memory_stats()["bytes_in_use"] + 5 * BLOCK_BYTES
        monkeypatch.setattr(device.memory, "limit", limit)
    with pytest.raises(errors.OutOfMemoryError, match=r"device=\[0, 1\]\) or --split"):
        npujit.load(path, device=5)(x)
    npujit.clear_caches()
    found, _ = npujit.load(path, device=[5, 6, 7])(x)
    np.testing.assert_array_equal(found, wanted)


def test_the_cuts_lie_where_the_activations_are_narrow(path, x, tmp_path):
    model = npujit.load(path, device=[0, 1, 2])
    with npujit.profile(tmp_path):
        model(x)
    trace = (tmp_path / "ASCEND_PROFILER_OUTPUT/trace_view.json").read_text()
    assert f'"size(B)": {x.nbytes},' in trace
    assert f'"size(B)": {x.nbytes * WIDE // WIDTH},' not in trace
    assert len([*tmp_path.glob("*_ascend_pt")]) == 3


def test_infer_pipelines_its_batches_through_the_stages(path, tmp_path):
    x = np.random.default_rng(2).standard_normal((50, WIDTH), np.float32)
    wanted = npujit.infer(npujit.load(path, device=0), x, batch_size=8)
    found = npujit.infer(npujit.load(path, device=[0, 1, 2]), x, batch_size=8)
    np.testing.assert_equal(found, wanted)

    np.save(tmp_path / "x.npy", x)
    flags = ["--input", tmp_path / "x.npy", "--output", tmp_path / "out", "--batch-size", 8]
    main(["infer", *map(str, [path, *flags]), "--split", "0,1"], standalone_mode=False)
    np.testing.assert_array_equal(np.load(tmp_path / f"out/x{BLOCKS}.npy"), wanted[0])


def test_the_callers_stream_waits_for_every_stage(path, x):
    model = npujit.load(path, device=[0, 1])
    with npujit.Stream(0) as stream:
        results = [model(x * scale)[0] for scale in (1, 2, 3)]
    stream.synchronize()
    assert all(result.producer.poll() for result in results)
    np.testing.assert_array_equal(results[2], model(x * 3)[0])


def test_the_other_stages_share_what_a_large_weight_leaves():
    def function(x):
        x = x @ np.eye(WIDTH, 16 * WIDE, dtype=np.float32) @ np.eye(16 * WIDE, 1, dtype=np.float32)
        for n in range(4):
            x = np.tanh(x * np.full(WIDE, n + 1.5, np.float32).cumsum())
        return x

    graph = npujit.jit(function).trace(np.ones((1, WIDTH), np.float32)).graph
    graph, stops = stages.with_hand_overs(graph, [Stop(Action.RETURN, (0,), 0)], 3)
    _, graphs = segments.cut(graph, stops, ())
    weights = [
        sum(node.type.nbytes for node in each.nodes if node.op is ops.constant)
        for each in graphs.values()
    ]
    assert weights == [WIDTH * 16 * WIDE * 4, 16 * WIDE * 4, 4 * WIDE * 4]


@pytest.mark.parametrize("device", [[], [0, 0], [0, "cpu"]])
def test_a_bad_list_of_devices_is_refused(path, device):
    with pytest.raises(errors.ArgumentError, match="device="):
        npujit.load(path, device=device)
