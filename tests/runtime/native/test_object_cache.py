import concurrent.futures
import os
import textwrap

import pytest

from npujit.errors import NpujitWarning
from npujit.runtime.native import object_cache
from tests.support import run_python

NAME = object_cache.key("a")
COUNT_COMPILES = """
    import numpy as np, npujit
    f = npujit.jit(lambda x: (x * 2).sum())
    assert int(f(np.arange(100))) == 9900
    print(f.cache_info().compiles, end="")
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUJIT_CACHE_DIR", str(tmp_path / "cache"))


def entries():
    return [path for path in object_cache.directory().rglob("*") if path.is_file()]


def from_disk(name):
    object_cache.forget_recent()
    return object_cache.read(name)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"!"])
def test_a_damaged_entry_is_a_miss(damage):
    object_cache.write(NAME, b"code")
    assert from_disk(NAME) == b"code"
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert from_disk(NAME) is None


def test_a_folder_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "cache").write_text("a file in the folder's place stops root too")
    object_cache.write(NAME, b"code")
    assert object_cache.read(NAME) == b"code" and from_disk(NAME) is None


def test_a_full_disk_is_no_error_and_keeps_no_part_of_an_entry():
    fill = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    result = run_python(fill + textwrap.dedent(COUNT_COMPILES), PYTHONDONTWRITEBYTECODE="1")
    assert (result.stdout, result.stderr, entries()) == ("1", "", [])


def test_the_folder_is_private_and_is_not_used_once_others_can_write_to_it():
    object_cache.write(NAME, b"code")
    assert object_cache.directory().stat().st_mode & 0o777 == 0o700
    object_cache.directory().chmod(0o777)
    with pytest.warns(NpujitWarning, match="other users can write") as caught:
        assert from_disk(NAME) is None
        object_cache.write(object_cache.key("b"), b"code")
    assert len(caught) == len(entries()) == 1


def test_the_least_recently_used_entries_make_room(monkeypatch):
    monkeypatch.setenv("NPUJIT_CACHE_BYTES", str(256 * 300))
    used, unused, new = "aa1", "aa2", "aa3"
    for name in (used, unused):
        object_cache.write(name, bytes(100))
    for entry in entries():
        os.utime(entry, (1, 1))
    from_disk(used)
    object_cache.write(new, bytes(100))
    assert {entry.name for entry in entries()} == {used, new}


def test_processes_share_the_cache_and_repair_it():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert "1" in {each.stdout for each in pool.map(run_python, [COUNT_COMPILES] * 2)}
    assert run_python(COUNT_COMPILES).stdout == "0"
    for entry in entries():
        os.truncate(entry, entry.stat().st_size // 2)
    assert run_python(COUNT_COMPILES).stdout == "1"
