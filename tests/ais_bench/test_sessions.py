import numpy as np
import pytest

from npujit.vendor import aclruntime
from npujit.vendor.ais_bench.infer.interface import InferSession, MemorySummary
from tests.acl.converted import hidden, image
from tests.inference.samples import masked_inputs

X = image(4, 3, 2, 2)


def test_a_session_describes_runs_and_times_its_model(om):
    session = InferSession(1, om("static"), loop=3)
    (input,), (output,) = session.get_inputs(), session.get_outputs()
    assert (input.name, input.datatype.name, input.shape) == ("image", "float32", [4, 3, 2, 2])
    assert (output.name, output.size, output.realsize) == ("double:0:twice", 192, 192)
    MemorySummary.reset()
    (y,) = session.infer([X])
    np.testing.assert_array_equal(y, 2 * X, strict=True)
    assert y.flags.writeable
    spans = session.summary().exec_time_list
    assert session.sumary().exec_time_list == [end - start for start, end in spans]
    assert len(spans) == 3
    assert len(MemorySummary.get_H2D_time_list()) == len(MemorySummary.get_D2H_time_list()) == 1
    session.free_resource()
    with pytest.raises(RuntimeError, match="unloaded"):
        session.infer([X])


def test_only_a_feeds_byte_count_is_checked(om, caplog):
    session = InferSession(0, om("static"))
    for feed in (X.ravel(), X.view(np.uint8), np.asfortranarray(X)):
        np.testing.assert_array_equal(session.infer([feed])[0], 2 * X)
    assert not caplog.text
    np.testing.assert_array_equal(session.infer([X.view(np.int32)])[0], 2 * X)
    assert "is float32, and got int32" in caplog.text


@pytest.mark.parametrize(
    ("kind", "mode", "shape"),
    [("batch", "dymbatch", (2, 3, 2, 2)), ("image", "dymhw", (1, 3, 3, 2))],
)
def test_the_feeds_select_a_gear(om, kind, mode, shape):
    session, x = InferSession(0, om(kind)), image(*shape)
    with pytest.raises(RuntimeError, match="bytes"):  # The largest gear is set at first.
        session.infer([x])
    np.testing.assert_array_equal(session.infer([x], mode)[0], 2 * x, strict=True)
    (input,) = session.get_inputs()
    assert input.realsize == x.nbytes < input.size


@pytest.mark.parametrize(("kind", "mode"), [("dims", "dymdims"), ("ranges", "dymshape")])
def test_the_feeds_select_shapes(om, kind, mode):
    session = InferSession(0, om(kind))
    for shape in [(1, 5), (2, 7)]:
        feeds = masked_inputs(*shape)
        np.testing.assert_array_equal(session.infer(feeds, mode)[0], hidden(*feeds), strict=True)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("static", ([X.astype(float)],), "takes 192 bytes.*got 384"),
        ("static", ([X, X],), "got 2 inputs"),
        ("static", (X,), "is a list"),
        ("static", ([X.tolist()],), "not list"),
        ("static", ([X], "dynamic"), "not a mode"),
        ("batch", ([X[:3]], "dymbatch"), r"none of the model's gears.*\[4\]"),
        ("batch", ([X], "dymshape"), "--dynamic_batch_size"),
        ("dims", (masked_inputs(2, 7),), "mode='dymdims'"),
        ("ranges", (masked_inputs(1),), "mode='dymshape'"),
        ("ranges", (masked_inputs(5), "dymshape"), "1~4"),
        ("ranges", (masked_inputs(1), "dymshape", 319), "takes 320 bytes.*custom_sizes"),
        ("ranges", (masked_inputs(1), "dymshape", [320, 63]), "takes 64 bytes"),
    ],
)
def test_what_the_chip_refuses_is_a_runtime_error(om, kind, arguments, message):
    with pytest.raises(RuntimeError, match=message):
        InferSession(0, om(kind)).infer(*arguments)


def test_a_session_that_cannot_start_is_a_runtime_error(om, tmp_path):
    (tmp_path / "acl.json").write_text('{"dump": {"dump_path": "x"}}')
    for arguments, message in [
        ((0, "missing.om"), "no model"),
        ((99, om("static")), "visible device"),
        ((0, om("static"), "acl.json"), "not emulated"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            InferSession(*arguments)


def test_aclruntime_moves_tensors_by_hand(om):
    session = aclruntime.InferenceSession(om("dims"), 2, aclruntime.session_options())
    session.set_dynamic_dims(" mask:1, 5;ids:1,5;")
    arrays = masked_inputs(1)
    ids, mask = map(aclruntime.Tensor, arrays)
    for tensor in (ids, mask):
        tensor.to_device(2)
    names = [output.name for output in reversed(session.get_outputs())]
    pointers = [aclruntime.BaseTensor(array.ctypes.data, array.nbytes) for array in arrays]
    for feeds in ([ids, mask], {"mask": mask, "ids": ids}, pointers):
        pooled, rows = session.run(names, feeds)
        assert (pooled.shape, pooled.device, str(pooled.dtype)) == ([1, 16], 2, "dtype.float32")
        with pytest.raises(RuntimeError, match="to_host"):
            np.array(rows)
        rows.to_host()
        np.testing.assert_array_equal(np.array(rows), hidden(*arrays))
    with pytest.raises(RuntimeError, match="not one of"):
        session.run(["logits"], [ids, mask])
