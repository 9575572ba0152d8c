import html
import json
import os
import pickle
import re
import shutil
import subprocess

import numpy as np
import pytest

import npujit
from npujit import precision_report
from tests.analysis.precision import cases
from tests.analysis.precision.cases import MASK, X

ODD_NAME = "</td><script>document.title='ran'</script>[red]\x1b[2J'\""


@pytest.fixture(scope="module")
def report():
    def function(x, mask):
        with npujit.scope(ODD_NAME):
            return cases.masked(x, mask) + cases.harmless_then_norm(x)

    return precision_report(function, X, MASK, policy="force_fp16")


def test_the_text_opens_with_the_verdict_and_holds_no_control_codes(report):
    text = str(report)
    assert text.startswith("Fails under force_fp16 on Ascend910B3: the output turns to NaN")
    assert text.index("Culprits") < text.index("Constants") < text.index("own error")
    assert "\x1b" not in text and "[red]" in text and "cases.py:" in text
    assert f"The worst 20 of {len(report.ops)} ops" in text
    assert len(report.as_text(every_op=True).splitlines()) > len(text.splitlines())


def test_json_is_strict_and_whole(report, tmp_path):
    report.to_json(tmp_path / "r.json")
    fields = json.loads((tmp_path / "r.json").read_text(), parse_constant=pytest.fail)
    assert (fields["ok"], fields["error"], len(fields["ops"])) == (False, "inf", len(report.ops))
    assert fields["culprits"][0]["name"] == f"{ODD_NAME}/Mul_1"
    assert fields["ops"][0]["headroom"] == report.ops[0].headroom


def test_pickles_without_its_compiled_code(report):
    assert str(pickle.loads(pickle.dumps(report))) == str(report)


def test_the_page_stands_alone_and_its_fix_can_be_pasted(report, tmp_path):
    report.to_html(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.count("<script") == 1 and not re.search(r"https?:|src=|url\(|@import", page)
    assert "float16 ends at 65,504" in page and "tolerance 0.01" in page
    names = {"npujit": npujit}
    exec(html.unescape(re.search(r"<pre>(.*?)</pre>", page, re.DOTALL)[1]), names)
    assert names["policy"] == report.fix.policy and report.fix.ok


def test_a_notebook_gets_a_fragment_and_no_search():
    report = precision_report(cases.residual, X, policy="force_fp16")
    assert report._repr_html_().startswith('<div class="npujit-report">') and report.fix is None


def test_a_file_that_cannot_be_written_is_named(report, tmp_path):
    with pytest.raises(npujit.errors.NpujitError, match="absent"):
        report.to_json(tmp_path / "absent" / "r.json")


@pytest.mark.parametrize("value", [0, 1e-44, 3e38])
def test_extreme_values_can_be_drawn(value):
    report = precision_report(np.negative, np.float32([value]), policy="force_fp16", tolerance=0)
    assert report.ok == (value == 0)
    assert not re.search(r'="[^"]*(nan|inf)', report._repr_html_().split("</svg>")[0])


_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --dump-dom"""
_CLICKS = """<script>
const table = document.querySelector(".long table");
const title = [...table.tHead.rows[0].cells].find((each) => each.textContent === "own error");
const column = () => [...table.tBodies[0].rows].map((r) => r.cells[title.cellIndex].dataset.value);
const seen = { sorted: [1, 2, 3].map(() => (title.firstChild.click(), column())) };
seen.name = table.tBodies[0].rows[0].cells[0].textContent;
seen.title = document.title;
seen.requests = performance.getEntriesByType("resource").length;
seen.dots = [...document.querySelectorAll("circle")].filter((c) => c.getBBox().width).length;
seen.verdict = getComputedStyle(document.querySelector(".verdict")).borderLeftWidth;
document.body.textContent = JSON.stringify(seen);
</script>"""


@pytest.mark.slow
def test_the_page_works_in_a_browser(report, tmp_path):
    browser = shutil.which("chromium")
    if not browser and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    report.to_html(page := tmp_path / "r.html")
    page.write_text(page.read_text("utf-8").replace("</body>", _CLICKS + "</body>"), "utf-8")
    flags = _FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", shown, re.DOTALL)[1]))

    own = [op.own_error for op in report.ops]
    orders = [[*map(float, values)] for values in seen.pop("sorted")]
    assert orders == [sorted(own, reverse=True), sorted(own), own]
    assert seen == {
        "name": report.ops[0].name.replace("\x1b", r"\x1b"),
        "title": "Precision report: function",
        "requests": 0,
        "dots": 2 * len(own),
        "verdict": "5px",
    }
