"""Casts and roundings. What a CPU has no instruction for is done on the bits."""

from __future__ import annotations

from npujit.lowering.llvm.writer import Vec, vector_type
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType

_UINT16, _UINT32 = dtypes.integer(16, signed=False), dtypes.integer(32, signed=False)


def cast(x: Vec, dtype: DType) -> Vec:
    if x.dtype == dtype:
        return x
    if dtypes.is_narrow_float(x.dtype):
        return cast(_from_float16(x) if x.dtype == FLOAT16 else _from_bfloat16(x), dtype)
    if dtypes.is_narrow_float(dtype):
        single = _to_odd_float32(x) if x.dtype == FLOAT64 else cast(x, FLOAT32)
        return (_to_float16(single) if dtype == FLOAT16 else _to_bfloat16(single)).view(dtype)
    if dtype == BOOL:
        return x.differs(0)
    if dtypes.is_float(dtype):
        resize = "fpext" if dtype == FLOAT64 else "fptrunc"
        return x.convert({"f": resize, "i": "sitofp"}.get(x.kind, "uitofp"), dtype)
    if x.kind == "f":
        return _to_integer(x, dtype)
    if x.dtype.itemsize == dtype.itemsize and x.kind != "b":
        return x.view(dtype)
    extend = "sext" if x.kind == "i" else "zext"
    return x.convert("trunc" if x.dtype.itemsize > dtype.itemsize else extend, dtype)


def _to_integer(x: Vec, dtype: DType) -> Vec:
    """Through a signed integer that holds the range, so small negative values wrap as in NumPy."""

    def truncated(instruction: str, to: DType) -> Vec:
        converted = x.convert(instruction, to)
        return converted.like(f"freeze {converted}")  # out of range is arbitrary, but not poison

    signed = cast(
        truncated("fptosi", INT32 if dtype.itemsize < 4 or dtype == INT32 else INT64), dtype
    )
    is_uint64 = dtype.kind == "u" and dtype.itemsize == 8
    return (x >= 2.0**63).select(truncated("fptoui", dtype), signed) if is_uint64 else signed


def _has_half_conversions(x: Vec) -> bool:
    return x.writer.cpu.has("f16c") or x.writer.cpu.has("neon")


def _from_float16(x: Vec) -> Vec:
    if _has_half_conversions(x):
        half = vector_type("half", x.lanes)
        value = x.writer.let(f"bitcast {x} to {half}")
        return x.like(f"fpext {half} {value} to {vector_type('float', x.lanes)}", FLOAT32)
    bits = cast(x.view(_UINT16), INT32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + (magnitude >= 0x7C00).select(bits.of(224 << 23), 112 << 23)
    subnormal = (cast(magnitude, FLOAT32) * 2.0**-24).as_integer()
    return ((magnitude < 0x400).select(subnormal, normal) | (bits & 0x8000) << 16).view(FLOAT32)


def _to_float16(x: Vec) -> Vec:
    if _has_half_conversions(x):
        half = vector_type("half", x.lanes)
        value = x.writer.let(f"fptrunc {x} to {half}")
        return x.like(f"bitcast {half} {value} to {vector_type('i16', x.lanes)}", _UINT16)
    size = x.call("fabs")
    magnitude = size.as_integer()
    normal = (magnitude + (0xFFF - (112 << 23)) + ((magnitude >> 13) & 1)) >> 13
    # Next to 0.5, a float32's last place is float16's smallest step.
    subnormal = (size + 0.5).as_integer() - 0x3F000000
    rounded = (size < 2.0**-14).select(subnormal, normal.call("smin", 0x7C00))
    return cast(x.is_nan().select(0x7E00, rounded) | (x.as_integer() >> 16) & 0x8000, _UINT16)


def _from_bfloat16(x: Vec) -> Vec:
    return (cast(x.view(_UINT16), _UINT32) << 16).view(FLOAT32)


def _to_bfloat16(x: Vec) -> Vec:
    bits = x.view(_UINT32)
    rounded = bits + 0x7FFF + ((bits >> 16) & 1)
    return cast(x.is_nan().select(bits | 0x400000, rounded) >> 16, _UINT16)


def _to_odd_float32(x: Vec) -> Vec:
    """Truncates and marks inexactness in the last bit, so that rounding again is rounding once."""
    nearest = cast(x, FLOAT32)
    back = cast(nearest, FLOAT64)
    truncated = nearest.as_integer() - cast(back.call("fabs") > x.call("fabs"), INT32)
    return (truncated | cast(back.differs(x), INT32)).view(FLOAT32)


def round_mantissa(x: Vec, bits: int) -> Vec:
    unit = 1 << (23 - bits)
    return x.is_nan().select(x, ((x.as_integer() + unit // 2) & -unit).view(FLOAT32))


def saturate(x: Vec, limit: float) -> Vec:
    below = (x < limit).select(x, limit)
    return x.is_nan().select(0, (below > -limit).select(below, -limit))
