"""Rebuilds published convolutional networks as functions of one batch of images.

Only the shapes matter, so every weight is zero. Each batch norm is folded into its convolution.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import npujit.numpy as xp
from npujit import nn

Activation = Callable[[Any], Any] | None


@functools.cache
def weight(*shape: int) -> Any:
    return np.zeros(shape, np.float16)


def linear(x: Any, features: int) -> Any:
    return x @ weight(x.shape[-1], features) + weight(features)


def norm(x: Any) -> Any:
    return nn.layer_norm(x, weight(x.shape[-1]), weight(x.shape[-1]))


def conv(
    x: Any, filters: int, size: int, stride: int = 1, groups: int = 1, then: Activation = nn.relu
) -> Any:
    w = weight(filters, x.shape[1] // groups, size, size)
    padding = 0 if size == stride else size // 2
    y = nn.conv2d(x, w, weight(filters), stride=stride, padding=padding, groups=groups)
    return then(y) if then else y


def _depthwise(x: Any, size: int, stride: int, then: Activation) -> Any:
    return conv(x, x.shape[1], size, stride, x.shape[1], then)


def _classify(x: Any) -> Any:
    return linear(x.mean((2, 3)), 1000)


def _stem(x: Any) -> Any:
    return nn.max_pool2d(conv(x, 64, 7, 2), 3, 2, 1)


def _excited(x: Any, width: int, then: Activation = nn.relu) -> Any:
    squeezed = conv(x.mean((2, 3), keepdims=True), width, 1, then=then)
    return x * conv(squeezed, x.shape[1], 1, then=nn.sigmoid)


def _doubled(x: Any) -> Any:
    return xp.repeat(xp.repeat(x, 2, axis=2), 2, axis=3)


def alexnet(x: Any) -> Any:
    x = nn.max_pool2d(conv(x, 64, 11, 4), 3, 2)
    x = nn.max_pool2d(conv(x, 192, 5), 3, 2)
    x = nn.max_pool2d(conv(conv(conv(x, 384, 3), 256, 3), 256, 3), 3, 2)
    return _dense_head(x)


def _dense_head(x: Any) -> Any:
    x = nn.relu(linear(x.reshape(len(x), -1), 4096))
    return linear(nn.relu(linear(x, 4096)), 1000)


def vgg_16(x: Any) -> Any:
    for filters, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(count):
            x = conv(x, filters, 3)
        x = nn.max_pool2d(x, 2)
    return _dense_head(x)


def resnet(
    x: Any, depths: Sequence[int], is_basic: bool = False, groups: int = 1, excites: bool = False
) -> Any:
    x = _stem(x)
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if is_basic:
                y = conv(conv(x, width, 3, stride), width, 3, then=None)
            else:
                inner = width * 2 if groups > 1 else width
                y = conv(conv(conv(x, inner, 1), inner, 3, stride, groups), 4 * width, 1, then=None)
            if excites:
                y = _excited(y, y.shape[1] // 16)
            if y.shape != x.shape:
                x = conv(x, y.shape[1], 1, stride, then=None)
            x = nn.relu(x + y)
    return _classify(x)


def densenet_121(x: Any) -> Any:
    def activated(x: Any) -> Any:
        return nn.relu(nn.batch_norm(x, *[weight(x.shape[1])] * 4))

    x = _stem(x)
    for stage, depth in enumerate((6, 12, 24, 16)):
        if stage:
            x = nn.avg_pool2d(conv(activated(x), x.shape[1] // 2, 1, then=None), 2)
        for _ in range(depth):
            x = xp.concatenate([x, conv(conv(activated(x), 128, 1), 32, 3, then=None)], 1)
    return _classify(activated(x))


def googlenet(x: Any) -> Any:
    stages = (
        ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
        (
            *((192, 96, 208, 16, 48, 64), (160, 112, 224, 24, 64, 64)),
            *((128, 128, 256, 24, 64, 64), (112, 144, 288, 32, 64, 64)),
            (256, 160, 320, 32, 128, 128),
        ),
        ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
    )
    x = conv(conv(_stem(x), 64, 1), 192, 3)
    for stage in stages:
        x = nn.max_pool2d(x, 3, 2, 1)
        for direct, narrow, wide, narrow_too, wide_too, pooled in stage:
            branches = [
                conv(x, direct, 1),
                conv(conv(x, narrow, 1), wide, 3),
                conv(conv(x, narrow_too, 1), wide_too, 3),
                conv(nn.max_pool2d(x, 3, 1, 1), pooled, 1),
            ]
            x = xp.concatenate(branches, 1)
    return _classify(x)


def squeezenet(x: Any) -> Any:
    x = conv(x, 64, 3, 2)
    for widths in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = nn.max_pool2d(x, 3, 2)
        for width in widths:
            x = conv(x, width, 1)
            x = xp.concatenate([conv(x, 4 * width, 1), conv(x, 4 * width, 3)], 1)
    return conv(x, 1000, 1).mean((2, 3))


def mobilenet_v1(x: Any) -> Any:
    x = conv(_depthwise(conv(x, 32, 3, 2), 3, 1, nn.relu), 64, 1)
    for filters, count in ((128, 2), (256, 2), (512, 6), (1024, 2)):
        for block in range(count):
            x = conv(_depthwise(x, 3, 1 if block else 2, nn.relu), filters, 1)
    return _classify(x)


def _inverted(
    x: Any, inner: int, filters: int, size: int, stride: int, then: Activation, squeeze: int = 0
) -> Any:
    y = x if inner == x.shape[1] else conv(x, inner, 1, then=then)
    y = _depthwise(y, size, stride, then)
    y = conv(_excited(y, squeeze, then) if squeeze else y, filters, 1, then=None)
    return x + y if x.shape == y.shape else y


def mobilenet_v2(x: Any) -> Any:
    x = _inverted(conv(x, 32, 3, 2, then=nn.relu6), 32, 16, 3, 1, nn.relu6)
    stages = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for filters, count, stride in stages:
        for block in range(count):
            x = _inverted(x, 6 * x.shape[1], filters, 3, 1 if block else stride, nn.relu6)
    return _classify(conv(x, 1280, 1, then=nn.relu6))


def mobilenet_v3_small(x: Any) -> Any:
    x = _inverted(conv(x, 16, 3, 2, then=nn.hard_swish), 16, 16, 3, 2, nn.relu, 8)
    x = _inverted(_inverted(x, 72, 24, 3, 2, nn.relu), 88, 24, 3, 1, nn.relu)
    blocks = (
        *((96, 40, 2), (240, 40, 1), (240, 40, 1), (120, 48, 1)),
        *((144, 48, 1), (288, 96, 2), (576, 96, 1), (576, 96, 1)),
    )
    for inner, filters, stride in blocks:
        x = _inverted(x, inner, filters, 5, stride, nn.hard_swish, inner // 4)
    x = conv(x, 576, 1, then=nn.hard_swish).mean((2, 3))
    return linear(nn.hard_swish(linear(x, 1024)), 1000)


def efficientnet_b0(x: Any) -> Any:
    x = _inverted(conv(x, 32, 3, 2, then=nn.silu), 32, 16, 3, 1, nn.silu, 8)
    stages = (
        *((24, 2, 3, 2), (40, 2, 5, 2), (80, 3, 3, 2)),
        *((112, 3, 5, 1), (192, 4, 5, 2), (320, 1, 3, 1)),
    )
    for filters, count, size, stride in stages:
        for block in range(count):
            channels, step = x.shape[1], 1 if block else stride
            x = _inverted(x, 6 * channels, filters, size, step, nn.silu, channels // 4)
    return _classify(conv(x, 1280, 1, then=nn.silu))


def shufflenet_v2(x: Any) -> Any:
    x = nn.max_pool2d(conv(x, 24, 3, 2), 3, 2, 1)
    for half, count in ((58, 4), (116, 8), (232, 4)):
        for block in range(count):
            kept, y = xp.split(x, 2, 1) if block else (conv(_depthwise(x, 3, 2, None), half, 1), x)
            y = conv(_depthwise(conv(y, half, 1), 3, 1 if block else 2, None), half, 1)
            x = xp.concatenate([kept, y], 1)
            x = x.reshape(len(x), 2, half, -1).transpose(0, 2, 1, 3).reshape(x.shape)
    return _classify(conv(x, 1024, 1))


def convnext_tiny(x: Any) -> Any:
    for stage, depth in enumerate((3, 3, 9, 3)):
        width, size = 96 << stage, 2 if stage else 4
        x = norm(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2) if stage else x
        x = conv(x, width, size, size, then=None)
        for _ in range(depth):
            y = norm(_depthwise(x, 7, 1, None).transpose(0, 2, 3, 1))
            y = linear(nn.gelu(linear(y, 4 * width)), width) * weight(width)
            x = x + y.transpose(0, 3, 1, 2)
    return _classify(x)


def unet(x: Any) -> Any:
    skips = [conv(conv(x, 64, 3), 64, 3)]
    for filters in (128, 256, 512, 1024):
        skips.append(conv(conv(nn.max_pool2d(skips[-1], 2), filters, 3), filters, 3))
    x = skips.pop()
    for skip in reversed(skips):
        filters = skip.shape[1]
        x = nn.conv_transpose2d(x, weight(2 * filters, filters, 2, 2), stride=2)
        grown = [(0, wanted - size) for wanted, size in zip(skip.shape, x.shape, strict=True)]
        x = conv(conv(xp.concatenate([skip, xp.pad(x, grown)], 1), filters, 3), filters, 3)
    return conv(x, 1, 1, then=None)


_leaky = functools.partial(conv, then=nn.leaky_relu)


def _alternating(x: Any, width: int, count: int) -> Any:
    for number in range(count):
        x = _leaky(x, 2 * width, 3) if number % 2 else _leaky(x, width, 1)
    return x


def _detect(x: Any) -> Any:
    return conv(_leaky(x, 2 * x.shape[1], 3), 255, 1, then=None)


def yolo_v3(x: Any) -> Any:
    x, stages = _leaky(x, 32, 3), []
    for count in (1, 2, 8, 8, 4):
        x = _leaky(x, 2 * x.shape[1], 3, 2)
        for _ in range(count):
            x = x + _alternating(x, x.shape[1] // 2, 2)
        stages.append(x)
    levels = [_alternating(x, 512, 5)]
    for stage, width in ((stages[3], 256), (stages[2], 128)):
        x = xp.concatenate([_doubled(_leaky(levels[-1], width, 1)), stage], 1)
        levels.append(_alternating(x, width, 5))
    return [*map(_detect, levels)]


def yolo_v4(x: Any) -> Any:
    mish = functools.partial(conv, then=nn.mish)
    x, stages = mish(x, 32, 3), []
    for count in (1, 2, 8, 8, 4):
        half = x.shape[1]
        width = 2 * half if count == 1 else half
        x = mish(x, 2 * half, 3, 2)
        y = mish(x, width, 1)
        for _ in range(count):
            y = y + mish(mish(y, half, 1), width, 3)
        x = mish(xp.concatenate([mish(y, width, 1), mish(x, width, 1)], 1), 2 * half, 1)
        stages.append(x)
    x = _alternating(x, 512, 3)
    x = xp.concatenate([x, *(nn.max_pool2d(x, size, 1, size // 2) for size in (5, 9, 13))], 1)
    levels = [_alternating(x, 512, 3)]
    for stage, width in ((stages[3], 256), (stages[2], 128)):
        x = xp.concatenate([_doubled(_leaky(levels[-1], width, 1)), _leaky(stage, width, 1)], 1)
        levels.append(_alternating(x, width, 5))
    outputs = [levels.pop()]
    for level in reversed(levels):
        x = xp.concatenate([_leaky(outputs[-1], level.shape[1], 3, 2), level], 1)
        outputs.append(_alternating(x, level.shape[1], 5))
    return [*map(_detect, outputs)]
