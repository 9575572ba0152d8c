"""Finds the unit of the chip that runs an op, and a kernel there for the dtypes that it asks for.

An op and its wishes come in, and a `Placement` goes out, or None where the chip has no kernel.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind, Node
from npujit.lowering.precision import kernel_table
from npujit.lowering.precision.kernel_table import Support
from npujit.lowering.precision.modes import Signature
from npujit.lowering.precision.op_types import AI_CPU, CUBE, PLAIN_PRODUCTS, UNITS, VECTOR
from npujit.lowering.precision.toolchains import Toolchain
from npujit.runtime.base.chips import Chip

_FLOAT16, _FLOAT32 = Signature("float16", "float16"), Signature("float32", "float32")
_WITH_VECTOR_PRODUCTS = ("310P", "910A")


class Placement(NamedTuple):
    signature: Signature
    core: str
    remark: str = ""  # It says why the op did not get its first wish.


class Hold(enum.Enum):
    """How firmly the policy asks for an op's dtypes."""

    PREFERRED = enum.auto()  # The mode picked them, and lets a kernel without them take float16.
    AT_LEAST = enum.auto()  # The mode picked them, and never narrows to float16.
    KEPT = enum.auto()  # keep_dtype or the black list names the op. It may widen, or change units.
    EXACTLY = enum.auto()  # customize_dtypes names the op. It may only change units.


class Units:
    """What one chip has for one op."""

    def __init__(self, node: Node, chip: Chip, toolchain: Toolchain) -> None:
        self._node, self._chip, self._toolchain = node, chip, toolchain
        self.contractions = [x for x in node.primitives() if x.op.kind is Kind.CONTRACTION]
        self._support = Support()
        self.core = CUBE if self.contractions else VECTOR
        if toolchain.has_own_kernels:
            self._support = kernel_table.support(_table_type(node), chip)
            self.core = self._declared_core()
        self._of_unit = chip.cube_dtypes if self.core == CUBE else chip.vector_dtypes

    def _declared_core(self) -> str:
        origin = self._node.origin
        if self._support.dtypes == ():
            return AI_CPU
        if self._node.op is not ops.named:
            return self.core
        # A gradient runs where its forward op does. An Einsum need not hold a product.
        declared = UNITS.get(origin.op_type) or UNITS.get(origin.derives_from, VECTOR)
        return VECTOR if declared == CUBE and not self.contractions else declared

    @property
    def dtypes(self) -> tuple[str, ...]:
        """Returns the floats that the op's kernel on its own unit takes."""
        of_kernel = self._support.dtypes or self._of_unit
        return tuple(name for name in self._of_unit if name in of_kernel)

    def place(self, wishes: Sequence[Signature], traced: str, hold: Hold) -> Placement | None:
        """Grants the first wish that the unit can, unless the op's own kernel lacks that dtype."""
        wish = next((each for each in wishes if each.operands in self._of_unit), None)
        if wish is None:
            # With no compiler and no entry to move it, a product runs on the Cube or not at all.
            may_move = hold in (Hold.KEPT, Hold.EXACTLY) or self._toolchain.has_own_kernels
            return self._float32_product() if may_move and wishes[0] == _FLOAT32 else None
        if wish.operands in self.dtypes:
            return Placement(wish, self.core)
        remark = f"its kernel has no {wish.operands}"
        if hold is not Hold.EXACTLY and "float32" in self.dtypes:
            return Placement(_FLOAT32, self.core, remark)
        if hold is Hold.PREFERRED and "float16" in self.dtypes:
            return Placement(_FLOAT16, self.core, remark)
        on_ai_cpu = wish if hold is Hold.EXACTLY else Signature(traced, traced)
        if on_ai_cpu.operands in self._support.ai_cpu_dtypes:
            return Placement(on_ai_cpu, AI_CPU, f"on the AI CPU, since {remark}")
        return None

    def _float32_product(self) -> Placement | None:
        """A convolution has no float32 kernel besides the Cube unit's, but a product has two."""
        node = self._node
        if node.origin.op_type not in PLAIN_PRODUCTS:
            return None
        a, b = node.args[0], node.args[min(1, len(node.args) - 1)]
        has_equal_batches = len(a.shape) > 2 and a.shape[:-2] == b.shape[:-2]
        suits_vector_unit = node.origin.op_type == "Gemm" or has_equal_batches
        if suits_vector_unit and self._chip.family in _WITH_VECTOR_PRODUCTS:
            return Placement(_FLOAT32, VECTOR, "on the Vector unit, since the Cube has no float32")
        return Placement(_FLOAT32, AI_CPU, "on the AI CPU, since the Cube has no float32")


def _table_type(node: Node) -> str:
    """Pooling over three spatial axes has kernels of its own."""
    op_type = node.origin.op_type
    is_3d = op_type in ("MaxPool", "AvgPool") and len(node.args[0].shape) == 5
    return f"{op_type}3D" if is_3d else op_type
