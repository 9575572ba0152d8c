"""Each mistake gets NumPy's kind of error, in the user's terms and at the user's line."""

import numpy as np
import pytest

import npujit
from npujit import numpy as xp

X = np.ones((2, 3), np.float32)


def store_in_an_ndarray(x):
    np.zeros(3)[0] = x[0, 0]


def accumulate_into_an_ndarray(x):
    total = np.zeros(3)
    total += x[0]


MISTAKES = [
    (lambda x: x.sum(2), IndexError, "sum: axis 2 is out of bounds.*from -2 to 1"),
    (lambda x: x.mean((0, -2)), ValueError, "name an axis twice"),
    (lambda x: x.max(1.0), TypeError, "axis must be an integer"),
    (lambda x: np.sort(x, 3), ValueError, "sort: axis 3"),
    (lambda x: np.stack([x, x], 3), ValueError, "stack: axis 3"),
    (lambda x: x.transpose(0), ValueError, "each axis of shape"),
    (lambda x: np.cumulative_sum(x), ValueError, "needs axis="),
    (lambda x: x[:0].max(), ValueError, "zero-size.*initial="),
    (lambda x: x[:, :0].argmax(1), ValueError, "argmax over a zero-size"),
    (lambda x: x.max(where=x > 0), ValueError, "needs initial="),
    (lambda x: x.reshape(4, -1), ValueError, r"6 elements.*\(4, -1\)"),
    (lambda x: x.reshape(-1, -1), ValueError, "at most one"),
    (lambda x: x.squeeze(0), ValueError, "does not have length 1"),
    (lambda x: np.broadcast_to(x, 3), ValueError, "cannot shrink"),
    (lambda x: np.concatenate([x, x.T]), ValueError, r"\(2, 3\) and \(3, 2\) must agree"),
    (lambda x: np.stack([x, x[0]]), ValueError, "must all be the same"),
    (lambda x: np.split(x, 2, 1), ValueError, "array_split"),
    (lambda x: np.pad(x, -1), ValueError, "not negative"),
    (lambda x: np.pad(x, 1, "mirror"), ValueError, "'reflect'"),
    (lambda x: xp.zeros((2, -1)), ValueError, "negative length"),
    (lambda x: xp.zeros(x.size / 2), TypeError, "must be an integer"),
    (lambda x: xp.array([x, x[0]]), ValueError, "must all be the same"),
    (lambda x: x @ 2, ValueError, r"Use \* to scale"),
    (lambda x: np.dot(x, x), ValueError, "lengths must be equal"),
    (lambda x: np.einsum("ij,jk", x, x), ValueError, "'j' has lengths 3 and 2"),
    (lambda x: np.einsum("ijk", x), ValueError, r"'ijk' for an operand of shape \(2, 3\)"),
    (lambda x: np.einsum("ij->k", x), ValueError, "each output axis"),
    (lambda x: np.einsum("ii", x[:1]), ValueError, "diagonal of axes of unequal lengths"),
    (lambda x: np.histogram(x, weights=x[0]), ValueError, "one for each value"),
    (lambda x: x[2], IndexError, "index 2 is out of bounds for axis 0 with size 2"),
    (lambda x: x[:, [0, -4]], IndexError, "index -4 is out of bounds for axis 1"),
    (lambda x: x[0, 0, 0], IndexError, "Too many indices"),
    (lambda x: x[..., ...], IndexError, "one ellipsis"),
    (lambda x: x[x], IndexError, "not float32 values"),
    (lambda x: x["a"], IndexError, "not 'a'"),
    (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "np.ix_"),
    (lambda x: x[np.ones(3, bool)], IndexError, "boolean index of shape"),
    (lambda x: x[::0], ValueError, "step cannot be zero"),
    (lambda x: x.at[0].set(x), ValueError, r"indexed shape \(3,\)"),
    (lambda x: x.astype(int).at[0].add(0.5), TypeError, "floats into an array of int64"),
    (lambda x: x[:: x.argmax()], TypeError, "A slice needs a concrete value"),
    (lambda x: npujit.vmap(lambda row: row[: row.argmax()])(x), TypeError, "dynamic_slice"),
    (lambda x: npujit.vmap(np.unique)(x), TypeError, r"vmap.*np.where\(mask, x, 0\)"),
    (lambda x: npujit.vmap(np.bincount)(x.astype(int)), TypeError, "minlength="),
    (lambda x: np.bincount(-x.astype(int)[0]), IndexError, "out of bounds"),
    (lambda x: np.delete(x, x.argmax() + 6), IndexError, "index 6 is out of bounds"),
    (lambda x: np.repeat(x, -1 - x.argmax()), ValueError, "counts that are not negative"),
    (lambda x: xp.arange(x.argmax()), TypeError, "arange.*fixed n"),
    (lambda x: np.arange(3)[x.argmax()], TypeError, "npujit.numpy.asarray"),
    (lambda x: np.zeros(x.argmax()), TypeError, "A shape.*concrete value.*static_argnums"),
    (lambda x: np.ones(x.argmax()), TypeError, "A shape.*concrete value.*static_argnums"),
    (store_in_an_ndarray, TypeError, r"cannot hold a traced value.*npujit.numpy.zeros"),
    (accumulate_into_an_ndarray, TypeError, "change `np` to `npujit.numpy`"),
    (lambda x: x.sum(0, None, np.zeros(3)), TypeError, "cannot hold a traced value"),
    (lambda x: np.subtract.reduce(x), TypeError, "lax.scan"),
    (lambda x: np.linalg.eig(x), TypeError, "linalg.eig cannot be compiled"),
    (lambda x: x & x, TypeError, "does not take float32"),
    (lambda x: -(x > 0), TypeError, "does not take bool"),
    (lambda x: x * 1j // 2, TypeError, "complex"),
    (lambda x: np.add(x, None), TypeError, "got None"),
    (lambda x: x + np.ma.array([1, 2, 3]), TypeError, "lose its mask"),
    (lambda x: x * np.ones((3, 3)).view(np.matrix), TypeError, r"np.matrix.*np.asarray\(x\)"),
    (lambda x: np.histogram(x, range=(1, 0)), ValueError, "lower end first"),
    (lambda x: np.histogram(x, range=(0, np.inf)), ValueError, "range must be finite"),
    (lambda x: np.histogram(x * np.nan)[0], ValueError, "data has inf or NaN"),
    (lambda x: np.histogram(x, x.max() - np.arange(3))[0], ValueError, "Sort them"),
    (lambda x: np.histogram(x, [0, 2, 1]), ValueError, "never decreases"),
    (lambda x: x.astype("float33"), TypeError, "not a dtype"),
    (lambda x: x.astype(int, casting="safe"), TypeError, "does not allow"),
    (lambda x: x.astype("u1") + 256, OverflowError, "256 is out of bounds for uint8"),
    (lambda x: x.astype(int) ** -1, ValueError, "negative integer powers"),
    (lambda x: np.quantile(x, 50), ValueError, "between 0 and 1"),
    (lambda x: np.nanargmax(x * np.nan), ValueError, "all-NaN"),
    (lambda x: x.to_device("cpu"), TypeError, r"jit\(device="),
]


@pytest.mark.parametrize(("function", "kind", "message"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_mistake(function, kind, message):
    with pytest.raises(kind, match=f"(?s){message}") as caught:
        np.asarray(npujit.jit(function)(X))
    assert isinstance(caught.value, npujit.errors.NpujitError)
    assert caught.value.source.file == __file__
    assert caught.value.source.line in {line for *_, line in function.__code__.co_lines()}


def test_an_np_matrix_argument_is_refused_also_after_an_array():
    square = npujit.jit(lambda x: x * x)
    for _ in range(3):
        square(np.ones((2, 2)))
    with pytest.raises(TypeError, match=r"np\.matrix"):
        square(np.ones((2, 2)).view(np.matrix))
