"""Deep register tiles are functions that kernels share. Whole numbers make every sum exact."""

import re

import numpy as np
import pytest

import npujit
from npujit import nn
from npujit.lowering.kernels import gemm
from npujit.lowering.llvm import modules
from tests.support import assert_like_numpy, normal


def whole(rng, *shape, dtype=np.float32):
    return rng.integers(-4, 5, shape).astype(dtype)


def microkernels(function, *args):
    text = npujit.jit(function).lower(*args).as_text("llvm")
    return re.findall(r"^define void @(tile_\w+)", text, re.MULTILINE)


def test_products_of_different_shapes_share_one_microkernel(rng):
    def layers(x, first, second):
        return np.tanh(x @ first) @ second

    args = normal(rng, 120, 256), normal(rng, 256, 192), normal(rng, 192, 128)
    assert len(npujit.jit(layers).lower(*args).kernels) == 2
    assert len(microkernels(layers, *args)) == 1


LAYOUTS = {
    "in place": lambda a, b: a @ b,
    "transposed left": lambda a, b: a.reshape(a.shape[::-1]).T @ b,
    "transposed right": lambda a, b: a @ b.reshape(b.shape[::-1]).T,
    "rows reversed": lambda a, b: a[::-1] @ b,
    "depth reversed": lambda a, b: a[:7, ::-1] @ b[::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_stays_inside_its_buffers(rng, layout):
    """The last of the depth's blocks is short, and both other axes have tails."""
    npujit.device_context.ascend.op_debug.debug_option("oom")
    a, b = whole(rng, 29, 1204), whole(rng, 1204, 70)
    assert microkernels(LAYOUTS[layout], a, b)
    assert_like_numpy(LAYOUTS[layout], a, b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_prefetched_weights_on_every_cpu(each_cpu, rng, dtype):
    x, w = whole(rng, 16, 512, dtype=dtype), whole(rng, 512, 320, dtype=dtype)
    assert microkernels(lambda x: x @ w, x)
    assert_like_numpy(lambda x: x @ w, x)


@pytest.mark.parametrize("depth", [96, 2100])
def test_tiles_prefetch_weights_at_any_number_of_rows(rng, depth):
    """The shallow tile is inlined, and the deep one goes through several blocks of the depth."""
    w = whole(rng, depth, 200)
    product = npujit.jit(lambda x: x @ w, dynamic_shapes=("rows, _",))
    for rows in (2, 31, 700):
        x = whole(rng, rows, depth)
        np.testing.assert_array_equal(product(x), x @ w)
    assert "llvm.prefetch" in product.lower(x).as_text("llvm")


def test_a_convolution_has_the_bits_that_a_tile_of_its_own_gives(monkeypatch, rng):
    x, w = normal(rng, 1, 144, 11, 11), normal(rng, 64, 144, 3, 3)

    def layer(x):
        return nn.conv2d(x, w, stride=2, padding=1)

    assert microkernels(layer, x)
    shared = npujit.jit(layer)(x)
    monkeypatch.setattr(gemm, "_SHALLOWEST_CALL", 2**30)
    monkeypatch.setenv("NPUJIT_CACHE_BYTES", "0")
    monkeypatch.setattr("npujit.runtime.cache.records.read", lambda *_: None)
    modules.forget()
    try:
        assert not microkernels(lambda x: layer(x), x)
        np.testing.assert_array_equal(npujit.jit(lambda x: layer(x))(x), shared)
    finally:
        modules.forget()
