import pytest

from npujit import numpy as xp
from tests.numpy.expressions import check, each


@each("""
    m @ v, v @ m.T, v @ w, t @ m.T, m @ t.mT, v @ t.mT, t[:, None] @ t.mT, i @ d.T, b @ b.T, i8 @ i8
    empty @ empty.T, empty.T @ empty, xp.matmul(i8, i8, dtype="i8"), np.ones((2, 5)) @ m, u8 @ i.T
    xp.dot(t, t.mT), xp.dot(t, v), m.dot(s), xp.inner(t, m)
    xp.vdot(m, d), xp.outer(m, k), xp.kron(m, k)
    xp.tensordot(t, m), xp.tensordot(t, t, ([0, 2], [0, 2]))
    xp.tensordot(v, m, 0), xp.tensordot(m, t, (0, 1))
    xp.vecdot(t, v), xp.vecdot(m, d, axis=0)
    xp.cross(t, t[::-1], axis=0), xp.cross(m[:, :3], k[:3])
    xp.einsum("ij,kj->ik", m, d), xp.einsum("bij,bkj->bki", t, t)
    xp.einsum("ij,ij", m, m), xp.einsum("i,j", v, k)
    xp.einsum("ii", square), xp.einsum("ii->i", square)
    xp.einsum("ji", m), xp.einsum("ijk->j", t), xp.einsum("i->", i8)
    xp.einsum("...j, j", t, v), xp.einsum("...ij,...kj->...ik", t, m)
    xp.einsum("ij,ij->ij", m, m[:1]), xp.einsum(",i", s, v)
    xp.einsum("aij,j,ik,k->a", t, v, m, w)
    xp.einsum("ij,jk,kl", m, m.T, m, optimize="optimal"), xp.einsum("aB,b", m, v)
    xp.einsum(t, [0, 1, 2], m, [1, 2], [0]), xp.einsum(t, [..., 0], v, [0])
    xp.einsum("iji,j", t[:, :, :3], m[:, 0])
    xp.einsum("ij,kj", b, b), xp.einsum("i,i", i8, i8, dtype="i8"), xp.einsum("ij,ik", empty, empty)
    xp.linalg.norm(t), xp.linalg.norm(i, axis=0, keepdims=True)
    xp.linalg.norm(0 * v), xp.linalg.norm(empty)
    [xp.linalg.norm(m, order, 1) for order in (0, 1, 2, 3, -1, 0.5, np.inf, -np.inf)]
    [xp.linalg.norm(t, order, (2, 0)) for order in ("fro", 1, -1, np.inf, -np.inf)]
    xp.linalg.vector_norm(t, axis=(0, 2), ord=1)
    xp.linalg.matrix_norm(t, keepdims=True), xp.linalg.norm(holes, axis=1)
    [xp.linalg.matrix_power(square, power) for power in (0, 1, 2, 5)]
    xp.linalg.multi_dot([v, m.T, m, w])
    xp.linalg.diagonal(t, offset=1), xp.linalg.trace(t)
    xp.linalg.outer(v, k), xp.linalg.cross(v[:3], w[:3])
    xp.linalg.matmul(m, v), xp.linalg.tensordot(t, m)
    xp.linalg.vecdot(m, v), xp.linalg.matrix_transpose(m)
    xp.matvec(t, v), xp.vecmat(v, t.mT), xp.linalg.multi_dot([m, m.T, m])
""")
def test_like_numpy(expression):
    check(expression)


def test_a_vector_in_the_plane_has_a_third_component_of_zero():
    assert xp.cross([[1, 2], [3, 1]], [3, 4]).tolist() == [-2, 9]
    assert xp.cross([1, 2], [3, 4, 5]).tolist() == [10, -5, -2]
    with pytest.raises(ValueError, match="length 3"):
        xp.linalg.cross([1, 2], [3, 4])
