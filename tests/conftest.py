import os

import hypothesis
import numpy as np
import pytest

from npujit import settings
from npujit.lowering import cpus, pipeline
from npujit.lowering.ir.verifier import verify
from npujit.runtime import timeout
from npujit.runtime.base.errors import CompileError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache_folder(tmp_path_factory):
    os.environ["NPUJIT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def verified_passes():
    """Every graph that a pass makes during the tests goes through the verifier."""

    def verified(name, run):
        def run_and_verify(graph, context):
            result = run(graph, context)
            if (result.nodes, result.outputs) != (graph.nodes, graph.outputs):
                try:
                    verify(result)
                except (CompileError, TypeError, ValueError) as error:
                    pytest.fail(f"The pass {name} made a malformed graph: {error}")
            return result

        return run_and_verify

    pipeline.PASSES.update({name: verified(name, run) for name, run in pipeline.PASSES.items()})


@pytest.fixture(autouse=True)
def restored_settings(monkeypatch):
    monkeypatch.setattr(timeout, "seconds", timeout.seconds)
    before = settings.current
    yield
    settings.update(lambda _: before)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=cpus.FAMILIES)
def each_cpu(request, monkeypatch):
    """Runs a test under each NPUJIT_CPU.

    A family that this host cannot execute still runs: its lanes, tiles and blocking are kept, and
    LLVM turns the vectors into the host's instructions.
    """
    cpu = cpus.named(cpus.FAMILIES[request.param].names[0])
    if cpu.runs_here():
        monkeypatch.setenv("NPUJIT_CPU", cpu.target.cpu)
        return
    host = cpus.selected()
    family = cpu.family._replace(
        architecture=host.family.architecture, features=host.family.features
    )
    monkeypatch.setattr(cpus, "selected", lambda: cpus.Cpu(family, host.target))
