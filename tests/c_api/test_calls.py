import ctypes
import inspect
import os
import signal
import sys

import numpy as np
import onnx
import pytest

import npujit
from npujit import acl
from npujit.vendor.c_api import bindings, table
from tests.atc.models import atc, image_as_it_is
from tests.c_api import helpers
from tests.c_api.helpers import run
from tests.inference import samples
from tests.runtime.helpers import rows


def test_the_table_has_every_call_of_pyacl():
    modules = {"": acl, "rt.": acl.rt, "mdl.": acl.mdl}
    in_python = {
        prefix + name
        for prefix, module in modules.items()
        for name, value in vars(module).items()
        if inspect.isfunction(value)
    }
    assert in_python == {call.python for call in table.calls() if call.group.startswith("acl")}


def test_each_call_has_as_many_inputs_as_its_python_function():
    for call in table.calls():
        inputs = [each for each in call.parameters if not each.is_output]
        taken = inspect.signature(bindings._function_of(call)).parameters
        assert len(inputs) == len(taken) + (call.name == "aclCreateTensorDesc"), call.name


def test_values_cross_in_both_directions(scenarios):
    os.rename("dense.om", "模型.om")
    result = run(scenarios, "values", "模型.om", LC_ALL="C")
    x, y, *values = result.stdout.split()
    (expected,) = npujit.load("模型.om")(np.float32([[0.1, -0.7, 0.3, 1.9]]))
    assert (x, y) == ("x", "y")
    np.testing.assert_array_equal([[*map(float.fromhex, values)]], expected)
    assert "values: 100% of 7" in result.stderr


def test_the_three_kinds_of_gear(scenarios):
    onnx.save(image_as_it_is(), "same.onnx")
    for flags in (
        "--output=batch --input_shape=x:-1,1,2,3 --dynamic_batch_size=1,2,4",
        "--output=image --input_shape=x:1,1,-1,-1 --dynamic_image_size='2,3;4,5'",
        "--output=dims --input_shape=x:1,-1,-1,2 --input_format=ND --dynamic_dims='6,7;3,4'",
    ):
        atc(flags, "same.onnx")
    assert run(scenarios, "gears").stdout.splitlines() == [
        "x -1 1 2 3",
        "same:0:y 2 1 2 3",
        "same:0:y 1 1 4 5",
        "same:0:y 1 3 4 2",
    ]


@pytest.mark.parametrize("scenario", ["mistakes", "threads", "callbacks", "process_state"])
def test_scenario(scenarios, scenario):
    result = run(scenarios, scenario, LC_ALL="C.UTF-8")
    assert "Traceback" not in result.stderr and "acl.rt" not in result.stderr


def test_no_python_exception_crosses_into_c():
    def broken(*_):
        raise KeyboardInterrupt

    calls = {call.name: call for call in table.calls()}
    assert bindings._bind(calls["aclFinalize"], broken)() == acl.ACL_ERROR_INTERNAL_ERROR
    assert bindings._bind(calls["aclmdlCreateDesc"], broken)() == 0
    message = ctypes.string_at(bindings._recent_message())
    assert message == b"aclmdlCreateDesc failed: KeyboardInterrupt()"


@pytest.mark.parametrize(
    "way",
    [
        *("plain", "kill"),
        *(
            pytest.param(way, marks=pytest.mark.slow)
            for way in ("destructor", "callback", "thread", "handler")
        ),
    ],
)
def test_any_way_out_keeps_the_status_and_the_profile(scenarios, tmp_path, way):
    status = 128 + signal.SIGKILL if way == "kill" else 7
    onnx.save(samples.onnx_dense(2), "late.om")
    cold = {"NPUJIT_CACHE_DIR": str(tmp_path / "cache")} if way == "destructor" else {}
    helpers.npujit("run", "--profile", tmp_path, scenarios, "leave", way, status=status, **cold)
    (marked,) = rows(tmp_path, "msprof_tx.csv")
    kernel = next(row for row in rows(tmp_path, "kernel_details.csv") if row["Stream ID"] != "0")
    first, last = (float(marked[f"Device {end}_time(us)"]) for end in ("Start", "End"))
    assert first <= float(kernel["Start Time(us)"]) <= last


def test_a_python_program_that_loads_the_library_shares_its_emulator():
    code = """if True:
        import ctypes, acl
        library, device = ctypes.CDLL("libascendcl.so"), ctypes.c_int32()
        print(library.aclInit(None), acl.rt.set_device(3))
        print(library.aclrtGetDevice(ctypes.byref(device)), device.value)
    """
    assert run(sys.executable, "-c", code).stdout == "0 0\n0 3\n"
