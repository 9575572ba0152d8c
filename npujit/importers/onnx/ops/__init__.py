"""The rule for each ONNX op. Importing a family's module enters its rules in the registry."""

# ruff: noqa: F401
from npujit.importers.onnx.ops import (
    activations,
    attention,
    control,
    convolution,
    elementwise,
    indexing,
    normalisation,
    pooling,
    products,
    quantisation,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    sequences,
    shapes,
    signal,
)
from npujit.importers.onnx.ops.functions import CALL, expansion_rule, stabilised
from npujit.importers.onnx.ops.registry import rule_for
from npujit.importers.onnx.ops.vendor import vendor_op_type

__all__ = ["CALL", "expansion_rule", "rule_for", "stabilised", "vendor_op_type"]
