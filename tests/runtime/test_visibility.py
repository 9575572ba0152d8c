import pytest

from npujit.errors import DeviceError, NpujitWarning
from npujit.runtime import visibility
from tests.support import run_python

ASCEND, CUDA = "ASCEND_RT_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
ALL = tuple(range(8))


@pytest.fixture(autouse=True)
def eight_of_each(monkeypatch):
    monkeypatch.delenv("NPUJIT_DEVICE_COUNT", raising=False)
    monkeypatch.setenv("NPUJIT_GPU_COUNT", "8")


def read(monkeypatch, variable, text):
    monkeypatch.setenv(variable, text)
    return visibility.read("ascend" if variable == ASCEND else "gpu").ids


def test_unset_gives_all(monkeypatch):
    monkeypatch.delenv(ASCEND, raising=False)
    assert visibility.read("ascend").ids == ALL


@pytest.mark.parametrize(
    ("variable", "text", "ids"),
    [
        (ASCEND, "1,2,3", (1, 2, 3)),
        (ASCEND, "1,2,3,", (1, 2, 3)),
        (ASCEND, "01,002", (1, 2)),
        (CUDA, "2,0", (2, 0)),
        (CUDA, " 1, 3,", (1, 3)),
    ],
)
def test_whole_lists(monkeypatch, variable, text, ids):
    assert read(monkeypatch, variable, text) == ids


@pytest.mark.parametrize(
    ("variable", "text", "ids", "dropped", "why"),
    [
        *(
            (ASCEND, f"1{tail}", (1,), tail, "single commas")
            for tail in [",,2", ", 2,3", " ,2", "a", "a,2", ".5", ",-2"]
        ),
        (ASCEND, "0-3", (0,), "-3", "single commas"),
        (ASCEND, "1,3,8", (1, 3), "8", "0 to 7"),
        (ASCEND, "1,3,8,2", (1, 3), "8,2", "0 to 7"),
        (ASCEND, "1,99999999999", (1,), "99999999999", "0 to 7"),
        (ASCEND, "0,1,2,3,4,5,6,7,0", ALL, "0", "all 8"),
        (ASCEND, "0" * 127 + "1,2", (1,), ",2", "128 characters"),
        (CUDA, "0,2,-1,1", (0, 2), "-1,1", "not a device id"),
        (CUDA, "3,9,1", (3,), "9,1", "0 to 7"),
    ],
)
def test_a_truncated_list_says_what_it_lost(monkeypatch, variable, text, ids, dropped, why):
    with pytest.warns(NpujitWarning) as caught:
        assert read(monkeypatch, variable, text) == ids
    message = str(caught[0].message)
    assert variable in message and f"{dropped!r} was dropped" in message and why in message
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("variable", "text", "why"),
    [
        (ASCEND, "", "empty"),
        *((ASCEND, text, "digit") for text in [",1", " 1", "+1", "all", "-1", "\u0661"]),
        *((ASCEND, text, "out of range") for text in ["8", "8,1", "010"]),
        *((ASCEND, text, "ascend") for text in ["2,1", "1,2,1"]),
        *((ASCEND, text, "repeated") for text in ["1,1", "1,2,2"]),
        *((CUDA, *case) for case in [("", "empty"), ("-1", "not a device"), ("1,1", "repeated")]),
    ],
)
def test_lists_that_leave_nothing(monkeypatch, variable, text, why):
    with pytest.raises(DeviceError, match=why) as caught:
        read(monkeypatch, variable, text)
    assert caught.value.code == 207004
    assert f"{variable}={text!r}" in str(caught.value)


def test_only_a_list_that_hides_all_on_purpose_counts_as_none_in_silence():
    code = """
        import os, warnings
        from npujit.device_context import ascend
        for text in ["", "-1", "1,0", "all"]:
            os.environ["ASCEND_RT_VISIBLE_DEVICES"] = text
            with warnings.catch_warnings(record=True) as caught:
                print(ascend.is_available(), [repr(text) in str(w.message) for w in caught])
    """
    lines = run_python(code).stdout.splitlines()
    assert lines == ["False []", "False []", "False [True]", "False [True]"]
