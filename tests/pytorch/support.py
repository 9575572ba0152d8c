"""Helpers for the tests that compare with PyTorch."""

import numpy as np
import torch
from torch.utils import _pytree as pytree

from npujit.importers.torch.tensors import as_array


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def tensors_of(result):
    return [x for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor)]


def assert_close(actual, expected, tolerance=1e-4, label=""):
    """Each tensor has the expected dtype and shape, and its values within the tolerance."""
    expected = [as_array(x) for x in tensors_of(expected)]
    actual = [as_array(x) if isinstance(x, torch.Tensor) else np.asarray(x) for x in actual]
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected], label
    for found, wanted in zip(actual, expected, strict=True):
        if found.dtype.kind in "biu":
            np.testing.assert_array_equal(found, wanted, err_msg=label)
        else:
            wide = np.complex128 if found.dtype.kind == "c" else np.float64
            found, wanted = found.astype(wide), wanted.astype(wide)
            np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=label)
