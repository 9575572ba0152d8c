import numpy as np
import pytest

import npujit
from npujit import errors, nn
from tests.convolutions import assert_close
from tests.support import normal


def pooled(x, reduce, outputs, kernel, stride, padding=0, dilation=1):
    """`reduce` gets the part of each window that lies in the input."""
    result = np.empty((*x.shape[:2], *outputs))
    for pixel in np.ndindex(*outputs):
        rows, columns = (
            [at for at in np.arange(kernel) * dilation + place * stride - padding if 0 <= at < size]
            for place, size in zip(pixel, x.shape[2:], strict=True)
        )
        result[..., *pixel] = reduce(x[:, :, rows][..., columns], axis=(2, 3))
    return result


WINDOWS = [  # on 7 x 10
    ((3, 5), 2, 2, 0, False),
    ((4, 5), 2, 2, 0, True),
    ((4, 5), 3, 2, 1, False),
    ((4, 6), 3, 2, 1, True),
    ((4, 6), 2, 2, 1, True),  # a fifth row of windows would start in the padding
    ((7, 10), 5, 1, 2, False),
    ((2, 3), 1, 4, 0, False),
]


@pytest.mark.parametrize(("outputs", "kernel", "stride", "padding", "ceil_mode"), WINDOWS)
def test_pooling(outputs, kernel, stride, padding, ceil_mode, rng):
    x, window = normal(rng, 2, 5, 7, 10) - 3, (kernel, stride, padding)
    for function, reduce, options in [
        (nn.max_pool2d, np.max, {}),
        (nn.avg_pool2d, np.mean, {"count_include_pad": False}),
    ]:

        def pool(x, function=function, options=options):
            return function(x, *window, ceil_mode=ceil_mode, **options)

        want = pooled(x, reduce, outputs, *window)
        assert_close(pool(x), want)
        assert_close(npujit.jit(pool)(x), want)


def test_padding_counts_in_an_average_but_what_ceil_mode_adds_does_not():
    result = nn.avg_pool2d(np.ones((1, 1, 1, 4)), (1, 3), 2, (0, 1), ceil_mode=True)
    np.testing.assert_allclose(np.ravel(result), [2 / 3, 1, 1 / 2])


def test_dilated_windows_of_integers(rng):
    x = rng.integers(-128, 0, (1, 2, 7, 10), np.int8)
    result = npujit.jit(lambda x: nn.max_pool2d(x, 2, 1, 1, dilation=2))(x)
    assert result.dtype == np.int8
    assert_close(result, pooled(x, np.max, (7, 10), 2, 1, 1, 2), 0)


def test_nan_wins_its_window():
    x = np.array([[[[1, np.nan, 3, 4]]]], np.float32)
    np.testing.assert_array_equal(
        npujit.jit(lambda x: nn.max_pool2d(x, (1, 2)))(x), [[[[np.nan, 4]]]]
    )


@pytest.mark.parametrize("function", [nn.max_pool2d, nn.avg_pool2d])
@pytest.mark.parametrize(("shape", "cause"), [((4, 4), "4 axes"), ((1, 1, 2, 8), "spans")])
def test_a_mismatch_names_the_shape_and_the_layout(function, shape, cause):
    with pytest.raises(errors.ShapeError, match=f"{function.__name__}.*{cause}.*NCHW"):
        function(np.ones(shape), 3)
