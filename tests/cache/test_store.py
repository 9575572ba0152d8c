import concurrent.futures
import os
import textwrap

import pytest

from npujit.errors import NpujitWarning
from npujit.runtime.cache.store import CODE
from tests.support import run_python

COUNT_COMPILES = """
    import numpy as np, npujit
    f = npujit.jit(lambda x: (x * 2).sum())
    assert int(f(np.arange(100))) == 9900
    print(f.cache_info().compiles, end="")
"""


def paths():
    return [entry.path for entry in CODE.entries()]


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"!", lambda b: b"!" + b[1:]]
)
def test_a_damaged_entry_is_a_miss(damage):
    CODE.write("a", b"code")
    assert CODE.read("a") == b"code"
    (path,) = paths()
    path.write_bytes(damage(path.read_bytes()))
    assert CODE.read("a") is None


def test_an_entry_under_another_name_is_a_miss():
    CODE.write("a", b"code")
    (CODE.folder / "a").rename(CODE.folder / "b")
    assert CODE.read("b") is None


def test_a_folder_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "cache").write_text("a file in the folder's place stops root too")
    assert not CODE.write("a", b"code")
    assert CODE.read("a") is None
    assert run_python(COUNT_COMPILES).stdout == "1"


def test_a_full_disk_is_no_error_and_keeps_no_part_of_an_entry():
    fill = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    result = run_python(fill + textwrap.dedent(COUNT_COMPILES), PYTHONDONTWRITEBYTECODE="1")
    assert (result.stdout, result.stderr, paths()) == ("1", "", [])


def test_the_folder_is_private_and_is_not_used_once_others_can_write_to_it():
    CODE.write("a", b"code")
    assert CODE.folder.stat().st_mode & 0o777 == 0o700
    CODE.folder.chmod(0o777)
    with pytest.warns(NpujitWarning, match="other users can write") as caught:
        assert CODE.read("a") is None
        CODE.write("b", b"code")
    assert len(caught) == len(paths()) == 1


def test_the_least_recently_used_entries_make_room(monkeypatch):
    monkeypatch.setenv("NPUJIT_CACHE_BYTES", str(250_000))
    for name in ("used", "unused"):
        CODE.write(name, bytes(100_000))
    for path in paths():
        os.utime(path, (1, 1))
    CODE.read("used")
    CODE.write("new", bytes(100_000))
    assert {path.name for path in paths()} == {"used", "new"}


def test_the_limit_holds_after_every_write(monkeypatch, rng):
    limit = 300_000
    monkeypatch.setenv("NPUJIT_CACHE_BYTES", str(limit))
    for number, size in enumerate(rng.geometric(1 / 20_000, 200)):
        assert CODE.write(str(number), bytes(int(size)))
        assert sum(path.stat().st_size for path in CODE.folder.iterdir()) <= limit
    assert not CODE.write("too large", bytes(limit))


def test_entries_that_nobody_counted_are_found_at_the_first_write(monkeypatch):
    monkeypatch.setenv("NPUJIT_CACHE_BYTES", str(100_000))
    (CODE.folder / "ab").mkdir(mode=0o700, parents=True)
    (CODE.folder / "ab" / "old").write_bytes(bytes(200_000))
    CODE.write("new", b"code")
    assert [path.name for path in paths()] == ["new"]


def test_processes_share_the_cache_and_repair_it():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert "1" in {each.stdout for each in pool.map(run_python, [COUNT_COMPILES] * 2)}
    assert run_python(COUNT_COMPILES).stdout == "0"
    for path in paths():
        os.truncate(path, path.stat().st_size // 2)
    assert run_python(COUNT_COMPILES).stdout == "1"
