"""The table of semantics: whose rules arrays follow, NumPy's or JAX's.

A row is chosen by `npujit.semantics` for a block, or by the settings for the process. Tracing reads
it and writes its rules out as ops, so a graph means the same wherever it is run or saved.
"""

from __future__ import annotations

import contextlib
import dataclasses
from contextvars import ContextVar
from typing import Any

import numpy as np

from npujit import settings, tree
from npujit.runtime.base.dtypes import DType
from npujit.tracing import trace_context
from npujit.tracing.arguments import choice


@dataclasses.dataclass(frozen=True)
class Semantics:
    # Python's numbers get this width. Users see no wider array.
    bits: int
    # JAX promotes along a lattice, lets any array be weak, saturates casts to integers, and clamps
    # or drops indices that are out of range. Its arrays cannot be assigned to.
    is_jax: bool
    # The `precision=` of the products that name none, as `jax.default_matmul_precision` sets it.
    precision: str | None = None
    # JAX's options of these names, which `numpy/strictness.py` holds users' calls to.
    rank_promotion: str = "allow"
    dtype_promotion: str = "standard"

    def narrowed(self, dtype: DType) -> DType:
        """Returns the dtype that users get in place of `dtype`."""
        return dtype if self.bits == 64 else _HALVED.get(dtype, dtype)

    def default(self, python_type: type) -> DType:
        """Returns the dtype of a Python `bool`, `int`, `float` or `complex`."""
        return self.narrowed(np.dtype(python_type))


_HALVED = {
    np.dtype(np.int64): np.dtype(np.int32),
    np.dtype(np.uint64): np.dtype(np.uint32),
    np.dtype(np.float64): np.dtype(np.float32),
    np.dtype(np.complex128): np.dtype(np.complex64),
}

NUMPY = Semantics(bits=64, is_jax=False)
JAX = Semantics(bits=32, is_jax=True)
JAX_X64 = Semantics(bits=64, is_jax=True)
BY_NAME = {"numpy": NUMPY, "jax": JAX, "jax_x64": JAX_X64}

block: ContextVar[Semantics | None] = ContextVar("npujit_semantics", default=None)


def in_force() -> Semantics:
    return block.get() or settings.current.semantics or NUMPY


def change_for_process(**fields: Any) -> None:
    """Changes fields of the row that is in force outside of any block."""

    def changed(current: settings.Settings) -> settings.Settings:
        row = dataclasses.replace(current.semantics or NUMPY, **fields)
        return dataclasses.replace(current, semantics=row)

    settings.update(changed)


tree.sorts_dicts = lambda: in_force().is_jax


def semantics(name: str) -> contextlib._GeneratorContextManager[None]:
    """In the block, arrays follow the rules of "numpy", "jax", or "jax_x64" (JAX with 64 bits)."""
    choice("semantics", "name", name, BY_NAME)
    return trace_context.replaced(block, BY_NAME[name])
