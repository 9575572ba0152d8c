import onnx
import pytest

from tests.atc import models


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.two_branches(), "branches.onnx")
    onnx.save(models.image_as_it_is(), "image.onnx")
