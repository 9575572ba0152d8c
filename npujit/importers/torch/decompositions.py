"""Says which ATen ops torch is to rewrite into others: all that it can, less those with a rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch._decomp
from torch._ops import OpOverload

from npujit.importers.torch.ops import RULES

_Table = dict[Any, Callable[..., Any]]
_ASSERT = torch.ops.aten._assert_async


def target_of(op: Any) -> str:
    """Returns the name that a rule would have: "add.Tensor", "prims.iota" or "python.floordiv"."""
    if isinstance(op, OpOverload):
        return str(op).removeprefix("aten.").removesuffix(".default")
    if isinstance(op, torch._ops.HigherOrderOperator):
        return str(op.__name__)
    return f"python.{getattr(op, '__name__', op)}"


def _without_rules(usual: Mapping[Any, Callable[..., Any]]) -> _Table:
    """Beyond the usual ones, torch has decompositions for many ops that are not in Core ATen."""
    others = {
        op: function
        for op, function in torch._decomp.decomposition_table.items()
        if isinstance(op, OpOverload) and op.namespace == "aten" and not op._schema.is_mutable
    }
    # torch would drop an assertion that has no message, as if it were dead code.
    others[_ASSERT.default] = lambda holds: _ASSERT.msg(holds, "An assertion failed.")
    return {op: each for op, each in {**others, **usual}.items() if target_of(op) not in RULES}


@functools.cache
def for_export() -> _Table:
    return _without_rules(torch.export.default_decompositions().materialize())


@functools.cache
def for_autograd() -> _Table:
    """Autograd itself decomposes the composite ops, such as `linear`."""
    return _without_rules(torch._decomp._core_aten_decompositions_post_autograd())
