import threading

import pytest

from npujit.runtime import threads


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)


def test_items_are_done_while_the_caller_does_its_own_work():
    is_done, seen = threading.Event(), []

    def double(number):
        is_done.set()
        return 2 * number

    results = threads.in_parallel(double, [3], meanwhile=lambda: seen.append(is_done.wait(30)))
    assert (results, seen) == ([6], [True])


def test_an_interrupted_caller_leaves_no_thread_and_drops_the_rest():
    has_started, started = threading.Event(), []

    def slow(number):
        started.append(number)
        has_started.set()
        threading.Event().wait(0.01)

    def interrupted():
        has_started.wait(30)
        raise KeyboardInterrupt

    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        threads.in_parallel(slow, range(1000), meanwhile=interrupted)
    assert set(threading.enumerate()) <= before
    assert 0 < len(started) < 1000


def test_the_caller_raises_a_helpers_error():
    with pytest.raises(ZeroDivisionError):
        threads.in_parallel(lambda number: 1 / number, [1, 0, 2], meanwhile=lambda: None)
