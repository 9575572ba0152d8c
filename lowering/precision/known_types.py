"""Every op type that a policy's files can name. A name as typed goes in, its spelling comes out."""

from __future__ import annotations

import functools

from npujit.lowering.ir.graph import Op
from npujit.lowering.precision import op_types

# The named ops of npujit.numpy, nn, lax and random, besides those that `op_types` lists.
_NAMED = """
CastFromHiFloat8 CastToHiFloat8
BiasAdd Cbrt ClipByValue Cummax Cummin Cumprod ExactGelu Fmax Fmin Frexp GLU Gcd Heaviside IsFinite
IsNan Lcm Ldexp LogAddExp LogAddExp2 LpNorm Muls NanToNum PopulationCount RandomBits
RandomExponential RandomFoldIn RandomGumbel RandomSplit RandomStandardNormal RandomUniformInt
Randperm ReduceAll ReduceAny Relu6 SearchSorted Signbit Sinc TopKV2 TruncatedNormal
Angle CholeskySolve ComplexAbs Conj HFFT IFFT IHFFT IRFFT LogMatrixDeterminant MatrixCond MatrixRank
MatrixExp MatrixSolve MatrixSolveLs Pinv RFFT
BesselI0 BesselI0e BesselI1 BesselI1e Beta Digamma Entr Erfc Erfcx Erfinv Gamma KlDiv Lgamma LogBeta
LogNdtr Logit Ndtr Ndtri Polygamma RelEntr Xlog1py Xlogy Zeta
QuantisedLayer AscendAntiQuant AscendRequant
"""

# ONNX's ops, besides those above. They are listed so that reading a policy needs no `onnx`.
_ONNX = """
AffineGrid And ArgMin Bernoulli BitCast BitShift BitwiseNot BlackmanWindow CastLike
CausalConvWithState Celu CenterCropPad Clip Col2Im Compress ConcatFromSequence Constant
ConstantOfShape ConvInteger CumProd DFT DeformConv DepthToSpace DequantizeLinear DequantizePacked
Det Dropout DynamicQuantizeLinear Elu EyeLike Flatten GRU GatherElements GatherND GeGLU
GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization GroupedMatMul
HammingWindow HannWindow HardSigmoid HardSwish Hardmax If ImageDecoder InstanceNormalization IsInf
IsNaN LRN LSTM LeakyRelu LinearAttention LogCumSumExp Loop LpNormalization LpPool MatMulInteger
MaxRoiPool MaxUnpool Mean MeanVarianceNormalization MelWeightMatrix Mish Multinomial
NegativeLogLikelihoodLoss NonMaxSuppression NonZero Not OneHot Optional OptionalGetElement
OptionalHasElement Or PRelu Pack QLinearConv QLinearMatMul QuantizeLinear RNN RandomNormal
RandomNormalLike RandomUniform RandomUniformLike Reciprocal ReduceL1 ReduceL2 ReduceLogSum
ReduceLogSumExp ReduceSumSquare RegexFullMatch Relu Resize ReverseSequence RoiAlign RotaryEmbedding
STFT Scan Selu SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
SequenceLength SequenceMap Shape Shrink Sigmoid Size SoftmaxCrossEntropyLoss Softplus Softsign
SpaceToDepth Split SplitToSequence Squeeze StringConcat StringNormalizer StringSplit Sum SwiGLU
TensorScatter TfIdfVectorizer ThresholdedRelu Tile TopK Trilu Unique Unpack Unsqueeze Upsample Xor
"""

# These are ONNX's ops outside its standard domain, and ONNX Runtime's.
_OTHER_DOMAINS = """
Adagrad Adam ArrayFeatureExtractor BiasGelu Binarizer DynamicQuantizeMatMul EmbedLayerNormalization
FastGelu FusedGemm FusedMatMul GatherBlockQuantized MatMulBnb4 MatMulIntegerToFloat MatMulNBits
Momentum QAttention QEmbedLayerNormalization QGemm QLinearAdd QLinearAveragePool QLinearConcat
QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearSigmoid QLinearSoftmax QLinearWhere
QuickGelu SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization
TreeEnsemble
"""


@functools.cache
def all_types() -> frozenset[str]:
    from npujit.lowering.ir import ops  # Only a policy that names ops needs their definitions.
    from npujit.lowering.precision import kernel_table

    primitives = {op.op_type for op in vars(ops).values() if isinstance(op, Op)}
    forward = {*primitives, *op_types.listed(), *(_NAMED + _ONNX + _OTHER_DOMAINS).split()}
    folded = {name.casefold() for name in forward}
    forward.update(name for name in kernel_table.op_types() if name.casefold() not in folded)
    return frozenset(forward | {f"{name.removesuffix('V2')}Grad" for name in forward})


@functools.cache
def _by_lower_case() -> dict[str, str]:
    """Of two that differ only in case, such as GEMM and Gemm, the one with fewer capitals wins."""
    return {name.casefold(): name for name in sorted(all_types())}


def spelled(op_type: str) -> str:
    """Returns the type in its own letter case. One that is unknown is returned as it is."""
    if op_type in all_types():
        return op_type
    return _by_lower_case().get(op_type.casefold(), op_type)


def near_matches(op_type: str) -> str:
    """Returns a question that lists the types near an unknown one, or else ""."""
    from npujit.runtime.base.suggestions import did_you_mean

    return "" if op_type in all_types() else did_you_mean(op_type, all_types())
