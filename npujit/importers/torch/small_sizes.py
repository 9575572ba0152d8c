"""Checks the shapes that torch only finds by taking each size that varies for 2 or more.

A node and its call go in, and the calls that refuse a smaller size come out. Later ops, and the
module's Python, have relied on the shape that torch gave the node.
"""

from __future__ import annotations

from typing import Any

import sympy
import torch
from torch import fx

from npujit.importers.torch.expressions import expression_of
from npujit.importers.torch.program import Call, Ref

_SQUEEZED = (
    "An axis whose length varies has the length 1 here, so squeeze would remove it, and the module "
    "was exported with it. Name only the axes to remove, as in squeeze(-1), or export the module "
    "again with that axis static."
)
_CUT_SHORT = (
    "The module was exported for sizes where this slice fits in its axis, and these inputs are "
    "too short. Export it again with examples like them, and leave that axis static."
)


def checks(node: fx.Node, call: Call, checks_squeezes: bool) -> list[Call]:
    if call.target in ("squeeze.dim", "squeeze.dims") and checks_squeezes:
        x, dims = call.args
        varying = [dim for dim in (dims if type(dims) is tuple else [dims]) if _varies(node, dim)]
        return [each for dim in varying for each in _required(x, dim, "ne", 1, _SQUEEZED)]
    if call.target == "slice.Tensor" and _varies(node, dim := call.args[1]):
        length = _length(node, dim)
        if length.is_number:
            return _required(Ref(node.name), dim, "eq", int(length), _CUT_SHORT)
        if (dropped := _length(node.args[0], dim) - length).is_number and dropped:
            return _required(call.args[0], dim, "ge", int(dropped), _CUT_SHORT)
    return []


def without_derived_bounds(assertions: list[fx.Node]) -> list[fx.Node]:
    """From `count >= batch`, torch derives `count >= 2`, which would refuse a batch of 1."""
    values = (getattr(node.args[0], "meta", {}).get("val") for node in assertions)
    conditions = [expression_of(x if isinstance(x, torch.SymBool) else True) for x in values]
    related = {x for each in conditions if len(each.free_symbols) > 1 for x in each.free_symbols}
    return [
        node
        for node, each in zip(assertions, conditions, strict=True)
        if not (isinstance(each, sympy.Ge) and each.lhs in related and each.rhs.is_number)
    ]


def only_excludes_one(guard: Any) -> bool:
    """Says whether a guard is like `n - 1 != 1` or `b * n >= 2`.

    torch asks those to work out strides, and of a plain size it takes them for granted.
    """
    is_two_or_more = isinstance(guard, sympy.Ge) and guard.rhs == 2
    return is_two_or_more or (isinstance(guard, sympy.Ne) and guard.rhs == 1)


def _varies(node: fx.Node, dim: int) -> bool:
    """Says whether this axis of the node's operand has a symbolic length."""
    return not _length(node.args[0], dim).is_number


def _length(node: Any, dim: int) -> Any:
    """PyTorch lets a scalar have one axis."""
    return expression_of((node.meta["val"].shape or [1])[dim])


def _required(x: Ref, dim: int, comparison: str, length: int, message: str) -> list[Call]:
    size, holds = f"{x.name}.shape[{dim}]", f"{x.name}.shape[{dim}] {comparison} {length}"
    return [
        Call("sym_size.int", (x, dim), (size,), (None,)),
        Call(f"python.{comparison}", (Ref(size), length), (holds,), (None,)),
        Call("_assert_scalar", (Ref(holds), message), ()),
    ]
