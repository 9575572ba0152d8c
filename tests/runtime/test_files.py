import os

import pytest

from npujit.runtime.base import files


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    with pytest.raises(ZeroDivisionError), files.replacing(path) as file:
        file.write(b"new")
        raise ZeroDivisionError
    assert path.read_bytes() == b"old" and [*tmp_path.iterdir()] == [path]


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="regular file"), files.replacing(pipe):
        pass
    assert pipe.is_fifo()


def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path):
    (path := tmp_path / "file").touch(mode=0o600)
    (link := tmp_path / "link").symlink_to(path)
    with files.replacing(link) as file:
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
