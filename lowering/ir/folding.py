"""The one rule for what may be computed at compile time, for the importer and the passes alike.

Primitives come in, and a yes or a no goes out. What folds runs at full precision and outside any
policy, so a change to this rule or to the callers' size limits changes results.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind, Node


def may_fold(primitives: Iterable[Node], most_elements: float = math.inf) -> bool:
    """Says whether these nodes may run on NumPy, with no value larger than `most_elements`."""
    return all(
        not _must_be_compiled(node) and all(type.size <= most_elements for type in node.types)
        for node in primitives
    )


def _must_be_compiled(node: Node) -> bool:
    """Products follow the precision policy, and loops may not end."""
    only_wraps = node.op in (ops.named, ops.result)
    return node.op.kind in (Kind.CONTRACTION, Kind.CONTROL) and not only_wraps
