"""What is known of op types: their spellings, their units, and the white and black lists."""

from __future__ import annotations

from typing import NamedTuple

_MATMULS = "MatMulV2 MatMulV3 BatchMatMul BatchMatMulV2 BatchMatMulV3"

# What a user's file may call an op besides its own type: ONNX's names, and the vendor's others.
_OTHER_SPELLINGS = {
    "MatMul": _MATMULS,
    "Gemm": "GEMM MatMul MatMulV2 MatMulV3 FullyConnection",
    "Einsum": f"MatMul {_MATMULS}",
    "FlashAttentionScore": "Attention PromptFlashAttention",
    "Conv2D": "Conv Conv2DV2 Conv3D DepthwiseConv2D",
    "Conv2DBackpropInput": "Conv2DBackpropInputD DepthwiseConv2DBackpropInput "
    "ConvTranspose Conv2DTranspose Conv2DTransposeD Deconvolution",
    "Conv2DBackpropFilter": "Conv2DBackpropFilterD DepthwiseConv2DBackpropFilter",
    "MaxPool": "MaxPoolV3",
    "AvgPool": "AveragePool AvgPoolV2",
    "SoftmaxV2": "Softmax",
    "LogSoftmaxV2": "LogSoftmax",
    "LayerNorm": "LayerNormalization LayerNormV3 LayerNormV4",
    "LayerNormV3": "LayerNorm LayerNormalization",
    "RmsNorm": "RMSNormalization",
    "BatchNorm": "BatchNormalization BNInference BNInfer",
    "Gelu": "GeluV2",
    "Swish": "Silu",
    "Add": "AddV2",
    "RealDiv": "Div",
    "FloorMod": "Mod",
    "Pow": "Power",
    "Maximum": "Max",
    "Minimum": "Min",
    "Rint": "Round",
    "Select": "SelectV2 Where",
    "LessEqual": "LessOrEqual",
    "GreaterEqual": "GreaterOrEqual",
    "ReduceSum": "ReduceSumD",
    "ReduceMean": "ReduceMeanD",
    "ReduceSumD": "ReduceSum",
    "ReduceMeanD": "ReduceMean",
    "ReduceProd": "ReduceProdD",
    "ReduceMax": "ReduceMaxD",
    "ReduceMin": "ReduceMinD",
    "ArgMaxV2": "ArgMax ArgMaxD",
    "Cumsum": "CumSum CumsumD",
    "Transpose": "TransposeD",
    "BroadcastTo": "Expand",
    "StridedSlice": "Slice StridedSliceD",
    "ConcatD": "Concat ConcatV2",
    "PadV3": "Pad",
    "GatherV2": "Gather GatherV2D",
    "Scatter": "ScatterAdd ScatterUpdate ScatterND ScatterNd ScatterElements",
}


def spellings(op_type: str) -> tuple[str, ...]:
    """Returns every name that stands for `op_type`, its own first."""
    return op_type, *_OTHER_SPELLINGS.get(op_type, "").split()


CUBE, VECTOR, AI_CPU = "AI_CORE", "AI_VECTOR_CORE", "AI_CPU"

# Where the Cube unit lacks float32, these have float32 kernels on another unit.
PLAIN_PRODUCTS = frozenset({"MatMul", "Gemm", "Einsum", *_MATMULS.split()})

_ON_THE_CUBE = """
Conv2D Conv3D Conv2DTranspose Conv2DBackpropInput Conv2DBackpropFilter DeformConv ConvInteger
QLinearConv MatMulInteger QLinearMatMul GroupedMatMul FlashAttentionScore LinearAttention
FlexAttention CausalConvWithState LSTM GRU RNN
MatMulNBits MatMulBnb4 FusedMatMul FusedGemm QAttention QGemm DynamicQuantizeMatMul
MatMulIntegerToFloat
"""
# This declares the unit of each named op. One that is not listed is a Vector op, whatever its body
# holds, unless `kernel_table.tsv` has a kernel for it on the AI CPU alone.
UNITS = {
    **dict.fromkeys([*PLAIN_PRODUCTS, *_ON_THE_CUBE.split()], CUBE),
    **dict.fromkeys(("DFT", "STFT"), AI_CPU),
}


class OpLists(NamedTuple):
    """Cube ops are white on every chip. An op on neither list is grey."""

    white: frozenset[str] = frozenset()
    black: frozenset[str] = frozenset()


_SENSITIVE = frozenset({"Log", "Log1p", "Expm1", "Pow", "ReduceSum", "ReduceProd", "LogSoftmaxV2"})
_SENSITIVE_IN_TRAINING = frozenset(
    {"SoftmaxGrad", "LogSoftmaxGrad", "BiasAddGrad", "ReduceStd", "SquareSumV1", "LogSigmoid"}
    | {"Xlogy", "UnsortedSegmentSum", "MseLoss", "NLLLoss", "L2Loss", "KLDiv", "BinaryCrossEntropy"}
)


def listed() -> set[str]:
    """Returns every op type that this module names, in each of its spellings."""
    spelled = {name for op_type in _OTHER_SPELLINGS for name in spellings(op_type)}
    return spelled | _SENSITIVE | _SENSITIVE_IN_TRAINING


_910B = OpLists(frozenset({"MaxPool", "RmsNorm"}), _SENSITIVE | _SENSITIVE_IN_TRAINING)

# These hold for ops that run as written. They are the main `precision_reduce` flags of CANN
# 8.1.RC1, and stored policies rely on them. ATC's whole tables are in `kernel_table.py`.
OP_LISTS = {
    "310": OpLists(),
    "310B": OpLists(black=_910B.black),
    "310P": OpLists(),
    "910A": OpLists(black=_SENSITIVE),
    "910B": _910B,
    "950": _910B,
}
