"""Expands each convolution into views, sums and matrix products, with its channels last.

A graph comes in, and one with no convolution op goes out. `choice` picks each one's algorithm.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.ops import narrow
from npujit.lowering.options import Options
from npujit.lowering.passes.convolution import choice, forward
from npujit.lowering.passes.convolution.algorithms import Algorithm
from npujit.lowering.passes.convolution.layout import Layout
from npujit.lowering.passes.convolution.problem import Problem

_ROLES = {**ops.CONVOLUTIONS, narrow.dot_conv: ops.CONVOLUTIONS[ops.conv]}


def expand_convolutions(
    graph: Graph, options: Options, tuned: Mapping[str, str], fastest: Mapping[Hashable, str]
) -> Graph:
    """`tuned` has algorithms, by op name, that take the place of the heuristic's.

    `fastest` has the winners of timings. Where one is missing, this raises `choice.NeedsTiming`.
    """
    layout = Layout()

    def rule(node: Node, build: Builder) -> Node | None:
        if node.op not in _ROLES:
            return layout.sink(node, build)
        roles, groups = _ROLES[node.op], node.attrs["groups"]

        def grouped(role: str, x: Node) -> Node:
            if role == "w":
                return build.reshape(x, (groups, x.shape[0] // groups, *x.shape[1:]))
            x = layout.transposed(build, x, (0, *range(2, len(x.shape)), 1))
            return build.reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))

        problem = Problem(build, node.attrs["geometry"], *map(grouped, roles, node.args))
        if node.op is narrow.dot_conv:
            method = "implicit_gemm"
            algorithm = Algorithm(functools.partial(forward.on_words, node.attrs["dot"]))
        else:
            method = choice.choose(node.op, problem, options, tuned.get(node.origin.name), fastest)
            algorithm = choice.algorithm_of(node.op, method)
        build.origin = node.origin._replace(note=f"algorithm={method}")
        result = algorithm.expand(problem)
        if roles[-1] == "w":
            return build.reshape(result, node.shape)
        batch, channels, *size = node.shape
        result = build.reshape(result, (batch, *size, channels))
        build.origin = node.origin
        axes = (0, len(size) + 1, *range(1, len(size) + 1))
        if algorithm.is_channels_first:
            return build.transpose(result, axes)
        return layout.view(build, result, axes)

    has_any = any(node.op in _ROLES for node in graph.walk())
    return rewrite(graph, rule) if has_any else graph
