"""The manual's code runs, its links lead somewhere, and its reference leaves nothing out."""

import re
import shlex

import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import npujit
from npujit.cli import main
from tests.data.folders import text_folder
from tests.support import ROOT, run_python

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

_TOKENS = "ids = mask = np.ones((2, 4), np.int64)"
# What a page's snippets leave to the reader, besides the files of the `readers_folder`.
STAND_INS = {
    "devices.md": "g = npujit.jit(np.tanh)",
    "inference.md": _TOKENS,
    "models.md": f"{_TOKENS}; encode = np.multiply; images = np.ones((1, 3, 4, 4), np.float32)",
    "onnx.md": _TOKENS,
    "precision.md": "from npujit import Policy",
    "profiling.md": "f = np.matmul; w = np.ones((4, 4), np.float32)",
}
MODELS = {
    "m.onnx": """(float[N, 3] x) => (float[N, 3] y) {
        e = Exp(x)
        y = Div(e, e)
    }""",
    "model.onnx": """(int64[N, L] input_ids, int64[N, L] attention_mask) => (float[N, L] y) {
        kept = Mul(input_ids, attention_mask)
        y = Cast<to = 1>(kept)
    }""",
    "resnet-50.onnx": """(float[N, 3, 4, 4] pixel_values) => (float[N, 3, 1, 1] logits) {
        logits = GlobalAveragePool(pixel_values)
    }""",
}


def code_blocks(page, language):
    return [code for tag, code in _FENCED.findall(PAGES[page].read_text()) if tag == language]


def anchors(path):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", _FENCED.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def readers_folder(tmp_path):
    for name, graph in MODELS.items():
        text = f'<ir_version: 10, opset_import: ["" : 20]> model {graph}'
        onnx.save(onnx.parser.parse_model(text), tmp_path / name)
    np.savez(tmp_path / "in.npz", x=np.full((5, 3), 12, np.float32))
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page, "python")])
def test_python_blocks_run_in_order(page, readers_folder):
    """In a new process, since they change settings and the default device."""
    setup = [
        "import os, warnings, numpy as np, npujit",
        f"os.chdir({str(readers_folder)!r})",
        "warnings.simplefilter('error', npujit.errors.NpujitWarning)",
        STAND_INS.get(page, ""),
    ]
    script = readers_folder / "page.py"
    script.write_text("\n".join(setup + code_blocks(page, "python")))
    run_python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')")


def test_readme_commands_mend_a_model(readers_folder, monkeypatch):
    monkeypatch.chdir(readers_folder)
    lines = "".join(code_blocks("README.md", "sh")).splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("npujit ")]
    text_folder("all-MiniLM-L6-v2")
    (readers_folder / "reviews.csv").write_text("review_id,body\n007,good day\n")
    results = [CliRunner().invoke(main, command, catch_exceptions=False) for command in commands]
    assert [result.exit_code for result in results] == [1, 0, 0, 0, 0]  # it fails until mended
    np.testing.assert_array_equal(np.load("out/y.npy"), np.ones((5, 3)))
    assert pq.read_table("vectors.parquet")["review_id"].to_pylist() == ["007"]


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", _FENCED.sub("", PAGES[page].read_text()))
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = PAGES[page].parent / (path or page)
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_readme_lists_every_page():
    readme = PAGES["README.md"].read_text()
    assert [page for page in PAGES if f"(docs/{page})" not in readme] == ["README.md"]


def test_reference_has_every_name_command_and_variable():
    sources = (
        path for top in ("npujit", "lowering", "runtime") for path in ROOT.glob(f"{top}/**/*.py")
    )
    variables = {name for path in sources for name in re.findall(r"NPUJIT_\w+", path.read_text())}
    errors = [name for name in dir(npujit.errors) if name.endswith("Error")]
    commands = [f"npujit {name}" for name in main.list_commands(None)]
    reference = PAGES["reference.md"].read_text()
    names = [*npujit.__all__, *npujit.nn.__all__, *errors, *commands, *variables]
    assert [name for name in names if not re.search(rf"[`.]{name}[`(.]", reference)] == []
