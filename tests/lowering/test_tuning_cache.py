import json
import pathlib
import shutil
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from npujit.errors import NpujitWarning
from npujit.lowering import cpus
from npujit.lowering.knobs import Knobs
from npujit.lowering.tuning_cache import Entry, TuningCache
from tests.support import ROOT

FIXTURE = pathlib.Path(__file__).parent / "fixtures/knowledge-v1"
GOOD = (FIXTURE / "program_0.json").read_text()
CPU = cpus.named("haswell")


@pytest.fixture
def entry_file(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "x86_64-x86-64-v3") / "program_0.json"


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_format_version_1_opens(tmp_path, entry_file, encoding, newline):
    entry_file.write_text(GOOD, encoding, newline=newline)
    want = Entry(Knobs({("attention_rows", 64)}), {"Conv2D_1": "winograd"}, ("1", "2"))
    assert dict(TuningCache(tmp_path, CPU)) == {"program_0": want}
    assert not TuningCache(tmp_path, cpus.named("x86-64"))


def test_a_retired_knob_does_not_cost_an_entry_its_others(tmp_path, entry_file):
    entry_file.write_text(GOOD.replace('"attention_rows"', '"kernel_nodes": 16, "attention_rows"'))
    assert TuningCache(tmp_path, CPU)["program_0"].knobs == {("attention_rows", 64)}


@pytest.mark.parametrize(
    "text, cause",
    [
        (GOOD[:40], "line 4"),
        (GOOD.replace("64", "-64"), "'attention_rows' cannot be -64"),
        (GOOD.replace('version": 1', 'version": 2'), "newer"),
        (GOOD.replace('"winograd"', "[]"), "laid out"),
        ("[" * 100_000, "while decoding a JSON array"),
    ],
    ids=range(5),
)
def test_a_damaged_entry_is_ignored_with_a_warning(tmp_path, entry_file, text, cause):
    entry_file.write_text(text)
    with pytest.warns(NpujitWarning, match=rf"program_0\.json is ignored: .*{cause}"):
        assert TuningCache(tmp_path, CPU).get("program_0") is None


values = st.recursive(
    st.none() | st.integers() | st.sampled_from(["1", "winograd", "chunks"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["chunks", "x"]), inner),
    max_leaves=4,
)


@pytest.mark.filterwarnings("ignore::npujit.errors.NpujitWarning")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from([*json.loads(GOOD)]), values))
def test_any_content_gives_an_entry_or_none(tmp_path, entry_file, changes):
    entry_file.write_text(json.dumps(json.loads(GOOD) | changes))
    assert isinstance(TuningCache(tmp_path, CPU).get("program_0"), Entry | None)


def test_two_processes_write_at_once(tmp_path):
    code = """if True:
        import pathlib, sys
        from npujit.lowering import cpus, knobs, tuning_cache
        def new(): return tuning_cache.TuningCache(pathlib.Path(sys.argv[1]), cpus.named("haswell"))
        for number in range(200):
            for key in ("shared", f"{sys.argv[2]}_{number}"):
                new().write(key, tuning_cache.Entry(knobs.UNTUNED.but("chunks", int(sys.argv[2]))))
            assert new()["shared"].knobs.get("chunks", 0) in (4, 8)
    """
    writers = [subprocess.Popen([sys.executable, "-c", code, tmp_path, n], cwd=ROOT) for n in "48"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len(dict(TuningCache(tmp_path, CPU))) == 401
