"""ONNX's random ops draw afresh at each call, step and sample, and a seed repeats a sequence."""

import numpy as np
import pytest
from click.testing import CliRunner

import npujit
from npujit import errors
from npujit.cli import infer
from tests.inference.samples import onnx_model

ONES = np.ones((3, 64), np.float32)
OPS = {
    "RandomNormal": "y = RandomNormal<shape = [3, 64]SEED>()",
    "RandomUniformLike": "y = RandomUniformLike<low = 0.0SEED>(x)",
    "Bernoulli": "two = Add(x, x) p = Div(x, two) y = Bernoulli<dtype = 1SEED>(p)",
    "Multinomial": "i = Multinomial<sample_size = 64SEED>(x) y = Cast<to = 1>(i)",
    "Dropout": "on = Constant<value = bool {1}>() y = DropoutSEED(x, , on)",
}
LOOPS = {
    "counted": """n = Constant<value_int = 3>()
        y = Loop<body = step (int64 i, bool go) => (bool on, float[64] row) {
            on = Identity(go) row = NOISE
        }>(n, "")""",
    "scan": """y = Scan<num_scan_inputs = 1, body = step (float[64] a) => (float[64] row) {
            row = NOISE
        }>(x)""",
    "nested": """n = Constant<value_int = 3>() shape = Constant<value_ints = [9, 64]>()
        stack = Loop<body = outer (int64 i, bool go) => (bool on, float[3, 64] rows) {
            on = Identity(go)
            rows = Scan<num_scan_inputs = 1, body = step (float[64] a) => (float[64] row) {
                row = NOISE
            }>(x)
        }>(n, "")
        y = Reshape(stack, shape)""",
    "unrolled": """n = Constant<value_int = 3>() start = Constant<value = float[0, 64] {}>()
        z = Constant<value_ints = [0]>()
        y = Loop<body = step (int64 i, bool go, float[a, 64] old) => (bool on, float[b, 64] new) {
            on = Identity(go) noise = NOISE row = Unsqueeze(noise, z)
            new = Concat<axis = 0>(old, row)
        }>(n, , start)""",
}


def load(nodes, **options):
    return npujit.load(onnx_model(f"f (float[n, 64] x) => (float[n, 64] y) {{{nodes}}}"), **options)


def calls(model):
    return np.concatenate([model(ONES)[0] for _ in range(2)])


def is_distinct(rows):
    return len(np.unique(rows, axis=0)) == len(rows)


@pytest.mark.parametrize("name", OPS)
def test_each_call_draws_afresh_and_a_seed_repeats_the_sequence(name):
    unseeded = OPS[name].replace("SEED", "")
    seeded = OPS[name].replace("SEED", "<seed = 3>" if name == "Dropout" else ", seed = 3.0")
    model = load(unseeded)
    assert is_distinct(np.concatenate([calls(model), calls(load(unseeded))]))
    assert model.cache_info().misses == 1
    first = calls(load(seeded))
    assert is_distinct(first)
    np.testing.assert_array_equal(calls(load(seeded, device=2)), first)


@pytest.mark.parametrize("seed", ["", ", seed = 1.0"])
@pytest.mark.parametrize("name", LOOPS)
def test_each_step_of_a_loop_draws_afresh(name, seed):
    model = load(LOOPS[name].replace("NOISE", f"RandomNormal<shape = [64]{seed}>()"))
    assert is_distinct(calls(model))


def test_two_nodes_draw_different_numbers():
    assert calls(load("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)")).all()


def test_saved_compiled_and_split_calls_draw_afresh(tmp_path):
    load("y = RandomNormalLike(x)", batch_sizes=[2]).save(tmp_path / "m")
    model = npujit.load(tmp_path / "m")
    assert is_distinct(np.concatenate([calls(model), calls(model.lower(ONES).compile())]))


def test_a_draw_is_refused_where_it_would_freeze():
    with pytest.raises(errors.UnsupportedError, match=r"RandomNormalLike.*outside the traced"):
        npujit.jit(load("y = RandomNormalLike(x)"))(ONES)
    at_rest = load("off = Constant<value = bool {0}>() y = Dropout(x, , off)")
    np.testing.assert_array_equal(npujit.jit(at_rest)(ONES)[0], ONES)


@pytest.mark.parametrize("options", [{}, {"input_shapes": {"x": (2, 64)}}], ids=["whole", "looped"])
def test_a_report_compares_runs_on_the_same_draws(options):
    model = load("noise = RandomNormalLike(x) y = Add(x, noise)", **options)
    assert npujit.precision_report(model, ONES, policy="force_fp16").ok


def test_the_infer_command_repeats_its_draws_so_that_a_job_can_resume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """f (float[n, 64] x, float w) => (float[n, 64] y) {
        noise = RandomUniformLike(x) y = Add(noise, w)
    }"""
    npujit.load(onnx_model(text, w=np.float32(0))).save("m.npum")
    np.savez("in.npz", x=np.zeros((7, 64), np.float32), w=np.float32(5))
    for output, devices in [("a", "0"), ("b", "1,2")]:
        flags = f"m.npum --input in.npz --output {output} --device {devices} --batch-size 2"
        assert CliRunner().invoke(infer.command, flags).exit_code == 0
    first = np.load("a/y.npy")
    assert is_distinct(first) and first.min() >= 5
    np.testing.assert_array_equal(np.load("b/y.npy"), first)
