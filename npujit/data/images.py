"""Decodes and prepares images with Pillow. A file's bytes go in, and its pixel values come out."""

from __future__ import annotations

import concurrent.futures
import functools
import io
import os
import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from npujit.data import extras, image_settings
from npujit.data.samples import BadSample, Prepared, Preparer, caught, listed
from npujit.runtime.base.errors import ArgumentError

# Pillow reads no HEIC by itself. It is listed so that a phone's photos are not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".heic"),
)
MOST_PIXELS = 150_000_000  # Phones take up to 108 million.
LARGEST_FILE_BYTES = 2**29
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")  # None starts a program.
_MOST_THREADS = 8
_PIXELS, _MASK = "pixel_values", "pixel_mask"


def stored(path: pathlib.Path) -> bytes:
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise BadSample("is not a regular file. Is it a broken link?")
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise BadSample(f"is larger than the limit of {LARGEST_FILE_BYTES >> 20} MiB.")
        return path.read_bytes()
    except OSError as error:
        raise BadSample(f"cannot be read: {error.strerror}.") from None


def decoded(content: Any) -> Any:
    """Returns an upright RGB image of a file's bytes, a Pillow image or an array of pixels."""
    pillow = extras.require("PIL.Image", "Reading images")
    from PIL import ImageOps

    try:
        if isinstance(content, bytes):
            pillow.init()
            known = [format for format in _FORMATS if format in pillow.OPEN]
            image = pillow.open(io.BytesIO(content), formats=known)
        else:
            image = pillow.fromarray(content) if isinstance(content, np.ndarray) else content.copy()
        _check_size(image.size, "has")
        if image.mode.startswith(("I", "F")):  # Pillow would clip its values to 255.
            raise BadSample("has more than 8 bits of grey. Convert it to 8 bits.")
        ImageOps.exif_transpose(image, in_place=True)
        image.load()
        return image if image.mode == "RGB" else image.convert("RGB")
    except BadSample:
        raise
    except pillow.DecompressionBombError:
        raise BadSample(f"has more pixels than the limit of {MOST_PIXELS:,}.") from None
    except pillow.UnidentifiedImageError:
        raise BadSample(f"is damaged, or in none of the formats {', '.join(_FORMATS)}.") from None
    except Exception as error:  # Each of Pillow's decoders fails in ways of its own.
        raise BadSample(f"is damaged, or is no image ({error!s:.200}).") from None


def _check_size(size: tuple[int, int], verb: str) -> None:
    width, height = size
    if width * height > MOST_PIXELS:
        raise BadSample(f"{verb} {width:,} x {height:,} pixels, and the limit is {MOST_PIXELS:,}.")


class ImageProcessor(Preparer):
    batches_a_window = 1

    def __init__(self, path: pathlib.Path, inputs: Sequence[str]) -> None:
        extras.require("PIL.Image", "Reading images")
        others = [name for name in inputs if name != _MASK]
        if len(others) != 1:
            raise ArgumentError(
                f"An image gives one input, such as {_PIXELS!r}, and the model takes "
                f"{listed(inputs)}. From Python, preprocess can give the others."
            )
        self._name, self._has_mask = others[0], _MASK in inputs
        self.identity = self._steps = steps = image_settings.read(path)
        levels = (np.arange(256) * steps.scale).astype(np.float32)
        mean, deviation = np.array([steps.mean, steps.deviation], np.float32)[..., np.newaxis]
        self._values = (levels - mean) / deviation  # For each channel and each level.

    def prepare_all(self, contents: Sequence[Any]) -> list[Prepared | BadSample]:
        """Pillow releases the GIL while it decodes and resizes."""
        threads = min(os.cpu_count() or 1, _MOST_THREADS)
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            return [*pool.map(functools.partial(caught, self.prepare), contents)]

    def prepare(self, content: Any) -> Prepared:
        image = decoded(content)
        size = self._resized(*image.size)
        _check_size(size, "would be resized to")
        image = image.resize(size, self._steps.resample)
        if crop := self._steps.crop:  # What lies outside the image is black.
            left, top = (size[0] - crop[0]) // 2, (size[1] - crop[1]) // 2
            image = image.crop((left, top, left + crop[0], top + crop[1]))
        channels = zip(self._values, image.split(), strict=True)
        pixels = np.stack([values.take(np.asarray(levels)) for values, levels in channels])
        mask = {_MASK: np.ones(pixels.shape[1:], np.int64)} if self._has_mask else {}
        return Prepared({self._name: pixels, **mask})

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        """It rounds as transformers does, since one pixel more moves the whole crop."""
        steps = self._steps
        if steps.shortest_edge is None:
            return steps.size or (width, height)
        short, long = sorted((width, height))
        exact: float = steps.shortest_edge
        if steps.longest_edge and long / short * exact > steps.longest_edge:
            exact = steps.longest_edge * short / long
        if round(exact) != short:
            short, long = max(1, round(exact)), int(exact * long / short)
        return (short, long) if width <= height else (long, short)
