"""Reads the attributes that convolution and pooling share, and gives `npujit.nn`'s arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from npujit.lowering.ir.ops.geometry import Padding
from npujit.nn import sliding
from npujit.runtime.base.dtypes import Shape
from npujit.tracing.arguments import choice


def halves(total: int, auto_pad: str) -> tuple[int, int]:
    """Splits padding between the two ends. Only SAME_UPPER puts an odd element at the end."""
    small, large = total // 2, total - total // 2
    return (small, large) if auto_pad == "SAME_UPPER" else (large, small)


def is_same(auto_pad: str) -> bool:
    choice(
        "A window",
        "auto_pad",
        auto_pad or "NOTSET",
        ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"],
    )
    return auto_pad.startswith("SAME")


def pairs(pads: Sequence[int] | None, rank: int) -> Padding:
    """Returns (before, after) for each axis. ONNX lists all the beginnings, then all the ends."""
    return tuple(zip(pads[:rank], pads[rank:], strict=True)) if pads else ((0, 0),) * rank


def placement(
    size: Shape,
    taps: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
) -> dict[str, Any]:
    """Returns the `stride`, `padding` and `dilation` that the functions of `npujit.nn` take."""
    stride, dilation = strides or 1, dilations or 1
    padding = pairs(pads if auto_pad != "VALID" else None, len(size))
    if is_same(auto_pad):
        same = sliding.geometry("A window", size, tuple(taps), stride, "same", dilation)
        padding = tuple(halves(sum(pair), auto_pad) for pair in same.padding)
    return {"stride": stride, "padding": padding, "dilation": dilation}
