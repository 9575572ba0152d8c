import pytest

from tests.data import folders


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders.text_folder("encoder")
    folders.image_folder("classifier")
