"""Checks what control flow takes: scalars that steer it, and values whose types have to agree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from npujit import tree
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import INT64
from npujit.runtime.base.errors import ArgumentTypeError, DTypeError
from npujit.tracing import promotion
from npujit.tracing.bind import tensor
from npujit.tracing.tensor import Signature, Tensor
from npujit.transforms.functions import describe, signature_of
from npujit.transforms.primitives import cast, where

_KIND_RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def one_scalar(value: Any, what: str, way_out: str = "") -> Tensor:
    leaves, structure = tree.flatten(value)
    signatures = [signature_of(leaf, what) for leaf in leaves]
    if structure != tree.LEAF or signatures[0].type.shape:
        found = describe(structure, signatures)
        raise ArgumentTypeError(f"{what} must be a scalar, and is {found}. {way_out}".strip())
    return tensor(promotion.operand(value))


def one_integer(value: Any, what: str) -> Tensor:
    x = one_scalar(value, what)
    if dtypes.is_inexact(x.dtype):
        raise DTypeError(f"{what} must be an integer, and is {x.type}. Convert it with astype.")
    return x


def one_index(value: Any, what: str) -> Tensor:
    """Returns, as int64, an integer that is to be clamped. A huge unsigned one stays huge."""
    x = one_integer(value, what)
    index = cast(x, INT64)
    return where(index < 0, 2**63 - 1, index) if x.dtype == "uint64" else index


def _join(a: Signature, b: Signature) -> Signature | None:
    """Returns a type that holds both. Only a Python number gives way, and not to a lower kind."""
    if a.type.shape != b.type.shape:
        return None
    low, high = sorted(
        (a, b), key=lambda s: (_KIND_RANK[dtypes.info(s.type.dtype).kind], not s.is_weak)
    )
    return high if low.is_weak or low.type == high.type else None


def joined(ours: Sequence[Signature], theirs: Sequence[Signature]) -> list[Signature] | None:
    both = [signature for signature in map(_join, ours, theirs) if signature is not None]
    return both if len(both) == len(ours) == len(theirs) else None


def converted(values: Sequence[Tensor], signatures: Sequence[Signature]) -> list[Tensor]:
    """Casts the leading values, and keeps the rest."""
    leading = [cast(x, s.type.dtype) for x, s in zip(values, signatures, strict=False)]
    return [*leading, *values[len(signatures) :]]
