"""Maps an ONNX op type to the one in Ascend's precision lists. Most keep their ONNX name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_SPELLINGS = {
    "ArgMax": "ArgMaxV2",
    "Attention": "FlashAttentionScore",
    "AveragePool": "AvgPool",
    "BatchNormalization": "BatchNorm",
    "Concat": "ConcatD",
    "Conv": "Conv2D",
    "ConvTranspose": "Conv2DTranspose",
    "CumSum": "Cumsum",
    "Div": "RealDiv",
    "Expand": "BroadcastTo",
    "FusedConv": "Conv2D",
    "Gather": "GatherV2",
    "GreaterOrEqual": "GreaterEqual",
    "GroupQueryAttention": "FlashAttentionScore",
    "LayerNormalization": "LayerNorm",
    "LessOrEqual": "LessEqual",
    "LogSoftmax": "LogSoftmaxV2",
    "Max": "Maximum",
    "Min": "Minimum",
    "MultiHeadAttention": "FlashAttentionScore",
    "NegativeLogLikelihoodLoss": "NLLLoss",
    "Pad": "PadV3",
    "RMSNormalization": "RmsNorm",
    "Softmax": "SoftmaxV2",
    "Where": "Select",
}


def vendor_op_type(op_type: str, attributes: Mapping[str, Any]) -> str:
    if op_type in ("Conv", "FusedConv") and len(attributes.get("kernel_shape", ())) == 3:
        return "Conv3D"
    return _SPELLINGS.get(op_type, op_type)
