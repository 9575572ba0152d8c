"""Finds the unit and the format of each op on a chip, and those with no kernel on the AI Core.

A graph comes in as the precision pass would get it. That pass places the floats, as it does for a
run. The vendor's table of kernels then speaks for all other dtypes.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from npujit.analysis.check.problems import Problem, cure_for
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.options import Options
from npujit.lowering.precision import assign, blocks, kernel_table
from npujit.lowering.precision.decide import TRANSPARENT, Decision, is_routine, small_formats
from npujit.lowering.precision.formats import FORMATS, is_under_policy
from npujit.lowering.precision.kernel_table import Kernels
from npujit.lowering.precision.op_types import AI_CPU, CUBE, UNITS, VECTOR
from npujit.lowering.precision.quantised import SCHEMES, scheme_of
from npujit.runtime.base import dtypes
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.dtypes import FLOAT64, DType
from npujit.runtime.base.errors import UnsupportedError

# Our ops have the kernels of these types of the table.
_TABLE_TYPES = {"TopKV2": "TopK", "Rint": "Round", "Scatter": "ScatterNdUpdate"}
# These have hardware of their own, only move memory, or are checks that a chip does not make.
_NEVER_A_PROBLEM = frozenset({"Aipp", "Assert", "BroadcastTo", "TensorMove"})
_QUANTISED_TYPES = frozenset({"MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv"})
_UNKNOWN = Kernels(None, None)
_BYTES = ("int8", "uint8")


class Placed(NamedTuple):
    unit: str
    operand_format: str
    result_format: str
    problem: Problem | None = None


def place(graph: Graph, options: Options) -> dict[Node, Placed]:
    """Returns the ops that need a kernel, in order, with those in loops and branches."""
    decisions = assign.decisions_or_refusals(graph, options.policy, options.chip)
    placed = {}
    for node in _running_ops(graph):
        _, chip = blocks.settings_within(
            node.origin.precision_blocks, options.policy, options.chip, None
        )
        decision = decisions[node]
        if isinstance(decision, UnsupportedError):
            placed[node] = _refused(node, decision)
        elif node.op.kind is Kind.COLLECTIVE:
            placed[node] = Placed(VECTOR, *decision.precision[:2])
        elif chip.kind == "ascend":
            placed[node] = _placed(node, decision, chip)
    return placed


def constants_of(graph: Graph) -> set[Node]:
    """Returns the values that depend on no input, which a toolchain computes beforehand."""
    found: set[Node] = set()
    for node in graph.nodes[len(graph.inputs) :]:
        if found.issuperset(node.args):
            found.add(node)
    return found


def is_control_flow(node: Node) -> bool:
    return node.op.kind is Kind.CONTROL and node.op not in (ops.named, ops.result)


def before_widening(x: Node) -> Node:
    """Returns the bytes that `x` is a cast of, or else `x`. The Cube unit reads those directly."""
    source = x
    while source.op is ops.cast or source.op.kind is Kind.VIEW:
        source = source.args[0]
    return source if source.dtype.name in _BYTES else x


def _running_ops(graph: Graph) -> Iterator[Node]:
    constants = constants_of(graph)
    for node in graph.nodes[len(graph.inputs) :]:
        if is_control_flow(node):
            for body in node.bodies():
                yield from _running_ops(body)
        elif node.args and node not in constants and not _needs_no_kernel(node):
            yield node


def _needs_no_kernel(node: Node) -> bool:
    """Arithmetic on Python floats is the host's work."""
    is_on_host = node.origin.onnx is None and all(x.type == ((), FLOAT64) for x in node.args)
    return is_on_host or node.op in (*TRANSPARENT, ops.result, ops.bitcast)


def _refused(node: Node, error: UnsupportedError) -> Placed:
    """The error says "NAME (TYPE) cannot run on CHIP, which has no X. It supports... The cure."."""
    origin = node.origin
    sentences = " ".join(error.args).removeprefix(f"{origin.name} ({origin.op_type}) ")
    finding, _, cure = sentences.partition(". ")
    unit = CUBE if _contractions(node) else VECTOR
    dtype = node.args[0].dtype.name
    return Placed(unit, dtype, node.dtype.name, Problem.at(origin, "unsupported", finding, cure))


def _placed(node: Node, decision: Decision, chip: Chip) -> Placed:
    precision = decision.precision
    dtype = _kernel_dtype(node, decision)
    unit = precision.core
    operand_format = precision.operand_format
    if scheme := scheme_of(node.origin):
        format = "int8" if SCHEMES[scheme].quantises_inputs else "float16"
        return Placed(CUBE, format, precision.result_format)
    if _is_quantised_product(node):
        return Placed(CUBE, "int8", node.dtype.name)
    if not is_under_policy(dtype):
        operand_format = dtype.name
    placed = Placed(unit, operand_format, precision.result_format)
    if node.origin.op_type in _NEVER_A_PROBLEM:
        return placed._replace(unit=VECTOR)

    if small_formats(node):  # The table lists none of them, and the chip has not refused this one.
        return placed

    kernels = _kernels(node, chip)
    if is_routine(node):  # The table lists few of them, and none on the AI Core.
        kernels = Kernels((), None)
    if is_under_policy(dtype) and (unit == AI_CPU or (kernels.ai_core == () and kernels.ai_cpu)):
        kernels = kernels._replace(ai_cpu=None)  # A toolchain casts to a float that it takes.
    elif _is_on_ai_core(node, dtype, kernels.ai_core):
        return placed._replace(unit=VECTOR if unit == AI_CPU else unit)

    has_none = kernels.ai_core == () or UNITS.get(node.origin.op_type) == AI_CPU
    lack = "has no kernel" if has_none else f"has no {dtype.name} kernel"
    cure = cure_for(node.origin, dtype.name, () if has_none else kernels.ai_core)
    if kernels.ai_cpu is None or dtype.name in kernels.ai_cpu:
        finding = f"runs on the slow AI CPU: the AI Core of {chip.name} {lack} for it"
        return placed._replace(
            unit=AI_CPU, problem=Problem.at(node.origin, "ai_cpu", finding, cure)
        )
    if is_under_policy(dtype):
        return placed  # A toolchain casts it to a float that there is a kernel for.
    finding = f"has no {dtype.name} kernel on {chip.name}, on the AI Core or the AI CPU (EZ3002)"
    problem = Problem.at(node.origin, "unsupported", finding, cure)
    return placed._replace(unit=AI_CPU, problem=problem)


def _kernel_dtype(node: Node, decision: Decision) -> DType:
    """The table goes by an op's first input. A complex or float64 value anywhere counts too."""
    values = [*(arg.type for arg in node.args if arg.shape or node.origin.onnx), *node.types]
    if complexes := [value.dtype for value in values if dtypes.is_complex(value.dtype)]:
        return max(complexes, key=lambda dtype: dtype.itemsize)
    if any(value.dtype == FLOAT64 for value in values):
        return FLOAT64
    first = node.args[0].dtype
    format = FORMATS.get(decision.precision.operand_format)
    return format.dtype if format and is_under_policy(first) else first


def _kernels(node: Node, chip: Chip) -> Kernels:
    """An op that a pass made of one node of the file may fall back to that node's kernels."""
    origin = node.origin
    own = kernel_table.kernels(_TABLE_TYPES.get(origin.op_type, origin.op_type), chip)
    if origin.onnx is None or len(origin.members) > 1:
        return own or _UNKNOWN
    written = kernel_table.kernels(origin.onnx.op_type, chip, is_onnx=True)
    if written and own and written.ai_core and own.ai_core and origin.fused_by:
        return written._replace(ai_core=written.ai_core + own.ai_core)
    return written or own or _UNKNOWN


def _is_on_ai_core(node: Node, dtype: DType, listed: tuple[str, ...] | None) -> bool:
    if listed is None:
        if dtype == FLOAT64 or dtypes.is_complex(dtype):
            return not any(piece.computes for piece in node.primitives())
        return dtypes.is_float(dtype) or not _contractions(node)
    if dtype.name == "bool" and listed:
        # Logic has kernels of its own, and anything else may read the bytes.
        is_logic = node.dtype.name == "bool"
        return is_logic or bool({"bool", *_BYTES}.intersection(listed))
    return dtype.name in listed or (is_under_policy(dtype) and "float32" in listed)


def _contractions(node: Node) -> list[Node]:
    return [piece for piece in node.primitives() if piece.op.kind is Kind.CONTRACTION]


def _is_quantised_product(node: Node) -> bool:
    if node.origin.op_type in _QUANTISED_TYPES:
        return True
    if not _contractions(node) or dtypes.is_float(node.args[0].dtype):
        return False
    return all(before_widening(x).dtype.name in _BYTES for x in node.args[:2])
