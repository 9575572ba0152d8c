"""What the node tests leave out, older opsets and rarer attributes, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

from tests.onnx.models import assert_like_onnxruntime, one_node

RNG = np.random.default_rng(0)
INT64 = np.iinfo(np.int64)


def f(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def i(*shape, low=-9, high=10, dtype=np.int64):
    return RNG.integers(low, high, shape).astype(dtype)


def case(op_type, opset, *operands, **attributes):
    return pytest.param(op_type, opset, operands, attributes, id=f"{op_type}-{opset}")


def combinations(**choices):
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def recurrent(op_type, gates, states, directions=2, extra=(), **attributes):
    weights = [f(directions, gates * 4, n) for n in (3, 4)]
    initial = [f(directions, 3, 4) for _ in range(states)]
    operands = f(5, 3, 3), *weights, f(directions, gates * 8), np.int32([5, 0, 2]), *initial, *extra
    direction = "bidirectional" if directions == 2 else "reverse"
    attributes |= {"outputs": states + 1, "hidden_size": 4, "direction": direction}
    return case(op_type, 14, *operands, **attributes)


ROIS = np.float32([[0.3, 1, 5.2, 6], [-3, -2, 30, 9], [4, 4, 4, 4]])
OLD_OPSETS = [
    case("Softmax", 9, f(2, 3, 4)),
    case("LogSoftmax", 11, f(2, 3, 4), axis=0),
    case("Hardmax", 11, f(2, 3, 4), axis=-2),
    case("Slice", 9, f(5, 6), starts=[1, -4], ends=[1000, -1], axes=[1, 0]),
    case("Pad", 9, f(3, 4), pads=[1, -1, 0, 2], value=1.5),
    case("Clip", 9, f(9), min=-0.5),
    case("TopK", 9, f(3, 6), k=2, outputs=2),
    case("Split", 11, f(2, 6), split=[1, 5], axis=-1, outputs=2),
    case("Squeeze", 11, f(1, 3, 1), axes=[-1]),
    case("Unsqueeze", 11, f(3), axes=[-1, 0]),
    case("ReduceL2", 11, f(2, 3, 4), axes=[2, 0], keepdims=0),
    case("ReduceLogSumExp", 13, 100 * f(2, 3), axes=[1]),
    case("Dropout", 10, f(3), ratio=0.3),
    case("DepthToSpace", 9, f(1, 8, 2, 3), blocksize=2),
    case("DepthToSpace", 11, f(1, 8, 2, 3), blocksize=2, mode="CRD"),
    case("SpaceToDepth", 9, f(1, 2, 4, 6), blocksize=2),
    case("LeakyRelu", 9, f(9), alpha=0.3),
    case("PRelu", 9, f(2, 3, 4), f(3, 1)),
    case("Elu", 9, f(9)),
    case("Selu", 9, f(9)),
    case("HardSigmoid", 9, f(9), alpha=0.7),
    case("MeanVarianceNormalization", 9, f(2, 3, 4, 5)),
    case("BatchNormalization", 7, f(2, 3, 4), f(3), f(3), f(3), f(3) ** 2),
    case("Upsample", 7, f(1, 2, 3, 3), scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", 9, f(1, 2, 3, 3), [1.0, 1.0, 2.0, 3.0], mode="linear"),
    case("Resize", 10, f(1, 2, 7, 7), [1.0, 1.0, 0.6, 1.7]),
    case("Resize", 10, f(1, 2, 7, 7), [1.0, 1.0, 0.6, 1.7], mode="linear"),
    case("Resize", 11, f(1, 2, 3, 4), f(0), f(0), [1, 2, 5, 7], mode="cubic"),
    case("RoiAlign", 10, f(2, 2, 8, 9), ROIS, np.array([1, 0, 1]), output_height=2),
    case("GridSample", 16, f(2, 2, 4, 5), f(2, 3, 3, 2), mode="bicubic"),
]
CORNERS = [
    case("Slice", 13, f(5, 6), [INT64.max, -100], [INT64.min, INT64.min], [0, 1], [-2, -1]),
    case("Slice", 13, f(5), [3], [1]),
    case("Reshape", 14, f(0, 3), [3, 0], allowzero=1),
    case("Expand", 13, f(3, 1), [2, 1, 1]),
    case("Flatten", 13, f(2, 3), axis=-2),
    case("Div", 14, i(20), i(20, low=1) * np.tile([1, -1], 10)),
    case("Pow", 15, i(9, low=1, dtype="i4"), np.float32([2.5])),
    case("ReduceMean", 18, i(3, 7, dtype="i4"), [1]),
    case("TopK", 11, i(4, 9, low=0, high=3), [5], outputs=2),
    case("TopK", 11, i(4, 9, low=0, high=3), [2], outputs=2, largest=0, axis=0),
    case("Gather", 13, f(2, 3, 4), -1, axis=1),
    case("GatherND", 13, f(2, 3, 4) > 0, i(2, 5, 1, low=-3, high=3), batch_dims=1),
    case("GatherElements", 13, f(4, 5), i(2, 7, low=-5, high=5), axis=1),
    case("ScatterND", 18, f(3, 4), i(6, 1, low=-3, high=3), f(6, 4), reduction="max"),
    case("Pad", 19, f(3, 6), [2, -2, 1, 2], mode="reflect"),
    case("CumSum", 14, i(3, 4), -1, exclusive=1, reverse=1),
    case("Softplus", 18, np.float32([-100, 0, 100])),
    case("LayerNormalization", 17, f(2, 3, 8) + 5, f(3, 8), axis=1, outputs=3),
    case("GroupNormalization", 21, f(2, 6, 5), f(6), f(6), num_groups=3),
    case("LRN", 13, f(1, 6, 2, 2), size=3, alpha=0.5),
    case("Einsum", 12, f(2, 3, 4), f(2, 4, 5), equation="...ij, ...jk"),
    case("Det", 11, f(3, 5, 5)),
    case("DFT", 20, f(2, 9, 2), 12, 1, inverse=1),
    case("Unique", 11, i(12, 2, low=0, high=2), axis=0, sorted=0, outputs=4),
    case("NonMaxSuppression", 11, f(2, 30, 4), f(2, 3, 30), [99], [0.1], [-0.5]),
    case("MaxRoiPool", 9, f(2, 2, 8, 9), np.c_[np.float32([1, 0, 1]), ROIS], pooled_shape=[2, 3]),
    case("RoiAlign", 16, f(2, 2, 8, 9), ROIS[:2], np.array([1, 0]), output_width=3, mode="max"),
    recurrent("RNN", 1, 1, activations=["LeakyRelu", "Softsign"], activation_alpha=[0.2]),
    recurrent("GRU", 3, 1, linear_before_reset=1),
    recurrent("GRU", 3, 1, directions=1, clip=0.7),
    recurrent("LSTM", 4, 2, extra=[f(2, 12)]),
    recurrent("LSTM", 4, 2, directions=1, input_forget=1, clip=0.9),
]
PADDINGS = [{"auto_pad": mode} for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")]
PADDINGS.append({"pads": [1, 0, 2, 1]})
WINDOWS = [{"strides": s, "kernel_shape": [3, 2], **p} for s in ([1, 1], [2, 2]) for p in PADDINGS]
SWEEPS = [
    *(case("Conv", 11, f(2, 4, 6, 7), f(6, 2, 3, 2), f(6), group=2, **w) for w in WINDOWS),
    *(case("ConvTranspose", 11, f(2, 4, 3, 4), f(4, 3, 3, 2), group=2, **w) for w in WINDOWS),
    *(case("LpPool", 18, f(1, 2, 6, 7), p=3, **w) for w in WINDOWS),
    *(
        case("MaxPool", 12, f(2, 2, 6, 7), outputs=2, ceil_mode=n, storage_order=n, **w)
        for w in WINDOWS
        for n in (0, 1)
    ),
    *(
        case("AveragePool", 19, f(1, 2, 6, 7), ceil_mode=1, count_include_pad=n, **w)
        for w in WINDOWS
        for n in (0, 1)
    ),
    case("Conv", 11, f(1, 2, 5, 4, 6), f(3, 2, 2, 3, 2), dilations=[2, 1, 2]),
    case("ConvTranspose", 11, f(1, 2, 5), f(2, 3, 4), strides=[3], output_shape=[13]),
    *(
        case("Resize", 19, f(1, 2, 6, 7), None, [1.0, 1.0, 1.7, 0.6], **attributes)
        for attributes in combinations(
            mode=["nearest", "linear", "cubic"],
            coordinate_transformation_mode=[
                *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
                *("align_corners", "asymmetric"),
            ],
        )
    ),
    *(
        case("Resize", 19, f(1, 1, 14, 6), None, None, [1, 1, 6, 20], **attributes)
        for attributes in combinations(
            nearest_mode=["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
            coordinate_transformation_mode=["half_pixel", "asymmetric"],
        )
    ),
    case("Resize", 19, f(1, 1, 30, 9), None, None, [1, 1, 4, 11], mode="cubic", antialias=1),
    *(
        case("GridSample", 20, f(2, 2, 4, 5), 2 * f(2, 3, 6, 2), **attributes)
        for attributes in combinations(
            mode=["nearest", "linear", "cubic"],
            padding_mode=["zeros", "border", "reflection"],
            align_corners=[0, 1],
        )
    ),
]
PARAMETERS = ("op_type", "opset", "operands", "attributes")


@pytest.mark.parametrize(PARAMETERS, OLD_OPSETS + CORNERS)
def test_one_node(op_type, opset, operands, attributes):
    assert_like_onnxruntime(*one_node(op_type, opset, *operands, **attributes))


@pytest.mark.slow
@pytest.mark.parametrize(PARAMETERS, SWEEPS)
def test_sweep(op_type, opset, operands, attributes):
    assert_like_onnxruntime(*one_node(op_type, opset, *operands, **attributes), tolerance=5e-5)
