"""Defines the ops of quantised and bfloat16 products, which only passes make.

A code is an integer of at most 8 bits that stands for a number. CPUs multiply codes with dot
instructions, which take the few depths that fill a 32-bit word at once. So a product of codes is a
product of words, and the gemm kernel treats it as it does one of float32. Two bfloat16 numbers make
a word too.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops.contractions import matmul
from npujit.lowering.ir.ops.convolution import conv
from npujit.lowering.ir.ops.requirements import require
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, INT32, DType, NDArray, Shape, TensorType

SAFE_SUM = 2.0**-80  # All that a float dot flushes to zero is lost in the rounding of such a sum.


class Dot(NamedTuple):
    """An instruction that multiplies the codes of two words in pairs, and sums the products."""

    name: str
    left: DType
    right: DType
    feature: str = ""  # The CPU needs this.
    intrinsic: str = ""  # Without one, the dot is written in plain IR.
    lanes: int = 0  # The intrinsic takes this many words.
    accumulates: bool = False  # The intrinsic also takes the sums so far.
    safe_exponent: int = 0  # Nothing underflows where a left float's exponent field reaches this.

    @property
    def sums(self) -> DType:
        return FLOAT32 if dtypes.is_float(self.left) else INT32

    @property
    def flushes(self) -> bool:
        """Says whether it treats subnormal values as zero."""
        return self.sums == FLOAT32 and bool(self.intrinsic)

    @property
    def without_flushing(self) -> Dot:
        return self._replace(intrinsic="") if self.flushes else self

    @property
    def depths(self) -> int:
        """A word holds this many codes."""
        return INT32.itemsize // self.left.itemsize

    def __repr__(self) -> str:
        return f"{self.name}/{self.safe_exponent}" if self.safe_exponent else self.name


def _words_type(codes: TensorType, shape: Shape) -> TensorType:
    words = TensorType(shape, INT32)
    require(words.nbytes == codes.nbytes, "words", f"the bytes of {words}", codes)
    return words


def _words(codes: NDArray, shape: Shape) -> NDArray:
    return np.ascontiguousarray(codes).reshape(-1).view(INT32).reshape(shape)


def _dot_matmul_type(a: TensorType, b: TensorType, dot: Dot) -> Any:
    return matmul.infer(a._replace(dtype=dot.sums), b._replace(dtype=dot.sums))


def _dot_matmul(a: NDArray, b: NDArray, dot: Dot) -> Any:
    left = np.ascontiguousarray(a).view(dot.left)
    right = np.ascontiguousarray(b.swapaxes(-1, -2)).view(dot.right).swapaxes(-1, -2)
    return left.astype(dot.sums) @ right.astype(dot.sums)


def _dot_conv_type(x: TensorType, w: TensorType, dot: Dot, **attrs: Any) -> Any:
    fits = (x.dtype, w.dtype) == (dot.left, dot.right) and w.shape[1] % dot.depths == 0
    require(fits, "dot_conv", f"channels that fill the words of {dot}", x, w)
    return conv.infer(x._replace(dtype=dot.sums), w._replace(dtype=dot.sums), **attrs)


def _dot_conv(x: NDArray, w: NDArray, dot: Dot, **attrs: Any) -> Any:
    return conv.reference(x.astype(dot.sums), w.astype(dot.sums), **attrs)


def _clamp(x: NDArray, lowest: float, highest: float) -> NDArray:
    return np.where(x < lowest, lowest, np.where(x > highest, highest, x)).astype(x.dtype)


def _whole_steps(x: NDArray, step: NDArray, _: NDArray, lowest: NDArray, highest: NDArray) -> Any:
    """The third operand is one over the step. A NaN counts as the lowest value."""
    return np.rint(np.minimum(np.fmax(x, lowest), highest) / step).astype(INT32)


# Its operand is stored, and it is another name for that buffer.
words = Op("words", Kind.CONTROL, "Bitcast", _words_type, _words, cost=0)
dot_matmul = Op("dot_matmul", Kind.CONTRACTION, "MatMul", _dot_matmul_type, _dot_matmul)
dot_conv = Op("dot_conv", Kind.CONTRACTION, "Conv2D", _dot_conv_type, _dot_conv)
# A NaN passes through it. Its limits are part of the code, so it takes two instructions.
clamp = Op("clamp", Kind.ELEMENTWISE, "ClipByValue", lambda x, **limits: x, _clamp, cost=2)
whole_steps = Op(
    "whole_steps",
    Kind.ELEMENTWISE,
    "AscendQuant",
    lambda x, *_: x._replace(dtype=INT32),
    _whole_steps,
    cost=7,
)
# This tells fusion that a product computes its operand from panels of codes, as it reads them.
decoded = Op("decoded", Kind.ELEMENTWISE, "Cast", lambda x: x, lambda x: x, cost=0)
