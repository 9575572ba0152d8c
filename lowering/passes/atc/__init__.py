"""Rewrites a graph as ATC does before it picks dtypes. A graph comes in, and one goes out.

ATC marks the ops that keep_dtype lists, folds constants, fuses, picks dtypes and clips constants.
The marks come first, so they go by the ops of the file. Here each fused op remembers its members
instead, so that one graph serves every keep_dtype list that a search tries. The precision pass
picks dtypes, and clips each constant where it narrows it.

Both passes return the graph itself where no op is ATC's.
"""

from __future__ import annotations

import functools

from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node, Origin
from npujit.lowering.options import Options
from npujit.lowering.precision import blocks, names, toolchains
from npujit.runtime.base.chips import Chip


class _Settings:
    """Answers for each op, under the precision blocks that it was traced in."""

    def __init__(self, options: Options) -> None:
        outer = options.policy, options.chip, options.ascend_policy
        self._within = functools.cache(lambda opened: blocks.settings_within(opened, *outer))

    def toolchain(self, origin: Origin) -> toolchains.Toolchain:
        return toolchains.of_op(*self._within(origin.precision_blocks), origin)

    def runs(self, pass_name: str, origin: Origin) -> bool:
        policy, chip = self._within(origin.precision_blocks)
        return toolchains.runs(pass_name, policy, chip, origin)

    def chip(self, origin: Origin) -> Chip:
        return self._within(origin.precision_blocks)[1]

    def toolchains_of(self, graph: Graph) -> list[toolchains.Toolchain]:
        """Returns the toolchains that build any of the graph's ops."""
        found = {}
        pending = [graph]
        while pending:
            for node in pending.pop().nodes:
                found[node.origin.precision_blocks, node.origin.framework] = node.origin
                if node.op.name != "named":
                    pending += node.bodies()
        return list(dict.fromkeys(map(self.toolchain, found.values())))


def name_ops(graph: Graph, options: Options) -> Graph:
    """Gives the ONNX ops that ATC builds the names that its keep_dtype list matches."""
    settings = _Settings(options)
    if not any(toolchain.has_own_names for toolchain in settings.toolchains_of(graph)):
        return graph

    def rule(node: Node, build: Builder) -> Node | None:
        if node.origin.onnx is None or not settings.toolchain(node.origin).has_own_names:
            return None
        origin = names.as_atc_parses(node.origin)
        return build.append(Node(node.op, node.args, node.attrs, node.types, origin))

    return rewrite(graph, rule)


def fuse_ops(graph: Graph, options: Options) -> Graph:
    """Runs each toolchain's fusion passes, in their order."""
    settings = _Settings(options)
    pass_names = [name for each in settings.toolchains_of(graph) for name in each.fusion_passes]
    if not pass_names:
        return graph
    from npujit.lowering.passes.atc import fusions, patterns  # Most graphs need neither.

    for name in pass_names:
        runs = functools.partial(settings.runs, name)
        graph = patterns.apply(graph, name, fusions.FUSIONS.get(name, ()), runs, settings.chip)
    return graph
