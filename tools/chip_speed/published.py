"""Reads the two tables of published times, and gives each with the call that it was measured on."""

from __future__ import annotations

import ast
import csv
import functools
import itertools
import pathlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import npujit
import npujit.numpy as xp
from npujit import nn
from tools.chip_speed import convnets, transformers

_IMAGE = (3, 224, 224)


def _swiglu(x: Any, axis: int = -1) -> Any:
    gate, value = xp.split(x, 2, axis)
    return nn.silu(gate) * value


def _dynamic_quant(x: Any) -> Any:
    scale = abs(x).max(-1, keepdims=True) / 127
    return xp.rint(x / scale).astype(np.int8), scale


KERNELS: dict[str, Callable[..., Any]] = {
    "add": xp.add,
    "argmax": functools.partial(xp.argmax, axis=-1),
    "attention": nn.attention,
    "cast": lambda x: x.astype(np.float16),
    "conv": nn.conv2d,
    "dynamic_quant": _dynamic_quant,
    "gelu": nn.gelu,
    "int8_matmul": lambda a, b: (a.astype(np.int32) @ b.astype(np.int32)).astype(np.float16),
    "int8_weights": lambda x, w, scale: x @ (w.astype(x.dtype) * scale),
    "matmul": xp.matmul,
    "rms_norm": nn.rms_norm,
    "scale": lambda x: x * 3,
    "sigmoid": nn.sigmoid,
    "softmax": nn.softmax,
    "sum": xp.sum,
    "swiglu": _swiglu,
    "transpose": xp.transpose,
}


def _resnet(*depths: int, **options: Any) -> tuple[Callable[..., Any], tuple[int, ...]]:
    return functools.partial(convnets.resnet, depths=depths, **options), _IMAGE


# Each has its function, and the shape of one sample. A name's first word is its architecture.
MODELS: dict[str, tuple[Callable[..., Any], tuple[int, ...]]] = {
    **{
        name: (getattr(convnets, name), _IMAGE)
        for name in (
            *("alexnet", "convnext_tiny", "densenet_121", "efficientnet_b0", "googlenet"),
            *("mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small", "shufflenet_v2"),
            *("squeezenet", "vgg_16"),
        )
    },
    **{
        f"bert_{size}_{length}": (
            functools.partial(transformers.bert, width=width, layers=layers),
            (length,),
        )
        for size, width, layers in (("base", 768, 12), ("large", 1024, 24))
        for length in (16, 64, 128, 384, 512)
    },
    "gpt2": (functools.partial(transformers.bert, width=768, layers=10, outputs=21128), (512,)),
    "resnet_18": _resnet(2, 2, 2, 2, is_basic=True),
    "resnet_34": _resnet(3, 4, 6, 3, is_basic=True),
    "resnet_50": _resnet(3, 4, 6, 3),
    "resnet_50_grouped": _resnet(3, 4, 6, 3, groups=32),
    "resnet_50_se": _resnet(3, 4, 6, 3, excites=True),
    "resnet_101": _resnet(3, 4, 23, 3),
    "resnet_152": _resnet(3, 8, 36, 3),
    "unet": (convnets.unet, (3, 572, 572)),
    "vit_base_16": (functools.partial(transformers.vit, patch=16, width=768), (3, 384, 384)),
    "vit_base_32": (functools.partial(transformers.vit, patch=32, width=768), _IMAGE),
    "vit_small": (functools.partial(transformers.vit, patch=16, width=384), _IMAGE),
    "wav2vec2": (transformers.wav2vec2, (100_000,)),
    "yolo_v3": (convnets.yolo_v3, (3, 416, 416)),
    "yolo_v4": (convnets.yolo_v4, (3, 608, 608)),
}


class Published(NamedTuple):
    group: str  # The times of one group are left out of the fit together.
    label: str
    microseconds: float
    function: Callable[..., Any]
    args: tuple[npujit.ShapeDtypeStruct, ...]
    policy: npujit.Policy


def kernels() -> Iterator[Published]:
    for row in _rows("kernels.tsv"):
        shapes = [tuple(map(int, shape.split("x"))) for shape in row["shapes"].split()]
        args = tuple(map(npujit.ShapeDtypeStruct, shapes, itertools.cycle(row["dtypes"].split())))
        function = functools.partial(KERNELS[row["kernel"]], **_keywords(row["attributes"]))
        label = f"{row['kernel']} {row['dtypes'].split()[0]} {row['shapes']}"
        policy = npujit.Policy(soc_version=f"Ascend{row['chip']}")
        yield Published(row["kernel"], label, float(row["microseconds"]), function, args, policy)


def models() -> Iterator[Published]:
    for row in _rows("models.tsv"):
        name = row["model"]
        function, sample = MODELS[name]
        dtype = np.int32 if name.startswith(("bert", "gpt")) else np.float16
        policy = npujit.Policy("force_fp16", soc_version=f"Ascend{row['chip']}")
        for batch in (int(column) for column in row if column.isdigit() and row[column] != "-"):
            microseconds = batch / float(row[str(batch)]) * 1e6
            args = (npujit.ShapeDtypeStruct((batch, *sample), dtype),)
            label = f"{name}, batch {batch}"
            yield Published(name.split("_")[0], label, microseconds, function, args, policy)


def _keywords(text: str) -> dict[str, Any]:
    """Reads a cell such as "padding=1,stride=2"."""
    call = ast.parse(f"f({text.strip('-')})", mode="eval").body
    assert isinstance(call, ast.Call)
    return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}


def _rows(name: str) -> Iterator[dict[str, str]]:
    lines = pathlib.Path(__file__).with_name(name).read_text("utf-8").splitlines()
    return csv.DictReader((line for line in lines if not line.startswith("#")), delimiter="\t")
