"""`npujit infer` gives each sample its own result, whatever happens to the folders."""

import errno
import io
import os
import pathlib
import shutil
import zipfile

import numpy as np
import onnx
import pytest

import npujit
from npujit.inference.offline import outputs, resuming
from npujit.inference.offline.sources import read_inputs
from tests.cli.helpers import run
from tests.inference.samples import onnx_model, wave

pytestmark = pytest.mark.usefixtures("models")
X = wave(10, 2)
ONE = "one.onnx --output out --batch-size 2"
TWO = "two.onnx --output out --batch-size 2"


@pytest.fixture
def models(users_folder):
    one = "m (float[n, 2] x) => (float[n, 2] y, float[n, 2] z) { y = Neg(x) z = Abs(x) }"
    two = "m (float[n, 2] image, float[n, 2] mask) => (float[n, 2] y) { y = Sub(image, mask) }"
    onnx.save(onnx_model(one), "one.onnx")
    onnx.save(onnx_model(two), "two.onnx")
    np.save("x.npy", X)


def infer(line, status=0):
    return run(f"infer {line}", status=status)


def save(folder, names, samples=X):
    for name, sample in zip(names.split(), samples, strict=False):
        path = pathlib.Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        sample.tofile(path) if name.endswith(".bin") else np.save(path, sample)


def names_in(folder):
    paths = pathlib.Path(folder).rglob("*")
    return {str(path.relative_to(folder)) for path in paths if path.is_file()}


def after_two_batches(patch, act):
    put = resuming.OutputFolder.put

    def put_and_act(self, batch, results):
        put(self, batch, results)
        if batch.number == 1:
            act()

    patch.setattr(resuming.OutputFolder, "put", put_and_act)


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("a.npy a.crop.npy a.flip.npy", "a.bin a.crop.bin a.flip.bin"),
        ("a.npy a_flip.npy b.npy", "a_mask.npy a_flip_mask.npy b_mask.npy"),
        ("img_9.npy img_10.npy", "009-Mask.npy 010-Mask.npy"),
        ("a.npy B.npy", "A.npy b.npy"),
        ("p/0.npy p/0.z.npy q/0.npy", "p/0.bin p/0.z.npy q/0.npy"),
        ("cat.npy", "label.npy"),
    ],
)
def test_files_meet_their_own_partners(images, masks):
    save("data/image", images)
    save("data/mask", masks, X * 3)
    infer(f"{TWO} --input data")
    for name, sample in zip(images.split(), X, strict=False):
        np.testing.assert_array_equal(np.load(f"out/y/{name}"), sample - sample * 3)
    whole = read_inputs(npujit.load("two.onnx").inputs, ["data"])
    np.testing.assert_array_equal(whole["mask"], whole["image"] * 3)


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("a.npy b.npy", "c.npy d.npy"),
        ("0.npy 1.npy", "m1.npy m2.npy"),
        ("a.npy b.npy c.npy", "a.npy c.npy"),
        ("a.npy a.bin b.npy", "a.npy b.bin b.npy"),
    ],
)
def test_files_without_one_partner_are_refused(images, masks):
    save("image", images)
    save("mask", masks)
    assert "paired wrongly" in infer(f"{TWO} --input image,mask", 1)


@pytest.mark.parametrize("inputs", ["d/mask.npz,d/image.npz", "d", "MASK.npy,d/image.npz", "b.npz"])
def test_archives_and_files_go_to_the_input_of_their_name(inputs):
    os.mkdir("d")
    np.savez("d/image.npz", X)
    np.savez("d/mask.npz", data=X * 3)
    np.save("MASK.npy", X * 3)
    np.savez("b.npz", Mask=X * 3, Image=X)
    infer(f"{TWO} --input {inputs}")
    np.testing.assert_array_equal(np.load("out/y.npy"), X - X * 3)


def test_names_that_are_swapped_or_given_twice_are_refused():
    save(".", "val_mask.npy val_image.npy d/image.npy d/mask.npy", [X] * 4)
    assert "suggests 'mask'" in infer(f"{TWO} --input val_mask.npy,val_image.npy", 1)
    infer(f"{TWO} --input val_image.npy,val_mask.npy")
    infer(f"{TWO} --input image=val_mask.npy,mask=val_image.npy")
    np.savez("d/mask.npz", X)
    assert "given twice" in infer(f"{TWO} --input d", 1)


def test_a_second_array_in_a_file_is_never_dropped():
    with open("x.npy", "ab") as file:
        np.save(file, X)
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.write("x.npy")
    save("in", "0.npy")
    with open("in/0.npy", "ab") as file:
        np.save(file, X[1])
    for path in ("x.npy", "x.npz", "in"):
        assert "more bytes after its array" in infer(f"{ONE} --input {path}", 1)


def saved_bytes(save, array):
    content = io.BytesIO()
    save(content, array)
    return content.getvalue()


@pytest.mark.parametrize("name", ["in.dat", "in.npy", "in.npz", "in/0.npy"])
@pytest.mark.parametrize(
    "content",
    [
        b"\xff\xd8\xff\xe0\0\x10JFIF\0",
        b"1,2\n",
        b"PAR1\x15\0PAR1",
        saved_bytes(np.save, np.array([{}])),
        saved_bytes(np.savez, np.array([{}])),
        saved_bytes(np.save, np.zeros(1, [(f"field{n}", "f4") for n in range(999)])),
    ],
    ids=["jpeg", "csv", "parquet", "pickled", "archive", "wide"],
)
def test_an_intact_file_of_another_kind_is_not_called_damaged(name, content):
    os.mkdir("in")
    pathlib.Path(name).write_bytes(content)
    text = infer(f"{ONE} --input {name.partition('/')[0]}", 1)
    assert name in text
    assert not any(word in text for word in ("damaged", "truncated", "cut short"))


def test_subfolders_are_mirrored_and_other_files_are_counted():
    names = "0.npy a/0.npy a/deep/1.npy"
    save("in", names)
    save("in", ".cache/0.npy ._0.npy")
    pathlib.Path("in/a/photo.jpg").touch()
    os.symlink("..", "in/a/up")
    summary = infer(f"{ONE} --input in --json")
    assert (summary["samples"], summary["files_left_out"]) == (3, 3)
    assert names_in("out/y") == {*names.split()}
    for name, sample in zip(names.split(), X, strict=False):
        np.testing.assert_array_equal(np.load(f"out/y/{name}"), -sample)
    assert "not samples: 3, such as 'in/._0.npy'" in infer(f"{ONE} --input in")


@pytest.mark.parametrize("output", ["in", "in/out"])
def test_a_jobs_results_are_not_its_next_samples(output):
    save("in", "0.npy 1.npy")
    for _ in range(2):
        assert infer(f"{ONE} --input in --output {output} --json")["samples"] == 2


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("large", "small", {"y/0.npy", "z/0.npy"}),
        ("large", "x.npy", {"y.npy", "z.npy"}),
        ("x.npy", "small", {"y/0.npy", "z/0.npy"}),
    ],
)
def test_older_results_are_refused_or_overwritten(first, second, expected):
    save("large", "0.npy 1.bin more/2.npy")
    save("small", "0.npy")
    infer(f"{ONE} --input {first}")
    pathlib.Path("out/notes.txt").touch()
    before = names_in("out")
    assert "--overwrite" in infer(f"{ONE} --input {second}", 1)
    assert names_in("out") == before
    infer(f"{ONE} --input {second} --overwrite")
    assert names_in("out") == {*expected, "notes.txt"}
    assert not os.path.exists("out/y/more")


def test_overwrite_deletes_neither_inputs_nor_files_of_other_names():
    infer(f"{ONE} --input x.npy")
    assert "out/z.npy" in infer(f"{TWO} --input x.npy,x.npy", 1)
    infer(f"{TWO} --input x.npy,x.npy --overwrite")
    assert names_in("out") == {"y.npy", "z.npy"}
    save("out/y/in", "0.npy")
    assert "would replace out/y" in infer(f"{ONE} --input out/y/in --overwrite", 1)
    save("ten", " ".join(f"{n}.npy" for n in range(10)))
    shutil.copy("x.npy", "y.npy")
    infer(f"{TWO} --input ten,y.npy --output . --overwrite")
    np.testing.assert_array_equal(np.load("y.npy"), X)


@pytest.mark.parametrize(
    "obstruct",
    [
        lambda: os.symlink("gone", "out/y"),
        lambda: os.makedirs("out/y/a/0.npy"),
        lambda: (os.mkdir("out/y"), pathlib.Path("out/y/a").touch()),
    ],
)
def test_what_could_not_be_published_is_refused_before_any_work(obstruct):
    save("in", "a/0.npy")
    os.mkdir("out")
    obstruct()
    assert "in an output's way" in infer(f"{ONE} --input in", 1)
    assert os.listdir("out") == ["y"]


def test_outputs_are_copied_to_another_disk(monkeypatch):
    replace = os.replace

    def within_one_disk(source, target):
        if len({"disk" in pathlib.Path(path).resolve().parts for path in (source, target)}) > 1:
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        replace(source, target)

    monkeypatch.setattr(os, "replace", within_one_disk)
    save("in", "0.npy a/1.npy")
    os.mkdir("disk"), os.mkdir("out"), os.symlink("../disk", "out/y")
    infer(f"{ONE} --input in")
    assert names_in("disk") == {"0.npy", "a/1.npy"}
    np.testing.assert_array_equal(np.load("disk/a/1.npy"), -X[1])


@pytest.mark.parametrize(
    ("inputs", "change"),
    [
        ("x.npy", lambda: (np.save("new.npy", X + 1), os.replace("new.npy", "x.npy"))),
        ("x.npy", lambda: np.save("x.npy", X.astype(float))),
        ("x.npy", lambda: os.truncate("x.npy", 0)),
        ("in", lambda: (os.rename("in", "old"), save("in", "8.npy 9.npy"))),
    ],
)
def test_an_input_that_changes_stops_the_job(inputs, change, monkeypatch):
    save("in", " ".join(f"{n}.npy" for n in range(10)))
    after_two_batches(monkeypatch, change)
    assert "changed while the job" in infer(f"{ONE} --input {inputs} --device 0", 1)
    assert os.listdir("out") == [".npujit-partial"]


def test_a_job_whose_folder_was_removed_leaves_the_next_jobs_work_alone(monkeypatch):
    def start_again():
        shutil.copytree("out", "second")
        shutil.rmtree("out")
        shutil.copytree("second", "out")

    after_two_batches(monkeypatch, start_again)
    text = infer(f"{ONE} --input x.npy", 1)
    assert "removed or replaced" in text and "kept" not in text
    assert names_in("out") == names_in("second")
    for name in names_in("second"):
        assert pathlib.Path("out", name).read_bytes() == pathlib.Path("second", name).read_bytes()


def test_results_that_another_process_wrote_over_are_not_published(monkeypatch):
    def write_over():
        np.load("out/.npujit-partial/y.npy", mmap_mode="r+")[2] = 7

    with monkeypatch.context() as patch:
        after_two_batches(patch, write_over)
        assert "samples 2 to 3 changed" in infer(f"{ONE} --input x.npy", 1)
    assert infer(f"{ONE} --input x.npy --json")["resumed"] == 8
    np.testing.assert_array_equal(np.load("out/y.npy"), -X)


@pytest.mark.parametrize(("inputs", "moves"), [("x.npy", 1), ("in", 1), ("in", 4)])
def test_an_interrupted_publish_loses_no_work(inputs, moves, monkeypatch):
    save("in", "0.npy 1.npy a/2.npy")
    if inputs == "in":
        os.makedirs("out/y"), os.makedirs("out/z")
    move, left = outputs.files.move, iter(range(moves))

    def until_interrupted(source, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(outputs.files, "move", until_interrupted)
        infer(f"{ONE} --input {inputs}", 1)
    summary = infer(f"{ONE} --input {inputs} --json")
    assert summary["resumed"] == summary["samples"]
    infer(f"{ONE} --input {inputs} --output whole")
    assert names_in("out") == names_in("whole")
    for name in names_in("whole"):
        np.testing.assert_array_equal(np.load(f"out/{name}"), np.load(f"whole/{name}"))


def test_an_output_that_follows_the_length_is_given_for_each_sample():
    text = """m (float[n, t] x) => (int64[1] length, float[t] zeros) {
        length = Shape<start = 1>(x)
        zeros = ConstantOfShape(length)
    }"""
    onnx.save(onnx_model(text), "m.onnx")
    lengths = [3, 3, 5, 5]
    save("in", "0.npy 1.npy 2.npy 3.npy", map(wave, lengths))
    infer("m.onnx --input in --output out --batch-size 2")
    assert [np.load(f"out/length/{n}.npy").item() for n in range(4)] == lengths
    assert [np.load(f"out/zeros/{n}.npy").size for n in range(4)] == lengths


@pytest.mark.parametrize("dtype", [np.float32, npujit.numpy.bfloat16])
def test_the_summary_counts_samples_with_inf_or_nan_once_also_when_resumed(dtype, monkeypatch):
    def function(x):
        return x[:, 0].astype(dtype), x.T.astype(dtype), x > 0

    def interrupt():
        raise KeyboardInterrupt

    npujit.export(function, X[:4]).save("m.npum")
    x = X.copy()
    x[0], x[5, 1], x[9, 0] = np.nan, np.inf, -np.inf  # the last row also pads its batch
    np.save("x.npy", x)
    line = "m.npum --input x.npy --output out"
    with monkeypatch.context() as patch:
        after_two_batches(patch, interrupt)
        infer(line, 1)
    summary = infer(f"{line} --json")
    assert (summary["resumed"], summary["nonfinite_samples"]) == (8, 3)
    assert "inf or NaN in an output: 3 of 10" in infer(line)


def test_the_summary_names_the_chip_and_the_policy():
    npujit.Policy("force_fp16", conv_allow_hf32=False).save("p.json")
    line = f"{ONE} --input x.npy"
    text = infer(f"{line} --policy p.json")
    assert "Chip: Ascend910B3. Policy: force_fp16, conv_allow_hf32=false" in text
    assert infer(f"{line} --policy p.json --json")["policy"]["precision_mode"] == "force_fp16"
    assert "Chip: CPU. Policy: no precision mode applies" in infer(f"{line} --device cpu")
