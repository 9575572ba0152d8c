"""Expressions that JAX and its stand-in must agree on, in dtype, weakness and value.

`x` and `y` are float32 (3, 4), `v` is (5,), `p` is positive and `u` lies between 0 and 1. `m` is a
positive definite (4, 4), `t` is (2, 5, 4, 3), `i` and `j` are int32 (5,), `mask` is (5,), `h` is
float16, `bf` bfloat16, `i8` int8 and `u8` uint8. `wild` holds indices that are out of range.
"""


def _lines(text):
    return [each for line in text.strip().splitlines() for each in line.split(" ; ")]


def _each(template, names):
    return [template.replace("F", name) for name in names.split()]


PROMOTION = _lines("""
i + v ; i * h ; i8 + u8 ; i + u8.astype(jnp.uint32) ; h + bf ; i * 0.5 ; (i * 0.5) * bf ; i8 + 1
u8 - 9 ; mask + mask ; mask + 1 ; mask * 2.5 ; i / j ; i8 / 2 ; i // j ; i % j ; i ** 2 ; v ** 2
2 ** j ; p ** i ; h / jnp.sqrt(4) ; bf * jnp.where(mask, 1.0, 0.0) ; jnp.exp(i8) ; jnp.exp(1)
jnp.sin(mask) ; -u8 ; h * np.float64(2) ; v + np.arange(5) ; i + np.ones(5) ; np.arange(5.0) * h
i8 < 300 ; i << 2 ; jnp.asarray(2.0) ; jnp.array(3) ; jnp.array([1, 2.5]) ; jnp.array([v[0], 1])
jnp.array([h[0], 1.0]) ; jnp.full(3, 2.0) ; jnp.full(3, 2) * h[:3] ; jnp.zeros_like(2.0)
jnp.full_like(i, 2.7) ; jnp.float32(2) ; jnp.zeros(2, float) ; jnp.ones(2, int) ; v.astype(int)
i.astype("float64") ; jnp.int8(i) ; round(v) ; jnp.clip(i, 0.5, 2) ; jnp.maximum(h, 0)
jnp.maximum(1, 2.0) ; jnp.concatenate([i, h]) ; v + 1j ; jnp.stack([i8, u8]) ; jnp.dot(i, h)
jnp.where(mask, i, h) ; jnp.where(mask, 1, i8) ; jnp.sum(2.0) ; (v * 1e10).astype(jnp.int32)
(v * 200).astype(jnp.uint8) ; (v / 0 * mask).astype(jnp.int8)
jnp.zeros(2, jnp.result_type(i, 1.0)) ; jnp.zeros(2, jnp.promote_types(jnp.int32, jnp.float16))
(i * 0.5).reshape(5, 1)[0] ; (i * 0.5).mean() ; (i * 0.5).max() ; jnp.stack([1.0, 2.0])
abs(-i * 0.5) ; lax.scan(lambda c, a: (c + a, c), 0.0, h)
lax.fori_loop(0, 3, lambda k, c: c + k, 0) ; lax.cond(mask[0], lambda: 1.0, lambda: v[0])
jax.jit(lambda a: a * 2)(1.5) ; jax.grad(jnp.sin)(1.0) ; jax.vmap(jnp.argmax)(x)
jax.tree.map(jnp.argsort, [v]) ; lax.map(jnp.argmin, x) ; v.sort()
i // 0 ; i % 0 ; j // i ; 7 // i ; u8[::-1] // u8 ; divmod(i, i) ; lax.div(j, i) ; lax.rem(j, i)
jnp.reciprocal(j) ; jnp.append(h, 1.5) ; jnp.kron(i8, 2) ; jnp.polyval(h, 0.5) ; jnp.conj(mask)
jnp.corrcoef(h, h[::-1]) ; jnp.nancumsum(i8) ; jnp.cumulative_prod(u8) ; jnp.vander(i8, 2)
jnp.ldexp(i8, 2) ; jnp.histogram(v, jnp.arange(3)) ; jnp.fft.irfft(h) ; lax.conj(v) ; nn.relu6(i)
jnp.take(v, mask) ; jnp.polysub(i8, u8) ; h * nn.sigmoid(0.5) ; h * special.gammaln(2.5)
h * jnp.log2(3.0) ; jnp.broadcast_arrays(v, 2.0) ; jnp.modf(2.5) ; jnp.identity(2) ; jnp.lexsort(i)
""")

INDEXING = _lines("""
v[9] ; v[-9] ; v[wild] ; x[wild, 1] ; x[:, wild] ; x[wild[1]] ; x[wild[:2], wild[2:4]]
t[0, wild, :, j] ; v.at[wild].set(p) ; v.at[wild].add(p) ; v.at[wild].mul(p) ; v.at[wild].max(p)
i.at[wild].min(j) ; v.at[9].set(1) ; v.at[wild[1]].set(1) ; x.at[:, wild].set(v)
x.at[wild, 1:3].add(1) ; i.at[0].set(j[1]) ; x.at[wild[:, None], j[None, :1]].set(v[:, None])
v.at[wild + 99].set(0) ; v.at[wild].add(1, mode="clip") ; v.at[wild].get(mode="fill")
i.at[wild].get(mode="fill") ; v.at[wild].get(mode="fill", fill_value=2) ; v.at[1:3].divide(2)
p.at[j].power(2) ; v.at[1].apply(jnp.exp) ; v.at[j].subtract(1) ; jnp.take(v, wild)
jnp.take(x, wild, 1, mode="clip") ; jnp.take(i, wild, mode="wrap") ; u8.take(wild)
jnp.take_along_axis(x, wild[None], 1) ; lax.dynamic_slice(v, (wild[1],), (2,))
jax.grad(lambda a: (a[wild] ** 2).sum())(v) ; jax.grad(lambda a: (v.at[wild].set(a) ** 2).sum())(p)
jax.vmap(lambda k: v.at[k].set(0))(wild) ; jax.ops.segment_sum(v, wild, 5)
jax.ops.segment_max(v, j, 4) ; jax.ops.segment_min(i, j, 4) ; jax.ops.segment_prod(v, j, 4)
""")

NUMPY = [
    *_each(
        "jnp.F(v), jnp.F(j)",
        """abs arcsinh arctan cbrt ceil cos cosh deg2rad exp exp2 expm1 floor isfinite isnan
        negative rint round sign signbit sin sinc sinh square tan tanh trunc i0 nan_to_num
        logical_not""",
    ),
    *_each("jnp.F(u)", "arccos arcsin arctanh log log10 log1p log2 reciprocal sqrt frexp modf"),
    *_each(
        "jnp.F(p, u), jnp.F(i, j)",
        """add arctan2 copysign divide divmod equal float_power floor_divide fmax fmod heaviside
        hypot isclose less logaddexp maximum multiply remainder allclose array_equal array_equiv
        append convolve correlate dot inner kron outer vdot vecdot isin polyadd polysub polymul
        polyval""",
    ),
    *_each("jnp.F(i, j)", "bitwise_and bitwise_xor gcd lcm left_shift right_shift power"),
    *_each(
        "jnp.F(x), jnp.F(i8), jnp.F(mask)",
        """all any argmax argmin argsort count_nonzero cumprod cumsum max mean median min nanmean
        nansum prod sort std sum var average flip ravel zeros_like atleast_2d""",
    ),
    *_each("jnp.F(x), jnp.F(i)", "diff diag gradient cov corrcoef ptp trapezoid unwrap"),
    *_each("jnp.F(m)", "trace tril triu diagonal rot90 fliplr diag_indices_from"),
    *_each("jnp.F(4)", "eye identity tri arange ones hanning tril_indices diag_indices"),
    *_lines("""
jnp.linspace(0, 1, 7) ; jnp.linspace(v[0], 2, 3) ; jnp.logspace(0, 2, 3) ; jnp.geomspace(1, 8, 4)
jnp.arange(0, 1, 0.1) ; jnp.arange(1, 1.3, 0.1) ; jnp.arange(2.0) ; jnp.mgrid[:2, 0:1:3j]
jnp.r_[v, 1] ; jnp.meshgrid(i, v, indexing="ij") ; jnp.indices((2, 3)) ; jnp.pad(x, 1, "edge")
jnp.pad(i, (1, 2)) ; jnp.roll(x, j[0], 1) ; jnp.tile(i, 2) ; jnp.split(x, 2, 1)
jnp.interp(v, jnp.sort(u), p) ; jnp.percentile(i, 30) ; jnp.quantile(x, u, axis=1)
jnp.searchsorted(jnp.sort(v), u, method="scan") ; jnp.digitize(v, jnp.sort(u)) ; jnp.histogram(v, 3)
jnp.histogram2d(v, u, 2) ; jnp.cross(x.T, y.T) ; jnp.bincount(wild, length=4)
jnp.bincount(j, v, length=6) ; jnp.nonzero(x > 0, size=9, fill_value=-1) ; jnp.where(mask, size=4)
jnp.flatnonzero(x > 0, size=2) ; jnp.argwhere(x > 0, size=12) ; jnp.extract(mask, v, size=4)
jnp.unique(j, True, True, True, size=5) ; jnp.unique(j, size=5, fill_value=9)
jnp.repeat(v, j, total_repeat_length=16) ; jnp.repeat(x, 2, 0) ; jnp.unravel_index(j, (2, 3))
jnp.unravel_index(wild, (2, 3)) ; jnp.select([mask, v > 0], [i, j]) ; jnp.clip(v, min=0)
jnp.lexsort([i, j]) ; jnp.einsum("ij,kj->ik", x, y, precision="highest")
jnp.matmul(bf, bf, preferred_element_type=jnp.float32)
jnp.einsum("i,i", i8, i8, preferred_element_type=jnp.int32)
jnp.tensordot(x, y, precision=lax.Precision.HIGH)
jnp.vectorize(jnp.dot, signature="(n),(n)->()")(x[:, None], y)
jnp.vectorize(lambda a, b: a * b)(x, 2) ; jnp.apply_along_axis(lambda r: jnp.outer(r, r), 1, t[0])
jnp.apply_over_axes(jnp.sum, t, [0, 2]) ; jnp.fromfunction(lambda a, b: a * b, (2, 3))
jnp.piecewise(v, [v < 0, v > 1], [jnp.abs, 2, lambda a: a / 2])
jnp.put(v, j[:1], 7, inplace=False) ; jnp.put_along_axis(x, j[:3, None], 0, 1, inplace=False)
jnp.fill_diagonal(x, 0, inplace=False) ; jnp.polyder(v) ; jnp.polyint(v) ; jnp.polyfit(v, p, 2)
jnp.linalg.norm(x) ; jnp.linalg.norm(i) ; jnp.linalg.solve(m, x.T) ; jnp.linalg.cholesky(m)
jnp.fft.rfft(v) ; jnp.linalg.eigvalsh(m) ; jnp.linalg.slogdet(m) ; jnp.sum(x, where=x > 0)
jnp.sort(v, descending=True) ; jnp.mean(bf) ; jnp.var(x, 0, ddof=1) ; jnp.vander(v, 3)
jnp.insert(v, 1, 2) ; jnp.block([[m, x.T]]) ; jnp.quantile(i, 0.375, method="nearest")
jnp.quantile(v.at[0].set(jnp.inf), 0.9)
"""),
]

_GATHER = "lax.gather(F), lax.gather(F, mode='fill')"
LAX = [
    *_each(
        "lax.F(u)",
        """abs acos asin asinh atan atanh bessel_i0e bessel_i1e cbrt ceil cos cosh digamma erf
        erf_inv erfc exp exp2 expm1 floor is_finite lgamma log log1p logistic neg reciprocal rsqrt
        sign sin sinh sqrt square tan tanh cumsum cumprod cummax cummin cumlogsumexp sort""",
    ),
    *_each(
        "lax.F(p, u)",
        "add atan2 complex div eq ge gt igamma igammac le lt max min mul ne nextafter pow rem sub",
    ),
    *_each(
        "lax.F(i, j)",
        """div rem bitwise_and bitwise_or bitwise_xor shift_left shift_right_arithmetic
        shift_right_logical sort_key_val""",
    ),
    *_each("lax.F(i)", "clz population_count bitwise_not"),
    *_each("lax.F(x, (1,))", "reduce_sum reduce_prod reduce_max reduce_min rev expand_dims"),
    *_each(
        "lax.F(x, wild[:, None], t[0, :, :2, 0], lax.ScatterDimensionNumbers((1,), (1,), (1,)))",
        "scatter scatter_add scatter_sub scatter_mul scatter_min scatter_max",
    ),
    _GATHER.replace("F", "x, wild[:, None], lax.GatherDimensionNumbers((0,), (1,), (1,)), (2, 1)"),
    _GATHER.replace(
        "F", "t, jnp.c_[j, wild], lax.GatherDimensionNumbers((0, 2, 3), (0,), (2, 1)), (1, 2, 2, 3)"
    ),
    _GATHER.replace(
        "F", "x, wild[:3, None], lax.GatherDimensionNumbers((1,), (), (1,), (0,), (0,)), (1, 2)"
    ),
    *_lines("""
lax.scatter_add(v, wild[:3, None], x, lax.ScatterDimensionNumbers((1,), (), (0,)), mode="clip")
lax.scatter_add(v, wild[:, None], t[0, :, :2, 0], lax.ScatterDimensionNumbers((1,), (), (0,)))
lax.round(i / 2) ; lax.round(i / 2, lax.RoundingMethod.TO_NEAREST_EVEN) ; lax.integer_pow(v, -2)
lax.reduce_precision(x, 5, 2) ; lax.reduce_precision(bf, 4, 0) ; lax.reduce_precision(2.3, 8, 1)
jax.grad(lambda x: (lax.reduce_precision(x, 8, 1) * y).sum())(x)
lax.optimization_barrier((x, 1.0))
lax.conv_general_dilated_patches(t, (2, 3), (1, 2), "SAME", rhs_dilation=(2, 1))
lax.conv_general_dilated_patches(t, (3, 2), (2, 1), "VALID", None, None, ("NHWC", "WHIO", "NCHW"))
lax.select(mask, v, p) ; lax.select_n(j % 3, v, p, u) ; lax.clamp(0.0, v, 1.0) ; lax.rsqrt(2.0) * h
lax.convert_element_type(v * 99, jnp.int8) ; lax.bitcast_convert_type(v, jnp.uint8)
lax.bitcast_convert_type(h[:4].reshape(2, 2), jnp.int32) ; lax.betainc(p, p[::-1], u)
lax.zeta(p + 1, u) ; lax.polygamma(2.0, p) ; lax.full((2,), 3.0) ; lax.full_like(i, 2)
lax.iota(jnp.int8, 3) ; lax.broadcasted_iota(int, (2, 3), 1) ; lax.broadcast(v, (2,))
lax.broadcast_in_dim(x, (4, 2, 3), (2, 0)) ; lax.reshape(x, (2, 6), (1, 0)) ; lax.collapse(t, 1, 3)
lax.transpose(x, (1, 0)) ; lax.split(v, (2, 3)) ; lax.concatenate([v, p], 0)
lax.squeeze(x[:1], [0]) ; lax.slice(x, (0, 1), (3, 4), (2, 2)) ; lax.slice_in_dim(x, 1, -1, axis=1)
lax.index_in_dim(x, -1, 1) ; lax.pad(x, 7.0, [(1, -1, 2), (-2, 1, 1)]) ; lax.argmax(x, 1, jnp.int32)
lax.argmin(x, 0, jnp.int8) ; lax.top_k(x, 2) ; lax.cumsum(x, 1, True)
lax.sort((j, i, v), num_keys=2) ; lax.reduce(x, 0.0, lax.add, (0,))
lax.reduce(i, 0, lambda a, b: a ^ b, (0,)) ; lax.associative_scan(jnp.matmul, t[0, :, :3])
lax.map(jnp.sin, v, batch_size=2) ; lax.dot(x, y.T) ; lax.batch_matmul(t, t.mT)
lax.dot_general(t, t, (((1,), (1,)), ((3, 0), (3, 0))))
lax.dot_general(bf, bf, (((), ()), ((), ())), preferred_element_type=jnp.float32)
lax.reduce_window(t, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME")
lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 2), ((1, 0), (0, 2)), (2, 1), (1, 2))
lax.reduce_window(x, jnp.inf, lax.min, (2, 3), (1, 1), "VALID")
lax.reduce_window(i, 0, lambda a, b: a | b, (2,), (1,), "SAME_LOWER")
jax.grad(lambda a: lax.reduce_window(a.round(), -jnp.inf, lax.max, (2, 2), (1, 1), "SAME").sum())(x)
lax.conv(t, t[:, :, :2, :2], (2, 1), "SAME", "highest")
conv(t, t[:, :2, :3, :2], (1, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
conv(t, t[:, :2, :1], (1, 1), [(1, -1), (0, 2)], None, (2, 1), ("NHWC", "HWIO", "CNWH"), 3)
conv(t, t[:, :, :2], (1, 1), [(1, 0), (2, 2)], (2, 3))
conv(t, t[:, :, :2], (2, 1), [(3, 0), (0, 0)], (2, 1))
conv(t, t[:, :, :2], (1, 1), "VALID", batch_group_count=2)
jax.grad(lambda w: (conv(t, w, (1, 1), [(1, 1), (1, 0)], (2, 2)) ** 2).sum())(t[:, :, :2])
lax.conv_transpose(t, t[:, :3, :3], (2, 3), "SAME", precision="highest")
lax.conv_transpose(t, t[:, :3], (3, 2), "VALID", transpose_kernel=True, precision="highest")
"""),
]

NN = [
    *_each(
        "nn.F(x * 3), jax.vmap(jax.grad(nn.F))(jnp.r_[v, 0])",
        """celu elu gelu hard_sigmoid hard_silu hard_tanh identity leaky_relu log_sigmoid mish relu
        relu6 selu sigmoid silu soft_sign softplus sparse_plus sparse_sigmoid squareplus tanh""",
    ),
    *_each("nn.F(x), nn.F(x, axis=0, where=x > -1)", "softmax log_softmax logsumexp logmeanexp"),
    *_each(
        "nn.initializers.F()(key, (2, 3, 4))",
        """glorot_normal glorot_uniform he_normal he_uniform lecun_normal lecun_uniform normal
        uniform truncated_normal orthogonal delta_orthogonal""",
    ),
    *_lines("""
nn.gelu(v, False) ; nn.glu(x) ; nn.one_hot(wild, 4) ; nn.standardize(x) ; nn.log1mexp(p)
nn.sigmoid(h) ; nn.initializers.zeros(key, (2,)) ; nn.initializers.ones(key, (2,), int)
nn.initializers.constant(3)(key, (2,))
nn.initializers.variance_scaling(2, "fan_out", "normal", 0, (1, 2))(key, (2, 3, 4), jnp.bfloat16)
attend(t, t, t) ; attend(t, t[:, :, :2], t[:, :, 2:], is_causal=True, scale=0.3)
attend(t[0], t[1], t[1]) ; attend(t, t, t, jnp.outer(v, p), jnp.outer(mask, mask), is_causal=True)
attend(t, t, t, query_seq_lengths=j[:2], key_value_seq_lengths=j[2:4], local_window_size=(1, 2))
"""),
]

SCIPY = [
    *_each(
        "special.F(jnp.r_[v * 4, 9.5, -7.25]), jax.vmap(jax.grad(special.F))(v)",
        "erf erfc expit gamma gammaln digamma i0 i0e i1 i1e log_ndtr ndtr",
    ),
    *_each("special.F(u), jax.vmap(jax.grad(special.F))(u)", "erfinv ndtri logit entr factorial"),
    *_each(
        "special.F(p * 3, u), jax.vmap(jax.grad(special.F, (0, 1)))(p, u * 5)",
        "beta betaln gammainc gammaincc kl_div rel_entr xlogy xlog1py",
    ),
    *_each(
        "stats.F.logpdf(v, 0.2, 2), stats.F.cdf(v)", "norm uniform expon laplace logistic cauchy"
    ),
    *_each("stats.F.ppf(u, 1, 2)", "norm uniform logistic cauchy"),
    *_each("stats.F.pdf(v, p, scale=2)", "gamma chi2 t"),
    *_each(
        "signal.F(x, y[:2, :2], 'same'), signal.F(x, y[:2])",
        "convolve correlate convolve2d correlate2d",
    ),
    *_each(
        "ndimage.map_coordinates(x, [v * 3, p * 2], 1, 'F')", "constant nearest wrap mirror reflect"
    ),
    *_each("jax.image.resize(t, (2, 3, 7, 3), 'F')", "nearest bilinear cubic lanczos3"),
    *_lines("""
special.gammasgn(v * 3) ; special.polygamma(j, p) ; special.zeta(p + 1, u)
special.multigammaln(p + 2, 3) ; special.logsumexp(x, 1, y, True, True) ; special.softmax(x)
special.xlogy(mask, mask) ; special.gammaln(j) ; stats.gamma.cdf(v, p) ; stats.beta.logpdf(u, p, 2)
stats.beta.cdf(u, 2, p) ; stats.norm.logcdf(v * 9) ; stats.poisson.logpmf(i, p)
stats.poisson.cdf(j, p) ; stats.bernoulli.pmf(mask, u) ; stats.binom.pmf(j, 4, u)
stats.dirichlet.logpdf(nn.softmax(v), p) ; stats.multivariate_normal.logpdf(x, y[0], m)
signal.convolve(v[:2], p, "valid") ; ndimage.map_coordinates(i, [v * 2], 0)
integrate.trapezoid(v, u) ; cg(m, x[0], tol=1e-7)[0]
jnp.cross(x[:, :2], y[:, :2]) ; jnp.union1d(i, j, size=9) ; jnp.compress(v > 0, i, size=5)
jnp.interp(v * 3, jnp.sort(v), p, "extrapolate", "extrapolate") ; jnp.triu_indices_from(m)
jnp.add.at(v, wild, 1, inplace=False) ; signal.fftconvolve(x, y[:, :2], "same", axes=1)
jax.grad(nn.log1mexp)(p[0] * 1e-9) ; jnp.nanargmax(x.at[1].set(jnp.nan), 1)
jax.grad(lambda a, b: cg(lambda z: a @ z, b, tol=1e-7)[0].sum(), (0, 1))(m, x[0])
"""),
]

RANDOM = [
    *_each(
        "random.F(key, (9,))",
        "bits uniform normal exponential gumbel cauchy laplace logistic maxwell rademacher",
    ),
    *_each("random.F(key, p)", "gamma loggamma chisquare t pareto rayleigh wald lognormal"),
    *_lines("""
random.key_data(random.split(key, (2, 3))[1].reshape(3, 1)) ; random.PRNGKey(-3)
random.key_data(jnp.where(mask[:2], random.split(key), random.split(key)[::-1]))
random.key_data(jnp.roll(jnp.stack([random.split(key, 3)] * 2, -1), 1).at[0, 1].set(key).T[j])
random.key_data(jax.vmap(random.split, -1, -1)(random.split(key, (2,))))
random.PRNGKey(i[0]) ; random.fold_in(random.PRNGKey(1), j[0])
random.key_data(random.fold_in(key, 7)) ; key == key ; jax.vmap(random.normal)(random.split(key, 3))
random.uniform(key, (5,), minval=v, maxval=v + p) ; random.uniform(key, (9,), jnp.bfloat16)
random.normal(key, (9,), jnp.float16) ; random.bits(key, (9,), jnp.uint8)
random.normal(key, (3,), jnp.complex64) ; random.truncated_normal(key, -p, 1.5)
random.randint(key, (9,), -3, 100000) ; random.randint(key, (5,), 0, i)
random.randint(key, (9,), 0, 256, jnp.uint8) ; random.bernoulli(key, u, (4, 5))
random.categorical(key, x) ; random.categorical(key, x, 0, (2, 4))
random.categorical(key, x, shape=(2, 3), replace=False) ; random.permutation(key, 2000)
random.permutation(key, x, 1) ; random.permutation(key, x, 1, True)
random.choice(key, 9, (4,), False) ; random.choice(key, x, (2, 2), axis=1)
random.choice(key, v, (9,), p=u) ; random.choice(key, 5, (3,), False, u)
random.beta(key, p, 0.5, (3, 5)) ; random.dirichlet(key, p, (2,))
random.poisson(key, p ** 4 * mask, (4, 5)) ; random.multivariate_normal(key, x[0], m, (3,))
random.binomial(key, j * 30, u) ; random.f(key, p, 3) ; random.multinomial(key, 9, nn.softmax(v))
random.orthogonal(key, 3, m=4) ; random.geometric(key, u) ; random.weibull_min(key, 2, 3, (3,))
random.triangular(key, 0, u, 1) ; random.ball(key, 3, shape=(2,))
random.double_sided_maxwell(key, 1, 2, (3,)) ; jax.grad(lambda a: random.gamma(key, a).sum())(p)
jax.grad(lambda a: random.beta(key, a, 2).sum())(p)
"""),
]

TRANSFORMS = _lines("""
jax.grad(lambda a: jax.remat(lambda b, n: jnp.sin(b * a) ** n, static_argnums=1)(v, 2).sum())(p)
jax.tree.map(lambda k, a: random.normal(k, a.shape), [*random.split(key)], [v, x])
jax.vmap(random.normal)(jnp.array([*random.split(key)]))
jax.hessian(lambda a: lax.scan(jax.remat(lambda c, r: (jnp.sin(c * r * a), None)), a, v)[0])(u[0])
jax.jvp(jax.checkpoint(jnp.tanh), (v,), (p,))
jax.linearize(lambda a, b: a * jnp.sin(b), v, p)[1](u, v)
jax.linear_transpose(lambda a: x @ a, y[0])(v[:3]) ; jax.jacobian(nn.softmax)(v)
jax.grad(jnp.abs)(0.0) ; jax.grad(jax.custom_gradient(lambda a: (a * a, lambda g: g * 7 * a)))(v[0])
jax.jit(jnp.add, donate_argnums=0)(v + 1, p) ; jax.named_call(jnp.sin, name="wave")(v)
jax.jit(lambda f: f(v))(jax.tree_util.Partial(jnp.add, p))
jax.flatten_util.ravel_pytree({"b": x, "a": i})[0]
jax.flatten_util.ravel_pytree([h, i])[1](jnp.arange(10, dtype=h.dtype))
[*jax.tree.map(abs, {"b": v, "a": i}).values()]
jax.tree.map_with_path(lambda path, a: a * len(jax.tree_util.keystr(path)), {"ab": [v, (i,)]})
jax.tree.reduce(jnp.add, [v, p], initializer=1) ; jax.tree.broadcast((v, p), (0, [0, 0]))
""")

EXPRESSIONS = [*PROMOTION, *INDEXING, *NUMPY, *LAX, *NN, *SCIPY, *RANDOM, *TRANSFORMS]

# These are evaluated with jax_enable_x64, where `d` is float64.
WITH_X64 = _lines("""
v * 2.0 ; v / jnp.sqrt(2.0) ; i * 0.5 ; (i * 0.5) * v ; i / j ; jnp.arange(3) / 2 ; jnp.exp(i)
i + v ; d + v ; jnp.zeros(2) ; jnp.sum(i) ; jnp.argmax(v) ; jnp.mean(i) ; v + np.ones(5)
jnp.linspace(0, 1, 3) ; random.normal(key, (9,)) ; random.uniform(key, (3,))
random.randint(key, (9,), 0, 1000) ; random.PRNGKey(-3) ; random.permutation(key, 9)
random.gamma(key, p) ; random.bernoulli(key, 0.3, (9,)) ; random.categorical(key, x)
nn.one_hot(j, 3) ; nn.initializers.he_normal()(key, (2, 3)) ; special.gammaln(d)
special.erfc(d * 4) ; special.ndtri(nn.sigmoid(d * 9)) ; special.gammainc(abs(d) * 9, 7)
special.i0(d * 20) ; jnp.interp(v, jnp.sort(u), p) ; jnp.searchsorted(jnp.sort(u), v) ; jnp.cov(i)
special.multigammaln(p + 2, 2)
""")
