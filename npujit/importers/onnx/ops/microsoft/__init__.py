"""The rules for ONNX Runtime's own ops, which its optimiser and its quantisers write into files.

Importing this package enters them in the registry, under the domain "com.microsoft".
"""

# ruff: noqa: F401
from npujit.importers.onnx.ops.microsoft import attention, blocks, fused, quantised
