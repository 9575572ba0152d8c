"""Small models as `npujit atc` converts them, one for each way in which shapes can vary."""

import numpy as np
import onnx

from tests.cli.helpers import run
from tests.inference import samples

# Its results are exact in float16.
IMAGES = """images (float[n, 3, h, w] image) => (float[n, 3, h, w] twice) {
    [double] twice = Add(image, image)
}"""
_MASKED = "--input_shape=ids:{0};mask:{0} --input_format=ND --precision_mode=must_keep_origin_dtype"
_RECIPES = {
    "static": (IMAGES, "--input_shape=image:4,3,2,2"),
    "batch": (IMAGES, "--input_shape=image:-1,3,2,2 --dynamic_batch_size=1,2,4"),
    "image": (IMAGES, "--input_shape=image:1,3,-1,-1 --dynamic_image_size=4,6;2,3;3,2"),
    "dims": (None, _MASKED.format("-1,-1") + " --dynamic_dims=2,7,2,7;1,5,1,5"),
    "ranges": (None, _MASKED.format("1~4,1~9")),
}


def converted(kind, folder):
    text, flags = _RECIPES[kind]
    onnx.save(samples.onnx_model(text) if text else samples.onnx_masked(), folder / "m.onnx")
    paths = [f"--model={folder / 'm.onnx'}", f"--output={folder / kind}"]
    run(f"atc --framework=5 --soc_version=Ascend910B3 {flags}", *paths)
    return str(next(folder.glob(f"{kind}*.om")))


def image(*shape, start=0):
    return (np.arange(np.prod(shape), dtype=np.float32) + start).reshape(shape)


def hidden(ids, mask):
    return samples.wave(100, 16)[ids] * mask[..., None]
