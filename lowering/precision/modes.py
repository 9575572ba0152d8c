"""The precision modes of the vendor's graph compiler, as rows of data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Signature(NamedTuple):
    """The dtypes that one of an op's kernels takes and gives."""

    operands: str
    result: str


# By an op's traced dtype, the kernels to try in order. A dtype that is not listed is kept.
Preferences = Mapping[str, tuple[Signature, ...]]
_NO_PREFERENCES: Preferences = {}


class Mode(NamedTuple):
    """In a mixed mode, `cube` and `vector` hold for grey ops that have no producer to follow."""

    cube: Preferences = _NO_PREFERENCES
    vector: Preferences = _NO_PREFERENCES
    white: Preferences | None = None  # set in the mixed modes
    low_dtype: str = "float16"  # the chip must have it
    allows_float16: bool = True  # An op whose kernel takes only float16 is narrowed to it.


_FP16, _BF16, _FP32 = (Signature(name, name) for name in ("float16", "bfloat16", "float32"))
_FLOATS = ("float32", "float16", "bfloat16")
_ALL_TO_FP16 = dict.fromkeys(_FLOATS, (_FP16,))
_BF16_OR_NEAREST = {"bfloat16": (_BF16, _FP32, _FP16)}
_CUBE_TO_FP16 = {"float32": (_FP16, _FP32)} | _BF16_OR_NEAREST
# The vendor's documents disagree on whether this narrows. We take the reading that loses more.
_CUBE_TO_BF16 = {"float32": (_BF16,)}

_ORIGIN = Mode(allows_float16=False)
_FORCE_FP16 = Mode(_ALL_TO_FP16, _ALL_TO_FP16)
_FORCE_FP32 = Mode(
    dict.fromkeys(_FLOATS, (Signature("float16", "float32"),)), dict.fromkeys(_FLOATS, (_FP32,))
)
_MIXED_FP16 = Mode(_CUBE_TO_FP16, _BF16_OR_NEAREST, white=_ALL_TO_FP16)
_MIXED_BF16 = Mode(
    _CUBE_TO_BF16, white={"float32": (_BF16,)}, low_dtype="bfloat16", allows_float16=False
)

MODES = {
    "must_keep_origin_dtype": _ORIGIN,
    "force_fp16": _FORCE_FP16,
    "force_fp32": _FORCE_FP32,
    "cube_fp16in_fp32out": _FORCE_FP32,
    "allow_fp32_to_fp16": Mode(_CUBE_TO_FP16, _BF16_OR_NEAREST),
    "allow_fp32_to_bf16": Mode(_CUBE_TO_BF16, low_dtype="bfloat16", allows_float16=False),
    "allow_mix_precision": _MIXED_FP16,
    "allow_mix_precision_fp16": _MIXED_FP16,
    "allow_mix_precision_bf16": _MIXED_BF16,
    "origin": _ORIGIN,
    "fp16": _FORCE_FP16,
    "mixed_float16": _MIXED_FP16,
    "mixed_bfloat16": _MIXED_BF16,
}
V2_NAMES = ("origin", "fp16", "cube_fp16in_fp32out", "mixed_float16", "mixed_bfloat16")
