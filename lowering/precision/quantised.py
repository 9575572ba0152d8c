"""Says what each chip does with the vendor's quantisation ops, which no precision mode changes.

The body of such an op computes in float32, and marks each place where some chip rounds. An op and a
chip come in, and the kernel that rounds at that chip's marks goes out.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import NamedTuple

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node, Origin
from npujit.lowering.precision.expressions import Value
from npujit.lowering.precision.kernels import Kernel
from npujit.runtime.base.chips import ASCEND_CHIPS, Chip
from npujit.runtime.base.dtypes import FLOAT32, INT32
from npujit.runtime.base.errors import UnsupportedError

# One op of this type quantises its input, multiplies it by a narrow weight, and scales the sums.
LAYER = "QuantisedLayer"
OP_TYPES = (LAYER, "AscendQuant", "AscendAntiQuant", "AscendDequant", "AscendRequant")

_ALL = ("310", "310B", "310P", "910A", "910B", "950")
_BEFORE_950 = _ALL[:-1]
WITH_FLOAT16_SCALES = ("310", "910A")
_KEPT_BITS = -(1 << 13)  # A scale of 19 bits has the sign, the exponent and 10 of the mantissa.


class Scheme(NamedTuple):
    weight_format: str
    description: str
    families: tuple[str, ...]  # These chips have its kernels.
    is_calibrated: bool = False  # Its inputs' scales come from data.
    quantises_inputs: bool = True


SCHEMES = {
    "w8a8": Scheme("int8", "int8 weights, and one int8 step for its whole input", _ALL, True),
    "w8a8_dynamic": Scheme(
        "int8", "int8 weights, and one int8 step for each row of its input", ("910B", "950")
    ),
    "w8a16": Scheme("int8", "int8 weights", _ALL, quantises_inputs=False),
    "w4a16": Scheme("int4", "int4 weights", ("310B", "910B", "950"), quantises_inputs=False),
    "fp8": Scheme("float8_e4m3fn", "E4M3 weights and inputs", ("950",), True),
    "hif8": Scheme("hifloat8", "HiF8 weights and inputs", ("950",), True),
}


class Mark(enum.StrEnum):
    """A named op of one of these types returns its operand, unless a chip rounds there."""

    FLOAT16 = "AsFloat16"
    FLOAT16_BEFORE_950 = "AsFloat16Before950"
    SCALE = "AsScale"


def scheme_of(origin: Origin) -> str | None:
    """Returns the scheme of a quantised layer, and None for any other op."""
    if origin.op_type != LAYER:
        return None
    scheme = dict(origin.attributes).get("scheme")
    return scheme if isinstance(scheme, str) and scheme in SCHEMES else None


def check_scheme(scheme: str, origin: Origin, chip: Chip) -> None:
    if chip.kind != "ascend" or chip.family in SCHEMES[scheme].families:
        return
    has = ", ".join(name for name, each in SCHEMES.items() if chip.family in each.families)
    other = next(x for x in ASCEND_CHIPS.values() if x.family in SCHEMES[scheme].families)
    way_out = f'Quantise with one of those, or for soc_version="{other.name}".'
    raise _refusal(origin, chip, f"kernel for the scheme {scheme}. It supports: {has}. {way_out}")


def check_op(origin: Origin, chip: Chip) -> None:
    """Refuses an op that the chip has no kernel for."""
    if scheme := scheme_of(origin):
        check_scheme(scheme, origin, chip)
    if origin.op_type == "AscendRequant" and chip.family == "910A":
        raise _refusal(origin, chip, "AscendRequant. Use AscendDequant and then AscendQuant.")
    if dict(origin.attributes).get("dst_type") == "INT4" and "int4" not in chip.small_formats:
        raise _refusal(origin, chip, "int4. Quantise to int8.")


def _refusal(origin: Origin, chip: Chip, lack: str) -> UnsupportedError:
    error = UnsupportedError(
        f"{origin.name} ({origin.op_type}) cannot run on {chip.name}, which has no {lack}"
    )
    error.source = origin.source
    return error


def formats(node: Node, chip: Chip) -> tuple[str, str]:
    """Returns the formats of the op's operands and of its result."""
    scheme = scheme_of(node.origin)
    operands = SCHEMES[scheme].weight_format if scheme else node.args[0].dtype.name
    result = node.attrs["body"].outputs[0]
    while result.op is ops.cast and result.dtype == node.dtype:
        result = result.args[0]
    is_rounded = _mark(result) and _rounding(_mark(result), chip.family) == "float16"
    return operands, "float16" if is_rounded and node.dtype.kind == "f" else node.dtype.name


def kernel(origin: Origin, chip: Chip) -> Kernel:
    scheme = scheme_of(origin)
    description = SCHEMES[scheme].description if scheme else "the chip's roundings"
    return Kernel(description, _formula(chip.family))


def assumptions(origin: Origin, chip: Chip) -> tuple[str, ...]:
    scheme = scheme_of(origin)
    if scheme in ("fp8", "hif8"):
        return ("A product of 8-bit floats is scaled in float32, and not rounded further.",)
    if chip.family == "950" and (scheme == "w8a8" or origin.op_type == "AscendDequant"):
        return ("The 950's AscendDequant has a 19-bit scale, and gives the model's own dtype.",)
    return ()


def _mark(node: Node) -> str:
    return node.attrs["op_type"] if node.op is ops.named else ""


def _rounding(mark: str, family: str) -> str | None:
    """Returns the format that a family rounds to at a mark. Any other device rounds at none."""
    if family not in _ALL:
        return None
    if mark == Mark.SCALE:
        return "float16" if family in WITH_FLOAT16_SCALES else "19 bits"
    is_rounded = mark == Mark.FLOAT16 or (mark == Mark.FLOAT16_BEFORE_950 and family in _BEFORE_950)
    return "float16" if is_rounded else None


@functools.cache
def _formula(family: str) -> Callable[[Graph, Callable[[Value], Value]], Graph]:
    def formula(body: Graph, to_float16: Callable[[Value], Value]) -> Graph:
        def rule(node: Node, build: Builder) -> Node | None:
            format = _rounding(_mark(node), family)
            if format is None or [x.type for x in node.args] != [(node.shape, FLOAT32)]:
                return None
            x = Value(build, node.args[0])
            if format == "float16":
                return to_float16(x).node
            return x.bits_as(INT32).apply(ops.bitwise_and, _KEPT_BITS).bits_as(FLOAT32).node

        return rewrite(body, rule, ops.named)

    return formula
