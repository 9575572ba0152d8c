"""Checks the entries of a model's policy against its ops, before anything is compiled.

A definition comes in. It goes out with entries that a compiled program no longer has to match,
since the ops that they name may fold, or may run only for other shapes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from npujit.inference.definition import Definition, Source
from npujit.inference.traced import TracedGraphs
from npujit.lowering.graph.nodes import Origin
from npujit.lowering.precision import idle_entries
from npujit.lowering.precision.policy import Policy
from npujit.onnx.graph import OnnxGraph


def checked(definition: Definition) -> Definition:
    idle_entries.check_names(definition.policy.applied_to(Policy()), _ops_of(definition.source))
    return dataclasses.replace(definition, policy=definition.policy.with_names_checked())


def _ops_of(source: Source) -> Iterator[Origin]:
    if isinstance(source, OnnxGraph):
        yield from (Origin(name, op_type) for name, op_type in source.named_nodes())
    elif isinstance(source, TracedGraphs):
        for graph in source.graphs.values():
            yield from (node.origin for node in graph.walk() if node.args)
