import onnx
import pytest

from tests.c_api.helpers import HERE, STRICT, compile_with
from tests.inference import samples


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(samples.onnx_dense(1), "dense.om")


@pytest.fixture(scope="session")
def scenarios(tmp_path_factory, private_cache_folder):
    """The program of scenarios.c. Its first argument names what it does."""
    program = tmp_path_factory.mktemp("c") / "scenarios"
    libraries = ("-lascendcl", "-ldl", "-lm", "-pthread")
    compile_with("gcc", "-std=c99", *STRICT, HERE / "scenarios.c", *libraries, "-o", program)
    return program
