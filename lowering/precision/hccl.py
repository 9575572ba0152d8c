"""Holds what each chip's HCCL takes. A collective and its dtype come in, or an error goes out."""

from __future__ import annotations

from npujit.lowering.ir.graph import Node
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.dtypes import DType
from npujit.runtime.base.errors import UnsupportedError

ORDER = "HCCL adds in its strict order, and rounds to the tensor's dtype after every addition."

_A2 = ("int8", "int16", "int32", "int64", "float16", "bfloat16", "float32")
# These are the dtypes that reduce, by family. The 310 and the 310B have no HCCL.
_REDUCED = {
    "310P": ("int8", "int16", "int32", "float16", "float32"),
    "910A": ("int8", "int32", "int64", "float16", "float32"),
    "910B": _A2,
    "950": (*_A2, "uint64", "float64"),
}
_ONLY_SUMMED = {"310P": ("int16",)}
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_MOVED = ("bool", *_INTEGERS, "float16", "float32", "float64")


def check(node: Node, dtype: DType, chip: Chip) -> None:
    """Refuses a collective that the chip lacks for the dtype that it would run in."""
    origin, combine = node.origin, node.attrs.get("combine")
    reduced = _REDUCED.get(chip.family, ())
    taken = reduced if combine else tuple(dict.fromkeys(_MOVED + reduced))
    if combine not in (None, "sum"):
        taken = tuple(name for name in taken if name not in _ONLY_SUMMED.get(chip.family, ()))
    if not reduced:
        lack = "HCCL. Choose another chip with soc_version."
    elif dtype.name not in taken:
        lack = (
            f"{combine or 'transfer'} of {dtype.name} in its HCCL. It supports: "
            f"{', '.join(taken)}. Convert the operand with astype."
        )
    else:
        return
    error = UnsupportedError(
        f"{origin.name} ({origin.op_type}) cannot run on {chip.name}, which has no {lack}"
    )
    error.source = origin.source
    raise error
