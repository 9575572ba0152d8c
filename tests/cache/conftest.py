import pytest

from npujit.lowering import pipeline


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUJIT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def lowerings(monkeypatch):
    """Grows by one for each program that is lowered, and so was not found in the cache."""
    made, make = [], pipeline.Lowering.artifact
    monkeypatch.setattr(pipeline.Lowering, "artifact", lambda *args: made.append(1) or make(*args))
    return made
