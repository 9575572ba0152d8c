"""The commonest mistakes each name the op, the user's line and the way out."""

import numpy as np
import pytest

import npujit
from npujit import errors

X = np.ones((2, 3), np.float32)


def branches(x):
    return x if x.sum() > 0 else -x


@pytest.mark.parametrize(
    "function, kinds, parts",
    [
        (lambda x: x + x.T, ValueError, ["add", "(2, 3) and (3, 2)", "reshape", "x + x.T"]),
        (lambda x: x @ x, ValueError, ["matmul", "(2, 3) and (2, 3)", "transpose", "x @ x"]),
        (lambda x: x & x, TypeError, ["bitwise_and", "float32", "astype", "x & x"]),
        (lambda x: np.linalg.eig(x), TypeError, ["linalg.eig", "outside", "np.linalg.eig(x)"]),
        (branches, TypeError, ["Greater_1", "np.where", "x if x.sum() > 0"]),
    ],
)
def test_mistakes_while_tracing(function, kinds, parts):
    with pytest.raises(errors.NpujitError) as caught:
        npujit.jit(function)(X)
    assert isinstance(caught.value, kinds)
    assert all(part in str(caught.value) for part in [*parts, __file__]), str(caught.value)


@pytest.mark.parametrize(
    "use",
    [
        lambda leaked: leaked + 1,
        lambda leaked: np.asarray(leaked),
        lambda leaked: npujit.jit(np.negative)(leaked),
        lambda leaked: npujit.jit(lambda x: x + leaked)(X),
    ],
)
def test_a_leaked_value_names_where_it_was_made(use):
    kept = []

    def keeps(x):
        kept.append(np.tanh(x))
        return x

    npujit.jit(keeps)(X)
    with pytest.raises(errors.LeakedTracerError, match=r"Tanh_1 of keeps\(\), made at .*Return it"):
        use(kept[0])


def test_a_traced_length_that_numpy_itself_refuses():
    with pytest.raises(npujit.errors.ConcretizationError, match=r"static_argnums[^$]*np\.zeros"):
        npujit.jit(lambda n: np.zeros(n))(3)
