"""What torch_npu does with PyTorch's ops: their types on the chip, autocast, and float64.

An op comes in, and what `decide` needs to know of it goes out. The facts are from
github.com/Ascend/pytorch at 9e73e70: AutoCastOps.cpp, CalcuOpUtil.cpp and ToKernelNpu.cpp.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Node
from npujit.lowering.precision import kernel_table
from npujit.lowering.precision.formats import is_under_policy
from npujit.lowering.precision.op_types import spellings
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.dtypes import FLOAT32, FLOAT64

# Any other op has its own name in camel case: masked_fill is a MaskedFill.
_NAMES_BY_TYPE = {
    "ArgMaxV2": "argmax",
    "ArgMin": "argmin",
    "AvgPool": "avg_pool1d avg_pool2d avg_pool3d",
    "BatchNorm": "batch_norm batch_norm_legit batch_norm_legit_functional "
    "batch_norm_legit_no_training",
    "BroadcastTo": "expand",
    "Cast": "to to_copy type_as convert_element_type",
    "ClipByValue": "clamp clamp_min clamp_max hardtanh",
    "ConcatD": "cat stack",
    "Conv2D": "convolution conv1d conv2d",
    "Conv2DTranspose": "conv_transpose1d conv_transpose2d conv_transpose3d",
    "Conv3D": "conv3d",
    "Equal": "eq",
    "FlashAttentionScore": "scaled_dot_product_attention "
    "scaled_dot_product_flash_attention_for_cpu",
    "FloorMod": "remainder",
    "GatherElements": "gather",
    "GatherV2": "embedding index index_select",
    "Gemm": "linear addmm baddbmm addmv",
    "Greater": "gt",
    "GreaterEqual": "ge",
    "GRU": "gru",
    "HardSigmoid": "hardsigmoid",
    "HardSwish": "hardswish",
    "Less": "lt",
    "LessEqual": "le",
    "LogSoftmaxV2": "log_softmax",
    "LSTM": "lstm",
    "MatMul": "matmul mm bmm mv",
    "MaxPool": "max_pool1d max_pool2d max_pool3d max_pool2d_with_indices max_pool3d_with_indices",
    "NLLLoss": "nll_loss nll_loss_forward nll_loss2d nll_loss2d_forward",
    "NonZero": "nonzero",
    "NotEqual": "ne",
    "PadV3": "pad constant_pad_nd",
    "RealDiv": "div",
    "ReduceLogSumExp": "logsumexp",
    "ReduceMax": "amax max",
    "ReduceMean": "mean",
    "ReduceMin": "amin min",
    "ReduceProd": "prod",
    "ReduceSum": "sum",
    "Reshape": "view unsafe_view reshape flatten squeeze unsqueeze",
    "Rint": "round",
    "Select": "where",
    "SoftmaxV2": "softmax safe_softmax",
    "StridedSlice": "slice select",
    "Sub": "rsub",
    "Swish": "silu",
    "TopK": "topk",
    "Transpose": "permute t",
}
_TYPES = {name: op_type for op_type, names in _NAMES_BY_TYPE.items() for name in names.split()}


def op_type_of(aten: str) -> str:
    """Returns the vendor's type for an op of PyTorch's, such as "LayerNorm" for "layer_norm"."""
    forward, is_backward, _ = aten.partition("_backward")
    op_type = _TYPES.get(forward) or "".join(map(str.capitalize, forward.split("_")))
    return f"{op_type}Grad" if is_backward else op_type


class Autocast(enum.Enum):
    """Says what autocast does with the float operands of an op that is on one of its lists."""

    LOW = "16 bits"
    FLOAT32 = "float32"
    WIDEST = "the widest operand"
    REFUSED = "an error"


_LISTS = {
    Autocast.LOW: """
        convolution conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d
        conv_transpose3d linear matmul mm bmm addmm baddbmm addbmm mv addmv addr einsum prelu
        prelu_kernel lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell scaled_dot_product_attention
        scaled_dot_product_flash_attention_for_cpu
    """,
    Autocast.FLOAT32: """
        exp expm1 log log2 log10 log1p pow rpow reciprocal rsqrt acos asin cosh sinh tan erfinv
        softplus layer_norm group_norm logsumexp norm frobenius_norm nuclear_norm
        linalg_vector_norm renorm dist pdist cdist pdist_forward cdist_forward cosine_similarity
        nll_loss cross_entropy cross_entropy_loss
        kl_div l1_loss smooth_l1_loss huber_loss mse_loss poisson_nll_loss cosine_embedding_loss
        hinge_embedding_loss margin_ranking_loss multilabel_margin_loss soft_margin_loss
        triplet_margin_loss multi_margin_loss binary_cross_entropy_with_logits
        softmax log_softmax sum prod cumsum cumprod
    """,
    Autocast.WIDEST: """
        addcdiv addcmul atan2 bilinear cross dot tensordot grid_sample grid_sampler index_put
        scatter_add
    """,
    Autocast.REFUSED: "binary_cross_entropy",
}
_LISTED = {op_type_of(name): listed for listed, names in _LISTS.items() for name in names.split()}
UNSAFE_TO_AUTOCAST = (
    "torch_npu refuses binary_cross_entropy under autocast. Use binary_cross_entropy_with_logits."
)
REFUSED_DTYPE = "torch_npu fails there with the error 161002 (EZ1001)."


def autocast_list(op_type: str) -> Autocast | None:
    """A backward op runs in the dtype of its forward op."""
    return _LISTED.get(op_type.removesuffix("Grad"))


def _is_tensor(x: Node) -> bool:
    """In a traced function, a scalar arrives broadcast."""
    while x.op is ops.broadcast:
        x = x.args[0]
    return bool(x.shape)


def promoted(inputs: Sequence[Node]) -> str | None:
    """Returns the float that PyTorch promotes operands to. A scalar counts only among scalars."""
    floats = [x for x in inputs if is_under_policy(x.dtype)]
    names = {x.dtype.name for x in [*filter(_is_tensor, floats)] or floats}
    return "float32" if len(names) > 1 else next(iter(names), None)


def demotes_float64(node: Node, inputs: Sequence[Node]) -> bool:
    """A cast to float64 gives float32 on the chip, and so does all that follows from it."""
    if node.op is ops.cast and node.args[0].dtype != FLOAT64:
        return node.dtype == FLOAT64 and bool(node.shape)
    pairs = zip(inputs, node.args, strict=True)
    found = [x for x, traced in pairs if traced.dtype == FLOAT64]
    tensors = [*filter(_is_tensor, found)] or found
    return bool(tensors) and all(x.dtype == FLOAT32 for x in tensors)


def lacks_float64(op_type: str, chip: Chip) -> bool:
    """Says whether the vendor's table knows the op, and has no kernel of it for float64."""
    known = [each for name in spellings(op_type) if (each := kernel_table.kernels(name, chip))]
    return bool(known) and not any(
        each.ai_cpu is None or "float64" in (*each.ai_cpu, *(each.ai_core or ())) for each in known
    )
