import gc
import itertools

import pytest

from npujit.runtime.base import collector
from tests.support import run_python


@pytest.fixture(autouse=True)
def restored_collector():
    yield
    gc.enable()


@pytest.mark.parametrize("was_on", [True, False])
@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
def test_pauses_that_end_in_any_order_leave_it_as_it_was(was_on, order):
    (gc.enable if was_on else gc.disable)()
    pauses = [collector.paused() for _ in order]
    for pause in pauses:
        pause.__enter__()
    assert not gc.isenabled()
    for number in order:
        pauses[number].__exit__(None, None, None)
    assert gc.isenabled() == was_on


def test_a_pause_that_begins_as_another_ends_leaves_it_on(monkeypatch):
    first, is_enabled = collector.paused(), gc.isenabled

    def look_and_lose_the_turn():
        seen = is_enabled()
        first.__exit__(None, None, None)
        return seen

    first.__enter__()
    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", look_and_lose_the_turn)
        with collector.paused():
            pass
    assert gc.isenabled()


def test_a_child_forked_during_a_pause_collects():
    run_python("""
        import gc, os
        from npujit.runtime.base import collector
        with collector.paused():
            if os.fork() == 0:
                os._exit(not gc.isenabled())
            assert os.wait()[1] == 0
    """)
