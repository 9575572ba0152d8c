"""Zeros that are padded around a convolution's input become its own padding."""

import numpy as np
import pytest

import npujit
from npujit import nn
from tests.sizes.harness import assert_dynamic, each_size

AROUND_IMAGES = ((0, 0), (0, 0), (0, 1), (4, 2))


def padded_layer(w, widths=AROUND_IMAGES, fill=0.0, **options):
    return lambda x: nn.conv2d(np.pad(x, widths, constant_values=fill), w, **options)


def small_integers(rng, *shape):
    """Every format holds them and their sums exactly."""
    return rng.integers(-2, 3, shape).astype(np.float32)


def assert_right(layer, x, *, keeps_pad):
    compiled = npujit.jit(layer)
    assert (" pad(" in compiled.lower(x).as_text("absorb_padding")) == keeps_pad
    with npujit.disable_jit():
        expected = compiled(x)
    np.testing.assert_array_equal(compiled(x), expected)


@pytest.mark.parametrize("mode", ["must_keep_origin_dtype", "force_fp16", "mixed_bfloat16"])
@pytest.mark.parametrize(("groups", "stride", "padding"), [(1, 1, 0), (4, 2, 1), (2, 1, 2)])
def test_zeros_around_images_are_absorbed(rng, mode, groups, stride, padding):
    w = small_integers(rng, 4, 4 // groups, 3, 3)
    layer = padded_layer(w, stride=stride, padding=padding, groups=groups)
    with npujit.precision(mode):
        assert_right(layer, small_integers(rng, 2, 4, 7, 6), keeps_pad=False)


@pytest.mark.parametrize(
    ("widths", "fill"),
    [(AROUND_IMAGES, 1.0), (((1, 0), (0, 0), (1, 1), (1, 1)), 0.0), (((0, 0), *[(0, 1)] * 3), 0.0)],
)
def test_other_padding_stays(rng, widths, fill):
    w = small_integers(rng, 4, 4 + sum(widths[1]), 3, 3)
    assert_right(padded_layer(w, widths, fill), small_integers(rng, 2, 4, 7, 6), keeps_pad=True)


def test_run_time_sizes(rng):
    layer = padded_layer(small_integers(rng, 4, 3, 3, 3), stride=2)
    assert_dynamic(layer, ("n, 3, h, w",), each_size(n=[2, 3], h=[8, 11], w=[9, 20]))
