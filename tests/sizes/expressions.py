"""An expression for each public function, and for each way in which users compute with a size.

`x` is (b, n), `v` is (n,), `m` is (n, n), `i` holds n indices below n, `t` is (b, n, 4) and `image`
is (2, 2, b, n). `xp` is npujit.numpy, and `np` is NumPy itself.
"""


def _lines(text):
    return [each for line in text.strip().splitlines() for each in line.split(" ; ")]


# One trace of each of these serves all sizes but the smallest.
GENERAL = _lines("""
x / n ; x * n ** -0.5 ; x * np.sqrt(n) ; x * xp.log(n) ; n / 2 ; n ; (b, n * b) ; x.shape ; x.size
x + n / b ; x * (1 / n) ; x - 0.5 * n ; x * n ** 2 ; x * 2.0 ** -n ; n % 3 + i ; (n >> 1) + (n & 5)
x / np.prod(x.shape) ; x.reshape(np.prod(t.shape[:2])) ; x * math.prod(x.shape) ; x / (n * np.int64(2))
np.float32(2) * n ; np.arange(3) * n ; n - np.ones(3, np.float32) ; np.arange(3) < n ; i < n // 2
x[:, : np.minimum(n, 40)] ; x[:, : np.maximum(n // 2, 1)] ; x * (n > 1.5) ; x * (n < math.inf)
x * isinstance(n, int) ; x * isinstance(n, numbers.Integral) ; x * np.isscalar(n) ; xp.isscalar(n)
x[:, : math.ceil(n / 2)] ; x[:, : math.floor(n / 3)]
i.astype(np.int32) + n ; x.astype(np.float16) * n ; xp.asarray(n) ; xp.array([b, n, 1], np.float32)
xp.array(x.shape) ; xp.asanyarray(x) ; xp.ascontiguousarray(x) ; xp.copy(x) ; xp.from_dlpack(x)
x[: b // 2] ; x[b - 1] ; x[-1, 0] ; x[1:, :-1] ; x[::2, ::-3] ; x[:, 3:-2] ; x[:, -4:] ; x[:, :8]
x[:, n // 2 :] ; x[:, -(n // 2) :] ; x[:, i] ; x[None, ..., [0, 1]] ; m[i, i] ; x[:, [0, n - 1]]
x[:, n::-1] ; x[:, n // 3 : n // 2] ; x[:, n:] ; x[:, np.int64(1)] ; x[:, -n]
x.at[0].set(1) ; x.at[:, n - 1].add(2) ; x.at[1:, ::2].multiply(3) ; x.at[:, i].add(x)
x.at[x > 0].set(0) ; x.at[:, : n // 2].set(x[:, -(n // 2) :]) ; x.at[:].set(v) ; x.at[:, i].max(x)
t.reshape(b, n, 2, -1) ; t.reshape(-1, 4) ; t.reshape(b, -1) ; x.reshape(n, b) ; xp.ravel(x, "F")
xp.reshape(t, (-1, n, 2)) ; x.flatten() ; x.view(np.uint8) ; x.view(np.int32) ; xp.astype(x, int)
xp.transpose(t, (1, 2, 0)) ; xp.permute_dims(x, (1, 0)) ; xp.swapaxes(t, 0, 2) ; xp.rollaxis(t, 2)
xp.moveaxis(t, 0, -1) ; xp.matrix_transpose(t) ; xp.expand_dims(x, 1) ; xp.squeeze(x[None])
xp.atleast_1d(v) ; xp.atleast_2d(v) ; xp.atleast_3d(x) ; xp.broadcast_to(v, (b, 2, n))
xp.broadcast_arrays(x[:, :1], v) ; xp.broadcast_shapes((b, 1), (n,)) ; x[:, None] * x[None]
xp.flip(x) ; xp.fliplr(x) ; xp.flipud(x) ; xp.rot90(x) ; xp.sliding_window_view(x, 3, -1)
xp.sliding_window_view(v, n // 2) ; xp.shape(x) ; xp.size(x, 1) ; xp.ndim(x) ; xp.real(x) ; xp.imag(x)
xp.arange(n) ; xp.arange(1, n, 2) ; xp.arange(n, 0, -1) ; xp.arange(n, dtype=np.float32) / n
xp.arange(0.0, n) ; xp.arange(b, b + n) ; xp.zeros((n, n)) ; xp.ones(n) ; xp.empty((b, 0))
xp.full((b, 2), n) ; xp.zeros_like(x) ; xp.ones_like(x) ; xp.full_like(x, 1 / n) ; xp.empty_like(x)
xp.linspace(0, 1, n) ; xp.linspace(0, n, 5) ; xp.logspace(0, 1, n) ; xp.geomspace(1, 9, n)
xp.meshgrid(v, x[:, 0]) ; xp.ix_(i, i) ; xp.indices((b, n)) ; xp.eye(n) ; xp.eye(b, n, n - b)
xp.identity(n) ; xp.tri(b, n) ; xp.tril(xp.ones((n, n))) ; xp.triu(x, 1) ; xp.tril(x, n - b)
xp.diag(v) ; xp.diag(x) ; xp.diagflat(v, 1) ; xp.diagonal(x, 1) ; xp.trace(m) ; m[xp.diag_indices(n)]
m[xp.diag_indices_from(m)] ; xp.concatenate([x, m]) ; xp.concat([x, x[:, 1:]], 1) ; xp.stack([x, x], 1)
xp.hstack([v, v]) ; xp.vstack([x, v]) ; xp.dstack([x, x]) ; xp.column_stack([v, m]) ; xp.append(x, v)
xp.block([[x, x], [m, m]]) ; xp.r_[v, 0, n] ; xp.c_[v, v] ; xp.unstack(t, axis=2) ; xp.split(t, 2, -1)
xp.split(xp.tile(x, 2), 2, 1) ; xp.split(x, [n // 2], 1) ; xp.array_split(x, 3, 1) ; xp.hsplit(x, [1])
xp.vsplit(x, [2]) ; xp.dsplit(t, 2) ; xp.tile(v, (b, 2)) ; xp.repeat(x, 2, 1) ; xp.repeat(v[None], b, 0)
xp.resize(v, (b, 3)) ; xp.roll(x, 1, 1) ; xp.roll(x, -2) ; xp.roll(x, n // 2, 1) ; xp.roll(v, i[0])
xp.pad(x, 1) ; xp.pad(x, ((0, 0), (0, -n % 8))) ; xp.pad(v, (b, 0), constant_values=n)
xp.pad(x, {1: (0, 512 - n)}) ; xp.pad(x, 2, "edge") ; xp.pad(x, (3, 1), "reflect") ; xp.pad(v, b, "wrap")
xp.pad(v, 30, "symmetric") ; xp.pad(x, 2, "mean") ; xp.pad(x, 2, "linear_ramp")
xp.take(x, i, 1) ; xp.take(v, i + 9, mode="wrap") ; xp.take(v, i + 9, mode="clip") ; xp.choose(i % 2, [v, -v])
xp.take_along_axis(x, xp.argsort(x), 1) ; xp.unravel_index(i, (b, n)) ; xp.ravel_multi_index((i, i), (n, n))
xp.delete(x, 0, 1) ; xp.delete(x, -1, 0) ; xp.insert(x, 0, 1.0, 1) ; xp.insert(v, n, 2.0)
xp.where(x > 0, x, n) ; xp.select([x > 0], [v], 1) ; xp.clip(i, 1, n - 2) ; xp.clip(x, -1 / n, 1 / n)
xp.sum(x, 0) ; xp.prod(x, 1) ; xp.max(x) ; xp.min(x, 1) ; xp.amax(x, 0) ; xp.amin(x) ; xp.ptp(x, 1)
xp.any(x > 2, 0) ; xp.all(x < 2, 1) ; xp.count_nonzero(x > 0) ; xp.argmax(x, 1) ; xp.argmin(x)
x.mean() ; xp.mean(x, 1, where=v > 0) ; xp.var(x, 0, ddof=1) ; xp.std(x) ; xp.average(x, 1, v * v)
xp.average(x, returned=True) ; xp.cov(x) ; xp.corrcoef(x) ; xp.median(x, 1) ; xp.quantile(x, 0.3)
xp.percentile(x, [10, 90], 0) ; xp.nanmedian(x) ; xp.nanquantile(v, 0.5) ; xp.nanpercentile(v, 5)
xp.nansum(x) ; xp.nanprod(x, 1) ; xp.nanmax(x, 0) ; xp.nanmin(x) ; xp.nanmean(x, 1) ; xp.nanvar(x)
xp.nanstd(x, 0) ; xp.nanargmax(x, 1) ; xp.nanargmin(x) ; xp.nancumsum(x, 1) ; xp.nancumprod(x, 0)
xp.cumsum(x, 1) ; xp.cumprod(x, 1) ; xp.cumulative_sum(x, axis=0, include_initial=True)
xp.cumulative_prod(v) ; xp.diff(x, 2) ; xp.diff(x, axis=0, prepend=0) ; xp.ediff1d(v, 1)
xp.maximum.accumulate(x, 1) ; xp.add.reduce(x) ; xp.logaddexp.reduce(x, 1) ; xp.fmax.accumulate(x)
xp.bitwise_xor.reduce(i) ; xp.subtract.outer(v, x[:, 0]) ; xp.round(x, 1) ; xp.around(x) ; xp.fix(x)
xp.sinc(x) ; xp.nan_to_num(x) ; xp.isposinf(x) ; xp.isneginf(x) ; xp.isclose(x, v) ; xp.allclose(x, x)
xp.array_equal(x, x) ; xp.sort(x) ; xp.argsort(x, 0, descending=True) ; xp.partition(v, n // 2)
xp.argpartition(v, 1) ; xp.lexsort((v, i)) ; xp.searchsorted(xp.sort(v), x) ; xp.isin(i, i // 2)
xp.digitize(x, xp.sort(v)) ; xp.bincount(i, length=n) ; xp.bincount(i, v, n) ; xp.histogram(x, 4)
xp.histogram(x, n) ; x @ m ; x @ v ; x.T @ x ; xp.matmul(t, t.mT) ; xp.dot(x, t) ; xp.inner(x, m)
xp.vdot(x, x) ; xp.vecdot(x, v) ; xp.matvec(x, v) ; xp.vecmat(v, m) ; xp.outer(v, x[:, 0])
xp.tensordot(x, t) ; xp.kron(v, x[:2, :2]) ; xp.cross(t[..., :3], t[..., 1:]) ; xp.einsum("ii->i", m)
xp.einsum("bqd,bkd->bqk", t, t) ; xp.einsum("ij,jk,k->i", x, m, v) ; xp.einsum("...j,j", x, v)
xp.linalg.norm(x) ; xp.linalg.vector_norm(x, axis=1, ord=1) ; xp.linalg.matrix_norm(x, ord=1)
xp.linalg.matrix_power(m, 2) ; xp.linalg.multi_dot([x, m, v]) ; xp.linalg.trace(x)
xp.interp(x, xp.sort(v), v) ; xp.gradient(x) ; xp.trapezoid(x) ; xp.unwrap(x * 4) ; xp.vander(v, 3)
xp.convolve(v, [1.0, 2, 3], "same") ; xp.correlate(v, v, "full") ; xp.polyval([1.0, 2], x)
nn.softmax(x) ; nn.log_softmax(x, 0) ; nn.logsumexp(x, 1) ; nn.glu(t) ; nn.one_hot(i, n)
nn.layer_norm(x, v, v) ; nn.rms_norm(x, v) ; nn.batch_norm(t.mT) ; nn.batch_norm(x, v, v * v, v, v)
nn.attention(t, t, t) ; nn.attention(t, t, t, causal=True) ; nn.attention(t, t, t, mask=m > 0)
nn.attention(x, m, m, causal=True) ; nn.attention(t[:, -1:], t, t, mask=v) ; nn.gelu(nn.relu(x))
nn.conv1d(t.mT, weights(3, 4, 3), padding="same") ; nn.conv1d(t.mT, weights(4, 1, 5), groups=4)
nn.conv2d(image, weights(3, 2, 3, 3), weights(3), stride=2, padding=1, dilation=(1, 2))
nn.conv2d(image, weights(3, 2, 3, 3), stride=2, padding="same")
nn.conv_transpose2d(image, weights(2, 3, 3, 3), stride=2, padding=1, output_padding=1)
nn.max_pool2d(image, 2) ; nn.max_pool2d(image, 3, 2, 1) ; nn.max_pool2d(image, 3, 2, ceil_mode=True)
nn.max_pool2d(image, (b, n)) ; nn.avg_pool2d(image, 2) ; nn.avg_pool2d(image, (b, n))
nn.avg_pool2d(image, 3, 2, 1, True, False) ; nn.avg_pool2d(image, 3, 2, "same")
random.normal(key, x.shape) ; random.uniform(key, (n,), maxval=n) ; random.bits(key, (b, 2))
random.exponential(key, (n,)) ; random.gumbel(key, (n,)) ; random.truncated_normal(key, -1, 1, (n,))
random.bernoulli(key, 1 / n, x.shape) * x ; random.randint(key, (b,), 0, n) ; random.split(key, n)
random.categorical(key, x) ; random.categorical(key, v, shape=(2,), replace=False)
random.permutation(key, n) ; random.permutation(key, x, 1, True) ; random.choice(key, n, (b,))
random.choice(key, v, (3,), False) ; random.choice(key, v, (b,), p=v * v) ; random.fold_in(key, n)
random.key(n) ; random.PRNGKey(b) ; lax.top_k(x, 2) ; lax.top_k(x, n // 2) ; lax.rsqrt(x * x)
lax.select(x > 0, x, v) ; lax.clamp(0, x, n) ; lax.stop_gradient(x) * x ; lax.map(xp.cumsum, x)
lax.dynamic_slice(x, (i[0], -2), (b, 2)) ; lax.dynamic_slice_in_dim(x, i[0], n // 2, 1)
lax.dynamic_index_in_dim(x, n - 1, 1) ; lax.dynamic_update_slice(x, x[:2, 1:], (i[0], 1))
lax.dynamic_update_slice_in_dim(x, x[:, :2], i[1], 1) ; lax.dynamic_update_index_in_dim(x, v, -1, 0)
lax.associative_scan(xp.add, x, axis=1) ; lax.associative_scan(xp.maximum, x, reverse=True)
lax.scan(lambda c, r: (xp.tanh(c + r) / n, c), v, x) ; lax.scan(lambda c, _: (c / 2, c), v, length=n)
lax.scan(lambda c, r: (c + r, c), v, x, reverse=True) ; lax.scan(lambda c, r: (c + r.sum(), c), n / 2, x)
lax.fori_loop(0, b, lambda k, c: c + x[k] * k, v) ; lax.fori_loop(1, n - 1, lambda k, c: c + k, 0)
lax.fori_loop(i[0], n, lambda k, c: c + k, 0) ; lax.while_loop(lambda k: k * k < n, lambda k: k + 1, 0)
lax.cond(v[0] > 0, lambda a: a / n, lambda a: a[::-1], x) ; lax.cond(n > 1, xp.sin, xp.cos, x)
lax.switch(n % 2, [xp.sin, xp.cos], x) ; lax.cond(v[0] > 0, lambda k: x * k, lambda k: x, n)
npujit.jit(lambda a, k: a[:, : k // 2] / k)(x, n) ; npujit.jit(lambda a, k: a * k, static_argnums=1)(x, n)
npujit.jit(xp.cumsum, dynamic_shapes="p, q")(x) ; npujit.eval_shape(xp.ravel, x).shape
npujit.vmap(xp.outer)(x, x) ; npujit.vmap(xp.dot, (None, 1))(x, m) ; npujit.vmap(lambda: 1.0, axis_size=n)()
npujit.vmap(lambda r, k: lax.dynamic_slice(r, (k,), (2,)))(m, i) ; npujit.jacrev(nn.softmax)(v)
npujit.jacfwd(xp.cumsum)(v) ; npujit.hessian(nn.logsumexp)(v) ; npujit.jvp(xp.sort, (x,), (x,))
npujit.value_and_grad(lambda a, k: a.sum() / k)(x, n) ; npujit.vjp(xp.diff, v)[1](v[1:])
""")

# These need a size's value, so a guard fixes it.
FIXING = _lines("""
len(x) ; x * math.sqrt(n) ; x * float(n) ; x[:, : int(n * 0.8)] ; sum(x) ; xp.split(v, n) ; xp.unstack(x)
sum(v[k] for k in range(n)) ; x * {22: 1}.get(n, 2) ; np.arange(n) ; np.sin(np.arange(n) / 10) * v
np.zeros((n, 4)) ; np.tril(np.ones((n, n))) * m ; np.array(x.shape) ; np.full(3, n) ; np.eye(n) @ v
np.float32(n) ; np.linspace(0, 1, n) ; xp.arange(0, n, 0.5) ; v[:: n // 4] ; xp.polyval(v, 0.5)
xp.delete(v, [0, 2]) ; xp.insert(v, [0, 2], 1.0) ; xp.compress([True, False], v) ; xp.kaiser(n, 2)
xp.tril_indices(n) ; xp.triu_indices(n) ; xp.tril_indices_from(m) ; xp.triu_indices_from(m)
xp.mgrid[:n] ; xp.ogrid[:n] ; len([*xp.ndindex(n)]) ; xp.repeat(v, np.ones(n, int)) ; x * min(1, n / 50)
xp.hanning(n) ; xp.hamming(n) ; xp.blackman(n) ; xp.bartlett(n)
lax.scan(lambda c, r: (c + r, c), v, x, unroll=True)
""")
