"""Words what `check` finds. An op and a finding come in, and a `Problem` with its cure goes out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from npujit.lowering.ir.graph import Origin
from npujit.runtime.base.errors import Source

Kind = Literal["opset", "unsupported", "ai_cpu", "memory"]

_ON_THE_HOST = "End the model before it, and run it on the host."
_MASK = "Keep the size fixed with a mask (Where) or TopK, or end the model before it."
_AS_INPUT = "Draw the numbers on the host, and pass them as an input."
_AS_FLOATS = "Cast its input to float32, if the values stay under 2**24."

# The usual cures. A key is an op type, ONNX's or Ascend's, a dtype, or a pair of the two. A pair
# wins over an op type, and that over a dtype.
CURES: dict[str | tuple[str, str], str] = {
    "float64": "Use float32. A float64 often comes from a NumPy array or a division of integers.",
    "int64": "Cast its input to int32.",
    "bfloat16": "Use float16 or float32.",
    **dict.fromkeys(("int8", "int16", "uint8", "uint16", "uint32", "uint64"), "Use int32."),
    "int32": _AS_FLOATS,
    "bool": "Cast its input to float16.",
    "float32": "Let it run in float16, as force_fp16 and allow_fp32_to_fp16 do.",
    **{(op_type, "int64"): _AS_FLOATS for op_type in ("TopK", "TopKV2", "MatMul", "Gemm")},
    **{(op_type, "int64"): _AS_FLOATS for op_type in ("ArgMax", "ArgMaxV2", "ArgMin")},
    ("ReduceSum", "int32"): "Sum in float32 or int64.",
    ("Pow", "int64"): "Multiply instead, or cast its input to int32.",
    **dict.fromkeys(("Cumprod", "CumProd"), "For positive values, write exp(cumsum(log(x)))."),
    **dict.fromkeys(("IsNan", "IsNaN"), "Write x != x, or drop the test if no NaN can occur."),
    **dict.fromkeys(("NonZero", "Compress", "MaskedSelect"), _MASK),
    **dict.fromkeys(("Unique", "Det", "MatrixInverse", "NonMaxSuppression"), _ON_THE_HOST),
    **dict.fromkeys(("DFT", "STFT"), "Multiply by a constant DFT matrix, or use a convolution."),
    "ScatterElements": "Use ScatterND, or Where with a one-hot mask.",
    "Multinomial": "Add Gumbel noise that is passed as an input, and take ArgMax.",
    **dict.fromkeys(("RandomNormal", "RandomNormalLike", "RandomStandardNormal"), _AS_INPUT),
    **dict.fromkeys(("RandomUniform", "RandomUniformLike"), _AS_INPUT),
    "EyeLike": "Make the matrix a constant.",
    "AffineGrid": "Write it as a MatMul with a constant grid.",
}


@dataclass(frozen=True)
class Problem:
    """One thing that the chip would refuse, or run slowly."""

    kind: Kind
    op: str  # It is the op's name, or "" for a problem of the whole model.
    op_type: str
    finding: str  # It follows the op's name in a sentence. Ops with equal findings print together.
    cure: str = ""
    source: Source | None = None

    @classmethod
    def at(cls, origin: Origin, kind: Kind, finding: str, cure: str) -> Problem:
        return cls(kind, origin.name, written_type(origin), finding, cure, origin.source)

    @property
    def is_refusal(self) -> bool:
        """An op on the AI CPU is slow, but it runs."""
        return self.kind != "ai_cpu"

    @property
    def message(self) -> str:
        place = f" at {self.source}" if self.source else ""
        subject = f"{self.op} ({self.op_type}){place}" if self.op else "The model"
        return f"{subject} {self.finding}. {self.cure}".rstrip()

    def __str__(self) -> str:
        return self.message


def written_type(origin: Origin) -> str:
    """Returns the op type that the user knows: ONNX's, unless the op is fused or traced."""
    return origin.onnx.op_type if origin.onnx and len(origin.members) < 2 else origin.op_type


def cure_for(origin: Origin, dtype: str) -> str:
    op_type = written_type(origin)
    if dtype == "float64" and op_type not in CURES:
        return CURES[dtype]
    return CURES.get((op_type, dtype)) or CURES.get(op_type) or CURES.get(dtype, "")
