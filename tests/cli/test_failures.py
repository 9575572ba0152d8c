"""No command ends in a traceback because of its surroundings."""

import errno
import json
import pathlib

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner

from npujit.cli import main
from npujit.inference import loading
from npujit.runtime.base import tables
from tests.cli.helpers import run

NAME = "输出é"


@pytest.mark.parametrize("encoding", ["latin-1", "cp1252", "koi8-r", "ascii"])
@pytest.mark.parametrize(
    "line",
    [
        "devices",
        f"inspect {NAME}.onnx",
        f"compile {NAME}.onnx --output {NAME}",
        f"infer {NAME}.onnx --input x.npy --output {NAME}",
        f"report {NAME}.onnx --input x.npy --fix {NAME}.json",
    ],
)
def test_any_name_can_be_printed_in_any_encoding(line, encoding):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> g (float[N, 2] x) => (float[N, 2] y) {y = Exp(x)}'
    )
    (node,) = model.graph.node
    node.name = node.output[0] = model.graph.output[0].name = NAME
    onnx.save(model, f"{NAME}.onnx")
    np.save("x.npy", np.float32([[1, 2]]))
    result = CliRunner(charset=encoding).invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == 0 and result.stdout_bytes


def test_tables_are_ascii():
    assert tables.render(["a", "b"], [["x" * 2000, 1.0]]).isascii()


def failing_with(error, monkeypatch):
    def read(*_):
        raise error

    monkeypatch.setattr(loading, "read", read)


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory")])
@pytest.mark.parametrize(
    ("line", "status"),
    [("inspect m", 1), ("compile m --output n", 1), ("report m --input x.npy", 2)],
)
def test_a_lack_of_memory_gets_a_message(line, status, error, monkeypatch):
    failing_with(error, monkeypatch)
    text = run(line, status=status)
    assert "ran out of memory" in text and "Traceback" not in text


@pytest.mark.parametrize(
    ("error", "status"), [(KeyError("bug"), 2), (BrokenPipeError(), 2), (KeyboardInterrupt(), 130)]
)
def test_nothing_but_a_verdict_makes_report_exit_with_1(error, status, monkeypatch):
    failing_with(error, monkeypatch)
    run("report m --input x.npy --fix p.json", status=status)
    assert not pathlib.Path("p.json").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("absent.onnx --input x.npy", "absent.onnx"),
        ("dense.onnx --input absent.npy", "absent.npy"),
        ("dense.onnx --input x.npy --soc_version Ascend1", "Ascend910B3"),
        ("dense.onnx --input x.npy --precision_mode half", "'half' is not one of"),
        ("dense.onnx", "--input"),
    ],
)
def test_report_prints_its_error_as_json(flags, message):
    result = CliRunner().invoke(main, ["report", *flags.split(), "--json"])
    fields = json.loads(result.stdout)
    assert (result.exit_code, fields["ok"]) == (2, False)
    assert message in fields["error"] and message in result.stderr
