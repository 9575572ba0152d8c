"""Programs of the kinds that array compilers get wrong. Each one's name says what must hold.

Tolerances leave room for fused multiply-adds, another order of summation, and a few ulp in an
elementary function. Without one, a result must be exact.
"""

import functools

import numpy as np
import pytest

import npujit
from tests.numpy.expressions import assert_same, numpy_result

f16, f32, f64 = np.float16, np.float32, np.float64
i8, i16, i32, i64 = np.int8, np.int16, np.int32, np.int64
u8, u16, u32, u64 = np.uint8, np.uint16, np.uint32, np.uint64
INF, NAN = np.inf, np.nan
CASES = []


def case(make_arguments, rtol=0.0, atol=0.0, signed_zeros=False):
    def register(program):
        tolerances = rtol, atol, signed_zeros
        CASES.append(pytest.param(program, make_arguments, tolerances, id=program.__name__))
        return program

    return register


# Inputs


def rng(seed):
    return np.random.RandomState(seed)  # this generator's stream is frozen across NumPy versions


def normal(seed, shape, dtype=f32, scale=1.0, mean=0.0):
    return (rng(seed).standard_normal(shape) * scale + mean).astype(dtype)


def uniform(seed, lo, hi, shape, dtype=f32):
    return rng(seed).uniform(lo, hi, shape).astype(dtype)


def lanes(values, dtype=f32, n=191):
    """Long and odd enough for each value to meet both full vectors and a masked tail."""
    return np.resize(np.array(values, dtype=dtype), n)


def pairs(left, right, dtype=f32):
    a, b = np.meshgrid(np.array(left, dtype), np.array(right, dtype), indexing="ij")
    n = max(191, 2 * a.size + 1)
    return np.resize(a, n), np.resize(b, n)


def softmax(xp, x):
    e = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


SPECIAL = [0.0, -0.0, 1.0, -1.0, INF, -INF, NAN, 2.5, -7.25]


# Rewrites and fusion


@case(lambda: (uniform(1, 1, 2, 191), lanes([1, NAN, 3, INF, -2])), 1e-5)
def zero_weight_keeps_nan(xp, a, b):
    extra = b.mean()
    return a + 0.0 * b, extra, a.mean() + extra * 0.0


@case(lambda: (normal(2, (5, 37)), lanes([1, 1, 0], n=37)), 1e-6, 1e-6)
def additive_mask_is_not_distributed(xp, scores, keep):
    z = scores + -1e30 * (1.0 - keep)
    return z - z.max(axis=1, keepdims=True)


@case(lambda: (uniform(3, -900, 900, 191), lanes([1e20, -3e15, 2.0])), 1e-6)
def constants_are_not_reassociated(xp, x, big):
    return (x + 12582912.0) - 12582912.0, (big * 1e30) * 1e-30


@case(lambda: (lanes([95, -130, 3, 40]), lanes([4e25, -1e-30, -3, 7])), 3e-5)
def inverse_pairs_are_not_cancelled(xp, x, y):
    return xp.log(xp.exp(x)), xp.sqrt(y * y), xp.exp(xp.log(y)), xp.sqrt(y) ** 2


@case(lambda: (lanes([120, 2, -150]), lanes([-125, 1, 110])), 1e-5)
def product_of_exponentials_is_not_merged(xp, a, b):
    return xp.exp(a) * xp.exp(b)


@case(lambda: (normal(6, (9, 45), scale=1e6), f32(7.3e5)), 1e-5, 1e-6)
def softmax_of_scaled_large_logits(xp, x, scale):
    return softmax(xp, x * scale)


@case(lambda: (normal(7, (64, 67)), normal(8, 67), normal(9, 67)))
def recomputed_value_equals_its_own_max(xp, x, w, b):
    y = xp.exp(0.3 * (x * w + b))
    return (y == y.max(axis=1, keepdims=True)).any(axis=1)


@case(lambda: (normal(12, 191),))
def non_finite_constants(xp, x):
    return xp.where(x > 0, x, NAN), xp.where(x > 0, -INF, x), xp.minimum(x, INF), x * INF


@case(lambda: (normal(13, (19, 19)), normal(14, (3, 19, 19))), 1e-5, 3e-5)
def transpose_folded_into_matmul(xp, a, b):
    return (
        xp.transpose(a, (0, 1)) @ b[0] + a[0],
        a.T @ b[1].T + a[:, :1],
        xp.transpose(b, (0, 2, 1)) @ a,
        xp.transpose(b, (1, 0, 2)) @ a,
    )


@case(lambda: (lanes(SPECIAL),), signed_zeros=True)
def multiplying_by_a_mask_is_a_multiplication(xp, x):
    return x * (x >= 0).astype(f32), x * (x > 1)


# Signed zero


@case(lambda: (lanes([-0.0, 0.0, -0.3, 2.0]),), signed_zeros=True)
def adding_zero_clears_negative_zero(xp, x):
    return x + 0.0, 1 / (xp.ceil(x) + xp.zeros_like(x))


@case(lambda: (lanes([1.5, -2.0, 4.0], f64),), 1e-14, signed_zeros=True)
def zero_constants_are_not_merged(xp, x):
    return x * 0.0, x * -0.0, xp.copysign(x, 0.0), xp.copysign(x, -0.0), xp.arctan2(-0.0, x)


@case(lambda: (lanes([-0.0, 0.0]), lanes([-0.2, 0.2])), signed_zeros=True)
def functions_keep_negative_zero(xp, z, x):
    odd = xp.expm1(z), xp.log1p(z), xp.tanh(z), xp.sin(z), xp.sqrt(z)
    return (*odd, xp.signbit(z), xp.ceil(x), xp.trunc(x), xp.rint(x))


# Nan and inf


def _nan_at_each_position():
    x = normal(15, (68, 67))
    x[np.arange(67), np.arange(67)] = NAN  # the last row stays clean
    return (x,)


@case(lambda: pairs([NAN, -2, 3, INF], [1, NAN, -INF]))
def maximum_and_clip_propagate_nan(xp, a, b):
    return xp.maximum(a, b), xp.minimum(a, b), xp.minimum(a, 2.0), xp.clip(a, -1, 1), xp.fmax(a, b)


@case(lambda: (lanes([NAN, -2, 3, -INF, 0]),))
def relu_and_sign_of_nan(xp, x):
    return xp.maximum(x, 0), xp.maximum(0, x), xp.sign(x)


def _ties():
    x = rng(16).randint(0, 3, (6, 1003)).astype(f32)
    x[0], x[1], x[2] = -INF, INF, lanes([-0.0, 0.0], n=1003)
    return x, lanes([0] * 70013 + [1] * 9, bool, n=300007)


@case(_ties)
def argmax_takes_the_first_tie(xp, x, flags):
    return x.argmax(axis=1), x.argmin(axis=1), flags.argmax(), flags.argmin()


@case(lambda: (normal(17, (13, 22)), normal(18, (16, 16))))
def argmax_indexes_the_logical_layout(xp, x, s):
    return (x * 2).T.argmin(), x[::-1].T.argmax(), (s.T + s[::-1]).argmax(axis=1)


def _masked_rows():
    x = normal(19, (5, 1031))
    x[0] = -INF
    x[1, :1030] = -INF
    x[2, :600] = -INF
    x[3, 7] = INF
    return x, np.full((2, 128), -INF, f32), np.full((2, 127), -INF, f32)


@case(_masked_rows, 2e-5)
def softmax_with_masked_rows(xp, x, even, odd):
    return softmax(xp, x), softmax(xp, even), softmax(xp, odd)


@case(lambda: pairs(*[[-INF, INF, 1.5, 900, -900, NAN]] * 2), 2e-6)
def logaddexp_at_infinity(xp, a, b):
    return xp.logaddexp(a, b)


def _matmul_with_specials():
    a, b = np.zeros((17, 35), f32), rng(20).randint(1, 5, (35, 21)).astype(f32)
    a[::2] = rng(21).randint(1, 5, (9, 35))
    b[34, 20], b[0, 3], a[16, 34] = INF, NAN, INF
    return a, b


@case(_matmul_with_specials)
def matmul_with_inf_and_nan(xp, a, b):
    return a @ b


# Integers


@case(lambda: pairs([7, -7, 0, 2**31 - 1], [0, 3, -1], i32))
def integer_division_by_zero_is_zero(xp, a, b):
    return a // b, a % b, xp.fmod(a, b), a.astype(u64) // b.astype(u64), a // 0


@case(lambda: pairs(range(-127, 128), [*range(-128, 0), *range(1, 128)], i8))
def floor_division_of_int8_pairs(xp, a, b):
    return a // b, a % b, xp.fmod(a, b)


@case(lambda: (np.arange(-95, 96, dtype=i64),))
def negative_values_over_constant_divisors(xp, x):
    i = xp.arange(191) - 70
    return x // 8, x % 8, x // -7, x % -7, (i // 4) * x, x[(3 * i) % 191]


@case(lambda: (lanes([65535, 40000, 3], u16), lanes([2**32 - 2, 5], u32)))
def unsigned_values_use_unsigned_instructions(xp, h, w):
    return h >> 3, h // 7, h > 9, h.astype(i32), w.astype(f64), w.max(), xp.minimum(w, 6)


@case(lambda: (np.arange(256).astype(u8),))
def uint8_wraps_between_fused_operations(xp, x):
    return (x + x).astype(i16), (x * 3) // 2, (x - 100) < 50, (-x).astype(f32), (~x).astype(i32)


@case(lambda: (lanes([3037000499, -123456789, 2**53 + 1, 3], i64),))
def int64_never_passes_through_float(xp, x):
    return x**2, x**3, x // 1, x.max(), xp.clip(x, 0, 2**60), x @ x, 3 ** (x % 40)


@case(lambda: (lanes([2**64 - 9000, 2**63 + 1, 2**60 + 7], u64),))
def uint64_with_python_int_stays_uint64(xp, t):
    return t + 3, t + 3 > t, t % 1000, t // 10


@case(lambda: (lanes([127, 100, -3], i8, 1001), lanes([1, 1, 0], bool, 1001)), 1e-13)
def narrow_reductions_widen(xp, x, m):
    return x.sum(), xp.cumsum(x), x[:8].prod(), x.mean(), m.sum(), xp.cumsum(m), m + m


@case(lambda: (lanes([2**24 + 1, -5], i32), lanes([0.5, 3.0]), f64(0.1)), 1e-15)
def nep50_promotion(xp, n, x, s):
    return n + x, n / 3, n * 0.5, x * 0.1, x * s, n.astype(i8) + n.astype(u8)


# Float division, rounding, casts


@case(lambda: pairs([3e19, -4e9, 6.5, -6.5], [7, -0.3, INF, -INF]))
def float_remainder_is_exact(xp, a, b):
    return a % b, xp.fmod(a, b)


@case(lambda: pairs([2, -2, INF, -INF], [INF, -INF, 5, 0.0]))
def float_floor_division_at_infinity_and_zero(xp, a, b):
    return a // b


@case(lambda: (lanes([0.5, 1.5, 6.5, -4.5, 0.49999997, 8388609, -3e30]),))
def round_ties_to_even(xp, x):
    return xp.round(x), xp.rint(x), xp.floor(x), xp.ceil(x)


def _casts():
    return (
        lanes([2.9, -2.9, -0.6, 2147483520.0]),
        lanes([2.0**63, 1.5e19, 4294967295.5, 0.9], f64),
        lanes([2**64 - 1, 2**63 + 1025, 2**24 + 1, 300], u64),
    )


@case(_casts)
def casts_between_float_and_integer(xp, x, big, u):
    there_and_back = x.astype(i32).astype(f32), u.astype(u8).astype(u64)
    return (*there_and_back, big.astype(u64), u.astype(f64), u.astype(f32))


@case(lambda: (lanes([400, -260, 3, 2048], f16),))
def float16_intermediates_overflow_and_round(xp, x):
    y = x * x
    return y, xp.isinf(y), y / x, (x + 1) - x


def _near_float16_ties():
    tiny = 2.0**-40
    return (lanes([1 + 2.0**-11 + tiny, 1 + 3 * 2.0**-11 - tiny, 65519.9, 65520, 6e-8, NAN], f64),)


@case(_near_float16_ties)
def float64_to_float16_rounds_once(xp, x):
    return x.astype(f16)


# Reductions


@case(lambda: (rng(22).randint(1, 4, (1500, 2000), dtype=u8),), 2e-5)
def long_float32_sum_fused_with_its_producer(xp, image):
    return (image.astype(f32) / 255).sum()


@case(lambda: (uniform(23, 0.5, 1.5, 200_003, f16),), 2e-3)
def float16_accumulates_in_float32(xp, x):
    return x.mean(), x[:8000].sum(), x[:8000] @ x[8000:16000]


@case(lambda: (rng(25).randint(2, 120, 131, dtype=i8),))
def inactive_lanes_stay_out_of_integer_extrema(xp, x):
    parts = [x[:n] for n in (1, 7, 17, 33, 65, 131)]
    return (
        xp.stack([p.min() for p in parts]),
        xp.stack([(-p).max() for p in parts]),
        xp.stack([p.astype(u8).argmin() for p in parts]),
    )


@case(lambda: tuple(uniform(n, 0.6, 1.5, (3, n)) for n in (1, 3, 15, 17, 63, 65)), 2e-5)
def inactive_lanes_stay_out_of_fused_reductions(xp, *rows):
    return (
        xp.stack([xp.exp(r).sum(axis=1) for r in rows]),
        xp.stack([(1 / r).sum(axis=1) for r in rows]),
        xp.stack([r.prod(axis=1) for r in rows]),
        xp.stack([(r > 0).all(axis=1) for r in rows]),
    )


# Elementary functions


@case(lambda: (lanes([1e-30, -3e-12, 2e-8, -5e-6, 1e-4, -0.01, 0.3]),), 2e-6)
def small_arguments_keep_relative_accuracy(xp, x):
    return xp.tanh(x), xp.arctanh(x), xp.expm1(x), xp.log1p(x), xp.sinh(x), xp.arcsinh(x), xp.sin(x)


@case(lambda: (lanes([88.6, 88.8, -87.2, -110, 1e10, -1e10, *SPECIAL]),), 2e-6)
def exp_and_log_at_the_ends_of_the_range(xp, x):
    return xp.exp(x), xp.cosh(x), xp.log(x), xp.log2(x)


@case(lambda: (uniform(26, -4, 4, 1001, f64), lanes([709.7, -700, 95], f64)), 4e-15)
def float64_functions_have_float64_accuracy(xp, x, wide):
    return xp.exp(x), xp.sin(x), xp.cos(x), xp.tanh(x), xp.log(xp.abs(x)), xp.exp(wide)


@case(lambda: (lanes([3e4, -2e5, 7e6, 3e8, -5e9, 6e18, 3e38, INF]),), 2e-6, 2e-7)
def sine_of_large_arguments(xp, x):
    return xp.sin(x), xp.cos(x), xp.sin(x.astype(f64))


@case(lambda: pairs([0, 1, -1, -2, 3, INF, NAN], [0, 3, -2, 1.5, INF, NAN]), 2e-6)
def power_special_cases(xp, a, b):
    return a**b, a**0, a**3, a**-2.0


@case(lambda: (lanes([3e-41, -7e-44, 2e-38]), lanes([5e-324, 4e-311], f64)), 1e-6)
def subnormals_are_not_flushed(xp, x, y):
    return x != 0, x * 2, xp.log(xp.abs(x)), x.astype(f64), y + y, y > 0, xp.sqrt(y)


# Shapes, layouts, indexing


@case(lambda: (normal(28, 191)[::-1], normal(29, (12, 35))[::-2, ::-3]))
def negative_strides(xp, x, m):
    return 2 * x, x[::-1] - x, x[150:3:-7], m + m[::-1, ::-1], m.max(axis=0)


def _strided_inputs():
    def whole(seed, shape):
        return rng(seed).randint(-9, 10, shape).astype(f32)

    return (
        np.asfortranarray(whole(30, (9, 9))),
        whole(31, (18, 30))[1::2, 2:29:3],
        whole(32, (4, 5, 6)).T,
    )


@case(_strided_inputs)
def non_contiguous_inputs(xp, fortran, sliced, transposed):
    return fortran + sliced, fortran @ sliced, fortran.reshape(-1), transposed.reshape(10, 12) * 2


def _awkward_buffers():
    frozen = np.frombuffer(normal(34, 191).tobytes(), f32)
    records = np.zeros(191, [("tag", u8), ("value", f64)])  # stride 9, unaligned
    records["value"] = normal(35, 191, f64)
    offset = normal(36, 192)[1:]  # aligned for an element and not for a vector
    return frozen, np.broadcast_to(frozen, (4, 191)), records["value"], offset, np.array(3, f32)


@case(_awkward_buffers)
def read_only_broadcast_and_unaligned_inputs(xp, frozen, repeated, field, offset, scalar):
    return frozen + offset, repeated - scalar, field * 2, scalar + 1


def _overlapping():
    buffer = rng(37).randint(0, 10**6, 600_001, dtype=i32)
    whole = buffer[1:]
    return whole, whole, buffer[:-1]


@case(_overlapping)
def aliased_inputs_and_reused_buffers(xp, a, same, shifted):
    t, u = xp.cumsum(a % 5, dtype=i32), xp.sort(a[:4096]).reshape(64, 64)
    slid = xp.concatenate([t[250_000:], t[:250_000] + 1])
    return a, a + same - shifted, slid, t[::-1] - t, u + u.T, u - u[0]


@case(lambda: (normal(40, 23), lanes([0, 22, 23, -1, -24, 500, -9], i64)))
def out_of_range_indices_with_a_defined_meaning(xp, x, i):
    valid = (i >= 0) & (i < 23)
    guarded = xp.where(valid, x[xp.where(valid, i, 0)], 0.0)
    return xp.take(x, i, mode="clip"), xp.take(x, i, mode="wrap"), guarded


@case(lambda: (np.arange(1, 211, dtype=f32).reshape(2, 15, 7),))
def composed_views(xp, x):
    flat = x.transpose(2, 0, 1).reshape(6, 35)[1::2, ::-4]
    padded = xp.pad(-x[0], ((2, 1), (0, 3))) - 1
    return x[::2], x[::-2], x[:, 3:9:8], flat, padded, xp.roll(x, -17), xp.pad(-x, 1).max(axis=2)


# Large graphs


@case(lambda: (uniform(41, 1, 2, 200, f64),), 1e-13)
def unrolled_stencil(xp, x):
    for _ in range(30):
        x = 0.25 * (x[:-2] + x[2:]) + 0.5 * x[1:-1]
    return x


@case(lambda: tuple(np.full(5, k, f32) for k in range(1100)))
def stack_of_many_arguments(xp, *parts):
    return xp.stack(parts) + 1


@case(lambda: (normal(42, 191),), 1e-4)
def chain_deeper_than_the_recursion_limit(xp, x):
    for step in range(600):
        x = xp.maximum(x * 0.999, -1) + step % 3
    return x


# More of the same kinds


@case(_nan_at_each_position)
def nan_in_any_lane_reaches_every_reduction(xp, x):
    extremes = x.max(axis=1), x.min(axis=0), x.argmax(axis=1), x.argmin(axis=0), xp.nanmax(x, 1)
    return (*extremes, xp.isnan(x.sum(axis=1)), xp.sort(x), xp.maximum.accumulate(x, axis=1))


@case(lambda: (lanes([-NAN, *SPECIAL]), lanes([2**64 - 1, 2**63, 0, 7], u64)))
def sorting_is_stable_across_zeros_and_nans(xp, x, u):
    orders = [xp.argsort(keys, kind="stable") for keys in (x, x.astype(f16), x.astype(f64), u)]
    return (*orders, xp.searchsorted(xp.sort(x), x, side="right"))


@case(lambda: [lanes([np.iinfo(t).min, -1, 0, np.iinfo(t).max], t) for t in (i8, i16, i32, i64)])
def lowest_integers_wrap_without_a_trap(xp, *columns):
    return [(x // -1, x % -1, -x, xp.abs(x), x // x[::-1], x - 1 < x) for x in columns]


@case(lambda: pairs([-77, 1, 127], [0, 1, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, 127], i8))
def shifts_past_the_width_shift_everything_out(xp, x, count):
    operands = [(x.astype(t), count.astype(t)) for t in (i8, u8, i16, i32, u32, i64, u64)]
    return [(value << bits, value >> bits) for value, bits in operands]


@case(lambda: (np.full(2**24 + 4099, 1, u8), uniform(43, 0, 1, (3, 10**6))), 1e-5)
def long_float32_sums_do_not_stall(xp, ones, x):
    return ones.astype(f32).sum(), x.mean(), x.sum(axis=1), (x + 1000).var(axis=1)


@case(lambda: (normal(44, (5, 7)).astype(">f4"), np.arange(-3, 4).astype(">i2")), 1e-6)
def byte_swapped_inputs_and_constants(xp, x, i):
    return x + i, x[:, i] * 2, x * np.arange(7).astype(">f8"), i.max()


@case(lambda: (normal(45, (300, 300)), lanes([255, 128, 3], u8), lanes([-128, 127, -1], i8)))
def narrow_indices_widen_before_any_arithmetic(xp, x, u, i):
    return x[u, i], x[i], xp.take(x, u, axis=1), xp.take(x, i, mode="wrap"), x[::-1][u]


@case(lambda: (np.zeros((0, 5), f32), np.zeros((3, 0), i8), normal(46, 5)))
def empty_arrays(xp, rows, columns, x):
    joined = xp.concatenate([rows, x[None]]), xp.pad(columns, 1), columns @ rows, rows + x
    return (*joined, rows.mean(axis=0), columns.prod(axis=1), xp.sort(columns), x[3:1].cumsum())


@pytest.mark.parametrize("namespace", [np, npujit.numpy], ids=["numpy", "npujit"])
@pytest.mark.parametrize(("program", "make_arguments", "tolerances"), CASES)
def test_compiled_like_numpy(program, make_arguments, tolerances, namespace):
    results = npujit.jit(functools.partial(program, namespace))(*make_arguments())
    assert_same(results, numpy_result(program, np, *make_arguments()), *tolerances)
