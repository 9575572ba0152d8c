import threading

import pytest

from npujit.runtime import threads
from npujit.runtime.cache import hashing

SEGMENT = hashing.SEGMENT_BYTES


@pytest.mark.parametrize("size", [0, 1, SEGMENT - 1, SEGMENT, SEGMENT + 1, 3 * SEGMENT + 5])
def test_a_file_has_the_digest_of_its_bytes(size, tmp_path, rng):
    content = rng.bytes(size)
    (tmp_path / "file").write_bytes(content)
    assert hashing.of_file(tmp_path / "file") == hashing.of_bytes(content)


def test_every_segment_counts_and_so_does_their_order(rng):
    content = rng.bytes(2 * SEGMENT + 9)
    variants = [content, content[SEGMENT:-9] + content[:SEGMENT] + content[-9:], content[:-1]]
    for place in (0, SEGMENT - 1, SEGMENT, 2 * SEGMENT - 1, 2 * SEGMENT, len(content) - 1):
        changed = bytearray(content)
        changed[place] ^= 1
        variants.append(bytes(changed))
    assert len({*map(hashing.of_bytes, variants)}) == len(variants)


def test_work_is_finished_when_the_system_refuses_threads(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert threads.in_parallel(abs, range(0, -9, -1)) == [*range(9)]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_an_error_reaches_the_caller_and_leaves_no_thread(error):
    def fail_in_the_caller(item):
        raise error if threading.current_thread() is threading.main_thread() else MemoryError

    before = threading.active_count()
    with pytest.raises(error):
        threads.in_parallel(fail_in_the_caller, range(50))
    assert threading.active_count() <= before
