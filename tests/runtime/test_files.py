import os

import pytest

from npujit.runtime import files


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
