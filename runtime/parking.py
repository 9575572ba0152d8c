"""Keeps a model's original weights out of memory. Kernels mostly read their packed forms.

They are copied to a nameless temporary file and mapped. Mapping the model's own file would tie the
process to a file that the user may overwrite.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import tempfile
from collections.abc import Iterable

import numpy as np

from npujit.runtime import memory
from npujit.runtime.dtypes import DType, NDArray, Shape

_KEPT_BYTES = 4 * 2**20  # a model this small never touches the disk
_GONE = np.empty(0)  # holds a parked weight's place in the order


class _Lot(mmap.mmap):
    """Ours, so that dropping its pages loses nothing."""


def parked(weights: Iterable[tuple[str, NDArray]]) -> dict[str, NDArray]:
    """Takes one weight at a time. Those that the disk has no room for stay in memory."""
    arrays: dict[str, NDArray] = {}
    places: dict[str, tuple[Shape, DType, int]] = {}
    with contextlib.ExitStack() as cleanup:
        file, total = None, 0
        for name, weight in weights:
            arrays[name], total = weight, total + weight.nbytes
            if total > _KEPT_BYTES and weight.size:
                with contextlib.suppress(OSError):
                    file = file or cleanup.enter_context(tempfile.TemporaryFile(buffering=0))
                    offset = file.seek(-file.tell() % mmap.PAGESIZE, os.SEEK_CUR)
                    if file.write(weight.reshape(-1).view(np.uint8).data) == weight.nbytes:
                        places[name], arrays[name] = (weight.shape, weight.dtype, offset), _GONE
        if file and places:
            memory.require_address_space(file.tell())
            lot = _Lot(file.fileno(), 0, access=mmap.ACCESS_READ)
            for name, (shape, dtype, offset) in places.items():
                arrays[name] = np.ndarray(shape, dtype, lot, offset)
    return arrays


def put_back(array: NDArray) -> None:
    """Drops the pages of a parked array after a pass over it. Reading it brings them in again."""
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if isinstance(lot := owner.base, _Lot) and owner.nbytes:
        offset = owner.ctypes.data - np.frombuffer(lot, np.uint8).ctypes.data
        lot.madvise(mmap.MADV_DONTNEED, offset, owner.nbytes)
