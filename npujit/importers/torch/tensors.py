"""Passes memory between PyTorch and NumPy. A tensor goes in and an array comes out, or back.

Nothing is copied, unless a function says so.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import DType, NDArray
from npujit.runtime.base.errors import ArgumentError

_ALIGNMENT = 64  # Kernels read a weight in whole cache lines.


def dtype_of(dtype: torch.dtype) -> DType:
    """Raises a `DTypeError` for one that npujit does not have."""
    return dtypes.canonical(str(dtype).removeprefix("torch."))


def _readable(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        raise ArgumentError(
            f"npujit reads dense tensors on the CPU, and got a {tensor.layout} one on "
            f"{tensor.device}. Convert the module and its inputs with .cpu() or .to_dense()."
        )
    return tensor.detach().resolve_conj().resolve_neg()


def _address(tensor: Any) -> int:
    """Unlike `data_ptr`, it does not count as a write."""
    return int(tensor.const_data_ptr())


class _Memory:
    """Shows NumPy a tensor's bytes, read-only. `Tensor.numpy` would end a copy-on-write."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        width = tensor.element_size()
        self.__array_interface__ = {
            "version": 3,
            "data": (_address(tensor), True),
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * width for stride in tensor.stride()),
            "typestr": f"|V{width}",
        }


def as_array(tensor: torch.Tensor) -> NDArray:
    dtype, tensor = dtype_of(tensor.dtype), _readable(tensor)
    if not tensor.numel():
        return np.empty(tuple(tensor.shape), dtype)
    return np.asarray(_Memory(tensor)).view(dtype)


def as_tensor(array: NDArray) -> torch.Tensor:
    """Takes over a writable array."""
    if array.dtype.name in dtypes.EXTENSIONS:
        bits = torch.from_numpy(array.view(dtypes.integer(8 * array.itemsize)))
        dtype: torch.dtype = getattr(torch, array.dtype.name)
        return bits.view(dtype)
    return torch.from_numpy(array)


def snapshot(tensor: torch.Tensor) -> NDArray:
    """Returns the values that a weight has now. A later step of training does not reach them.

    The two share their memory until torch writes to the weight, and torch then copies it. Memory
    that torch does not own alone, such as a mapped file's or what NumPy has seen, is copied here.
    """
    tensor = _readable(tensor)
    is_owned = tensor.untyped_storage().resizable()
    if is_owned and tensor.is_contiguous() and not _address(tensor) % _ALIGNMENT:
        try:
            return as_array(torch._lazy_clone(tensor))
        except RuntimeError:
            pass
    return as_array(tensor.clone(memory_format=torch.contiguous_format))


def to_arrays(value: Any) -> Any:
    """Returns a tensor as an array, and anything else as it is."""
    return as_array(value) if isinstance(value, torch.Tensor) else value


def arrays_among(arguments: Any) -> list[NDArray]:
    """Returns the tensors and arrays in a pytree of torch's, in order, as arrays."""
    leaves = pytree.tree_leaves(arguments)
    return [as_array(x) if torch.is_tensor(x) else x for x in leaves if hasattr(x, "shape")]
