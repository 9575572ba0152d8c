import numpy as np
import pytest

import npujit
from npujit import errors, nn
from npujit import numpy as xp
from npujit.nn import convolution
from tests.convolutions import EXACT, Case, assert_close
from tests.support import normal


@pytest.fixture(params=["eager", "jit"])
def call(request):
    def call(function, *arrays, **options):
        def bound(*arrays):
            return function(*arrays, **options)

        return (npujit.jit(bound, policy=EXACT) if request.param == "jit" else bound)(*arrays)

    return call


@pytest.mark.parametrize("seed", range(30))
def test_eager_results_agree_with_the_reference(seed):
    rng = np.random.default_rng(seed)
    case = Case.random(rng)
    arrays = case.arrays(rng, np.float64)
    for direction, want in case.reference(*arrays).items():
        assert_close(case.function(direction)(*arrays), want, 1e-13)


@pytest.mark.parametrize(
    ("padding", "stride", "pairs"),
    [
        ("valid", 1, ((0, 0), (0, 0))),
        ("same", 1, ((1, 1), (1, 2))),
        ("SAME", 2, ((0, 1), (1, 2))),
        ("same", 6, ((0, 0), (1, 2))),
        (2, 1, ((2, 2), (2, 2))),
        ([np.int64(1), 2], 1, ((1, 1), (2, 2))),
        (((0, 3), 1), 1, ((0, 3), (1, 1))),
        ((0, 1, 2, 3), 1, ((0, 1), (2, 3))),
    ],
)
def test_spellings_of_padding(padding, stride, pairs, rng):
    case = Case((6, 7), (3, 4), stride=(stride, stride), padding=pairs)
    x, w, dy = case.arrays(rng)
    assert_close(nn.conv2d(x, w, stride=stride, padding=padding), case.reference(x, w, dy)["fprop"])


def test_conv1d_with_a_bias(call, rng):
    case = Case((1, 23), (1, 4), groups=2, stride=(1, 3), dilation=(1, 2), padding=((0, 0), (5, 2)))
    (x, w, dy), bias = case.arrays(rng), normal(rng, 10)
    options = {"stride": 3, "dilation": 2, "padding": (5, 2), "groups": 2}
    want = case.reference(x, w, dy)["fprop"][:, :, 0] + bias[:, None]
    assert_close(call(nn.conv1d, x[:, :, 0], w[:, :, 0], bias, **options), want)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (
            Case((8, 9), stride=(2, 2), padding=((1, 1), (1, 1))),
            {"padding": 1, "output_padding": (1, 0)},
        ),
        (Case((9, 12), (2, 4), groups=2, stride=(3, 1), dilation=(2, 3)), {}),
        (Case((8, 6), (3, 1), stride=(2, 2), padding=((0, 1), (0, 0))), {"padding": "same"}),
    ],
)
def test_conv_transpose2d_is_the_data_gradient(case, options, call, rng):
    (x, w, dy), bias = case.arrays(rng), normal(rng, case.groups * case.channels)
    steps = {"stride": case.stride, "dilation": case.dilation, "groups": case.groups}
    want = case.reference(x, w, dy)["dgrad"] + bias[:, None, None]
    assert_close(call(nn.conv_transpose2d, dy, w, bias, **steps, **options), want)


def test_three_spatial_axes(call, rng):
    case = Case((4, 5), channels=2 * 3)  # a kernel as deep as the input only adds channels
    x, w, dy = case.arrays(rng)
    volumes = (array.reshape(len(array), 2, 3, *array.shape[2:]) for array in (x, w))
    result = call(lambda x, w: convolution.conv(3, x, w), *volumes)
    assert_close(result, case.reference(x, w, dy)["fprop"][:, :, None])


def test_output_padding_past_the_stride_adds_zeros(call):
    x, w = np.ones((1, 1, 1, 2), np.float32), np.ones((1, 1, 1, 2), np.float32)
    result = call(nn.conv_transpose2d, x, w, dilation=3, output_padding=(0, 2))
    np.testing.assert_array_equal(result, [[[[1, 1, 0, 1, 1, 0, 0]]]])


@pytest.mark.parametrize(
    ("x_dtype", "w_dtype", "dtype"),
    [
        (np.uint8, np.float32, np.float32),
        (np.float32, np.float64, np.float64),
        (np.int32, np.int32, np.int32),
        (xp.bfloat16, xp.bfloat16, xp.bfloat16),
    ],
)
def test_dtypes_promote_as_in_numpy(x_dtype, w_dtype, dtype, call, rng):
    case = Case((5, 5))
    x, w, dy = (np.abs(array).round() for array in case.arrays(rng))
    result = call(nn.conv2d, x.astype(x_dtype), w.astype(w_dtype))
    assert result.dtype == dtype
    assert_close(result, case.reference(x, w, dy)["fprop"], 0)


@pytest.mark.parametrize("shapes", [[(2, 0, 4, 4), (3, 0, 3, 3)], [(2, 2, 0, 4), (3, 2, 1, 3)]])
def test_with_no_input_to_sum_the_bias_is_left(shapes, call, rng):
    result = call(nn.conv2d, *(normal(rng, *shape) for shape in shapes), np.ones(3, "f"), padding=1)
    assert result.size and np.all(np.asarray(result) == 1)


@pytest.mark.parametrize(
    ("function", "x", "w", "options", "cause", "layout"),
    [
        (nn.conv2d, (1, 8, 8, 3), (4, 3, 3, 3), {}, "has 8 channels", "OIHW"),
        (nn.conv2d, (3, 8, 8), (4, 3, 3, 3), {}, "4 axes", "NCHW"),
        (nn.conv2d, (1, 6, 8, 8), (4, 2, 3, 3), {"groups": 3}, "groups=3 must divide", "NCHW"),
        (nn.conv2d, (1, 6, 8, 8), (4, 6, 3, 3), {"groups": 2}, "needs 12", "NCHW"),
        (nn.conv2d, (1, 3, 4, 8), (4, 3, 3, 3), {"dilation": 2}, "spans (5, 5)", "NCHW"),
        (nn.conv2d, (1, 3, 4, 8), (4, 3, 0, 3), {}, "empty", "NCHW"),
        (nn.conv2d, (1, 3, 8, 8), (4, 3, 3, 3), {"bias": np.ones(3)}, "must be (4,)", "NCHW"),
        (nn.conv1d, (1, 3, 8), (4, 2, 3), {}, "has 3 channels", "NCL"),
        (nn.conv_transpose2d, (1, 3, 8, 8), (4, 3, 3, 3), {}, "needs 4", "IOHW"),
        (nn.conv_transpose2d, (1, 3, 1, 1), (3, 3, 3, 3), {"padding": 2}, "less padding", "IOHW"),
    ],
)
def test_a_mismatch_names_both_shapes_and_the_layout(function, x, w, options, cause, layout, call):
    with pytest.raises(errors.ShapeError) as caught:
        call(function, np.ones(x), np.ones(w), **options)
    for part in (function.__name__, str(x), str(w), cause, layout):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("stride", 0, ValueError),
        ("stride", (1, 1, 1), ValueError),
        ("stride", 1.5, TypeError),
        ("dilation", (), ValueError),
        ("groups", 0, ValueError),
        ("groups", None, TypeError),
        ("padding", -1, ValueError),
        ("padding", "full", ValueError),
        ("padding", (1, 2, 3), ValueError),
        ("padding", ((1, 2, 3), 1), ValueError),
        ("padding", None, TypeError),
    ],
)
def test_a_bad_argument_is_named(name, value, error):
    with pytest.raises(error, match=f"conv2d: {name}"):
        nn.conv2d(np.ones((1, 1, 5, 5)), np.ones((1, 1, 3, 3)), **{name: value})


def test_a_traced_stride_points_to_static_argnums():
    function = npujit.jit(lambda x, stride: nn.conv2d(x, x, stride=stride))
    with pytest.raises(errors.ConcretizationError, match="static_argnums"):
        function(np.ones((1, 1, 3, 3)), 2)
