"""Scientific kernels, written for NumPy, give NumPy's results and change their arguments alike."""

import numpy as np
import pytest

import npujit

N = 5


def jacobi_2d(a, b):
    for _ in range(2):
        for old, new in [(a, b), (b, a)]:
            around = old[1:-1, :-2] + old[1:-1, 2:] + old[2:, 1:-1] + old[:-2, 1:-1]
            new[1:-1, 1:-1] = 0.2 * (old[1:-1, 1:-1] + around)


def seidel(a, _):
    for i in range(1, N - 1):
        a[i, 1:-1] += a[i - 1, :-2] + a[i + 1, 2:]
        for j in range(1, N - 1):
            a[i, j] += a[i, j - 1]
            a[i, j] /= 4


def wave(e, h):
    for t in range(2):
        e[0, :] = t
        e[1:, :] -= 0.5 * (h[1:, :] - h[:-1, :])
        h[:-1, :-1] -= 0.7 * (e[:-1, 1:] - e[:-1, :-1])
        h[:, -1] = h[:, -2]


def cholesky(a, _):
    for i in range(N):
        for j in range(i):
            a[i, j] -= np.dot(a[i, :j], a[j, :j])
            a[i, j] /= a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))


def pivoted_lu(_, a):
    for k in range(N - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def gram_schmidt(a, _):
    q, r = np.zeros_like(a), np.zeros_like(a)
    for k in range(N):
        r[k, k] = np.linalg.norm(a[:, k])
        q[:, k] = a[:, k] / r[k, k]
        r[k, k + 1 :] = q[:, k] @ a[:, k + 1 :]
        a[:, k + 1 :] -= q[:, k, None] * r[k, k + 1 :]
    return q, r


def substitution(a, b):
    x = np.empty_like(b[0])
    for i in range(N):
        x[i] = (b[0, i] - a[i, :i] @ x[:i]) / a[i, i]
    return x


def shortest_paths(a, _):
    for k in range(N):
        a[:] = np.minimum(a, np.add.outer(a[:, k], a[k, :]))


def correlation(_, data):
    deviation = data.std(axis=0)
    deviation[deviation <= 0.25] = 1.0
    data[:] -= data.mean(axis=0)
    data[:] /= deviation
    result = np.ones_like(data)
    for i in range(N - 1):
        result[i + 1 :, i] = result[i, i + 1 :] = data[:, i] @ data[:, i + 1 :]
    return result


def n_body(position, velocity):
    gaps = position[None, :, :3] - position[:, None, :3]
    pull = (gaps**2).sum(-1)
    pull[pull > 0] = pull[pull > 0] ** -1.5
    velocity[:, :3] += 0.1 * (gaps * pull[..., None]).sum(1)
    position[:, :3] += 0.1 * velocity[:, :3]


def mandelbrot(re, im):
    c = re / 4 + 1j * im
    z, steps = np.zeros_like(c), np.zeros_like(re, dtype=np.int64)
    for step in range(2):
        inside = np.less(abs(z), 2)
        steps[inside] = step
        z[inside] = z[inside] ** 2 + c[inside]
    return z, steps


def corners_of_boxes(_, x):
    y = np.copy(x)
    y[..., 0] = x[..., 0] - x[..., 2] / 2
    y[..., 1] = x[..., 1] - x[..., 3] / 2
    y[..., 2:4] = x[..., :2] + x[..., 2:4] / 2
    y[..., [0, 2]] -= 0.1
    y[..., :4] /= 0.5
    y[..., [1, 3]] = y[..., [1, 3]].clip(0, 1)
    return y


@pytest.mark.parametrize(
    "kernel",
    [
        *(jacobi_2d, seidel, wave, cholesky, pivoted_lu, gram_schmidt, substitution),
        *(shortest_paths, correlation, n_body, mandelbrot, corners_of_boxes),
    ],
)
def test_a_kernel_runs_unedited(kernel):
    plain = np.random.default_rng(0).random((N, N))
    theirs = [plain @ plain.T + np.eye(N), plain]
    ours = [x.copy() for x in theirs]
    results = npujit.tree.leaves(npujit.jit(kernel, device="cpu")(*ours))
    expected = npujit.tree.leaves(kernel(*theirs))
    for result, wanted in zip([*ours, *results], [*theirs, *expected], strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-10, atol=1e-12, strict=True)
