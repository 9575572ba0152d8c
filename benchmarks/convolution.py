"""ResNet-50's and MobileNetV2's layers, one at a time: NCHW in and out, float32, HF32 off.

Forward, the filters are constants, as they are for ONNX Runtime. Backward, all are arguments.
"""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper

import npujit
from benchmarks._harness import Row, against_best, race
from benchmarks._peers import check_agreement, normal, with_onnx_runtime, with_torch
from npujit import nn

_EXACT = npujit.Policy(conv_allow_hf32=False)
_ROUNDS = 7


class Layer(NamedTuple):
    size: int
    channels: int
    filters: int
    kernel: int
    stride: int = 1
    groups: int = 1

    def __str__(self) -> str:
        return (
            f"{self.kernel}x{self.kernel}/{self.stride}, "
            f"{self.size}x{self.size}x{self.channels} to {self.filters}"
        )

    def arrays(self, batch: int) -> tuple[np.ndarray, np.ndarray]:
        taps = (self.channels // self.groups, self.kernel, self.kernel)
        return normal(batch, self.channels, self.size, self.size), normal(self.filters, *taps)

    def conv(self, x: np.ndarray, w: np.ndarray) -> object:
        return nn.conv2d(x, w, stride=self.stride, padding=self.kernel // 2, groups=self.groups)


_STAGES = [(56, 64), (28, 128), (14, 256), (7, 512)]
_3X3 = [Layer(size, width, width, 3) for size, width in _STAGES]
_1X1 = [
    Layer(size, *widths, 1)
    for size, width in _STAGES
    for widths in [(width, 4 * width), (4 * width, width)]
]
_STRIDED = [
    layer
    for size, width in _STAGES[1:]
    for layer in [Layer(2 * size, width, width, 3, 2), Layer(2 * size, 2 * width, 4 * width, 1, 2)]
]
_STEM = [Layer(224, 3, 64, 7, 2)]
_DEPTHWISE = [
    Layer(size, width, width, 3, stride, width)
    for size, width, stride in [(112, 32, 1), (56, 144, 1), (56, 144, 2), (14, 384, 1)]
]


def _onnx_model(layer: Layer, x: np.ndarray, w: np.ndarray) -> bytes:
    steps = {"strides": [layer.stride] * 2, "pads": [layer.kernel // 2] * 4, "group": layer.groups}
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["y"], **steps)],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(w, "w")],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString()


def _forward(layer: Layer) -> dict[str, float]:
    x, w = layer.arrays(batch=1)
    steps = layer.stride, layer.kernel // 2, 1, layer.groups
    contestants = {
        "npujit": functools.partial(npujit.jit(lambda x: layer.conv(x, w), policy=_EXACT), x),
        "torch": with_torch(lambda x, w: torch.conv2d(x, w, None, *steps), x, w),
        "onnxruntime": with_onnx_runtime(_onnx_model(layer, x, w), x=x),
    }
    return race(check_agreement(contestants), _ROUNDS)


def _backward(layer: Layer) -> dict[str, float]:
    x, w = layer.arrays(batch=8)
    dy = normal(*npujit.eval_shape(layer.conv, x, w).shape)
    steps = [layer.stride] * 2, [layer.kernel // 2] * 2, [1, 1], False, [0, 0], layer.groups

    def theirs(x: torch.Tensor, w: torch.Tensor, dy: torch.Tensor) -> object:
        return torch.ops.aten.convolution_backward(dy, x, w, None, *steps, [True, True, False])[:2]

    ours = npujit.jit(lambda x, w, dy: npujit.vjp(layer.conv, x, w)[1](dy), policy=_EXACT)
    contestants = {
        "npujit": functools.partial(ours, x, w, dy),
        "torch": with_torch(theirs, x, w, dy),
    }
    return race(check_agreement(contestants), _ROUNDS)


def _family(
    name: str, measure: Callable[[Layer], dict[str, float]], layers: list[Layer], at_least: float
) -> Iterator[Row]:
    rows = [against_best(f"{name} {layer}", measure(layer), None) for layer in layers]
    yield from rows
    mean = statistics.geometric_mean(row.value for row in rows)
    yield Row(f"{name}, geometric mean: best peer / npujit", mean, at_least)


def run() -> Iterator[Row]:
    yield from _family("conv, stride-1 3x3", _forward, _3X3, 1.4)
    yield from _family("conv, 1x1", _forward, _1X1, 0.9)
    yield from _family("conv, strided", _forward, _STRIDED, 0.9)
    yield from _family("conv, stem", _forward, _STEM, 0.9)
    yield from _family("conv, depthwise", _forward, _DEPTHWISE, 0.9)
    of_each_sort = _3X3 + _1X1[2:4] + _STRIDED[:2] + _STEM + _DEPTHWISE[1:2]
    yield from _family("conv backward, batch 8", _backward, of_each_sort, 0.9)
