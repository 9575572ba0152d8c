import onnx
import pytest

from tests.inference.samples import onnx_dense, onnx_masked


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx_dense(), "dense.onnx")
    onnx.save(onnx_dense(1), "one.onnx")
    onnx.save(onnx_masked(), "masked.onnx")
