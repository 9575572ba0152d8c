import copy
import dataclasses
import json
import os
import pathlib
import pickle
import sys
import tracemalloc

import pytest

import npujit
from npujit import Policy
from npujit.errors import ArgumentError, ArgumentTypeError
from tests.support import run_python

VERSION_1 = pathlib.Path(__file__).parent / "fixtures" / "policy_v1.json"
VERSION_2 = VERSION_1.with_name("policy_v2.json")
AS_RELEASED = Policy(
    "allow_mix_precision",
    matmul_allow_hf32=True,
    conv_allow_hf32=False,
    matmul_allow_tf32=True,
    conv_allow_tf32=False,
    overflow="saturate",
    keep_dtype=["block3/Softmax_1", "OpType::Exp"],
    modify_mixlist={"black-list": {"to-add": ["Tanh"], "to-remove": ["Log"]}},
    op_precision_mode={
        "Gelu": "high_performance",
        "ByNodeName": {"MatMul_2": "enable_float_32_execution"},
    },
    toolchain="none",
)
FULL = dataclasses.replace(
    AS_RELEASED,
    soc_version="Ascend910B2",
    toolchain="atc",
    fusion_switch_file={"GeluONNXFusionPass": "off"},
    is_weight_clip=False,
    op_select_implmode="high_performance",
    optypelist_for_implmode="Sigmoid",
    customize_dtypes=["MatMul_1::InputDtype:float16,float16,OutputDtype:float32"],
)


def test_defaults():
    set_by_default = {name: value for name, value in Policy().fields().items() if value}
    assert set_by_default == {
        "precision_mode": "must_keep_origin_dtype",
        "conv_allow_hf32": True,
        "conv_allow_tf32": True,
        "is_weight_clip": True,
    }


def test_a_policy_is_a_frozen_value():
    copies = [dataclasses.replace(FULL), copy.deepcopy(FULL), pickle.loads(pickle.dumps(FULL))]
    assert {FULL, *copies} == {FULL} != {Policy()}
    with pytest.raises(dataclasses.FrozenInstanceError):
        FULL.overflow = None
    with pytest.raises(TypeError):
        FULL.modify_mixlist["white-list"] = {}


def test_a_pickled_policy_hashes_right_in_another_process():
    run_python(f"""
        import pickle, npujit
        assert pickle.loads({pickle.dumps(FULL)}) in {{npujit.Policy.load({str(VERSION_2)!r})}}
    """)


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"precision_mode": "half"}, ArgumentError, "'half'.*force_fp16"),
        ({"precision_mode": ["fp16"]}, ArgumentError, "precision_mode"),
        ({"overflow": "wrap"}, ArgumentError, "inf_nan, saturate"),
        ({"matmul_allow_hf32": "yes"}, ArgumentTypeError, "True or False"),
        ({"allow_hf32": True}, ArgumentTypeError, "no field 'allow_hf32'.*matmul_allow_hf32"),
        ({"keep_dtype": 3}, ArgumentTypeError, "path or a sequence"),
        ({"keep_dtype": [3]}, ArgumentTypeError, "strings"),
        ({"keep_dtype": "Exp_1"}, ArgumentError, "no file 'Exp_1'.*read as a path"),
        ({"modify_mixlist": ["Exp"]}, ArgumentTypeError, "path or a dict"),
        ({"op_precision_mode": {"ByType": {}}}, ArgumentError, "not a section"),
    ],
)
def test_bad_fields(fields, error, message):
    with pytest.raises(error, match=message):
        npujit.precision(**fields)


@pytest.mark.parametrize("method", [Policy.load, FULL.save, FULL.save_keep_dtype])
def test_a_file_is_given_by_its_path(method):
    with pytest.raises(npujit.errors.ArgumentTypeError, match="path of a file"):
        method(sys.stdout)


def test_version_1_loads_whole():
    assert Policy.load(VERSION_1) == AS_RELEASED


def test_version_2_loads_whole():
    assert Policy.load(VERSION_2) == FULL


def test_the_fixture_of_version_2_sets_every_field_and_is_what_is_written(tmp_path):
    defaults = Policy().fields()
    assert [name for name, value in FULL.fields().items() if value == defaults[name]] == []
    FULL.save(tmp_path / "policy.json")
    assert (tmp_path / "policy.json").read_text() == VERSION_2.read_text()


def test_version_1_is_saved_again_as_version_2_with_its_toolchain(tmp_path):
    Policy.load(VERSION_1).save(path := tmp_path / "policy.json")
    assert json.loads(path.read_text())["version"] == 2
    assert Policy.load(path) == AS_RELEASED


@pytest.mark.parametrize("policy", [Policy(), FULL, Policy(keep_dtype=['a "b"\\', "层/Exp_1"])])
def test_save_and_load(policy, tmp_path):
    policy.save(tmp_path / "policy.json")
    assert Policy.load(str(tmp_path / "policy.json")) == policy


def test_files_are_read_at_once_and_saved_by_content(tmp_path):
    (tmp_path / "keep.cfg").write_text("Exp_1\n")
    policy = Policy(keep_dtype=tmp_path / "keep.cfg")
    (tmp_path / "keep.cfg").unlink()
    policy.save(tmp_path / "policy.json")
    assert Policy.load(tmp_path / "policy.json").keep_dtype == ("Exp_1",)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    FULL.save(path := tmp_path / "policy.json")
    monkeypatch.setattr(os, "replace", fail)
    with pytest.raises(ArgumentError, match="No space left"):
        Policy().save(path)
    assert [*tmp_path.iterdir()] == [path]
    assert Policy.load(path) == FULL


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": None}, "not written by Policy.save"),
        ({"version": 3}, "version 3.*Upgrade"),
        ({"version": "1"}, "as a number"),
        ({"keep_dtype": str(VERSION_1)}, "not a path"),
        ({"fusion_switch_file": str(VERSION_1)}, "not a path"),
        ({"checks_entries": "no"}, "true or false"),
        ({"soc_version": "Ascend1"}, "not a valid policy"),
        ({"overflow": 3}, "not a valid policy"),
        ({"policy": "fp16"}, "no field 'policy'"),
    ],
)
def test_a_damaged_file_is_refused(change, message, tmp_path):
    path = tmp_path / "policy.json"
    path.write_text(json.dumps(json.loads(VERSION_1.read_text()) | change))
    with pytest.raises(ArgumentError, match=message):
        Policy.load(path)


def test_a_large_file_of_another_kind_is_refused_without_being_parsed(tmp_path):
    path = tmp_path / "tokenizer.json"
    size = path.write_text(json.dumps([["a"]] * 500_000))
    tracemalloc.start()
    try:
        with pytest.raises(ArgumentError, match=r"not written by Policy\.save"):
            Policy.load(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 25 * size


def test_a_pass_cannot_be_switched_on_without_a_toolchain():
    switches = {"Switch": {"GraphFusion": {"Pow2SquareFusionPass": "on"}}}
    with pytest.raises(npujit.errors.ArgumentError, match="runs no pass"):
        npujit.Policy("force_fp16", toolchain="none", fusion_switch_file=switches)
