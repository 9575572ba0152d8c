"""Sharded arrays, failures, bad input, and what the tools see of a call on a mesh."""

import json
import subprocess
import sys

import numpy as np
import pytest

import npujit
import npujit.numpy as xp
from npujit import NamedSharding, P, errors, lax
from npujit.jax import meshes
from npujit.runtime import timeout
from tests.runtime.helpers import rows
from tests.support import ROOT

X = np.arange(4 * 1024, dtype=np.float32).reshape(4, 1024)


@pytest.fixture
def mesh():
    return npujit.make_mesh((4,), ("i",), devices=npujit.devices()[4:])


def total(mesh):
    return npujit.shard_map(lambda x: lax.psum(x * 2, "i"), mesh, P("i"), P())


def in_use(mesh):
    return np.array([device.memory_stats()["bytes_in_use"] for device in mesh.devices.flat])


@pytest.mark.parametrize(("spec", "size"), [(P("i"), X.nbytes // 4), (P(), X.nbytes)])
def test_each_part_counts_against_its_own_device(mesh, spec, size):
    npujit.clear_caches()
    x = npujit.device_put(X, NamedSharding(mesh, spec))
    before = in_use(mesh)
    assert x.sharding == NamedSharding(mesh, spec)
    for shard, device in zip(x.addressable_shards, mesh.devices, strict=True):
        assert shard.data.device is device
        np.testing.assert_array_equal(shard.data, X[shard.index])
    del x, shard
    assert (before - in_use(mesh) >= size).all()


def test_a_plain_jit_gathers(mesh):
    x = npujit.device_put(X, NamedSharding(mesh, P(None, "i")))
    y = npujit.jit(lambda x: x + 1)(x)
    assert y.device is mesh.devices[0]
    np.testing.assert_array_equal(y, X + 1)
    moved = npujit.device_put((X, X), (y.sharding, x.sharding))
    assert [each.sharding for each in moved] == [y.sharding, x.sharding]
    np.testing.assert_array_equal(npujit.device_put(x, 1), X)
    np.testing.assert_array_equal(total(mesh)(x), 2 * X.sum(0, keepdims=True))


def test_a_result_does_not_share_the_memory_of_a_numpy_argument(mesh):
    x = X.copy()
    same = npujit.shard_map(lambda x: x, mesh, P(), P())
    results = npujit.jit(lambda x: (x, same(x)))(x)
    x[:] = 0
    np.testing.assert_array_equal(results, [X, X])


def test_one_build_serves_all_devices_and_calls(mesh):
    function = total(mesh)
    function(X)
    function(npujit.device_put(X, NamedSharding(mesh, P("i"))))
    assert function.cache_info()[:2] == (1, 1)


def spin(x, until):
    return lax.while_loop(lambda x: x.sum() != until, lambda x: x * 0.5, x)


def test_a_failure_stops_the_other_devices_and_names_its_own(mesh):
    def body(x, index):
        """The third device has a bad index, and the others would loop for ever."""
        return lax.psum(spin(x + xp.arange(3.0, dtype=x.dtype)[index], -1), "i")

    with pytest.raises(errors.IndexingError, match=r"ascend:6 \(id 6\)"):
        npujit.shard_map(body, mesh, P("i"), P())(X, np.array([0, 0, 9, 0]))
    npujit.synchronize()
    np.testing.assert_array_equal(total(mesh)(X), 2 * X.sum(0, keepdims=True))


ENDLESS = {
    "in a kernel": lambda x: lax.psum(spin(x, -1), "i"),
    "on the host": lambda x: lax.while_loop(
        lambda x: x.sum() != -1, lambda x: lax.pmean(x, "i"), lax.psum(x, "i")
    ),
}


@pytest.mark.parametrize("where", ENDLESS)
def test_a_timeout_ends_the_call(mesh, monkeypatch, where):
    with monkeypatch.context() as patch:
        patch.setattr(timeout, "seconds", 1)
        with pytest.raises(errors.ExecutionTimeoutError, match=r"ascend:[4-7]"):
            npujit.shard_map(ENDLESS[where], mesh, P("i"), P())(X)
    npujit.synchronize()
    np.testing.assert_array_equal(total(mesh)(X), 2 * X.sum(0, keepdims=True))


INTERRUPTED = """
import signal
import numpy as np
import npujit
from npujit import P
from tests.meshes.test_devices import ENDLESS, X, total

signal.signal(signal.SIGALRM, signal.default_int_handler)
mesh = npujit.make_mesh((4,), ("i",))
summed = total(mesh)
for body in ENDLESS.values():
    function = npujit.shard_map(body, mesh, P("i"), P())
    function.prepare(X)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        function(X)
    except KeyboardInterrupt:
        npujit.synchronize()
        print(np.array_equal(summed(X), 2 * X.sum(0, keepdims=True)))
"""


def test_ctrl_c_ends_the_call_and_the_devices_work_afterwards():
    command = [sys.executable, "-c", INTERRUPTED]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.stdout.split() == ["True", "True"], result.stderr


def test_ranks_that_disagree_at_a_branch_with_a_collective_are_refused(mesh):
    def body(x):
        return lax.cond(lax.axis_index("i") > 1, lambda x: lax.psum(x, "i"), lambda x: x, x)

    with pytest.raises(errors.DeviceError, match=r"EI0005: ascend:4 .* and ascend:6"):
        npujit.shard_map(body, mesh, P("i"), P("i"))(X)


@pytest.mark.parametrize(
    ("body", "in_specs", "out_specs", "x", "message"),
    [
        (xp.sin, P("i"), P("i"), X[:3], "in_specs .* argument 0.* do not divide its axis 0"),
        (xp.sin, P("j"), P("i"), X, "in_specs .* 'j' is not an axis"),
        (xp.sin, P("i"), P("i", "i"), X, "out_specs .* twice"),
        (xp.sin, (P(), P()), P(), X, "in_specs=.* does not fit"),
        (xp.sum, P("i"), P("i"), X, "out_specs .* result 0.* fewer axes"),
        (xp.sin, P("i"), P(), X, "out_specs .* result 0.* replicated along 'i'"),
        (lambda x: x + lax.axis_index("i"), P(), P(), X, "replicated along 'i'"),
        (lambda x: lax.psum(x, "j"), P(), P(), X, "axis_name has 'j'.* one of: 'i'"),
        (lambda x: lax.ppermute(x, "i", [(0, 1), (2, 1)]), P(), P(), X, "perm=.* the target 1"),
        (lambda x: lax.psum_scatter(x, "i"), P("i"), P(), X, "scatter_dimension=0"),
        (lambda x: lax.ppermute(x, "i", [(0, 1.5)]), P(), P(), X, "perm holds .* integers"),
        (lambda x: lax.psum(x, "i", axis_index_groups=[0, 1]), P(), P(), X, "groups holds"),
        (lambda x: lax.axis_index(()), P(), P(), X, "axis_name has"),
    ],
)
def test_bad_input_names_the_argument(mesh, body, in_specs, out_specs, x, message):
    with pytest.raises(ValueError, match=message):
        npujit.shard_map(body, mesh, in_specs, out_specs)(x)


@pytest.mark.parametrize(
    ("options", "args", "message"),
    [
        ({"static_broadcasted_argnums": 1}, [X], "got only 1 positional"),
        ({"static_broadcasted_argnums": -1}, [X, 1], "count from 0"),
        ({"out_axes": 3}, [X], "pmap's out_axes"),
        ({"axis_name": 0}, [X], "are strings"),
        ({}, [X, X[:2]], "pmap needs mapped axes of one length"),
    ],
)
def test_bad_input_to_pmap(options, args, message):
    with pytest.raises(errors.NpujitError, match=message):
        npujit.pmap(lambda x, y=0: x, **options)(*args)


def test_an_argument_without_a_spec_is_static_unless_it_is_an_array(mesh):
    def body(x, width, row):
        return x[:, :width] + row[:width]

    mapped = npujit.shard_map(body, mesh, (P("i"), None, None), P("i"), axis_names={"i"})
    for width in (2, 3):
        np.testing.assert_array_equal(mapped(X, width, X[1]), body(X, width, X[1]))


def test_an_array_is_built_from_its_parts(mesh):
    with npujit.set_mesh(mesh):
        x = npujit.device_put(X, P("i", None))
    wanted = NamedSharding(mesh, P("i", None))
    assert x.sharding == wanted
    assert not wanted.is_equivalent_to(NamedSharding(mesh, P(None, "i")), 2)
    parts = [x.addressable_data(rank) for rank in (3, 1, 0, 2)]
    for built in (
        meshes.make_array_from_callback(X.shape, wanted, X.__getitem__),
        meshes.make_array_from_single_device_arrays(X.shape, wanted, parts),
    ):
        assert built.sharding.is_equivalent_to(wanted, 2)
        np.testing.assert_array_equal(built, X)


def test_more_devices_than_there_are():
    with pytest.raises(ValueError, match=r"axis_shapes=\(3, 3\) needs 9"):
        npujit.make_mesh((3, 3), ("a", "b"))
    with pytest.raises(errors.DeviceError, match="length 9"):
        npujit.pmap(xp.sin)(np.ones(9))


def test_pmap_takes_axes_and_static_arguments():
    def function(x, w, power):
        return (x * w) ** power, lax.psum(x, "i")

    options = {"in_axes": (1, None, 0), "out_axes": (1, None), "static_broadcasted_argnums": 2}
    x = X[:3, :2]
    powers, sums = npujit.pmap(function, "i", **options)(x, np.float32(2), 2)
    np.testing.assert_allclose(powers, (x * 2) ** 2)
    np.testing.assert_allclose(sums, x.sum(1))


def test_a_debug_callback_runs_for_each_device():
    seen = []

    def function(x):
        npujit.debug.callback(lambda *values: seen.append([*map(int, values)]), x, lax.psum(x, "i"))
        return x

    npujit.pmap(function, "i")(np.arange(3, dtype=np.int32))
    assert seen == [[0, 3], [1, 3], [2, 3]]


def test_the_report_blames_a_collective_and_its_fix_keeps_it(mesh):
    def body(x):
        return lax.psum(x, "i")

    function = npujit.shard_map(body, mesh, P("i"), P())
    x = np.full((4, 8), 30_000, np.float32)
    report = npujit.precision_report(function, x, policy="force_fp16")
    assert report.error > 1
    assert "HcomAllReduce" in str(report)
    with npujit.precision(npujit.find_policy(function, x, policy="force_fp16")):
        np.testing.assert_allclose(function(x), 120_000, rtol=1e-3)


def test_an_export_computes_what_the_mesh_does(mesh):
    (found,) = npujit.export(total(mesh), X)(X)
    np.testing.assert_array_equal(found, 2 * X.sum(0, keepdims=True))


def reduced_and_sent(x):
    return lax.ppermute(lax.psum(x, "i") - lax.pmax(x, "i"), "i", [(0, 1), (2, 3)])


def test_a_saved_export_keeps_hccls_arithmetic(tmp_path):
    """In float16, (2048 + 1) + (1 + 1) is 2050."""
    x = np.array([2048, 1, 1, 1], np.float32)
    exported = npujit.export(npujit.pmap(reduced_and_sent, "i"), x, policy="force_fp16")
    exported.save(tmp_path / "m.npum")
    for path in (tmp_path / "m.npum", ROOT / "tests/inference/fixtures/mesh-v2.npum"):
        np.testing.assert_array_equal(npujit.load(path)(x), [[0, 2, 0, 2]])


def test_an_export_has_the_gradients_of_its_mesh():
    mapped, x = npujit.pmap(reduced_and_sent, "i"), np.array([[3, 1, 3, 2], [1, 5, 2, 0]], "f")
    exported = npujit.export(mapped, x[0])
    found = npujit.vmap(npujit.grad(lambda x: exported(x)[0].sum()))(x)
    np.testing.assert_array_equal(found, [[1, 2, 1, 2], [2, 0, 2, 2]])


def test_check_counts_one_device_and_the_collectives_time(mesh):
    rows_of_64_mib = npujit.ShapeDtypeStruct((4, 2**24), np.float32)
    checked = npujit.check(total(mesh), rows_of_64_mib)
    assert checked.ok
    assert checked.peak_bytes < 3.01 * 2**26
    (collective,) = (op for op in checked.ops if op.bound == "communication")
    link_bytes_per_ms = 28e6 * 0.7
    assert collective.estimated_ms == pytest.approx(0.011 + 2 * 2**26 / 4 / link_bytes_per_ms)
    assert not npujit.check(total(mesh), npujit.ShapeDtypeStruct((4, 8), np.float64)).ok


def profiled(mesh, folder):
    def body(x):
        with npujit.mstx.annotate("layer"):
            y = x * 2
        return lax.ppermute(lax.psum(y, "i"), "i", [(0, 1), (1, 0)])

    with npujit.profile(folder):
        npujit.shard_map(body, mesh, P("i"), P("i"))(X)


def test_a_profile_has_a_folder_for_each_rank(mesh, tmp_path):
    profiled(mesh, tmp_path)
    folders = sorted(tmp_path.glob("*_ascend_pt"))
    assert len(folders) == 4
    names = set()
    for rank, folder in enumerate(folders):
        assert (folder / f"profiler_info_{rank}.json").exists()
        assert {row["Device_id"] for row in rows(folder, "msprof_tx.csv")} == {str(4 + rank)}
        assert "hcom_allReduce_" in {row["Type"] for row in rows(folder, "kernel_details.csv")}
        output = folder / "ASCEND_PROFILER_OUTPUT"
        names |= json.loads((output / "communication.json").read_text())["step"][
            "collective"
        ].keys()
        matrix = json.loads((output / "communication_matrix.json").read_text())["step"]
        (links,) = matrix["collective"].values()
        assert sorted(links) == [f"{rank}-{peer}" for peer in range(4)]
    assert len(names) == 1

    with npujit.profile(tmp_path):
        npujit.jit(xp.sin)(X)
    assert not [*tmp_path.glob("*_ascend_pt")]


def test_captured_parts_dynamic_shapes_and_compiled_calls(mesh):
    parts, summed = npujit.device_put(X, NamedSharding(mesh, P("i"))), total(mesh)
    wanted = 2 * X.sum(0, keepdims=True)
    captured = npujit.jit(lambda: summed(parts))
    dynamic = npujit.jit(summed, dynamic_shapes=("b, _",))
    compiled = summed.lower(parts).compile()
    for found in (captured(), captured(), dynamic(parts), dynamic(X), compiled(parts)):
        np.testing.assert_array_equal(found, wanted)
    np.testing.assert_array_equal(dynamic(np.tile(X, (2, 1))).sum(0), 2 * wanted[0])


def test_the_report_follows_collectives_through_a_gradient_and_a_loop(mesh):
    def body(w, x):
        def step(w, _):
            return w - npujit.grad(lambda w: lax.pmean(xp.tanh(w * x).mean(), "i"))(w), None

        return lax.all_gather(lax.scan(step, w, length=2)[0], "i")

    function = npujit.shard_map(body, mesh, (P(), P("i")), P())
    x = np.sin(X[:, :8])
    report = npujit.precision_report(function, x[0], x, policy="force_fp16")
    with npujit.precision("force_fp16"):
        found = np.asarray(function(x[0], x))
    wanted = np.asarray(function(x[0], x))
    error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
    assert report.error == pytest.approx(error, rel=0.5)
