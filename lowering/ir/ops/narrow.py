"""Defines the ops of quantised products, which only `passes/quantised` makes.

A code is an integer of at most 8 bits that stands for a number. CPUs multiply codes with dot
instructions, which take the few depths that fill a 32-bit word at once. So a product of codes is a
product of words, and the gemm kernel treats it as it does one of float32.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops.contractions import matmul
from npujit.lowering.ir.ops.convolution import conv
from npujit.lowering.ir.ops.requirements import require
from npujit.runtime.base.dtypes import INT32, DType, NDArray, Shape, TensorType


class Dot(NamedTuple):
    """An instruction that multiplies the codes of two words in pairs, and sums them in int32."""

    name: str
    left: DType
    right: DType
    feature: str = ""  # The CPU needs this.
    intrinsic: str = ""  # Without one, the dot is written in plain IR.
    lanes: int = 0  # The intrinsic takes this many words.
    accumulates: bool = False  # The intrinsic also takes the sums so far.

    @property
    def depths(self) -> int:
        """A word holds this many codes."""
        return INT32.itemsize // self.left.itemsize

    def __repr__(self) -> str:
        return self.name


def _words_type(codes: TensorType, shape: Shape) -> TensorType:
    words = TensorType(shape, INT32)
    require(words.nbytes == codes.nbytes, "words", f"the bytes of {words}", codes)
    return words


def _words(codes: NDArray, shape: Shape) -> NDArray:
    return np.ascontiguousarray(codes).reshape(-1).view(INT32).reshape(shape)


def _dot_matmul(a: NDArray, b: NDArray, dot: Dot) -> Any:
    left = np.ascontiguousarray(a).view(dot.left)
    right = np.ascontiguousarray(b.swapaxes(-1, -2)).view(dot.right).swapaxes(-1, -2)
    return left.astype(INT32) @ right.astype(INT32)


def _dot_conv_type(x: TensorType, w: TensorType, dot: Dot, **attrs: Any) -> Any:
    fits = (x.dtype, w.dtype) == (dot.left, dot.right) and w.shape[1] % dot.depths == 0
    require(fits, "dot_conv", f"channels that fill the words of {dot}", x, w)
    return conv.infer(x._replace(dtype=INT32), w._replace(dtype=INT32), **attrs)


def _dot_conv(x: NDArray, w: NDArray, dot: Dot, **attrs: Any) -> Any:
    return conv.reference(x.astype(INT32), w.astype(INT32), **attrs)


def _clamp(x: NDArray, lowest: float, highest: float) -> NDArray:
    return np.where(x < lowest, lowest, np.where(x > highest, highest, x)).astype(x.dtype)


def _whole_steps(x: NDArray, step: NDArray, _: NDArray, lowest: NDArray, highest: NDArray) -> Any:
    """The third operand is one over the step. A NaN counts as the lowest value."""
    return np.rint(np.minimum(np.fmax(x, lowest), highest) / step).astype(INT32)


# Its operand is stored, and it is another name for that buffer.
words = Op("words", Kind.CONTROL, "Bitcast", _words_type, _words, cost=0)
dot_matmul = Op(
    "dot_matmul", Kind.CONTRACTION, "MatMul", lambda a, b, dot: matmul.infer(a, b), _dot_matmul
)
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
