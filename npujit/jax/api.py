"""The names at the top of `jax` that npujit lacks, or gives another meaning."""

from __future__ import annotations

from npujit.tracing.tensor import Tensor as Array

__all__ = ["Array"]
