"""Modules in the report, the check and the benchmark, and folders of safetensors in commands."""

import json
import pathlib
import re
import runpy
import sys

import numpy as np
import onnx
import pytest
import torch
import transformers
from click.testing import CliRunner
from torch import nn

import npujit
from npujit import Policy
from npujit.cli import main
from npujit.errors import ModelError
from tests.pytorch import architectures
from tests.pytorch.support import assert_close
from tests.support import ROOT, hub_file

pytestmark = pytest.mark.slow


class Norm(nn.Module):
    def forward(self, x):
        return x / (x * x).mean(-1, keepdim=True).sqrt()


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(16, 16), Norm(), nn.Linear(16, 4)

    def forward(self, x, scale=1):
        return self.last(self.norm(self.first(x * scale)))


@pytest.fixture
def call():
    return Network().eval(), torch.randn(8, 16)


def test_the_fix_names_modules_and_works_when_pasted(call, tmp_path):
    module, x = call
    report = npujit.precision_report(module, x, scale=1000, policy="allow_mix_precision")
    assert (report.ok, report.name, report.toolchain) == (False, "Network", "torch_npu")
    assert report.culprits[0].name == "norm/mul"
    assert f"{__file__}:{Norm.forward.__code__.co_firstlineno + 1}" in report.culprits[0].source
    fix = report.find_fix()
    assert (fix.modules, fix.policy.keep_dtype, fix.narrow_flops) == (("norm",), ("norm",), 1)
    assert "Keeping 1 module (norm)" in str(report)
    assert "keep_in_float32" in str(report)
    assert report.atc_command is None

    def error_under_autocast():
        with torch.autocast("cpu", torch.float16):
            return (module(x, 1000) - expected).norm() / expected.norm()

    expected = module(x, 1000)
    assert error_under_autocast() > 0.1
    report.save(tmp_path)
    runpy.run_path(str(tmp_path / "fix.py"), {"model": module, "torch": torch})
    assert error_under_autocast() < 0.01


def test_find_policy_takes_a_module_and_a_data_set(call):
    module, x = call
    policy = npujit.find_policy(module, 1000 * x, batch_size=4)
    assert policy.keep_dtype == ("norm",)
    assert_close(npujit.from_torch(module, x, policy=policy)(1000 * x), module(1000 * x), 1e-2)


def test_under_atc_the_export_is_judged_and_saved_beside_its_fix(call, tmp_path):
    module, x = call
    policies = [Policy("force_fp16", toolchain="atc"), "force_fp16"]
    report, other = npujit.precision_report(module, 1000 * x, policy=policies)
    assert (report.ok, report.toolchain, other.toolchain) == (False, "atc", "torch_npu")
    assert report.check.ok
    assert report.culprits[0].source.startswith("norm (")
    report.save(tmp_path)
    assert "--model=model.onnx " in (tmp_path / "atc.sh").read_text()
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert set(report.fix.kept) <= {node.name for node in graph.node}
    assert "first.weight" in {weight.name for weight in graph.initializer}
    model = npujit.load(tmp_path / "model.onnx", policy=Policy.load(tmp_path / "policy.json"))
    assert_close(model(x=1000 * x), module(1000 * x), 1e-2)


def test_check_and_benchmark_take_a_module(call):
    module, x = call
    on_310p = Policy(soc_version="Ascend310P3")
    assert npujit.check(module, npujit.ShapeDtypeStruct((8, 16), np.float32), policy=on_310p).ok
    timings = npujit.benchmark(module, x=x, policy=[None, "force_fp16"])
    assert [timing.calls > 0 for timing in timings] == [True, True]
    problems = npujit.check(module.bfloat16(), x.bfloat16(), policy=on_310p).problems
    assert "first/linear" in [each.op for each in problems if each.kind == "unsupported"]


def test_quantize_takes_a_module(call, tmp_path):
    module, x = call
    npujit.quantize(module, x, skip="last/linear").save(tmp_path / "m.npum")
    model = npujit.load(tmp_path / "m.npum")
    assert [*model.skipped] == ["last/linear"]
    assert 1e-4 < np.abs(model(x=x[:5])[0] - module(x[:5]).detach().numpy()).max() < 0.05


def test_a_folder_of_safetensors_is_a_model_and_its_code_never_runs(tmp_path):
    module, inputs = architectures.built("bert")
    folder = tmp_path / "bert"
    module.save_pretrained(folder)
    (folder / "own.py").write_text("raise SystemExit('it ran')")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")

    inputs["token_type_ids"] = torch.zeros_like(inputs["input_ids"])
    np.savez(tmp_path / "in.npz", **inputs)
    arguments = ["--model", folder, "--input", tmp_path / "in.npz", "--output", tmp_path / "out"]
    result = CliRunner().invoke(main, ["infer", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert_close([np.load(tmp_path / "out/pooler_output.npy")], module(**inputs).pooler_output)

    saved, fix = tmp_path / "m.npum", tmp_path / "fix.json"
    for command, expected in [
        (["compile", "--output", saved], "a PyTorch program"),
        (["report", *arguments[2:4], "--toolchain", "atc", "--fix", fix], "fix.export/model.onnx"),
    ]:
        result = CliRunner().invoke(main, [*map(str, [*command, "--model", folder])])
        assert expected in result.output
    assert npujit.load(tmp_path / "fix.export/model.onnx").inputs[0].shape == ("batch", "sequence")

    for change, cause in [
        ({"model_type": "own"}, "its own Python code"),
        ({"num_hidden_layers": 2}, "lacks 16 weights"),
    ]:
        (folder / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(ModelError, match=cause):
            npujit.load(folder)


def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/pytorch.md").read_text()
    exec("\n".join(re.findall(r"```py\n(.*?)```", page, re.DOTALL)), {})
    assert capsys.readouterr().out.splitlines()[0] in page
    assert (tmp_path / "verdict/fix.py").is_file()


def hub_folder(repository, *names):
    (folder,) = {pathlib.Path(hub_file(repository, x)).parent for x in ("config.json", *names)}
    return folder


def test_vit_on_a_910b4_differs_from_the_cpu_as_a_user_measured():
    """The report from a real chip has a mean of 0.0041 and a cosine of 0.99998."""
    folder = hub_folder("google/vit-base-patch16-224", "model.safetensors")
    module = transformers.ViTModel.from_pretrained(folder, add_pooling_layer=False)
    x = torch.randn(1, 3, 224, 224)
    policy = Policy(soc_version="Ascend910B4", toolchain="torch_npu")
    actual = torch.tensor(np.array(npujit.from_torch(module, x, policy=policy)(x)[0]))
    with torch.no_grad():
        expected = module(x).last_hidden_state
    assert 0.003 < (actual - expected).abs().mean() < 0.005
    assert 0.99997 < torch.cosine_similarity(actual.ravel(), expected.ravel(), 0) < 0.99999


def test_the_example_says_go_for_minilm(monkeypatch, capsys):
    files = "model.safetensors", "tokenizer.json", "tokenizer_config.json"
    folder = hub_folder("sentence-transformers/all-MiniLM-L6-v2", *files)
    monkeypatch.setattr(sys, "argv", ["go_or_no_go.py", str(folder)])
    example = ROOT / "examples/go_or_no_go.py"
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1] == "Go"
    _, code = example.read_text().split('"""\n\n')
    assert code in (ROOT / "README.md").read_text()
