"""Finds the nodes of an ONNX file that ATC cannot parse. A `ModelProto` comes in.

It reads no weight and imports no node, so it also serves a model that npujit cannot run. The
opsets of each op are in `parsers.tsv`, with their source.
"""

from __future__ import annotations

import functools
import importlib.resources
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from npujit.analysis.check.problems import Problem
from npujit.lowering.precision import kernel_table, quantised

if TYPE_CHECKING:
    import onnx

OLDEST_OPSET, NEWEST_OPSET = 8, 18
PARSERS_RELEASE = "CANN's open sources of August 2026"
_STANDARD = ("", "ai.onnx")
_VENDOR_PREFIXES = ("Ascend", "NPU")  # AMCT and torch_npu export ops of their own.

_EXPORT_AGAIN = (
    f"Export the model again with opset 17 or {NEWEST_OPSET}, as in "
    "torch.onnx.export(..., opset_version=17), or convert it with onnx.version_converter."
)
_INLINE = "It is a function of the model's: inline it with onnx.inliner.inline_local_functions."
_STANDARD_OPS = (
    "Export the model with standard ops, before any optimiser of another runtime rewrites it, or "
    "write an ATC plugin for the op."
)
_CONVERT_QDQ = (
    "Rewrite the file with amct_onnx.convert_qat_model, which needs float32 inputs, one scale for "
    "each activation, and one for each weight of a MatMul or a Gemm. Or quantise the float model "
    "with AMCT, and try that first with npujit.quantize."
)
_QUANTISE_AGAIN = "Quantise the float model with AMCT, and try that first with npujit.quantize."
_QDQ = "makes this a QDQ file, and ATC takes only AMCT's own AscendQuant and AscendDequant"
_OTHER_RUNTIME = "has no parser in ATC, which takes only the quantised ops that AMCT writes"
# AMCT's manual says so of QDQ files, and a user's log of MatMulInteger. A row has the finding and
# the cure.
_QUANTISED_ELSEWHERE = {
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), (_QDQ, _CONVERT_QDQ)),
    "MatMulInteger": (f"{_OTHER_RUNTIME} (E19010)", _QUANTISE_AGAIN),
}
_AMCT_OPSETS = range(8, 23)
_ONE_DOMAIN = "Delete every entry of model.opset_import but the one whose domain is empty."


def has_parser(op_type: str, domain: str, opset: int) -> bool | None:
    """Returns None where no public parser is known, but a closed one may exist."""
    is_vendors = op_type.startswith(_VENDOR_PREFIXES)
    if domain not in _STANDARD:
        return None if is_vendors else False
    if op_type == "Constant":
        return True
    if op_type in _QUANTISED_ELSEWHERE:
        return False
    if op_type in quantised.OP_TYPES:
        return opset in _AMCT_OPSETS
    if opsets := _opsets().get(op_type):
        return opset in opsets
    is_possible = op_type in _opsets() or is_vendors or _is_ascend_type(op_type)
    return None if is_possible and OLDEST_OPSET <= opset <= NEWEST_OPSET else False


def opset_of(model: onnx.ModelProto, domain: str = "") -> int:
    """Returns 0 for a domain that the model does not import."""
    domains = _STANDARD if domain in _STANDARD else (domain,)
    return next((entry.version for entry in model.opset_import if entry.domain in domains), 0)


def named_nodes(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.NodeProto]]:
    """Yields each node, in subgraphs too, with the name that ATC gives it."""
    numbers, graphs = itertools.count(), [graph]
    for each in graphs:  # The list grows as it is read.
        for node in each.node:
            yield node.name or f"{node.op_type}_{next(numbers)}", node
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def problems(model: onnx.ModelProto) -> list[Problem]:
    from npujit.importers.onnx.sources import source_of

    found = []
    if len(model.opset_import) > 1 and any(not node.domain for node in model.graph.node):
        domains = ", ".join(repr(entry.domain) for entry in model.opset_import)
        finding = f"imports the domains {domains}, and ATC takes only one (E16005)"
        found.append(Problem("opset", "", "", finding, _ONE_DOMAIN))
    functions = {(function.domain, function.name) for function in model.functions}
    for name, node in named_nodes(model.graph):
        opset = opset_of(model, node.domain)
        if has_parser(node.op_type, node.domain, opset) is False:
            finding, cure = _explained(node, opset)
            cure = _INLINE if (node.domain, node.op_type) in functions else cure
            found.append(Problem("opset", name, node.op_type, finding, cure, source_of(node)))
    return found


def doubts(model: onnx.ModelProto) -> list[str]:
    """Returns sentences on the ops that ATC may or may not parse."""
    op_types = {
        node.op_type: None
        for _, node in named_nodes(model.graph)
        if has_parser(node.op_type, node.domain, opset_of(model, node.domain)) is None
    }
    sentences = []
    if names := ", ".join(op_types):
        sentences.append(f"ATC parses {names}. No public parser was found, so try `atc --mode=3`.")
    if any(node.op_type == quantised.LAYER for _, node in named_nodes(model.graph)):
        sentences.append("The vendor's tools quantise the same layers as npujit.quantize has.")
    return sentences


def _explained(node: onnx.NodeProto, opset: int) -> tuple[str, str]:
    """Returns the finding and the cure for a node that has no parser."""
    import onnx

    if node.domain not in _STANDARD:
        return f"has no parser in ATC, being of the domain {node.domain!r} (E19010)", _STANDARD_OPS
    if node.op_type in _QUANTISED_ELSEWHERE:
        return _QUANTISED_ELSEWHERE[node.op_type]
    if node.op_type in quantised.OP_TYPES:
        return f"has no parser in ATC at opset {opset} (E19010)", _EXPORT_AGAIN
    if not onnx.defs.has(node.op_type):
        return "has no parser in ATC, and is no standard op (E19010)", _STANDARD_OPS
    if node.op_type not in _opsets():
        finding = f"has no parser in ATC, being newer than opset {NEWEST_OPSET} (E19010)"
        return finding, "Export the model again with opset 17, which spells it with older ops."
    finding = f"has no parser in ATC at opset {opset}"
    if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        newest = max(_opsets()[node.op_type], default=NEWEST_OPSET)
        if newest == NEWEST_OPSET:
            supported = f"ATC takes opsets {OLDEST_OPSET} to {NEWEST_OPSET}"
            return f"{finding}: {supported} (E19010)", _EXPORT_AGAIN
    newest = max(_opsets()[node.op_type])
    return f"{finding} (E19010)", f"Export the model again with opset {newest}, which has one."


def _is_ascend_type(op_type: str) -> bool:
    """ATC also parses some of its own op types, where ONNX has no op of that name."""
    import onnx

    return op_type in kernel_table.op_types() and not onnx.defs.has(op_type)


@functools.cache
def _opsets() -> dict[str, frozenset[int]]:
    """Returns the opsets of each op. The set is empty where they are unknown."""
    text = importlib.resources.files(__package__).joinpath("parsers.tsv").read_text("utf-8")
    _, *rows = (line.split("\t") for line in text.splitlines() if not line.startswith("#"))
    return {op_type: _numbers(cell) for op_type, cell in rows}


def _numbers(cell: str) -> frozenset[int]:
    """Reads a cell such as "1,8-18"."""
    spans = [part.split("-") for part in cell.split(",") if part != "?"]
    return frozenset(n for span in spans for n in range(int(span[0]), int(span[-1]) + 1))
