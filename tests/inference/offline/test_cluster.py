import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time

import dask.config
import distributed
import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import npujit
from npujit import errors, infer
from npujit.cli import main
from npujit.inference.offline import cluster, job, sources
from npujit.inference.offline.arrays import _InMemory
from npujit.inference.offline.dataset import Dataset
from tests.inference.offline.test_sample_axes import detector, running_total
from tests.inference.samples import masked_inputs, onnx_dense, onnx_masked, wave
from tests.support import ROOT

pytestmark = pytest.mark.slow


def local_cluster(workers):
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        env={"ASCEND_RT_VISIBLE_DEVICES": "3,6", "NPUJIT_NUM_THREADS": "1"},
    )


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as running, distributed.Client(running, set_as_default=False) as client:
        yield client


def test_results_equal_the_local_ones_under_the_callers_policy(client):
    model, inputs = npujit.load(onnx_masked()), masked_inputs(50)
    with npujit.precision("force_fp16"):
        found = infer(model, inputs, batch_size=4, scheduler=client)
        assert model.cache_info().misses == 0
        expected = infer(model, inputs, batch_size=4)
    assert [*map(bytes, found)] == [*map(bytes, expected)]
    plugins = client.run(lambda dask_worker: [*dask_worker.plugins])
    assert "npujit" not in str(plugins)


def test_the_command_uses_each_workers_own_devices(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx_dense(), "m.onnx")
    np.save("x.npy", wave(200, 4))
    line = "infer --model m.onnx --input x.npy --output out --batch-size 4 --json --scheduler"
    result = CliRunner().invoke(main, [*line.split(), client.scheduler.address])
    addresses = {(each["worker"], each["id"]) for each in json.loads(result.stdout)["devices"]}
    assert addresses == {(worker, id) for worker in client.nthreads() for id in (3, 6)}
    assert bytes(np.load("out/y.npy")) == bytes(infer("m.onnx", wave(200, 4), batch_size=4)[0])


def test_errors_on_a_worker_come_back_as_they_are(client):
    ids, mask = masked_inputs(20)
    ids[13, 0] = 100
    with pytest.raises(errors.IndexingError, match="Row 13 fails"):
        infer(onnx_masked(), [ids, mask], batch_size=8, scheduler=client)
    with pytest.raises(errors.DeviceError, match="not the index of a visible device"):
        infer(onnx_dense(), wave(8, 4), devices=[2], scheduler=client)


def test_a_killed_worker_changes_nothing_and_batches_in_flight_are_bounded(client, rng):
    model, x = npujit.load(onnx_dense()), rng.normal(size=(400, 4)).astype(np.float32)
    dataset = Dataset(model, sources.from_arrays(model.inputs, x), 4)
    store, victim = _InMemory(dataset.plan_for(model).layouts), min(client.run(os.getpid).values())
    known_tasks = []

    def after_a_batch(_):
        known_tasks.append(len(client.cluster.scheduler.tasks))
        if len(known_tasks) == 20:
            os.kill(victim, signal.SIGKILL)

    with job.open_runner(model, None, client) as runner:
        job.run(dataset, runner, store, after_a_batch)
    assert bytes(store.arrays[0]) == bytes(infer(model, x, batch_size=4)[0])
    assert max(known_tasks) < 20
    assert victim not in client.run(os.getpid).values()


def test_a_detector_and_a_time_first_model_give_the_same_bytes(client):
    for model, x in [(detector(), wave(5, 4)), (running_total(), wave(4, 7, 3))]:
        found, local = (infer(model, x, batch_size=4, scheduler=each) for each in (client, None))
        for output, expected in zip(found, local, strict=True):
            assert [each.tobytes() for each in output] == [each.tobytes() for each in expected]


def test_a_convolution_algorithm_that_the_workers_lack_is_refused(client):
    npujit.device_context.gpu.op_tuning.conv_fprop_algo("fft")
    with pytest.raises(errors.ClusterError, match="same convolution algorithms"):
        infer(onnx_dense(), wave(8, 4), devices="gpu", scheduler=client)
    assert infer(onnx_dense(), wave(8, 4), scheduler=client)[0].shape == (8, 3)


def models_held(client):
    scheduler = client.cluster.scheduler
    on_workers = client.run(lambda dask_worker: [*dask_worker.plugins]).values()
    names = [*scheduler.plugins, *scheduler.worker_plugins, *itertools.chain(*on_workers)]
    return [name for name in names if name.startswith("npujit-")]


def test_the_model_travels_in_pieces(client, monkeypatch):
    monkeypatch.setattr(cluster, "_PIECE_BYTES", 1000)
    model, inputs = npujit.load(onnx_masked()), masked_inputs(8)
    with job.open_runner(model, None, client):
        pieces = client.cluster.scheduler.plugins[models_held(client)[0]].pieces
        assert len(pieces) > 6 and max(map(len, pieces)) == 1000
    assert not models_held(client)
    found = infer(model, inputs, scheduler=client)
    assert [*map(bytes, found)] == [*map(bytes, infer(model, inputs))]


def test_a_killed_client_leaves_no_model_behind(client):
    script = f"""
import npujit
from npujit.inference.offline import job
from tests.inference.offline.test_sample_axes import detector, running_total
from tests.inference.samples import onnx_dense
with job.open_runner(npujit.load(onnx_dense()), None, {client.scheduler.address!r}):
    print(flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, **pipes) as process:
        process.stdout.readline()
        distributed.Client(client.scheduler.address, set_as_default=False).close()
        assert len(models_held(client)) == 2 + len(client.nthreads())
        process.kill()
    deadline = time.monotonic() + 60
    while models_held(client):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_cluster_with_no_worker_is_an_error_and_no_hang(monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_WAIT_SECONDS", 0.1)
    with local_cluster(0) as empty, pytest.raises(errors.ClusterError, match="no worker"):
        infer(onnx_dense(), wave(8, 4), scheduler=empty.scheduler_address)


def test_a_wrong_scheduler_is_explained():
    with pytest.raises(errors.ArgumentTypeError, match="an address"):
        infer(onnx_dense(), wave(8, 4), scheduler="")
    with (
        socket.socket() as closed,
        dask.config.set({"distributed.comm.timeouts.connect": 0.2}),
    ):
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(errors.ClusterError, match="No Dask scheduler answers"):
            infer(onnx_dense(), wave(8, 4), scheduler=f"127.0.0.1:{closed.getsockname()[1]}")
