"""The rules, one module for each family of ATen ops. `registry.py` says what a rule is.

Importing a module enters its rules in `RULES`. torch decomposes an op that has none.
"""

# ruff: noqa: F401
from npujit.importers.torch.ops import (
    complex_numbers,
    elementwise,
    indexing,
    layers,
    linalg,
    numbers,
    random,
    reductions,
    shapes,
    windows,
)
from npujit.importers.torch.ops.registry import RULES

__all__ = ["RULES"]
