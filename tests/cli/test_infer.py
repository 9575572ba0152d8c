import errno
import fcntl
import io
import json
import os
import pathlib
import pty
import shutil
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import npujit
from npujit.inference.offline import outputs
from tests.cli.helpers import run
from tests.inference.samples import dense, masked_inputs, onnx_dense, onnx_model, wave
from tests.support import ROOT

X = np.random.default_rng(0).normal(size=(21, 4)).astype(np.float32)
DENSE = "--model dense.onnx --output out --batch-size 4"
MASKED = "--model masked.onnx --output out --batch-size 4"
OUT = pathlib.Path("out")


@pytest.fixture(autouse=True)
def files(users_folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    np.save("x.npy", X)


def infer(line, status=0):
    return run(f"infer {line}", status=status)


def start(line, **options):
    return subprocess.Popen([sys.executable, "-m", "npujit", "infer", *line.split()], **options)


def folder(name, samples, suffix=".npy"):
    os.makedirs(name)
    for number, sample in enumerate(samples):
        with open(f"{name}/s{number}{suffix}", "wb") as file:
            (np.save(file, sample) if suffix == ".npy" else sample.tofile(file))


def contents(root):
    paths = pathlib.Path(root).rglob("*")
    return {str(path.relative_to(root)): path.read_bytes() for path in paths if path.is_file()}


def test_writes_what_np_save_would_and_a_summary():
    text = infer(f"{DENSE} --input x.npy --device 0,3 --profile prof")
    expected = io.BytesIO()
    np.save(expected, np.load("out/y.npy"))
    assert contents("out") == {"y.npy": expected.getvalue()}
    np.testing.assert_allclose(np.load("out/y.npy"), dense(X), atol=1e-5)
    assert all(word in text for word in ("21 samples", "samples/s", "p99", "57.1%", "out/y.npy"))
    assert "batch 5" in pathlib.Path("prof/ASCEND_PROFILER_OUTPUT/msprof_tx.csv").read_text()


def test_on_a_terminal_it_shows_progress_and_names_devices_by_index_and_id(monkeypatch):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "2,5")
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    process = start(f"{DENSE} --input x.npy --json", stdout=subprocess.PIPE, stderr=terminal)
    summary = json.loads(process.communicate()[0])
    os.close(terminal)
    with open(screen, "rb", 0) as shown:
        assert b"Samples" in shown.read(4096)
    shares = [(each["index"], each["id"], each["samples"]) for each in summary["devices"]]
    assert shares == [(0, 2, 12), (1, 5, 9)]
    assert [*summary["compute_ms"]] == ["min", "median", "mean", "p99", "max"]


@pytest.mark.parametrize(
    "save",
    [
        lambda: np.save("in.npy", np.asfortranarray(X.astype(">f8"))),
        lambda: np.savez("in.npz", X),
        lambda: np.savez("in.npz", images=np.asfortranarray(X)),
        lambda: np.savez_compressed("in.npz", labels=np.arange(3), x=X.astype(">f4")),
    ],
)
def test_every_form_of_the_same_data_gives_the_same_bytes(save):
    infer(f"{DENSE} --input x.npy --output plain --device 0")
    save()
    infer(f"{DENSE} --input {next(pathlib.Path().glob('in.*'))}")
    assert contents("out") == contents("plain")


@pytest.mark.parametrize(
    "inputs",
    [
        "both.npz",
        "ordered.npz",
        "data",
        "data/mask.npy,data/ids.npy",
        "first.npy,data/mask.npy",
        "mask=data/mask.npy --input ids=data/ids.npy",
        "mask=both.npz,data/ids.npy",
    ],
)
def test_several_inputs_go_by_name_or_position(inputs):
    ids, mask = masked_inputs(9)
    os.mkdir("data")
    np.savez("both.npz", mask=mask, ids=ids.astype(np.int32))
    np.savez("ordered.npz", ids, mask)
    np.save("first.npy", ids)
    np.save("data/ids.npy", ids)
    np.save("data/mask.npy", mask)
    infer(f"{MASKED} --input {inputs}")
    hidden = wave(100, 16)[ids] * mask[..., None]
    np.testing.assert_array_equal(np.load("out/hidden.npy"), hidden)
    np.testing.assert_allclose(np.load("out/pooled.npy"), hidden.sum(1), atol=1e-5)


@pytest.mark.parametrize(("samples", "suffix"), [(X, ".npy"), (X[:, None], ".npy"), (X, ".BIN")])
def test_a_folders_outputs_keep_its_file_names(samples, suffix):
    folder("in", samples, suffix)
    for stray in (".DS_Store", "._s0.npy", "labels.txt"):
        pathlib.Path("in", stray).write_text("stray")
    infer(f"{DENSE} --input in")
    assert len(contents("out")) == len(X)
    for number, sample in enumerate(samples):
        path = f"out/y/s{number}{suffix}"
        found = np.load(path) if suffix == ".npy" else np.fromfile(path, np.float32)
        np.testing.assert_allclose(found, dense(sample), atol=1e-5, strict=True)


def test_folders_pair_up_with_each_other_and_with_rows():
    ids, mask = masked_inputs(12)
    folder("ids", ids, ".bin")
    folder("mask", mask)
    np.save("mask.npy", mask)
    infer(f"{MASKED} --input ids,mask")
    infer(f"{MASKED} --input ids,mask.npy --output rows")
    assert contents("out") == contents("rows")
    os.rename("mask/s3.npy", "mask/t.npy")
    assert "paired wrongly" in infer(f"{MASKED} --input ids,mask", 1)


def test_samples_of_several_lengths_each_get_their_own_result():
    folder("ids", [np.arange(3), np.arange(5)])
    folder("mask", [wave(3), wave(5)])
    infer(f"{MASKED} --input ids,mask")
    assert np.load("out/hidden/s1.npy").shape == (5, 16)
    np.save("mask/s1.npy", wave(4))
    text = infer(f"{MASKED} --input ids,mask --batch-size 1", 1)
    assert "ids/s1.npy does not fit" in text and "1 of 2 samples" in text


@pytest.mark.parametrize("count", [0, 21])
def test_outputs_of_any_layout_and_name_stay_in_the_folder(count):
    def function(x):
        return {"../up": x.T, "a/b": x.astype(npujit.numpy.bfloat16), "": npujit.numpy.arange(3)}

    npujit.export(function, X[:1], batch_sizes=[2, 8]).save("m.npum")
    np.save("x.npy", X[:count])
    paths = infer("--model m.npum --input x.npy --output out --json")["outputs"]
    assert {pathlib.Path(path).parent for path in paths.values()} == {OUT}
    found = {np.load(path).tobytes() for path in paths.values()}
    assert found == {np.asarray(each).tobytes() for each in function(X[:count]).values()}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: np.save(path, wave(5)), "has shape [5]"),
        (lambda path: np.save(path, wave(2, 4)), "not one sample"),
        (lambda path: np.save(path, np.array([{}] * 4)), "pickled"),
        (lambda path: np.save(path, np.full(4, 2**24 + 1)), "would change"),
        (lambda path: os.truncate(path, 130), "cut short"),
        (lambda path: os.truncate(path, 0), "damaged"),
        (lambda path: (os.remove(path), os.symlink("gone", path)), "broken link"),
    ],
)
def test_a_bad_file_is_named_and_the_work_before_it_is_kept(spoil, message):
    folder("in", X)
    infer(f"{DENSE} --input in --output whole")
    spoil("in/s13.npy")
    text = infer(f"{DENSE} --input in", 1)
    assert "in/s13.npy" in text and message in text and "12 of 21" in text
    assert os.listdir("out") == [".npujit-partial"]
    os.remove("in/s13.npy")
    np.save("in/s13.npy", X[13])
    assert infer(f"{DENSE} --input in --json")["resumed"] == 12
    assert contents("out") == contents("whole")


@pytest.fixture
def interrupted(monkeypatch):
    """The disk fills up after three batches."""
    write = outputs.ArrayFile.write

    def until_full(self, rows, array):
        if rows.start == 12:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(self, rows, array)

    with monkeypatch.context() as patch:
        patch.setattr(outputs.ArrayFile, "write", until_full)
        assert "No space left" in infer(f"{DENSE} --input x.npy", 1)
    assert os.listdir("out") == [".npujit-partial"]


def other_weights():
    model = onnx_dense()
    model.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(wave(3) + 1, "bias"))
    onnx.save(model, "dense.onnx")


def other_input():
    times = os.stat("x.npy")
    np.save("x.npy", -X)
    os.utime("x.npy", ns=(times.st_atime_ns, times.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "flags", "resumed"),
    [
        (list, "--device 5", 12),
        (list, "--precision_mode force_fp16", 0),
        (list, "--device cpu", 0),
        (list, "--batch-size 3", 0),
        (other_weights, "", 0),
        (other_input, "", 0),
        (lambda: np.save("x.npy", X[:10]), "", 8),
        (lambda: os.truncate("out/.npujit-partial/y.npy", 128 + 5 * 12), "", 4),
        (lambda: os.truncate("out/.npujit-partial/.journal", 40), "", 8),
    ],
)
def test_only_work_that_still_holds_is_reused(interrupted, change, flags, resumed):
    change()
    assert infer(f"{DENSE} --input x.npy {flags} --json")["resumed"] == resumed
    infer(f"{DENSE} --input x.npy {flags} --output fresh")
    assert contents("out") == contents("fresh")


def test_the_work_of_another_version_is_not_reused(interrupted, monkeypatch):
    monkeypatch.setattr(npujit, "__version__", "0.0.1")
    assert infer(f"{DENSE} --input x.npy --json")["resumed"] == 0


def test_a_model_that_was_saved_for_another_chip_gets_one_warning():
    run("compile dense.onnx --output m --soc_version Ascend310P3 --precision_mode fp16")
    with pytest.warns(npujit.errors.NpujitWarning) as caught:
        npujit.infer("m.npum", X)
    assert [str(each.message)[:36] for each in caught] == ["This model was saved for Ascend310P3"]


def test_two_jobs_cannot_share_a_folder(interrupted):
    with open("out/.npujit-partial/.journal") as journal:
        fcntl.flock(journal, fcntl.LOCK_EX)
        assert "Another job" in infer(f"{DENSE} --input x.npy", 1)


@pytest.mark.slow
def test_a_killed_job_resumes_and_ends_with_the_same_bytes(rng):
    np.save("x.npy", rng.normal(size=(6_000, 4)))
    journal = OUT / ".npujit-partial/.journal"
    with start(f"{DENSE} --input x.npy") as process:
        while process.poll() is None and not (journal.exists() and journal.stat().st_size > 800):
            time.sleep(0.01)
        process.kill()
    assert os.listdir("out") == [".npujit-partial"]
    assert 200 < infer(f"{DENSE} --input x.npy --json")["resumed"] < 6_000
    infer(f"{DENSE} --input x.npy --output whole")
    assert contents("out") == contents("whole")


def test_nothing_of_the_users_is_lost():
    shutil.copy("x.npy", "y.npy")
    assert "would replace y.npy" in infer(f"{DENSE} --input y.npy --output .", 1)
    folder("y", X)
    assert "would replace y" in infer(f"{DENSE} --input y --output .", 1)
    os.makedirs("out/y")
    (OUT / "y/notes.txt").write_text("mine")
    infer(f"{DENSE} --input y")
    assert len(contents("out")) == len(X) + 1


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (f"{DENSE} --input gone.npy", 1, "no file or folder at gone.npy"),
        (f"{DENSE} --input dense.onnx", 1, "not written by np.save"),
        (f"{DENSE} --input empty", 1, "no .npy or .bin"),
        (f"{DENSE} --input raw", 1, "s0.bin has 32 bytes, and a sample has 16"),
        (f"{DENSE} --input pickled.npz", 1, "pickled"),
        (f"{DENSE} --input other.npz", 1, "holds ['a', 'b']"),
        (f"{DENSE} --input cut.npz", 1, "damaged"),
        (f"{DENSE} --input z=x.npy", 1, "no input named 'z'"),
        (f"{DENSE} --input x=x.npy,x=x.npy", 1, "given twice"),
        (f"{DENSE} --input x.npy --output x.npy", 1, "cannot be written"),
        (f"{DENSE} --input x.npy --device 9", 1, "visible device"),
        (f"{DENSE} --input x.npy --batch-size 0", 2, "--batch-size"),
        (f"{DENSE} --input x.npy --profile p --scheduler 127.0.0.1:1", 2, "excludes"),
        (f"{MASKED} --input x.npy", 1, "no data for 'mask'"),
        (f"{MASKED} --input raw,x.npy", 1, "same number of samples"),
        ("--model open.onnx --output out --input raw", 1, "--input_shape"),
    ],
)
def test_mistakes_get_a_message(line, status, message):
    os.mkdir("empty")
    folder("raw", X[:2].astype(float), ".bin")
    np.savez("pickled.npz", x=np.array([{}]))
    np.savez("other.npz", a=X, b=X)
    pathlib.Path("cut.npz").write_bytes(pathlib.Path("other.npz").read_bytes()[:300])
    onnx.save(onnx_model("m (float[n, a, b] x) => (float[n, a, b] y) { y = Neg(x) }"), "open.onnx")
    assert message in infer(line, status)
    assert not OUT.exists()


def test_a_batch_size_of_1_is_not_overridden_where_the_rows_would_mix():
    npujit.export(lambda x: x - x.mean(axis=0), X[:7]).save("centred.npum")
    line = "--model centred.npum --input x.npy --output out --batch-size 1"
    assert "takes batches of 7" in infer(line, status=1)
    assert not OUT.exists()
