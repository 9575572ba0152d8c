"""Casts and roundings. What a CPU has no instruction for is done on the bits."""

from __future__ import annotations

from npujit.lowering.llvm.writer import Vec, vector_type
from npujit.runtime.base import dtypes, number_formats
from npujit.runtime.base.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType
from npujit.runtime.base.number_formats import FloatFormat

_UINT16, _UINT32 = dtypes.integer(16, signed=False), dtypes.integer(32, signed=False)
# These describe a float32.
_MANTISSA_BITS, _BIAS = 23, 127
_INFINITY, _NAN = 0x7F800000, 0x7FC00000


def cast(x: Vec, dtype: DType) -> Vec:
    if x.dtype == dtype:
        return x
    if dtypes.is_small(x.dtype):
        return cast(_from_small(x), dtype)
    if dtypes.is_small(dtype):
        return _to_small(x, dtype)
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


def _from_small(x: Vec) -> Vec:
    if x.kind == "f":
        return _decoded(x, number_formats.FLOATS[x.dtype.name])
    spare_bits = 8 - dtypes.info(x.dtype).bits
    return (x.view(dtypes.computed_in(x.dtype)) << spare_bits) >> spare_bits


def _to_small(x: Vec, dtype: DType) -> Vec:
    """As in ml_dtypes, a float64 is first rounded to float32, and an integer wraps."""
    if dtypes.is_float(dtype):
        return _encoded(cast(x, FLOAT32), number_formats.FLOATS[dtype.name]).convert("trunc", dtype)
    mask = (1 << dtypes.info(dtype).bits) - 1
    return (cast(x, dtypes.computed_in(dtype)) & mask).view(dtype)


def _decoded(x: Vec, format: FloatFormat) -> Vec:
    """Returns the float32 that the bits of `x` stand for."""
    bits = cast(x.as_integer(signed=False), INT32)
    code = bits & (format.sign_bit - 1)
    rebias = (_BIAS - format.bias) << _MANTISSA_BITS
    value = (code << (_MANTISSA_BITS - format.mantissa_bits)) + rebias
    if not format.is_signed:
        value = code.equals(0).select(1 << (_MANTISSA_BITS - 1), value)
    else:
        subnormal = cast(code, FLOAT32) * 2.0 ** (1 - format.bias - format.mantissa_bits)
        value = (code < (1 << format.mantissa_bits)).select(subnormal.as_integer(), value)
    if format.infinity:
        value = (code >= format.infinity).select(value | _INFINITY, value)
    elif format.nan:
        is_nan = (bits if format.nan == format.sign_bit else code).equals(format.nan)
        value = is_nan.select(_NAN, value)
    if format.is_signed:
        value |= (bits & format.sign_bit) << (32 - format.bits)
    return value.view(FLOAT32)


def _encoded(x: Vec, format: FloatFormat) -> Vec:
    """Rounds a float32 to the nearest value, with ties to even. Its bits come as an int32."""
    size = x.call("fabs")
    magnitude = size.as_integer()
    dropped_bits = _MANTISSA_BITS - format.mantissa_bits
    # With no mantissa, the last bit that is kept is the implied leading one.
    is_odd = (magnitude >> dropped_bits) & 1 if format.mantissa_bits else _leading_bit(magnitude)
    rebias = (_BIAS - format.bias) << _MANTISSA_BITS
    code = (magnitude + ((1 << (dropped_bits - 1)) - 1 - rebias) + is_odd) >> dropped_bits
    if not format.is_signed:
        return (x > 0).select(code, format.overflow_code)

    # Next to this number, a float32's last place is the format's smallest step.
    anchor = size.of(2.0 ** (dropped_bits + 1 - format.bias))
    subnormal = (size + anchor).as_integer() - anchor.as_integer()
    code = (size < 2.0 ** (1 - format.bias)).select(subnormal, code)
    code = code.call("smin", format.overflow_code)
    sign = (x.as_integer(signed=False) >> (32 - format.bits)).view(INT32) & format.sign_bit
    if not format.has_negative_zero:
        sign = code.equals(0).select(0, sign)
    # Where there is no NaN, ml_dtypes gives the zero of the other sign.
    nan = sign | format.nan if format.nan else sign ^ format.sign_bit
    return x.is_nan().select(nan, code | sign)


def _leading_bit(magnitude: Vec) -> Vec:
    return cast(magnitude >= (1 << _MANTISSA_BITS), INT32)


def _has_half_conversions(x: Vec) -> bool:
    return x.writer.cpu.has("f16c") or x.writer.cpu.has("neon")


def _from_float16(x: Vec) -> Vec:
    if _has_half_conversions(x):
        half = vector_type("half", x.lanes)
        value = x.writer.let(f"bitcast {x} to {half}")
        return x.like(f"fpext {half} {value} to {vector_type('float', x.lanes)}", FLOAT32)
    return _decoded(x, number_formats.FLOATS["float16"])


def _to_float16(x: Vec) -> Vec:
    if _has_half_conversions(x):
        half = vector_type("half", x.lanes)
        value = x.writer.let(f"fptrunc {x} to {half}")
        return x.like(f"bitcast {half} {value} to {vector_type('i16', x.lanes)}", _UINT16)
    return cast(_encoded(x, number_formats.FLOATS["float16"]), _UINT16)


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
