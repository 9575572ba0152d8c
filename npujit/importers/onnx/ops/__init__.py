"""The rules, one module for each family of ONNX ops. `registry.py` says what a rule is.

Importing a module enters its rules in the registry. An op type goes into `rule_for`, and its rule
comes out.

Rules import `npujit.lax` and `npujit.random` where they use them, since those are slow to load and
most models never need them.
"""

# ruff: noqa: F401
from npujit.importers.onnx.ops import (
    activations,
    ascend,
    attention,
    casts,
    control,
    convolution,
    elementwise,
    features,
    gguf,
    indexing,
    microsoft,
    normalisation,
    optimisers,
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
