"""The primitives that a saved graph may hold, and how their attributes are written.

These names and meanings are fixed for good. A primitive that changes gets a new row, and the old
row a translation. What only passes create has no row.
"""

from __future__ import annotations

from typing import Any

from npujit.lowering.ir import collectives, ops
from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops.geometry import Axis, Geometry
from npujit.runtime import value_checks
from npujit.runtime.base import sizes
from npujit.saved import domains, values
from npujit.saved.values import COUNT, DTYPE, FLAG, MOST_ELEMENTS, SHAPE, SIGNED, TEXT, Codec

_POSITIVE, _SIZE, _OFFSET = domains.size(1), domains.size(0), domains.size(-MOST_ELEMENTS)
_SIZES = values.sequence(_SIZE)
_POSITIONS = values.record(dict, start=_SIZE, count=_SIZE, step=SIGNED)
TYPE = values.record(values.tensor_type, dtype=DTYPE, shape=_SIZES)


def _encode_range(taken: range) -> Any:
    if sizes.found_in(taken):
        return _POSITIONS.encode(taken)
    start, step = taken[0] if taken else 0, taken.step if len(taken) > 1 else 1
    return {"start": start, "count": len(taken), "step": step}


def _decode_range(value: Any) -> range:
    start, count, step = _POSITIONS.decode(value).values()
    values.require(step, "a step other than 0", value)
    return sizes.counted(start, count, step)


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
            size=_SIZE,
            taps=_POSITIVE,
            stride=_POSITIVE,
            dilation=_POSITIVE,
            before=_OFFSET,
            after=_OFFSET,
        ),
        Geometry,
    ),
    "groups": _POSITIVE,
    "length": _SIZE,
    **dict.fromkeys(["complete", "lower", "transposed", "unit"], FLAG),
    "op_type": TEXT,
    "position": COUNT,
    "ranges": values.sequence(Codec(_encode_range, _decode_range)),
    "reverse": FLAG,
    "shape": _SIZES,
    "size": _SIZE,
    "sizes": _SIZES,
    "widths": values.sequence(_SIZES),
}
SIZE_VALUE = _OFFSET  # It is the "value" of the op "size".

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
    "size": ("value",),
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
    **dict.fromkeys(["fft", "cholesky", "lu", "eigh"], ()),
    "triangular_solve": ("lower", "unit"),
    "lu_solve": ("transposed",),
    **dict.fromkeys(["qr", "svd"], ("complete",)),
    "named": ("body", "op_type"),
    "switch": ("branches",),
    "while_loop": ("condition", "body", "fixed"),
    "scan": ("body", "fixed", "carried", "length", "reverse"),
    "result": ("position",),
}

# What the collectives of an exported `shard_map` leave: a reduction, and the copy of a `ppermute`.
OF_MESHES: dict[str, tuple[Op, dict[str, Codec]]] = {
    "combine_ranks": (collectives.combine_ranks, {"combine": values.one_of(["sum", "max", "min"])}),
    "materialise": (ops.materialise, {}),
}
