"""Gives a convolution the zeros that were padded around its input, as TensorFlow's models do.

A graph comes in. In the one that goes out, such an input is rounded, transposed and padded in one
step, which the kernel before it often takes on.
"""

from __future__ import annotations

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.ops.geometry import Geometry
from npujit.runtime.base import sizes


def absorb_padding(graph: Graph) -> Graph:
    def rule(node: Node, build: Builder) -> Node | None:
        padded, filters = node.args
        roundings = []
        while padded.op in ops.ROUNDINGS and padded.dtype.itemsize > 1:  # One float8 has no zero.
            roundings.append(padded)
            padded = padded.args[0]
        if not _adds_zeros_around_images(padded):
            return None
        x = padded.args[0]
        for rounding in reversed(roundings):
            build.origin = rounding.origin
            x = build.like(rounding, [x])
        widths = padded.attrs["widths"][2:]
        geometry = Geometry(
            axis._replace(size=size, before=axis.before + before, after=axis.after + after)
            for axis, size, (before, after) in zip(
                node.attrs["geometry"], x.shape[2:], widths, strict=True
            )
        )
        build.origin = node.origin
        return build.like(node, [x, filters], geometry=geometry)

    return rewrite(graph, rule, ops.conv)


def _adds_zeros_around_images(node: Node) -> bool:
    if node.op is not ops.pad:
        return False
    x, fill = node.args
    if fill.op is not ops.constant or any(fill.attrs["value"].value().tobytes()):
        return False
    return sizes.same(x.shape[:2], node.shape[:2]) and not sizes.same(x.type.size, 0)
