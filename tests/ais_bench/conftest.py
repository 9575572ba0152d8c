import functools

import pytest

from tests.acl.converted import converted


@pytest.fixture(scope="session")
def om(tmp_path_factory):
    """Returns the path of a converted model, by its kind."""
    return functools.cache(lambda kind: converted(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
