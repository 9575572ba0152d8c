import json
import pathlib
import zipfile

import numpy as np
import pytest

import npujit
from tests.atc.models import converted, refusal
from tests.cli.helpers import run
from tests.inference.samples import FIXTURES

MINIMA, SCALES = [123.675, 116.28, 103.53], [0.0171248, 0.017507, 0.0174292]
NORMALISE = "\n".join(
    f"min_chn_{n}: {MINIMA[n]}\nvar_reci_chn_{n}: {SCALES[n]}\nmean_chn_{n}: {n}" for n in range(3)
)


def flags(settings, shape="2,3,4,6", image_format="RGB888_U8"):
    text = f"aipp_op {{\naipp_mode: static\ninput_format: {image_format}\n{settings}\n}}\n"
    pathlib.Path("aipp.cfg").write_text(text)
    return f"--input_shape=x:{shape} --insert_op_conf=aipp.cfg"


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def normalised(nhwc, constants=np.float16):
    centred = (nhwc.astype(int) - [0, 1, 2]).astype(np.float16)
    shifted = (centred - np.float32(MINIMA).astype(constants)).astype(np.float16)
    return nchw((shifted * np.float32(SCALES).astype(constants)).astype(np.float16))


def nchw(nhwc):
    return nhwc.transpose(0, 3, 1, 2).astype(np.float32)


def in_other_space(nhwc, matrix, input_bias=0, output_bias=0):
    total = (nhwc.astype(int) - input_bias) @ np.array(matrix).T
    return np.clip(np.floor(total / 256 + 0.5) + output_bias, 0, 255)


def from_nv12(images):
    height = images.shape[1] * 2 // 3
    yuv = np.empty((len(images), height, images.shape[2], 3), np.uint8)
    for row, column in np.ndindex(yuv.shape[1:3]):
        pair = images[:, height + row // 2, column // 2 * 2 :, 0]
        yuv[:, row, column] = np.stack([images[:, row, column, 0], pair[:, 0], pair[:, 1]], 1)
    return yuv


@pytest.mark.parametrize(
    ("more", "constants"),
    [
        ("", np.float16),
        ("--soc_version=Ascend310P3", np.float16),
        ("--precision_mode=force_fp32", np.float16),
        ("--soc_version=Ascend310B1", np.float32),
    ],
)
def test_each_step_of_the_normalisation_rounds_to_float16(more, constants):
    model = converted(f"{flags(NORMALISE, '1,3,16,16')} {more}", "image.onnx")
    assert model.inputs == [("x", (1, 16, 16, 3), np.uint8)]
    assert model.aipp["x"].input_format == "RGB888_U8"
    images = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 16, 16, 3)
    assert not np.array_equal(normalised(images), normalised(images, np.float32))
    np.testing.assert_array_equal(model(images)[0], normalised(images, constants), strict=True)


def test_it_swaps_crops_normalises_and_then_pads():
    settings = f"""
        src_image_size_h: 7 src_image_size_w: 9 rbuv_swap_switch: true
        crop: true load_start_pos_h: 1 load_start_pos_w: 4 crop_size_h: 3 crop_size_w: 4
        padding: true top_padding_size: 1 right_padding_size: 2 padding_value: 7.5
        {NORMALISE}"""
    images = pixels(2, 7, 9, 3)
    expected = np.full((2, 3, 4, 6), 7.5)
    expected[:, :, 1:, :4] = normalised(images[:, 1:4, 4:8, ::-1])
    np.testing.assert_array_equal(converted(flags(settings), "image.onnx")(images)[0], expected)


def test_a_step_that_is_switched_off_does_nothing():
    settings = "crop: false crop_size_w: 2 load_start_pos_h: 1 top_padding_size: 3 matrix_r0c0: 9"
    images = pixels(2, 4, 6, 3)
    np.testing.assert_array_equal(converted(flags(settings), "image.onnx")(images)[0], nchw(images))


@pytest.mark.parametrize("is_nv21", [False, True])
def test_yuv_becomes_bgr_by_default_and_a_crop_has_the_models_size(is_nv21):
    settings = f"""
        csc_switch: true rbuv_swap_switch: {str(is_nv21).lower()} output_bias_0: 99
        src_image_size_h: 8 src_image_size_w: 10 crop: true load_start_pos_h: 2 load_start_pos_w: 4
    """
    model = converted(flags(settings, image_format="YUV420SP_U8"), "image.onnx")
    images = pixels(2, 12, 10, 1)
    yuv = from_nv12(images)[:, 2:6, 4:10, [0, 2, 1] if is_nv21 else [0, 1, 2]]
    bgr = in_other_space(yuv, [[298, 516, 0], [298, -100, -208], [298, 0, 409]], [16, 128, 128])
    np.testing.assert_array_equal(model(images)[0], nchw(bgr))


@pytest.mark.parametrize("is_x_first", [False, True])
def test_x_is_dropped_and_a_grey_model_reads_the_luma(is_x_first):
    settings = f"""
        csc_switch: true ax_swap_switch: {str(is_x_first).lower()} input_bias_0: 99
        matrix_r0c0: 76 matrix_r0c1: 150 matrix_r0c2: 30 output_bias_0: 3"""
    model = converted(flags(settings, "2,1,4,6", "XRGB8888_U8"), "image.onnx")
    images = pixels(2, 4, 6, 4)
    rgb = images[..., 1:] if is_x_first else images[..., :3]
    luma = in_other_space(rgb, [[76, 150, 30]], output_bias=3)
    np.testing.assert_array_equal(model(images)[0], nchw(luma))


def test_image_gears_give_the_size_of_the_source():
    line = flags("", "1,3,-1,-1", "YUV420SP_U8") + " '--dynamic_image_size=4,6;2,2'"
    model = converted(line, "image.onnx")
    for images in (pixels(1, 6, 6, 1), pixels(1, 3, 2, 1)):
        np.testing.assert_array_equal(model(images)[0], nchw(from_nv12(images)))
    with pytest.raises(npujit.errors.ShapeError, match="none of the model's gears"):
        model(pixels(1, 4, 6, 1))


def test_batches_of_images_are_padded_onto_the_gears():
    model = converted(
        flags("", "-1,1,4,6", "YUV400_U8") + " --dynamic_batch_size=2,4", "image.onnx"
    )
    images = pixels(3, 4, 6, 1)
    np.testing.assert_array_equal(model(images)[0], nchw(images))
    assert model.outputs[0].shape[1:] == (1, 4, 6)
    with pytest.raises(npujit.errors.ShapeError, match="Convert it again"):
        npujit.load("m.om", input_shapes={"x": (2, 8, 8, 1)})


def test_other_settings_under_the_same_name_give_other_results():
    images = pixels(2, 4, 6, 3)
    for mean in (1, 2):
        (y,) = converted(flags(f"mean_chn_0: {mean}"), "image.onnx")(images)
        np.testing.assert_array_equal(y[:, 0], images[..., 0].astype(int) - mean)


def test_a_file_from_windows_is_read():
    line = flags("mean_chn_1 : 5  # 均值\n\n")
    path = pathlib.Path("aipp.cfg")
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert converted(line, "image.onnx").aipp["x"].mean_chn == (0, 5, 0, 0)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("mean_chn_0: 123.5", "aipp.cfg:4"),
        ("\nmean_chn: 1", "aipp.cfg:5"),
        ("crop: true crop: false", "aipp.cfg:4"),
        ("} aipp_op {", "aipp_op 2: aipp_mode is required"),
        ("} aipp_op { aipp_mode: dynamic", "Dynamic AIPP is not emulated"),
        ("} aipp_op { aipp_mode: static input_format: RGB888_U8", "earlier block"),
        ("} aipp_op { aipp_mode: static", "input_format is required"),
        ("{", "aipp.cfg:4"),
        ("mean_chn_0: 256", "from 0 to 255"),
        ("var_reci_chn_0: nan", "var_reci_chn_0 is nan"),
        ("padding: true top_padding_size: 33", "from 0 to 32"),
        ("resize: true", "reserves resize"),
        ("related_input_rank: 1", "the model takes 1"),
        ("src_image_size_w: 8", "does not resize"),
        ("crop: true load_start_pos_h: 1", "past the src_image_size_h of 4"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(settings, cause):
    message = refusal(flags(settings), "image.onnx")
    assert "E10001: --insert_op_conf: aipp.cfg" in message and cause in message


@pytest.mark.parametrize(
    ("arguments", "more", "cause"),
    [
        (("", "1,4,6,3"), "", "[N, 3, H, W]"),
        (("", "1~4,3,4,6"), "", "takes no ranges"),
        (("", "1,3,5,6", "YUV420SP_U8"), "", "even"),
        (("", "1,3,-1,-1", "YUV420SP_U8"), "'--dynamic_image_size=4,6;3,2'", "even"),
        (("csc_switch: true", "1,1,4,6", "YUV400_U8"), "", "no colours"),
        (("crop: true", "1,3,-1,-1"), "'--dynamic_image_size=4,6;2,2'", "Remove crop"),
        (("", "1,3,-1,6"), "'--dynamic_dims=4;2'", "excludes --dynamic_dims"),
        (("",), "--input_fp16_nodes=x", "through AIPP"),
        (("",), "--insert_op_conf=missing.cfg", "no file 'missing.cfg'"),
        (("",), "--insert_op_conf=branches.onnx", "not UTF-8"),
    ],
)
def test_a_file_must_suit_the_model_and_the_other_flags(arguments, more, cause):
    message = refusal(f"{flags(*arguments)} {more}", "image.onnx")
    assert "E10001" in message and cause in message


def test_the_fixture_of_a_converted_model_opens_whole():
    """It has image gears, AIPP and a float16 output."""
    model = npujit.load(FIXTURES / "converted-v2.npum")
    assert model.gears == ("image_size", ((4, 6), (2, 2)))
    assert model.definition.output_labels == ("same:0",)
    images = pixels(1, 4, 6, 3)
    expected = normalised(images[..., ::-1]).astype(np.float16)
    np.testing.assert_array_equal(model(images)[0], expected, strict=True)
    summary = run("inspect --json", str(FIXTURES / "converted-v2.npum"))
    assert summary["gears"] == {"kind": "image_size", "values": [[4, 6], [2, 2]]}
    assert summary["aipp"] == {"x": "RGB888_U8"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda conversion: conversion["aipp"][0].update(input="y"),
        lambda conversion: conversion["aipp"][0].update(matrix=[1]),
        lambda conversion: conversion["gears"].update(values=[[4]]),
        lambda conversion: conversion["gears"].update(kind="batch_size"),
        lambda conversion: conversion["graph_inputs"][0].update(dtype="int8"),
        lambda conversion: conversion.update(output_labels=[]),
    ],
)
def test_a_damaged_conversion_is_refused(damage):
    with zipfile.ZipFile(FIXTURES / "converted-v2.npum") as old, zipfile.ZipFile("m", "w") as new:
        manifest = json.loads(old.read("manifest.json"))
        damage(manifest["conversion"])
        new.writestr("manifest.json", json.dumps(manifest))
        new.writestr("graph.onnx", old.read("graph.onnx"))
    with pytest.raises(npujit.errors.ModelError, match="expected"):
        npujit.load("m")
