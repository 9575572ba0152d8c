"""The primitives that a saved graph may hold, and how their attributes are written.

These names and meanings are fixed for good. A primitive that changes gets a new row, and the old
row a translation. What only passes create has no row.
"""

from __future__ import annotations

from typing import Any

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops.geometry import Axis, Geometry
from npujit.runtime import value_checks
from npujit.saved import values
from npujit.saved.values import COUNT, DTYPE, FLAG, SHAPE, SIGNED, TEXT, Codec

_POSITIVE = values.integer(1)
_POSITIONS = values.record(dict, start=COUNT, count=COUNT, step=SIGNED)


def _encode_range(taken: range) -> dict[str, int]:
    start, step = taken[0] if taken else 0, taken.step if len(taken) > 1 else 1
    return {"start": start, "count": len(taken), "step": step}


def _decode_range(value: Any) -> range:
    start, count, step = _POSITIONS.decode(value).values()
    values.require(step, "a step other than 0", value)
    return range(start, start + count * step, step)


# By name, whichever primitive has it. Weights and nested graphs are the graph format's.
ATTRIBUTES = {
    "axes": SHAPE,
    "axis": COUNT,
    "carried": COUNT,
    "combine": values.one_of(["set", "add", "multiply", "maximum", "minimum"]),
    "dtype": DTYPE,
    "failure": values.one_of(value_checks.NAMES),
    "fixed": COUNT,
    "geometry": values.sequence(
        values.record(
            Axis,
            size=COUNT,
            taps=_POSITIVE,
            stride=_POSITIVE,
            dilation=_POSITIVE,
            before=SIGNED,
            after=SIGNED,
        ),
        Geometry,
    ),
    "groups": _POSITIVE,
    "length": COUNT,
    "op_type": TEXT,
    "position": COUNT,
    "ranges": values.sequence(Codec(_encode_range, _decode_range)),
    "reverse": FLAG,
    "shape": SHAPE,
    "size": COUNT,
    "sizes": SHAPE,
    "widths": values.sequence(SHAPE),
}

_ELEMENTWISE = [
    op.name
    for op in vars(ops).values()
    if isinstance(op, Op) and op.kind is Kind.ELEMENTWISE
    if op not in (ops.materialise, ops.round_mantissa, ops.saturate)
]

PRIMITIVES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_ELEMENTWISE, ()),
    **dict.fromkeys(["parameter", "matmul", "gather", "dynamic_update_slice", "argsort"], ()),
    "constant": ("value",),
    "iota": ("length",),
    "cast": ("dtype",),
    "bitcast": ("dtype",),
    "check": ("failure",),
    "reshape": ("shape",),
    "transpose": ("axes",),
    "broadcast": ("shape",),
    "strided_slice": ("ranges",),
    "windows": ("axis", "size"),
    **dict.fromkeys(["reduce_sum", "reduce_prod", "reduce_max", "reduce_min"], ("axes",)),
    "pool_max": ("axes",),
    "concatenate": ("axis",),
    "pad": ("widths",),
    "scatter": ("combine",),
    "dynamic_slice": ("sizes",),
    "cumulative": ("axis", "combine"),
    **dict.fromkeys(["conv", "conv_dgrad", "conv_wgrad"], ("geometry", "groups")),
    "named": ("body", "op_type"),
    "switch": ("branches",),
    "while_loop": ("condition", "body", "fixed"),
    "scan": ("body", "fixed", "carried", "length", "reverse"),
    "result": ("position",),
}
