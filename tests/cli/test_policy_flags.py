"""Every command that runs a model takes each field of a policy, and says what it ran under."""

import pathlib

import numpy as np
import pytest

import npujit
from tests.cli.helpers import run
from tests.inference.samples import wave

COMMANDS = {
    "bench": "bench dense.onnx",
    "compile": "compile dense.onnx --output m",
    "infer": "infer dense.onnx --input x.npy --output out --overwrite",
    "inspect": "inspect dense.onnx",
    "report": "report dense.onnx --input x.npy",
    "tune": "tune dense.onnx --budget 1",
}


@pytest.fixture(autouse=True)
def samples(users_folder, monkeypatch, tmp_path):
    monkeypatch.setenv("NPUJIT_CACHE_DIR", str(tmp_path / "cache"))  # Tuning writes there.
    np.save("x.npy", wave(2, 4))


def facts(command, flags):
    printed = run(f"{COMMANDS[command]} --precision_mode force_fp16 {flags} --json")
    if command == "bench":
        return printed["results"][0]
    return printed[0] if command == "tune" else printed


@pytest.mark.parametrize("command", COMMANDS)
def test_a_summary_names_its_chip_and_toolchain(command):
    found = facts(command, "--soc_version Ascend310P3")
    assert (found["chip"], found["toolchain"]) == ("Ascend310P3", "atc")
    flags = "--precision_mode force_fp16 --soc_version Ascend910A --toolchain none"
    text = run(f"{COMMANDS[command]} {flags}")
    assert "Ascend910A" in text and "none" in text and "toolchain" in text.lower()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_bad_value_is_refused_with_the_choices(command):
    status = 2 if command == "report" else 1  # For a report, 1 means that the model fails.
    assert "atc, torch_npu, none" in run(f"{COMMANDS[command]} --toolchain atk", status=status)


def test_each_flag_sets_its_field_and_a_saved_model_keeps_them_all():
    pathlib.Path("switches.cfg").write_text("MatMulBiasAddFusionPass:off\n")
    pathlib.Path("dtypes.cfg").write_text("OpType::Add:InputDtype:float32,float32\n")
    flags = (
        "--soc_version Ascend910B1 --toolchain atc --fusion_switch_file switches.cfg "
        "--is_weight_clip=0 --op_select_implmode high_performance --optypelist_for_implmode Tanh "
        "--customize_dtypes dtypes.cfg"
    )
    facts("compile", flags)
    assert npujit.load("m.npum", soc_version="Ascend910B1").policy == npujit.Policy(
        "force_fp16",
        soc_version="Ascend910B1",
        toolchain="atc",
        fusion_switch_file="switches.cfg",
        is_weight_clip=False,
        op_select_implmode="high_performance",
        optypelist_for_implmode="Tanh",
        customize_dtypes="dtypes.cfg",
    )
