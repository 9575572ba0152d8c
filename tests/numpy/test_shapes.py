"""Creating, rearranging, joining and padding."""

from tests.numpy.expressions import check, check_ours, each


@each("""
    m.reshape(7, 5), xp.reshape(t, (-1, 7))
    t.reshape(7, 15, order="F"), xp.ravel(m, "F"), m.flatten()
    empty.reshape(3, 0, 2), empty.reshape(-1, 3), s.reshape(1, 1), v[:1].reshape(()), empty.T
    t.T, t.mT, t.transpose(1, 0, 2), xp.permute_dims(t, (2, 0, 1)), t.swapaxes(0, -1)
    xp.moveaxis(t, 0, -1), xp.moveaxis(t, (0, 1), (2, 0)), xp.rollaxis(t, 2), xp.rollaxis(t, 0, -1)
    xp.expand_dims(m, (0, -1)), xp.squeeze(t[:1, :, :1])
    t[:1, :1].squeeze(1), xp.matrix_transpose(t)
    xp.atleast_1d(s), xp.atleast_2d(s, v), xp.atleast_3d(s, v, m, t)
    xp.broadcast_to(v, (2, 3, 7)), xp.broadcast_to(s, 0), xp.broadcast_arrays(v, m[:, :1], s)
    xp.flip(t), xp.flip(t, (0, 2)), xp.flipud(m), xp.fliplr(m), xp.flip(empty), xp.flip(s)
    [xp.rot90(t, turns, (2, 1)) for turns in range(-1, 4)]
    np.lib.stride_tricks.sliding_window_view(m, (2, 3))
    np.lib.stride_tricks.sliding_window_view(m, 3, 0)
    xp.shape(m), xp.ndim(t), xp.size(t), xp.size(t, 1), m.nbytes, len(m), [*m], xp.iscomplexobj(m)
    m.astype(xp.result_type(i8, u8, 1)), xp.can_cast(m, "f2")
    h.astype(xp.result_type(h, 1.0, "i1"))
    xp.concatenate([m, d, i], 1), xp.concat([m, v], axis=None)
    xp.concatenate(t), xp.concatenate([empty, empty])
    xp.concatenate([m, d], dtype="f2"), xp.concatenate([v, [1, 2]])
    xp.append(m, v), xp.append(m, m, 0)
    xp.stack([m, d], -1), xp.stack([s, s]), xp.stack([v, w], dtype="f8"), xp.unstack(t, axis=1)
    xp.hstack([v, s]), xp.hstack([m, m]), xp.vstack([m, v])
    xp.dstack([m, m]), xp.column_stack([v, m.T])
    xp.block([[m, m], [v, w]]), xp.block([v, s, 1])
    xp.split(t, 5, 1), xp.split(v, [2, 5, 9]), xp.array_split(v, 3), xp.split(v, np.array([4, -1]))
    xp.hsplit(square, 2), xp.vsplit(square, [1]), xp.dsplit(t, [3])
    xp.tile(m, 2), xp.tile(v, (2, 1, 3)), xp.tile(m, (0, 1)), xp.tile(s, 3), xp.resize(m, (9, 9))
    xp.repeat(m, 2), m.repeat(3, 0), xp.repeat(k, [0, 2, 1, 3]), xp.repeat(s, 2), xp.repeat(m, 0, 1)
    xp.roll(m, 9), xp.roll(m, -2, 1), xp.roll(t, (1, 2), (0, 2))
    xp.roll(t, 1, (0, 0)), xp.roll(empty, 1, 0)
    xp.delete(m, [1, -1], 1), xp.delete(v, slice(0, 5, 2))
    xp.insert(m, 2, v, 0), xp.insert(v, [1, 1, 7], 0)
    xp.insert(m, 1, m[:, 0], 1), xp.insert(k, 2, [7, 8]), xp.insert(m, [3, 0], m[:2], 0)
    xp.pad(m, 1), xp.pad(m, (1, 2), constant_values=s), xp.pad(i8, (0, 2), constant_values=-1)
    xp.pad(m, ((1, 0), (2, 3)), constant_values=((1, 2), (3, 4)))
    xp.pad(empty, 1), xp.pad(b, [[1], [2]])
    [xp.pad(m, ((1, 12), (9, 0)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")]
    [xp.pad(x, (1, 2), mode) for mode in ("maximum", "minimum", "mean", "median") for x in (d, i)]
    xp.pad(d, (2, 3), "linear_ramp", end_values=(1, -1))
    xp.tril(t), xp.triu(m, 2), xp.tril(v, -1)
    xp.triu(b, -9), xp.diag(v), xp.diag(k, -2), xp.diag(m, 3)
    [xp.diagonal(t, offset, 2, 1) for offset in (-8, -3, 0, 2, 5)], xp.diagflat(square, 1)
    xp.trace(m), xp.trace(t, 1, 1, 2), xp.trace(b)
    square[xp.triu_indices_from(square, 1)], m.trace()
    xp.zeros_like(m), xp.ones_like(i8, float)
    xp.full_like(i, 2.7), xp.zeros_like(m, shape=3), xp.copy(m)
    xp.linspace(s, 3, 5), xp.linspace(v, w, 4, False, axis=1), xp.linspace(s, -9, 7, dtype=int)
    xp.linspace(s, 2, 1), xp.linspace(s, 2, 0)
    xp.linspace(0, s, 3, retstep=True), xp.logspace(s, 3, 4)
    xp.geomspace(abs(d[0]), 100, 4), xp.meshgrid(v, k)
    xp.meshgrid(v, k, w, indexing="ij", sparse=True)
""")
def test_like_numpy(expression):
    check(expression)


@each("""
    xp.zeros(3), xp.ones((2, 0), "i1"), xp.full((2, 7), v)
    xp.full(2, 7), xp.full(2, n), xp.full(3, True)
    xp.arange(5), xp.arange(2, 11, 3), xp.arange(5, 0, -2)
    xp.arange(3, 1), xp.arange(4, dtype="f4")
    xp.arange(0, 1, 0.1), xp.arange(3.0), xp.arange(np.uint8(3)), xp.arange(1, 2, 0.25, dtype="f4")
    xp.eye(3), xp.eye(2, 4, k=1, dtype=int), xp.identity(2), xp.tri(3, 4, -1), xp.indices((2, 3))
    xp.float32(i), xp.int8(m), xp.bool_(v), xp.float16(f), xp.uint8(3), xp.float64([s, s])
    xp.asarray([1, 2]), xp.asarray([1.5, 2], "f2")
    xp.array(3, ndmin=2), xp.array([]), xp.asarray(f)
    xp.array([s, f]), xp.array([[s, 1], v[:2]], "f4")
    xp.asarray([m, d]), xp.sum([v, w]), v + [s] * 7
    xp.r_[v, 0.5, s], xp.r_[m, d], xp.r_[k, 1:4], xp.r_[0:1:3j], xp.r_[n], v * xp.hanning(7)
    xp.c_[v, w], xp.c_[m.T, v, 0:7], xp.c_[t, t], xp.c_[s, 2]
    xp.linspace(0, 1, 7), xp.ascontiguousarray(m.T), m[xp.ix_([0, 2], k)], xp.zeros(xp.asarray(2))
""")
def test_creation(expression):
    check_ours(expression)
