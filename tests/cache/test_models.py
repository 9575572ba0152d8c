import concurrent.futures
import gc
import json
import os
import time

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner

import npujit
from npujit.cli import main
from npujit.errors import ModelError
from npujit.importers.onnx import files
from npujit.runtime.cache import store
from tests.support import run_python

WIDTH = 64
KINDS = ["inline", "external", "saved", "exported"]


def write_model(folder, kind, fill):
    """Writes `x @ full(fill)`. A file that exists keeps its inode, size and modification time."""
    weight = np.full((WIDTH, WIDTH), fill, np.float32)
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 17]>
        g (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{ y = MatMul(x, w) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    draft = folder / f"draft {fill}"
    draft.mkdir()
    if kind == "saved":
        npujit.load(model).save(draft / "model")
    elif kind == "exported":
        npujit.export(lambda x: x @ weight, ones(1), batch_sizes=[1, 2, 3]).save(draft / "model")
    else:
        onnx.save(model, draft / "model", save_as_external_data=kind == "external", location="data")
    for file in draft.iterdir():
        (folder / file.name).write_bytes(file.read_bytes())
        os.utime(folder / file.name, (1, 1))
    return folder / "model"


def ones(rows):
    return np.ones((rows, WIDTH), np.float32)


def fill_of(model, rows=1):
    (fill,) = np.unique(np.asarray(model(ones(rows))[0])) / WIDTH
    return fill


def damage(entries):
    npujit.clear_caches()
    gc.collect()
    for entry in entries:
        content = bytearray(entry.path.read_bytes())
        content[len(content) // 2] ^= 0x40
        entry.path.unlink()
        entry.path.write_bytes(content)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_rewritten_with_the_same_size_and_time_are_seen(tmp_path, kind, lowerings):
    for fill in (2, 3):
        path = write_model(tmp_path, kind, fill)
        assert [fill_of(npujit.load(path)) for _ in range(2)] == [fill, fill]
    assert len(lowerings) == 2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_model_in_use_outlives_its_file_and_the_cache(tmp_path, kind, is_warm):
    path = write_model(tmp_path, kind, 2)
    if is_warm:
        fill_of(npujit.load(path))
    model = npujit.load(path)
    write_model(tmp_path, kind, 3)
    assert fill_of(model, rows=2) == 2
    assert fill_of(npujit.load(path), rows=2) == 3
    path.unlink()
    assert CliRunner().invoke(main, ["cache", "clear"]).exit_code == 0
    assert fill_of(model, rows=3) == 2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("damaged", [store.CODE, store.WEIGHTS], ids=["code", "weights"])
def test_damaged_entries_are_replaced(tmp_path, kind, damaged, lowerings):
    path = write_model(tmp_path, kind, 2)
    fill_of(npujit.load(path))
    damage(damaged.entries())
    assert [fill_of(npujit.load(path)) for _ in range(2)] == [2, 2]
    assert len(lowerings) == 2


def test_a_damaged_copy_of_a_file_that_has_since_changed_is_refused(tmp_path):
    path = write_model(tmp_path, "inline", 2)
    npujit.load(path)
    damage(store.WEIGHTS.entries())
    model = npujit.load(path)
    write_model(tmp_path, "inline", 3)
    with pytest.raises(ModelError, match="Load the model again"):
        fill_of(model)


@pytest.mark.parametrize("kind", ["inline", "external"])
def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path, kind, monkeypatch):
    path = write_model(tmp_path, kind, 2)
    with monkeypatch.context() as patch, pytest.raises(ModelError, match="changed while"):
        patch.setattr(files, "type_outputs", lambda _: write_model(tmp_path, kind, 3))
        npujit.load(path)
    assert fill_of(npujit.load(path)) == 3


def test_a_change_that_is_undone_while_the_file_is_read_is_refused_too(tmp_path, monkeypatch):
    path, read = write_model(tmp_path, "inline", 2), files.read

    def read_another(path):
        path.rename(tmp_path / "aside")
        other = read(write_model(tmp_path, "inline", 3))
        time.sleep(0.02)  # File times are that coarse.
        (tmp_path / "aside").replace(path)
        return other

    with monkeypatch.context() as patch, pytest.raises(ModelError, match="changed while"):
        patch.setattr(files, "read", read_another)
        npujit.load(path)
    assert fill_of(npujit.load(path)) == 2


def test_models_that_differ_only_in_external_data_both_stay_cached(tmp_path, monkeypatch):
    paths = {}
    for fill in (2, 3):
        (folder := tmp_path / str(fill)).mkdir()
        paths[fill] = write_model(folder, "external", fill)
        npujit.load(paths[fill])
    monkeypatch.setattr(files, "read", None)
    assert [fill_of(npujit.load(path)) for path in paths.values()] == [2, 3]


@pytest.mark.parametrize("command", ["infer", "inspect"])
def test_a_warm_command_imports_no_parser_tracer_or_terminal_library(tmp_path, command):
    np.save(tmp_path / "x.npy", ones(5))
    line = [command, str(write_model(tmp_path, "external", 2))]
    if command == "infer":
        line += ["--input", str(tmp_path / "x.npy"), "--output", str(tmp_path / "out")]
    code = f"""
        import shutil, sys
        from npujit.cli import main
        main({line}, standalone_mode=False)
        shutil.rmtree({str(tmp_path / "out")!r}, ignore_errors=True)
        slow = {{"onnx", "rich", "networkx", "npujit.tracing.trace", "npujit.lowering.ir.ops"}}
        print(sorted(slow & {{*sys.modules}}), end="")
    """
    run_python(code)
    assert run_python(code).stdout.endswith("\n[]")


def test_declared_shapes_and_policies_get_their_own_answers(tmp_path):
    path = write_model(tmp_path, "inline", 2000)
    for _ in range(2):
        for rows in (2, 5):
            model = npujit.load(path, input_shapes={"x": (rows, WIDTH)})
            assert (model.outputs[0].shape, fill_of(model, rows)) == ((rows, WIDTH), 2000)
        assert fill_of(npujit.load(path, policy="force_fp16"), 2) == np.inf


@pytest.mark.parametrize("limit", [0, 20_000])
def test_a_small_store_keeps_to_its_limit_and_loses_nothing(tmp_path, monkeypatch, limit):
    monkeypatch.setenv("NPUJIT_WEIGHT_CACHE_BYTES", str(limit))
    path = write_model(tmp_path, "inline", 2)
    assert [fill_of(npujit.load(path), rows) for rows in (1, 1, 2)] == [2, 2, 2]
    assert sum(entry.nbytes for entry in store.WEIGHTS.entries()) <= limit


@pytest.mark.parametrize("kind", ["external", "exported"])
def test_processes_fill_one_entry_at_once_and_the_next_parses_nothing(tmp_path, kind):
    code = f"""
        import sys, numpy as np, npujit
        model = npujit.load({str(write_model(tmp_path, kind, 2))!r})
        (y,) = npujit.infer(model, np.ones((5, {WIDTH}), np.float32), batch_size=3)
        assert (y == 2 * {WIDTH}).all()
        slow = {{"onnx", "ml_dtypes", "networkx", "safetensors", "npujit.lowering.pipeline"}}
        print(sorted(slow & {{*sys.modules}}), end="")
    """
    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(run_python, [code] * 2))
    assert run_python(code).stdout == "[]"


def test_the_command_shows_and_clears_what_is_kept(tmp_path):
    fill_of(npujit.load(write_model(tmp_path, "inline", 2)))
    (tuned := store.root() / "tuning" / "entry.json").parent.mkdir()
    tuned.touch()
    shown = json.loads(CliRunner().invoke(main, ["cache", "--json"]).stdout)
    assert shown["weights"]["entries"] == 2  # the original and the packed form
    assert shown["weights"]["limit_bytes"] == 8 * 2**30
    assert shown["code"]["bytes"] > 0
    assert "0.0 MiB" in CliRunner().invoke(main, ["cache", "clear"]).stdout
    assert [path for path in store.root().rglob("*") if path.is_file()] == [tuned]
