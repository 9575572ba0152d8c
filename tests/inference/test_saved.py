import copy
import errno
import gzip
import io
import json
import pickle
import random
import zipfile

import hypothesis
import hypothesis.strategies as st
import numpy as np
import onnx
import pytest
import safetensors.numpy

import npujit
from npujit import errors
from npujit.inference import archive
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.lowering.precision import policy_file
from npujit.saved import container, graphs, primitives, weights
from tests.inference import samples
from tests.inference.samples import FIXTURES, dense, everything, everything_inputs, rewritten, wave
from tests.support import run_python

TRACED, ONNX = FIXTURES / "traced-v1.npum", FIXTURES / "onnx-v1.npum"
INPUTS = {TRACED: everything_inputs, ONNX: samples.masked_inputs}
X = wave(2, 4)


def nodes_of(members):
    return members["graphs.json"]["graphs"][0]["nodes"]


def first(members, op):
    return next(node for node in nodes_of(members) if node["op"] == op)


def test_the_traced_fixture_of_version_1_opens_whole(tmp_path):
    model, inputs = npujit.load(TRACED), everything_inputs(3)
    order, scores = model(*inputs)
    want = npujit.jit(everything)(*inputs)
    np.testing.assert_array_equal(order, np.argsort(inputs[1], axis=1))
    np.testing.assert_allclose(scores, want["scores"], atol=5e-3)
    assert [value.name for value in model.inputs] == ["image", "ids"]
    assert model.batch_sizes == (1, 2) and model.policy == npujit.Policy(toolchain="none")

    lowered = model.lower(*everything_inputs(2))
    nodes = {data["name"]: data for _, data in lowered.graph.nodes(data=True)}
    assert nodes["MatMul_1"]["precision"].operand_format == "float16"
    assert nodes["stem/Conv2D_1"]["source"].file == "samples.py"
    ranges = {(r.message, r.domain) for kernel in lowered.kernels for r in kernel.ranges}
    assert ranges == {("features", "vision")}


def test_the_onnx_fixture_of_version_1_opens_whole():
    model, (ids, mask) = npujit.load(ONNX), samples.masked_inputs(3, 6)
    np.testing.assert_allclose(model(ids, mask)[0], wave(100, 16)[ids] * mask[..., None], atol=3e-3)
    assert model.inputs[0] == ("ids", ("batch", "length"), np.int64)
    assert model.batch_sizes == (1, 4)
    assert model.policy == npujit.Policy(
        "allow_mix_precision",
        toolchain="none",
        keep_dtype=["OpType::ReduceSum"],
        modify_mixlist={"black-list": {"to-add": ["Mul"]}},
        op_precision_mode={"ByOpType": {"Mul": "high_precision"}},
    )


def test_the_fixtures_of_version_2_open_whole():
    for old in (TRACED, ONNX):
        new, inputs = npujit.load(str(old).replace("-v1", "-v2")), INPUTS[old](3)
        for got, want in zip(new(*inputs), npujit.load(old)(*inputs), strict=True):
            np.testing.assert_allclose(got, want, atol=5e-3, strict=True)
    by_size = npujit.load(FIXTURES / "irregular-v2.npum")
    np.testing.assert_array_equal(by_size(X)[0], X / 2)
    with pytest.raises(errors.ShapeError, match="cannot be padded"):
        by_size(X[:1])


NORMED = [[1.732, -0.583, -0.577, -0.572]]


def test_version_1_runs_as_it_is_written_and_still_does_once_it_is_saved_again(tmp_path):
    old = npujit.load(FIXTURES / "spelled-v1.npum")
    old.save(tmp_path / "m")
    for model in (old, npujit.load(tmp_path / "m")):
        with npujit.precision(toolchain="atc", op_select_implmode="high_performance_for_all"):
            normed, masked = model(*samples.SPELLED_OUT_INPUTS)
        np.testing.assert_array_equal(normed, np.zeros((1, 4)))
        np.testing.assert_array_equal(masked, [[np.nan, np.nan, np.nan, -np.inf]])


def test_version_2_holds_every_field_that_version_1_lacks():
    assert {*samples.EVERY_NEW_FIELD} == {"soc_version", *policy_file.ADDED_SINCE_VERSION_1}
    model = npujit.load(FIXTURES / "spelled-v2.npum", soc_version="Ascend910B2")
    assert model.policy == npujit.Policy("force_fp16", **samples.EVERY_NEW_FIELD)
    normed, masked = model(*samples.SPELLED_OUT_INPUTS)
    np.testing.assert_allclose(normed, NORMED, atol=3e-3)
    assert np.asarray(masked)[0, 3] == -np.inf


def test_an_export_keeps_what_atc_needs_of_its_onnx_ops(tmp_path):
    exported = samples.exported_around_onnx()
    exported.save(tmp_path / "m")
    for path in (tmp_path / "m", FIXTURES / "around-onnx-v2.npum"):
        model = npujit.load(path)
        normed, masked = model(*samples.SPELLED_OUT_INPUTS)
        np.testing.assert_allclose(normed, NORMED, atol=3e-3)
        np.testing.assert_array_equal(masked, [[0, 0, 0, -65504 / 2]])
        kept, made = (
            [(x.onnx, x.attributes) for x in m.definition.source.ops()] for m in (model, exported)
        )
        assert kept == made and any(attributes for _, attributes in kept)


@pytest.mark.parametrize("field", ["fusion_switch_file", "customize_dtypes"])
def test_a_saved_policy_opens_no_other_file(field, tmp_path):
    def change(members):
        members["manifest.json"]["policy"][field] = str(ONNX)

    with pytest.raises(errors.ModelError, match="not a path"):
        npujit.load(rewritten(FIXTURES / "spelled-v2.npum", tmp_path / "m", change))


def test_the_fixture_of_routines_opens_whole():
    """It holds a Cholesky factor, a triangular and a general solve, a QR and an FFT."""
    a = np.array([[2.0, 1, 0], [1, -3, 1], [4, 1, 5]])
    results = npujit.load(samples.FIXTURES / "routines-v2.npum")(a)
    lower = np.linalg.cholesky(a @ a.T + np.eye(3))
    solved = np.linalg.solve(lower, a)
    wanted = solved, solved, abs(np.linalg.qr(a)[1]), np.fft.fft(a) * (1 + 2j)
    for got, want in zip(results, wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)


def test_the_fixture_holds_every_attribute_of_the_format():
    paths = TRACED, samples.FIXTURES / "checks-v2.npum", samples.FIXTURES / "routines-v2.npum"
    text = "".join(zipfile.ZipFile(path).read("graphs.json").decode() for path in paths)
    assert {name for names in primitives.PRIMITIVES.values() for name in names} == {
        name for name in [*primitives.ATTRIBUTES, "value", "body", "condition", "branches"]
        if f'"{name}":' in text
    }  # fmt: skip


def test_every_primitive_is_in_the_format_or_is_only_made_by_passes():
    of_passes = {"loop", "parallel_map", "materialise", "round_mantissa", "saturate"}
    of_passes |= {"uninitialised", "amend", "sort", "first_max", "first_min"}
    names = {name for name, op in vars(ops).items() if isinstance(op, Op)}
    assert names - of_passes == primitives.PRIMITIVES.keys()
    assert all(getattr(ops, name).name == name for name in primitives.PRIMITIVES)


def test_no_elementwise_op_of_version_1_is_lost_or_renamed():
    released = """
        add subtract multiply divide floor_divide remainder fmod power maximum minimum negative
        absolute sign square sqrt copysign floor ceil trunc rint
        equal not_equal less less_equal greater greater_equal
        bitwise_and bitwise_or bitwise_xor invert left_shift right_shift
        exp log tanh erf expm1 log1p log2 log10 sin cos tan arcsin arccos arctan arctan2
        sinh cosh arcsinh arccosh arctanh hypot
        select stop_gradient
    """
    assert {primitives.PRIMITIVES[name] for name in released.split()} == {()}


def test_a_new_process_gives_the_same_bits_without_the_sources(tmp_path):
    onnx.save(samples.onnx_masked(), tmp_path / "m.onnx")
    models = {
        "a": (npujit.export(everything, *everything_inputs(2)), everything_inputs(2)),
        "b": (npujit.load(tmp_path / "m.onnx", policy="force_fp16"), samples.masked_inputs(3, 9)),
    }
    for name, (model, inputs) in models.items():
        model.save(tmp_path / f"{name}.onnx")  # the suffix means nothing
        np.savez(tmp_path / f"{name}.npz", *inputs)
    (tmp_path / "m.onnx").unlink()
    code = f"""
        import npujit, numpy as np
        for name in "ab":
            stem = {str(tmp_path)!r} + "/" + name
            for result in npujit.load(stem + ".onnx")(*np.load(stem + ".npz").values()):
                print(np.asarray(result).tobytes().hex())
    """
    want = [np.asarray(y).tobytes().hex() for m, inputs in models.values() for y in m(*inputs)]
    assert run_python(code, NPUJIT_CACHE_DIR=str(tmp_path)).stdout.split() == want


@pytest.mark.parametrize("path", INPUTS, ids=lambda path: path.stem)
def test_saving_is_deterministic(path, tmp_path):
    npujit.load(path).save(tmp_path / "a")
    npujit.load(tmp_path / "a").save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_weights_are_plain_safetensors_and_batch_sizes_share_them(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "_SHARD_BYTES", 5000)
    first, second = wave(4, 300), np.asfortranarray(wave(300, 8))
    model = npujit.export(lambda x: x @ first @ second, X, batch_sizes=[1, 2, 3])
    model.save(tmp_path / "m")
    with zipfile.ZipFile(tmp_path / "m") as members:
        shards = json.loads(members.read("manifest.json"))["weights"]
        stored = [[*safetensors.numpy.load(members.read(name)).values()] for name in shards]
    np.testing.assert_equal(stored, [[first], [second]])
    np.testing.assert_array_equal(npujit.load(tmp_path / "m")(X)[0], model(X)[0])


def test_weights_of_every_dtype_and_of_no_elements_survive(tmp_path):
    arrays = [wave(3, dtype=npujit.numpy.bfloat16), np.zeros((0, 2)), np.array([np.nan, -0.0])]
    arrays += [np.arange(3).astype(code) for code in "?bBhHiIlLefd"] + [np.float16(2)]
    npujit.export(lambda: arrays).save(tmp_path / "m")
    for got, want in zip(npujit.load(tmp_path / "m")(), arrays, strict=True):
        assert (got.type, np.asarray(got).tobytes()) == ((want.shape, want.dtype), want.tobytes())


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    model, path = npujit.export(dense, X), tmp_path / "m.npum"
    path.write_bytes(b"old")

    def full_disk(_):
        yield b"the first shard"
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(errors.FileError, match="No such file"):
        model.save(tmp_path / "absent" / "m")
    monkeypatch.setattr(weights, "shards", full_disk)
    with pytest.raises(errors.FileError, match=r"m\.npum: No space left"):
        model.save(path)
    assert [*tmp_path.iterdir()] == [path] and path.read_bytes() == b"old"


def test_what_could_not_be_loaded_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUJIT_CACHE_DIR", str(tmp_path))  # so that the file is parsed
    monkeypatch.setattr(graphs, "MOST_NODES", 3)
    with pytest.raises(errors.ModelError, match="at most 3 nodes"):
        npujit.export(dense, X).save(tmp_path / "m")
    with pytest.raises(errors.ModelError, match="at most 3 nodes"):
        npujit.load(TRACED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        (b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\r\n", "Git LFS"),
        (b"IMOD\x00\x01\x00\x00" + bytes(300), r"\.om file"),
        (b"PK\x05\x06" + bytes(18), "no manifest.json"),
        (TRACED.read_bytes()[:-30], "truncated"),
        (samples.onnx_masked().SerializeToString()[:-30], "truncated"),
    ],
    ids=["empty", "lfs", "lfs-bom", "om", "zip", "saved", "onnx"],
)
def test_other_files_are_named(tmp_path, content, message):
    (tmp_path / "model.om").write_bytes(content)
    with pytest.raises(errors.ModelError, match=rf"model\.om.*{message}"):
        npujit.load(tmp_path / "model.om")


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as members:
        for name in names:
            members.writestr(name, "{}")
    return content.getvalue()


def written(write):
    content = io.BytesIO()
    write(content)
    return content.getvalue()


def as_text(format):
    return written(lambda file: onnx.save(samples.onnx_dense(), file, format))


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize(
    ("name", "make", "kind"),
    [
        ("m.pt", lambda: zipped("m/data.pkl", "m/version"), "PyTorch"),
        ("m.pth", lambda: pickle.dumps({"w": 1}, 2), "pickle"),
        ("m.safetensors", lambda: safetensors.numpy.save({"w": X}), "safetensors"),
        ("m.tflite", lambda: b"\x1c\0\0\0TFL3" + bytes(40), "TensorFlow Lite"),
        ("m.gguf", lambda: b"GGUF\3\0\0\0" + bytes(40), "GGUF"),
        ("m.h5", lambda: b"\x89HDF\r\n\x1a\n" + bytes(40), "HDF5"),
        ("m.npy", lambda: written(lambda file: np.save(file, X)), "NumPy"),
        ("m.npz", lambda: written(lambda file: np.savez(file, X)), "NumPy"),
        ("m.zip", lambda: zipped("model.onnx"), "Unpack"),
        ("m.onnx.gz", lambda: gzip.compress(b"abc"), "compressed"),
        ("saved_model.pb", lambda: b"\x08\x01\x12\x02\x0a\x00", "TensorFlow"),
        ("m.onnx.data", X.tobytes, "external data"),
        ("m.textproto", lambda: as_text("textproto"), "text form"),
        ("m.json", lambda: as_text("json"), "text form"),
        ("m.onnxtxt", lambda: as_text("onnxtxt"), "text form"),
        ("config.json", lambda: b'{"model_type": "bert"}', "text file"),
        ("m.bin", lambda: bytes(range(255, -1, -1)), "unknown kind"),
    ],
)
def test_an_intact_file_of_another_kind_is_not_called_damaged(tmp_path, name, make, kind):
    (tmp_path / name).write_bytes(make())
    with pytest.raises(errors.ModelError) as caught:
        npujit.load(tmp_path / name)
    message = str(caught.value).replace(str(tmp_path), "")
    assert kind in message and "damaged" not in message and "truncated" not in message


def test_what_is_no_file_is_named(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(errors.NpujitError, match=path.name):
            npujit.load(path)
    with pytest.raises(FileNotFoundError):
        npujit.load(tmp_path / "absent")
    with pytest.raises(errors.ArgumentTypeError, match="not int"):
        npujit.load(3)


def nest(members):
    node = first(members, "named")
    for _ in range(70):
        node["attributes"]["body"] = {"nodes": [copy.copy(node) | {"args": []}], "outputs": []}
        node["attributes"]["body"]["nodes"][0]["attributes"] = dict(node["attributes"], body=None)
        node = node["attributes"]["body"]["nodes"][0]


DAMAGE = {
    "newer format version 9": lambda m: m["manifest.json"].update(format_version=9, new=1),
    "not that of an npujit model": lambda m: m.update({"manifest.json": []}),
    "not valid JSON": lambda m: m.update({"graphs.json": b"[" * 100_000}),
    "a member 'graphs.json'": lambda m: m.pop("graphs.json"),
    "weights cannot be read": lambda m: m.update({"weights-0.safetensors": b"\xff" * 40}),
    "the name of a weight": lambda m: m["manifest.json"].update(weights=[]),
    "Ascend9000": lambda m: m["manifest.json"].update(chip="Ascend9000"),
    "not a path": lambda m: m["manifest.json"]["policy"].update(keep_dtype="/etc/passwd"),
    "one graph for each batch size": lambda m: m["manifest.json"].update(batch_sizes=[1, 3]),
    "'os.system' is unknown": lambda m: first(m, "reshape").update(op="os.system"),
    "an earlier entry": lambda m: first(m, "reshape").update(args=[10_000]),
    "should have type": lambda m: first(m, "reshape")["types"][0].update(shape=[1, 500]),
    "positions inside": lambda m: first(m, "strided_slice")["attributes"]["ranges"][1].update(
        start=10**6
    ),
    "an integer from 0": lambda m: first(m, "result")["attributes"].update(position=-1),
    "more operands than it has": lambda m: first(m, "scan")["attributes"].update(carried=9),
    "elements": lambda m: first(m, "parameter")["types"][0].update(shape=[2**40, 2**40]),
    "nested at most 64 deep": nest,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(tmp_path, message):
    with pytest.raises(errors.ModelError, match=f"bad.npum cannot be loaded.*{message}"):
        npujit.load(rewritten(TRACED, tmp_path / "bad.npum", DAMAGE[message]))


def test_a_file_that_unpacks_to_far_more_than_its_size_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_SMALL_BYTES", 2**16)
    monkeypatch.setattr(container, "MOST_JSON_BYTES", 2**20)
    for member in ("weights-0.safetensors", "graphs.json"):
        bomb = {member: bytes(2**22)}
        rewritten(TRACED, tmp_path / "m", lambda m, b=bomb: m.update(b), zipfile.ZIP_DEFLATED)
        with pytest.raises(errors.ModelError, match="over the limit"):
            npujit.load(tmp_path / "m")


def results_or_none(path, inputs):
    """With every address that a kernel uses checked, a stray one is a `DeviceError`."""
    npujit.device_context.ascend.op_debug.debug_option("oom")
    npujit.device_context.ascend.op_debug.execute_timeout(1)
    try:
        return [np.asarray(result) for result in npujit.load(path)(*inputs)]
    except errors.NpujitError as error:
        assert isinstance(error, TimeoutError) or not isinstance(error, errors.DeviceError)
        assert "please report" not in str(error)
        return None


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "m.npum"


@hypothesis.settings(max_examples=150)
@hypothesis.given(
    position=st.integers(0, ONNX.stat().st_size - 1) | st.integers(-250, -1),
    bits=st.integers(1, 255),
    is_cut=st.booleans(),
)
def test_a_changed_byte_is_harmless_or_reported(scratch, position, bits, is_cut):
    content = bytearray(ONNX.read_bytes())
    content[position] ^= bits
    scratch.write_bytes(content[:position] if is_cut else content)
    try:
        model = npujit.load(scratch)
    except errors.ModelError:
        return
    assert pickle.dumps(model) == pickle.dumps(npujit.load(ONNX))


def places(value):
    """Each (container, key) in parsed JSON."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damage(members, generator):
    """Mostly near misses, which get past the checks of single values."""
    found = [*places([content for content in members.values() if isinstance(content, dict)])][1:]
    container, key = generator.choice(found)
    old = container[key]
    similar = [c[k] for c, k in found if k == key and type(c[k]) is type(old)]
    choices = [generator.choice(similar)] * 4 + [
        None,
        "add",
        -1,
        0,
        2**47,
        2**63,
        0.5,
        [],
        {},
        True,
    ]
    if type(old) is int:
        choices += [old - 1, old + 1] * 4
    if isinstance(old, list):
        choices += [old[1:], old + old[:1], old[::-1]] * 2
    container[key] = copy.deepcopy(generator.choice(choices))
    if "graph.onnx" in members and generator.random() < 0.7:
        container[key], content = old, bytearray(members["graph.onnx"])
        content[generator.randrange(len(content))] ^= 1 << generator.randrange(8)
        members["graph.onnx"] = bytes(content)


@pytest.mark.filterwarnings("ignore::npujit.errors.NpujitWarning")
@pytest.mark.parametrize("path", INPUTS, ids=lambda path: path.stem)
@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 400), marks=pytest.mark.slow)])
def test_any_content_gives_results_or_an_npujit_error(scratch, path, seeds):
    outcomes = set()
    for seed in seeds:
        rewritten(path, scratch, lambda members, seed=seed: damage(members, random.Random(seed)))
        outcomes.add(results_or_none(scratch, INPUTS[path](3)) is None)
    assert outcomes == {True, False}
