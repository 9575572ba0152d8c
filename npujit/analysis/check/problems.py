"""Words what `check` finds. An op and a finding come in, and a `Problem` with its cure goes out."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from npujit.lowering.ir.graph import Origin
from npujit.runtime.base.errors import Source

Kind = Literal["opset", "unsupported", "ai_cpu", "memory"]

_ON_THE_HOST = "End the model before it, and run it on the host."
_MASK = "Keep the size fixed with a mask (Where) or TopK, or end the model before it."
_AS_INPUT = "Draw the numbers on the host, and pass them as an input."
_AS_FLOATS = "Cast its input to float32, if the values stay under 2**24."

# The usual cures. A key is an op type, ONNX's or Ascend's, a float dtype, or a pair of an op type
# and a dtype. An integer that has no cure here is cast to a dtype that the op has a kernel for.
CURES: dict[str | tuple[str, str], str] = {
    "float64": "Use float32. A float64 often comes from a NumPy array or a division of integers.",
    "float32": "Let it run in float16, as force_fp16 and allow_fp32_to_fp16 do.",
    "float16": "Keep it in float32 with keep_dtype.",
    "bfloat16": "Use float16 or float32.",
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


def cure_for(origin: Origin, dtype: str, on_ai_core: Collection[str] | None) -> str:
    """`on_ai_core` has the dtypes of the op's kernels there, or is None if they are unknown."""
    op_type = written_type(origin)
    if cure := CURES.get((op_type, dtype)):
        return cure
    if on_ai_core == () or (dtype not in CURES and op_type in CURES):
        return CURES.get(op_type, _ON_THE_HOST)
    if dtype in CURES:
        return CURES[dtype]
    return "Cast its input to int32." if "int32" in (on_ai_core or ()) else _AS_FLOATS
