import numpy as np
import onnx
import pytest

import npujit
from npujit import acl, lax
from npujit.acl import mdl, rt, util
from tests.acl.programs import address, dataset, dataset_of, download, held, load, ok, upload
from tests.inference import samples
from tests.inference.samples import dense, wave

X = wave(2, 4)


@pytest.fixture
def saved(tmp_path):
    def save(model):
        path = tmp_path / "model.om"
        onnx.save(model, path) if isinstance(model, onnx.ModelProto) else model.save(path)
        return path

    return save


@pytest.fixture
def fixed(context, saved):
    return load(saved(samples.onnx_dense(2)))[0]


def assert_dense(pointer, x=X):
    np.testing.assert_allclose(download(pointer, (len(x), 3)), dense(x), atol=1e-6)


@pytest.mark.parametrize("make", [lambda: samples.onnx_dense(2), lambda: npujit.export(dense, X)])
def test_either_kind_of_file_runs_under_any_name(context, saved, make):
    path = saved(make())
    content = path.read_bytes()
    from_memory = ok(mdl.load_from_mem(util.bytes_to_ptr(content), len(content)))
    for model in (load(path)[0], from_memory):
        outputs = dataset((0, 0))
        ok(mdl.execute(model, dataset_of(X), outputs))
        assert acl.get_data_buffer_size_v2(mdl.get_dataset_buffer(outputs, 0)) == 24
        assert_dense(address(outputs))
        assert [rt.free(address(outputs)), mdl.unload(model), mdl.unload(model)] == [0, 0, 100011]


def test_descriptions_are_exact_and_outlive_their_model(context, saved):
    def function(image, scale, flags):
        return {"big": image.max() > scale, "half": flags.astype(npujit.numpy.bfloat16)}

    arrays = wave(1, 3, 5, 7, dtype=np.float16), np.array(1, np.int8), np.array([True, False, True])
    model, description = load(saved(npujit.export(function, *arrays)))
    outputs = dataset((0, 0), (0, 0))
    ok(mdl.execute(model, dataset_of(*arrays), outputs))
    assert download(address(outputs), (), bool)
    assert download(address(outputs, 1), 3, npujit.numpy.bfloat16).tolist() == [1, 0, 1]
    ok(mdl.unload(model))

    def ports(side):
        calls = ["name_by_index", "size_by_index", "data_type", "format"]
        numbers = range(getattr(mdl, f"get_num_{side}s")(description) + 1)
        return [[getattr(mdl, f"get_{side}_{c}")(description, n) for c in calls] for n in numbers]

    past = ["", 0, -1, -1]
    assert ports("input") == [["image", 210, 1, 0], ["scale", 1, 2, 2], ["flags", 3, 12, 2], past]
    assert ports("output") == [["big", 1, 12, 2], ["half", 6, 27, 2], past]
    assert mdl.get_output_dims(description, 1) == ({"name": "half", "dimCount": 1, "dims": [3]}, 0)
    assert mdl.get_input_dims(description, -1) == ({}, 100000)
    assert mdl.get_input_index_by_name(description, "ascend_mbatch_shape_data")[1] != 0
    assert mdl.get_dynamic_batch(description) == ({"batchCount": 0, "batch": []}, 0)
    assert [mdl.destroy_desc(description), mdl.destroy_desc(description)] == [0, 100000]
    assert mdl.get_num_inputs(description) == mdl.get_num_inputs(mdl.create_desc()) == 0


@pytest.mark.parametrize(
    ("content", "code", "cause"),
    [(None, 100003, "no model"), (b"\xff" * 99, 100013, "ONNX"), (b"IMOD\0", 100013, "ATC")],
)
def test_a_bad_file_gives_a_code_and_its_cause(context, tmp_path, caplog, content, code, cause):
    if content:
        (tmp_path / "m.om").write_bytes(content)
    assert mdl.load_from_file(str(tmp_path / "m.om")) == (0, code) and cause in caplog.text


def test_buffers_that_do_not_fit_give_codes(context, fixed):
    inputs, outputs, x, freed = dataset_of(X), dataset((0, 0)), upload(X), upload(X)
    ok(rt.free(freed))
    for buffers, code in [
        ([], 100017),
        ([(x, 32), (x, 32)], 100017),
        ([(x, 31)], 100017),
        ([(x, 33)], 107000),
        ([(freed, 32)], 107000),
        ([(4096, 32)], 107000),
        ([(0, 32)], 100000),
    ]:
        assert mdl.execute(fixed, dataset(*buffers), outputs) == code
        assert mdl.execute_async(fixed, dataset(*buffers), outputs, 0) == code
    assert mdl.execute(fixed, inputs, dataset((x, 23))) == 100018
    assert mdl.execute(fixed, inputs, dataset((freed, 24))) == 107000
    ok(rt.set_device(0))
    assert mdl.execute(fixed, inputs, outputs) == mdl.unload(fixed) == 107004
    ok(rt.set_context(context))
    ok(acl.destroy_data_buffer(mdl.get_dataset_buffer(inputs, 0)))
    assert mdl.execute(fixed, inputs, outputs) == mdl.execute(fixed, 0, outputs) == 100000


def test_buffers_may_be_larger_unaligned_shared_or_the_hosts(fixed, stream):
    pointer = ok(rt.malloc(100, 0)) + 1
    ok(rt.memcpy(pointer, 99, X.ctypes.data, 32, 1))
    both = dataset((pointer, 99))
    ok(mdl.execute(fixed, both, both))
    assert_dense(pointer)
    y = np.zeros((2, 3), np.float32)
    ok(mdl.execute_async(fixed, dataset((X.ctypes.data, 32)), dataset((y.ctypes.data, 24)), stream))
    np.testing.assert_allclose(y, dense(X), atol=1e-6)


def test_a_queued_run_reads_its_inputs_in_turn_and_survives_freeing(fixed, stream, caplog):
    inputs, outputs = dataset_of(X * 0), dataset_of(np.zeros(6, np.float32))
    result, other = address(outputs), ok(rt.create_stream())
    with held(stream):
        ok(rt.memcpy_async(address(inputs), 32, upload(X), 32, 3, stream))
        ok(mdl.execute_async(fixed, inputs, outputs, stream))
        ok(mdl.execute_async(fixed, inputs, dataset((0, 0)), other))
        assert "two streams" in caplog.text and not download(result, 6).any()
        for code in (rt.free(address(inputs)), mdl.destroy_dataset(outputs), mdl.unload(fixed)):
            ok(code)
    ok(rt.synchronize_stream(stream))
    assert_dense(result)


def test_failures_of_a_run(stream, saved):
    pick = load(saved(npujit.export(lambda x, i: x[i], X, np.zeros(1, np.int32))))[0]
    bad, good = (dataset_of(X, np.array([i], np.int32)) for i in (7, 1))
    outputs = dataset((0, 0))
    assert mdl.execute(pick, bad, outputs) == 507011
    assert [mdl.execute_async(pick, inputs, outputs, stream) for inputs in (bad, good)] == [0, 0]
    assert [rt.synchronize_stream(stream), rt.synchronize_stream(stream)] == [507011, 0]
    np.testing.assert_array_equal(download(address(outputs), 4), X[1])

    def spin(stop):
        return lax.while_loop(lambda n: n != stop, lambda n: (n + 1) % 9, np.int64(0))

    endless = load(saved(npujit.export(spin, np.array(3))))[0]
    ok(rt.set_op_execute_time_out(1))
    assert mdl.execute(endless, dataset_of(np.array(-1)), outputs) == 507014


def test_dynamic_batch(stream, saved):
    model, description = load(saved(npujit.load(samples.onnx_dense(), batch_sizes=[1, 2, 8])))
    index = ok(mdl.get_input_index_by_name(description, "ascend_mbatch_shape_data"))
    sizes = [mdl.get_input_size_by_index(description, n) for n in range(2)]
    assert (index, sizes, mdl.get_output_size_by_index(description, 0)) == (1, [128, 4], 96)
    assert ok(mdl.get_input_dims(description, 0))["dims"] == [-1, 4]
    assert ok(mdl.get_dynamic_batch(description)) == {"batchCount": 3, "batch": [1, 2, 8]}
    x = wave(8, 4)
    inputs, outputs = dataset_of(x, np.zeros(1, np.int32)), dataset_of(np.zeros(24, np.float32))
    assert mdl.set_dynamic_batch_size(model, inputs, index, 3) == 145013
    assert mdl.set_dynamic_batch_size(model, inputs, 0, 2) == 100000
    for rows in (2, 8):
        ok(mdl.set_dynamic_batch_size(model, inputs, index, rows))
        assert ok(mdl.get_cur_output_dims(description, 0))["dims"] == [rows, 3]
        ok(mdl.execute_async(model, inputs, outputs, stream))
        ok(rt.synchronize_stream(stream))
        assert_dense(address(outputs), x[:rows])
        assert not download(address(outputs), (8, 3))[rows:].any()


@pytest.mark.parametrize("batch_sizes", [None, [4]])
def test_dynamic_shapes_come_from_tensor_descriptions(stream, saved, batch_sizes):
    reference = npujit.load(samples.onnx_masked(), batch_sizes=batch_sizes)
    model, description = load(saved(reference))
    assert mdl.get_input_size_by_index(description, 0) == 0
    assert ok(mdl.get_output_dims(description, 0))["dims"] == [-1, -1, 16]
    ids, mask = samples.masked_inputs(3)
    inputs, outputs = dataset_of(ids, mask), dataset((0, 0), (0, 0))
    assert mdl.execute(model, inputs, outputs) == 100017
    for index in range(2):
        tensor = acl.create_tensor_desc(-1, [3, 5], -1)
        ok(mdl.set_dataset_tensor_desc(inputs, tensor, index))
        acl.destroy_tensor_desc(tensor)
    ok(mdl.execute_async(model, inputs, outputs, stream))
    ok(rt.synchronize_stream(stream))
    tensor = mdl.get_dataset_tensor_desc(outputs, 0)
    axes = range(acl.get_tensor_desc_num_dims(tensor))
    shape = [ok(acl.get_tensor_desc_dim_v2(tensor, axis)) for axis in axes]
    assert (shape, acl.get_tensor_desc_size(tensor)) == ([3, 5, 16], 960)
    table = wave(100, 16)
    np.testing.assert_array_equal(download(address(outputs), shape), table[ids] * mask[..., None])


def test_an_input_that_decides_a_shape(stream, saved):
    text = "r (float[2, 4] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }"
    model, description = load(saved(samples.onnx_model(text)))
    outputs = dataset((0, 0))
    ok(mdl.execute_async(model, dataset_of(X, np.array([8, 1])), outputs, stream))
    assert ok(mdl.get_cur_output_dims(description, 0))["dims"] == [8, 1]
    assert mdl.execute(model, dataset_of(X, np.array([3, 3])), outputs) != 0


def test_a_program_may_bring_the_models_memory(context, saved):
    path = str(saved(samples.onnx_masked()))
    work_size, weights_size, code = mdl.query_size(path)
    assert code == 0 and work_size > 0 and weights_size >= 100 * 16 * 4
    assert mdl.query_size(path + ".missing") == (0, 0, 100003)

    content = saved(samples.onnx_dense(2)).read_bytes()
    in_memory = util.bytes_to_ptr(content), len(content)
    work_size, weights_size, _ = mdl.query_size_from_mem(*in_memory)
    work, weights = ok(rt.malloc(work_size, 0)), ok(rt.malloc(weights_size, 0))
    for model in (
        ok(mdl.load_from_file_with_mem(path, work, work_size, weights, weights_size)),
        ok(mdl.load_from_mem_with_mem(*in_memory, 0, 0, weights, weights_size)),
    ):
        outputs = dataset((0, 0))
        ok(mdl.execute(model, dataset_of(X), outputs))
        assert_dense(address(outputs))
    on_host = ok(rt.malloc_host(weights_size))
    for block in [(weights, weights_size - 1), (on_host, weights_size)]:
        assert mdl.load_from_file_with_mem(path, 0, 0, *block) == (0, 100000)


def test_the_overflow_mode_holds_for_what_is_made_after_it(stream, saved):
    x = np.float32([300, 2])
    path = saved(npujit.export(lambda x: x * x, x, policy="force_fp16"))
    earlier, _ = load(path)
    assert rt.get_device_sat_mode() == (1, 0) and rt.set_device_sat_mode(2) == 100000
    ok(rt.set_device_sat_mode(0))
    assert rt.get_device_sat_mode() == (0, 0)
    later, later_stream = load(path)[0], ok(rt.create_stream())

    def square(execute, model, *stream):
        outputs = dataset((0, 0))
        ok(execute(model, dataset_of(x), outputs, *stream))
        ok(rt.synchronize_device())
        return download(address(outputs), 2).tolist()

    assert square(mdl.execute, earlier) == square(mdl.execute_async, later, stream) == [np.inf, 4]
    assert square(mdl.execute, later) == [65504, 4]
    assert square(mdl.execute_async, earlier, later_stream) == [65504, 4]
