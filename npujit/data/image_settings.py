"""Reads `preprocessor_config.json` as transformers does. A path goes in, and `Steps` come out.

A processor or a setting that is not listed here is refused, since ignoring it would change results.
"""

from __future__ import annotations

import pathlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from npujit.data import model_folder
from npujit.runtime.base.errors import FileError, UnsupportedError

_BILINEAR, _BICUBIC = 2, 3
_FILTERS = range(6)  # Pillow's.
_CONVNEXT_WARPS_FROM = 384

_USUAL = {
    "do_resize": True,
    "size": {"height": 224, "width": 224},
    "default_to_square": True,  # What a size that is one number means.
    "resample": _BILINEAR,
    "do_center_crop": False,
    "crop_size": 224,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_CROPPING = {"default_to_square": False, "do_center_crop": True}
_CLIP = _CROPPING | {
    "size": 224,
    "resample": _BICUBIC,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
# What each processor assumes where the file is silent, by the start of its class's name.
_PROCESSORS: Mapping[str, Mapping[str, Any]] = {
    "vit": {},
    "beit": {"resample": _BICUBIC},
    "siglip": {"resample": _BICUBIC, "default_to_square": False},
    "deit": {"resample": _BICUBIC, "size": 256, "do_center_crop": True},
    "clip": _CLIP,
    "bit": _CLIP,
    "mobilenetv1": _CROPPING | {"size": 256},
    "mobilenetv2": _CROPPING | {"size": 256},
    "convnext": {"resample": _BICUBIC, "size": 384, "default_to_square": False, "crop_pct": 0.875},
    "detr": {
        "size": {"shortest_edge": 800, "longest_edge": 1333},
        "default_to_square": False,
        "max_size": 1333,
        "image_mean": [0.485, 0.456, 0.406],
        "image_std": [0.229, 0.224, 0.225],
        "do_pad": True,  # It pads to the largest of a batch, and ours have one size.
    },
}
# An old file names no processor, and the model's type then decides.
_BY_MODEL_TYPE = {"resnet": "convnext", "regnet": "convnext", "swin": "vit", "dinov2": "bit"}
_TYPE_KEYS = ("image_processor_type", "feature_extractor_type")
# These concern labels or other classes. Every image is made RGB, as by transformers' load_image.
_WITHOUT_EFFECT = {
    *(*_TYPE_KEYS, "processor_class", "_processor_class", "_valid_processor_keys"),
    *("do_convert_rgb", "do_reduce_labels", "reduce_labels", "format", "do_convert_annotations"),
    "transformers_version",
}
_ONLY_VALUES = {"data_format": "channels_first", "do_pad": False}


class Steps(NamedTuple):
    """The steps come in this order. A size is a width and a height, as in Pillow."""

    size: tuple[int, int] | None
    shortest_edge: int | None  # In place of `size`, it keeps the aspect ratio.
    longest_edge: int | None
    resample: int
    crop: tuple[int, int] | None
    scale: float
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


def read(path: pathlib.Path) -> Steps:
    given = {name: x for name, x in model_folder.settings(path).items() if x is not None}
    processor = _processor(path, given)
    defaults = _USUAL | dict(_PROCESSORS[processor])
    for name, value in given.items():
        is_followed = name in defaults or name in _WITHOUT_EFFECT
        if not is_followed and _ONLY_VALUES.get(name) != value:
            raise _not_followed(path, f"{name}={value!r:.60}")
    try:
        return _steps(path, defaults | given)
    except UnsupportedError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise FileError(f"{path} has a setting that cannot be read ({error!s:.120}).") from None


def _processor(path: pathlib.Path, given: Mapping[str, Any]) -> str:
    named = next((str(given[key]) for key in _TYPE_KEYS if key in given), None)
    if named is None:
        config = model_folder.settings(path.with_name("config.json"))
        model_type = str(config.get("model_type", "convnext" if "crop_pct" in given else "vit"))
        named = _BY_MODEL_TYPE.get(model_type, model_type)
    processor = re.sub(r"ImageProcessor(Fast|Pil)?|FeatureExtractor|_", "", named).lower()
    if processor not in _PROCESSORS:
        raise _not_followed(path, f"the processor of {named!r:.60}")
    return processor


def _not_followed(path: pathlib.Path, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{path} asks for {what}, which npujit does not follow. Prepare the images in Python, "
        "with npujit.infer(model, images, preprocess=...)."
    )


def _steps(path: pathlib.Path, settings: Mapping[str, Any]) -> Steps:
    size = shortest = longest = crop = None
    edges = settings["size"]
    if isinstance(edges, int) and not settings["default_to_square"]:
        edges = {"shortest_edge": edges, "longest_edge": settings.get("max_size")}
    if isinstance(edges, dict):
        edges = {name: _pixels(edge) for name, edge in edges.items() if edge is not None}
    if not settings["do_resize"]:
        pass
    elif "crop_pct" in settings:
        side = edges["shortest_edge"]
        if side >= _CONVNEXT_WARPS_FROM:
            size = side, side
        else:
            shortest, crop = _pixels(int(side / (settings["crop_pct"] or 1))), (side, side)
    elif not isinstance(edges, dict) or edges.keys() == {"height", "width"}:
        size = _size(edges)
    elif edges.keys() - {"longest_edge"} == {"shortest_edge"}:
        shortest, longest = edges["shortest_edge"], edges.get("longest_edge")
    else:
        raise _not_followed(path, f"size={edges!r:.80}")
    if settings["do_center_crop"]:
        if crop:
            raise _not_followed(path, "do_center_crop after crop_pct")
        crop = _size(settings["crop_size"])
    if settings["resample"] not in _FILTERS:
        raise _not_followed(path, f"resample={settings['resample']!r:.40}")

    def by_channel(name: str, otherwise: float) -> tuple[float, ...]:
        values = settings[name] if settings["do_normalize"] else otherwise
        return tuple(np.broadcast_to(np.asarray(values, float), 3).tolist())

    scale = float(settings["rescale_factor"]) if settings["do_rescale"] else 1.0
    mean, deviation = by_channel("image_mean", 0), by_channel("image_std", 1)
    return Steps(size, shortest, longest, settings["resample"], crop, scale, mean, deviation)


def _size(value: Any) -> tuple[int, int]:
    if isinstance(value, dict):
        value = value["height"], value["width"]
    height, width = (value, value) if isinstance(value, int) else value
    return _pixels(width), _pixels(height)


def _pixels(value: Any) -> int:
    if not isinstance(value, int) or not 0 < value <= 2**13:
        raise ValueError(f"{value!r:.40} is not a size from 1 to {2**13:,} pixels")
    return value
