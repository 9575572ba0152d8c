import json
import os
import pathlib
import subprocess
import sys

import numpy as np
import onnx
import pytest

from npujit.vendor.ais_bench import command
from tests.acl.converted import IMAGES, hidden, image
from tests.inference.samples import masked_inputs, onnx_model

SAVE = "--output out --output_dir run"
RECIPE = """\
set -e
atc --model=m.onnx --framework=5 --output=m --input_shape="image:2,3,2,2" \\
    --soc_version=Ascend310P3 --log=error
python3 -m ais_bench --model m.om --input data --output out --output_dirname run --outfmt NPY
python check.py
"""
CHECK = """\
import acl, aclruntime, numpy as np
from ais_bench.infer.interface import InferSession, MemorySummary
from ais_bench.infer.summary import summary

session = InferSession(0, "m.om")
assert isinstance(session.session, aclruntime.InferenceSession) and acl.init() == 0
(y,) = session.infer([np.stack([np.fromfile(f"data/a{n}.jpg.bin", "f") for n in (1, 2)])])
assert (y[1:] == np.load("out/run/a2_0.npy")).all()
summary.npu_compute_time_list = session.sumary().exec_time_list
summary.report(2, "own")
"""


def ais_bench(model, line, status=0):
    assert command.main(["--model", model, *line.split()]) == status


def summary(name="run"):
    return json.loads(pathlib.Path(f"out/{name}_summary.json").read_text())


def write_images(numbers, suffix="jpg.bin"):
    os.makedirs("data", exist_ok=True)
    for number in numbers:
        x = image(3, 2, 2, start=number)
        path = f"data/a{number}.{suffix}"
        np.save(path, x) if suffix.endswith("npy") else x.tofile(path)


def write_masked(*shapes):
    for folder in ("ids", "mask"):
        os.mkdir(folder)
    for number, shape in enumerate(shapes):
        for folder, array in zip(("ids", "mask"), masked_inputs(*shape), strict=True):
            np.save(f"{folder}/{number}.npy", array)


def test_a_recipe_runs_unedited():
    onnx.save(onnx_model(IMAGES), "m.onnx")
    write_images([1, 2, 3])
    pathlib.Path("run.sh").write_text(RECIPE)
    pathlib.Path("check.py").write_text(CHECK)
    for line in ("bash run.sh", "-m ais_bench --model m.om --output out --output_dirname again"):
        words = [sys.executable, "-m", "npujit", "run", *line.split()]
        result = subprocess.run(words, capture_output=True, text=True, timeout=300)
        assert (result.returncode, result.stderr) == (0, "")
    np.testing.assert_array_equal(np.load("out/run/a3_0.npy"), 2 * image(1, 3, 2, 2, start=3))
    assert os.path.exists("own_summary.json")
    (line,) = [line for line in result.stdout.splitlines() if "throughput" in line]
    assert float(line.split()[-1]) == summary("again")["throughput"]


@pytest.mark.parametrize("suffix", ["jpg.bin", "npy", "BIN"])
def test_files_are_joined_in_natural_order_and_the_padding_is_dropped(om, suffix):
    numbers = [1, 2, 9, 10, 11, 100]
    write_images(numbers, suffix)
    pathlib.Path("data/labels.txt").touch()
    ais_bench(om("static"), f"--input data {SAVE} --loop 2")
    assert sorted(os.listdir("out/run")) == sorted(f"a{number}_0.bin" for number in numbers)
    for number in numbers:
        y = np.fromfile(f"out/run/a{number}_0.bin", np.float32)
        np.testing.assert_array_equal(y, 2 * image(12, start=number))
    found = summary()
    assert [*found["filesinfo"].items()] == [
        (str(row), {"infiles": [f"data/a{n}.{suffix}"], "outfiles": [f"out/run/a{n}_0.bin"]})
        for row, n in enumerate(numbers)
    ]
    times = found["NPU_compute_time"]
    assert times.keys() == {"min", "max", "mean", "median", "percentile(99%)", "count"}
    assert times["count"] == len(found["npu_compute_time_list"]) == 4
    assert found["H2D_latency"]["count"] == found["D2H_latency"]["count"] == 2
    assert found["throughput"] == 1000 * 4 / times["mean"]


def test_text_has_a_line_for_each_row(om):
    write_images([0])
    ais_bench(om("batch"), f"--input data/a0.jpg.bin --dymBatch 1 --outfmt TXT {SAVE}")
    lines = pathlib.Path("out/run/a0_0.txt").read_text().split("\n")
    assert lines[:2] == ["0.000000 2.000000 ", "4.000000 6.000000 "] and len(lines) == 7


def test_without_input_it_makes_data_up_and_without_output_it_saves_nothing(om):
    ais_bench(om("dims"), "--dymDims ids:1,5;mask:1,5 --pure_data_type random")
    assert not os.listdir()
    ais_bench(om("image"), "--dymHW 2,3 --output out --outfmt NPY --batchsize 7")
    (path,) = pathlib.Path("out").glob("????_??_??-??_??_??/pure_infer_data_0.npy")
    np.testing.assert_array_equal(np.load(path), np.zeros((1, 3, 2, 3), np.float32), strict=True)
    found = summary(path.parent.name)
    assert found["throughput"] == 1000 * 7 / found["NPU_compute_time"]["mean"]


@pytest.mark.parametrize(
    ("kind", "flags", "shapes"),
    [
        ("dims", "--auto_set_dymdims_mode 1", [(2, 7), (1, 5)]),
        ("ranges", "--auto_set_dymshape_mode True --outputSize 896,128", [(2, 7), (1, 5)]),
        ("ranges", "--dymShape ids:2,7;mask:2,7", [(1, 7)] * 3),
    ],
)
def test_dynamic_shapes(om, kind, flags, shapes):
    write_masked(*shapes)
    ais_bench(om(kind), f"--input ids,mask {flags} --outfmt NPY {SAVE}")
    for number, shape in enumerate(shapes):
        wanted = hidden(*masked_inputs(*shape))
        np.testing.assert_array_equal(np.load(f"out/run/{number}_0.npy"), wanted, strict=True)
        assert np.load(f"out/run/{number}_1.npy").shape == (shape[0], 16)


def test_a_batch_may_lie_along_another_axis():
    text = "t (float[2, 3] x) => (float[3, 2] y) { y = Transpose(x) }"
    onnx.save(onnx_model(text), "m.onnx")
    for name, start in (("a", 0), ("b", 10)):
        image(3, start=start).tofile(name)
    ais_bench("m.onnx", f"--input a,b {SAVE}", status=1)
    ais_bench("m.onnx", f"--input a,b {SAVE} --output_batchsize_axis 1")
    assert np.fromfile("out/run/b_0.bin", np.float32).tolist() == [10, 11, 12]


def test_devices_share_the_files_and_can_be_profiled(om):
    write_images(range(3))
    ais_bench(om("static"), f"--input data --device 1,5 --profiler 1 {SAVE}")
    assert sorted(os.listdir("out/run/device1")) == ["a0_0.bin", "a1_0.bin"]
    assert summary("run/device5")["filesinfo"]["0"]["outfiles"] == ["out/run/device5/a2_0.bin"]
    assert [*pathlib.Path("out/profiler").rglob("kernel_details.csv")]


@pytest.mark.parametrize(
    ("kind", "line", "extra_file", "message"),
    [
        ("static", "--input nowhere", None, "does not exist"),
        ("static", "--input .", None, "no .bin or .npy"),
        ("static", "--input data,data", None, "a folder or a file for each"),
        ("static", "--input data", ("data/z.bin", b"1234"), "z.bin holds 4 bytes"),
        ("static", "--input data", ("data/0.bin", b""), "0.bin holds 0 bytes"),
        ("static", "--input data", ("data/z.npy", b""), "not a whole .npy"),
        ("static", "--input data", ("data/z.npy", b"\x93NUMPY\1\0\4\0{'a\n"), "not a whole .npy"),
        ("static", "--input data", ("data/a1.png.bin", bytes(48)), "would both be"),
        (
            "static",
            "--input data --output_dirname ../data",
            ("data/a1_0.bin", bytes(48)),
            "replace",
        ),
        ("static", "--device 0,99", None, "visible device"),
        ("static", "--outputSize 191", None, "--outputSize"),
        ("batch", "--dymBatch 3", None, "not one of the model's gears"),
        ("dims", "--input ids,data", None, "1 in ids, 2 in data"),
        ("dims", "--input ids,mask", None, "--dymDims"),
        ("dims", "--input ids,mask --auto_set_dymdims_mode 1", None, "ids/0.npy"),
        ("dims", "--input data,data --auto_set_dymdims_mode 1", None, "need .npy"),
        ("dims", "--dymDims ids:1,5", None, "no exact shape for ['mask']"),
        ("dims", "--dymDims ids=1x5", None, "has no name"),
        ("dims", "--dymDims x:1,5", None, "no input named 'x'"),
    ],
)
def test_bad_input_is_a_message_and_nothing_is_written(om, capsys, kind, line, extra_file, message):
    write_images([1, 2])
    write_masked((3, 3))
    if extra_file:
        pathlib.Path(extra_file[0]).write_bytes(extra_file[1])
    ais_bench(om(kind), f"{SAVE} {line}", status=1)
    assert message in capsys.readouterr().err and not os.path.exists("out")


def test_shapes_that_no_device_holds_are_refused(capsys):
    onnx.save(onnx_model(IMAGES), "m.onnx")
    ais_bench("m.onnx", f"--dymShape image:{10**12},3,{10**12},1", status=1)
    assert "more than the device has" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line", ["--loop 0", "--dump 1", "--dymHW 3", "--debug maybe", "--output_dirname x", "-d 1,1"]
)
def test_a_bad_flag_is_named(capsys, line):
    with pytest.raises(SystemExit, match="2"):
        command.main(["--model", "m.om", *line.split()])
    assert line.split()[0] in capsys.readouterr().err.splitlines()[-1]
