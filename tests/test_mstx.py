import asyncio
import threading
import time

import numpy as np
import pytest

import npujit
from npujit import lax, mstx
from npujit.errors import NpujitWarning
from tests.runtime.helpers import ONES, double, held, rows


def ranges(directory):
    return rows(directory, "msprof_tx.csv")


def messages(directory):
    return [row["message"] for row in ranges(directory)]


def duration(row, prefix=""):
    return float(row[f"{prefix}End_time(us)"]) - float(row[f"{prefix}Start_time(us)"])


def test_nothing_happens_without_a_profile():
    assert mstx.range_start("work") == 0
    assert mstx.mark(None) is None and mstx.range_end(123) is None
    assert mstx.domain_create("early") is mstx.domain_create("early")


def test_without_a_stream_there_is_host_time_only(tmp_path):
    with npujit.profile(tmp_path):
        mstx.mark("instant")
        with mstx.annotate("nap"):
            time.sleep(0.01)
    instant, nap = ranges(tmp_path)
    assert (instant["event_type"], duration(instant)) == ("marker", 0)
    assert (nap["event_type"], nap["domain"]) == ("start/end", "default")
    assert duration(nap) >= 10_000 and nap["Device Start_time(us)"] == "N/A"


@pytest.mark.parametrize("by_handle", [False, True])
def test_with_a_stream_it_spans_the_queued_work_without_waiting(tmp_path, by_handle):
    with npujit.profile(tmp_path), npujit.Stream(3) as stream, held(stream):
        with mstx.annotate("work", stream.id if by_handle else stream):
            double(ONES)
        double(ONES)
    (work,), (inside, after) = ranges(tmp_path), rows(tmp_path, "kernel_details.csv")
    times = [work["End_time(us)"], work["Device Start_time(us)"], inside["Start Time(us)"]]
    times += [work["Device End_time(us)"], after["Start Time(us)"]]
    assert times == sorted(times, key=float) and work["Device_id"] == "3"


def test_ranges_overlap_and_end_on_other_threads(tmp_path):
    with npujit.profile(tmp_path):
        first = mstx.range_start("first")
        mstx.mark("takes an id")
        second = mstx.range_start("second")
        thread = threading.Thread(target=mstx.range_end, args=[first])
        thread.start()
        thread.join()
        mstx.range_end(rangeId=second)
    assert second == first + 2
    assert [row["tid"] for row in ranges(tmp_path)] == [str(threading.get_native_id())] * 3


@pytest.mark.parametrize(
    "misuse",
    [
        *(lambda m=m: mstx.range_start(m) for m in ["", None, 3, "=1", "+1", "-1", "@a"]),
        *(lambda d=d: mstx.mark("m", domain=d) for d in [None, "", "=d", [], "d" * 1024]),
        *(lambda s=s: mstx.range_start("m", s) for s in ["stream", 2**40, ONES]),
        *(lambda i=i: mstx.range_end(i) for i in [2**60, -1, None, "1", []]),
        *(lambda d=d: mstx.domain_destroy(d) for d in ["default", "never made", None, []]),
        lambda: mstx.domain_create("default"),
    ],
)
def test_misuse_warns_and_records_nothing(tmp_path, misuse):
    with npujit.profile(tmp_path), pytest.warns(NpujitWarning, match="mstx") as caught:
        assert not misuse()
    assert ranges(tmp_path) == [] and caught[0].filename == __file__


def test_a_range_ends_once_and_in_its_own_domain(tmp_path):
    with npujit.profile(tmp_path):
        mstx.range_end(0)
        started = mstx.range_start("work", domain="mine")
        with pytest.warns(NpujitWarning, match="stays open"):
            mstx.range_end(started)
        mstx.range_end(started, mstx.domain_create("mine"))
        with pytest.warns(NpujitWarning, match="already"):
            mstx.range_end(started, "mine")
    assert [row["domain"] for row in ranges(tmp_path)] == ["mine"]


def test_a_range_that_never_ends_is_left_out(tmp_path):
    with pytest.warns(NpujitWarning, match="forgotten"), npujit.profile(tmp_path):
        started = mstx.range_start("forgotten")
    assert ranges(tmp_path) == []
    with npujit.profile(tmp_path):
        mstx.range_end(started)
    assert ranges(tmp_path) == []


def test_a_destroyed_domain_can_be_made_again(tmp_path):
    old = mstx.domain_create("brief")
    mstx.domain_destroy(old)
    with npujit.profile(tmp_path):
        mstx.mark("new", domain=mstx.domain_create("brief"))
        with pytest.warns(NpujitWarning, match="destroyed"):
            assert mstx.range_start("old", domain=old) == 0
    assert messages(tmp_path) == ["new"]


@pytest.mark.parametrize(
    ("filters", "kept"),
    [
        ({"domains": ["default", "io"]}, ["default", "io", "traced"]),
        ({"domains": "net"}, ["net"]),
        ({"domains": []}, []),
        ({"exclude_domains": [mstx.domain_create("io")]}, ["default", "net"]),
    ],
)
def test_domain_filters(tmp_path, filters, kept):
    with npujit.profile(tmp_path, **filters):
        for domain in ["default", "io", "net"]:
            started = mstx.range_start(domain, domain=domain)
            assert bool(started) == (domain in kept)
            mstx.range_end(started, domain)
        npujit.jit(mstx.annotate("traced", domain="io")(np.negative))(ONES)
    assert messages(tmp_path) == kept


def test_decorators(tmp_path):
    @mstx.annotate()
    def countdown(n):
        return countdown(n - 1) if n else 1 / n

    @mstx.annotate
    async def nap():
        await asyncio.sleep(0.01)

    with npujit.profile(tmp_path):
        with pytest.raises(ZeroDivisionError):
            countdown(1)
        asyncio.run(nap())
    assert messages(tmp_path) == ["countdown", "countdown", "nap"]
    assert duration(ranges(tmp_path)[-1]) >= 9_000


def test_inside_jit_it_marks_its_kernels_on_every_run(tmp_path):
    @npujit.jit
    def model(x):
        x = x @ x
        with mstx.annotate("middle"):
            x = x @ x
        return x @ x

    x = np.eye(16, dtype=np.float32)
    model(x)
    with npujit.profile(tmp_path):
        for _ in range(3):
            model(x)
    kernels = rows(tmp_path, "kernel_details.csv")
    assert [row["mstx Ranges"] for row in kernels] == ["N/A", "middle", "N/A"] * 3
    starts = [row["Device Start_time(us)"] for row in ranges(tmp_path)]
    assert starts == [row["Start Time(us)"] for row in kernels[1::3]]


def test_inside_jit_ranges_that_overlap_mark_their_kernels_on_every_run(tmp_path):
    @npujit.jit
    def model(x):
        first = mstx.range_start("first")
        x = x @ x
        with mstx.annotate("second"):
            mstx.range_end(first)
            x = x @ x
        return x @ x

    with npujit.profile(tmp_path):
        for _ in range(2):
            model(np.eye(16, dtype=np.float32))
    kernels = rows(tmp_path, "kernel_details.csv")
    assert [row["mstx Ranges"] for row in kernels] == ["first", "second", "N/A"] * 2
    assert messages(tmp_path) == ["first", "second"] * 2


def test_inside_a_loop_it_marks_each_turn(tmp_path):
    def body(_, x):
        with mstx.annotate("turn"):
            x = x @ x
        return x @ x

    with npujit.profile(tmp_path):
        npujit.jit(lambda x: lax.fori_loop(0, 4, body, x))(np.eye(16, dtype=np.float32))
    assert messages(tmp_path) == ["turn"] * 4
