import io
import json
import pathlib

import numpy as np
import pytest
from PIL import Image

from npujit import errors
from npujit.data import images
from npujit.data.samples import BadSample
from tests.data.folders import save_json

CONFIG = pathlib.Path("preprocessor_config.json")
PIXELS = np.random.default_rng(0).integers(0, 256, (37, 50, 3), np.uint8)


def stored(image, format="PNG", **options):
    content = io.BytesIO()
    image.save(content, format, **options)
    return content.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return stored(Image.fromarray(PIXELS), exif=exif)


def prepared(content, **settings):
    save_json(CONFIG, **settings)
    (result,) = images.ImageProcessor(CONFIG, ["pixel_values"]).prepare_all([content])
    return result if isinstance(result, BadSample) else result.values["pixel_values"]


def test_an_image_is_upright_cropped_and_normalised():
    settings = {"do_resize": False, "do_center_crop": True, "crop_size": [20, 10]}
    found = prepared(turned(6), image_mean=[0.1, 0.2, 0.3], image_std=0.5, **settings)
    expected = (np.rot90(PIXELS, -1)[15:35, 13:23] / 255 - [0.1, 0.2, 0.3]) / 0.5
    np.testing.assert_allclose(found, expected.transpose(2, 0, 1), atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "format"),
    [("L", "PNG"), ("LA", "PNG"), ("P", "GIF"), ("RGBA", "PNG"), ("CMYK", "TIFF")],
)
def test_every_mode_gives_three_channels(mode, format):
    image = Image.new("RGB", (5, 5), (51, 51, 51)).convert(mode)
    found = prepared(stored(image, format), size=4, do_normalize=False)
    np.testing.assert_allclose(found, np.full((3, 4, 4), 0.2), atol=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is damaged"),
        (stored(Image.fromarray(PIXELS), "JPEG")[:-300], "is damaged"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "in none of the formats"),
        (b"P6 12500 12500 255\n", "12,500 x 12,500 pixels"),
        (b"P6 60000 60000 255\n", "more pixels than the limit"),
        (stored(Image.new("1", (1, 9000))), "would be resized to"),
        (stored(Image.new("I;16", (4, 4))), "more than 8 bits"),
    ],
    ids=range(7),
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_bad_image_says_why(content, message):
    assert message in str(prepared(content, size={"shortest_edge": 224}))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"do_flip_channel_order": True}, "do_flip_channel_order=True"),
        ({"do_pad": True}, "do_pad=True"),
        ({"size": {"max_height": 4, "max_width": 4}}, "max_height"),
        ({"image_processor_type": "DonutImageProcessor"}, "DonutImageProcessor"),
        ({"image_processor_type": "ViTImageProcessor", "crop_pct": 0.9}, "crop_pct"),
        ({"resample": 9}, "resample=9"),
        ({"size": -3}, "-3 is not a size"),
        ({"image_mean": [1, 2]}, "cannot be read"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused(settings, message):
    with pytest.raises(errors.NpujitError, match=message):
        prepared(turned(1), **settings)


@pytest.mark.slow
def test_pixel_values_are_those_of_transformers():
    import transformers
    from transformers.image_utils import load_image

    image = Image.fromarray(PIXELS)
    files = [*map(turned, (1, 3, 5, 8)), stored(image.convert("CMYK"), "JPEG")]
    files += [stored(image.convert(mode)) for mode in ("L", "P", "RGBA", "1")]
    files += [stored(image.resize(size)) for size in ((9, 71), (333, 100), (31, 31), (33, 20))]
    names = ["ViT", "Beit", "Siglip", "DeiT", "CLIP", "Bit", "MobileNetV1", "MobileNetV2"]
    cases = [(name, {}) for name in (*names, "ConvNext", "Detr")] + [
        ("ConvNext", {"size": 32, "crop_pct": 0.9, "resample": 1}),
        ("ViT", {"size": {"height": 9, "width": 14}, "do_rescale": False}),
        ("CLIP", {"size": 20, "crop_size": 27, "do_normalize": False}),
        ("Detr", {"size": {"shortest_edge": 20, "longest_edge": 45}}),
    ]
    for name, settings in cases:
        kind = {"image_processor_type": f"{name}ImageProcessor"}
        CONFIG.write_text(json.dumps(kind | settings))
        processor = getattr(transformers, f"{name}ImageProcessorPil").from_pretrained(".")
        for content in files[:: 1 if settings else 4]:
            expected = processor(load_image(Image.open(io.BytesIO(content))))["pixel_values"][0]
            found = prepared(content, **kind, **settings)
            np.testing.assert_allclose(found, expected, atol=1e-6, err_msg=f"{name} {settings}")
