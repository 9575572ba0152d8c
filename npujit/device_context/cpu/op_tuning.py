"""The threads that run kernels."""

from __future__ import annotations

from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError
from npujit.runtime.native import support, toolchain
from npujit.runtime.native.workers import MOST_THREADS


def threads_num(num: int) -> None:
    """Sets how many threads run the kernels of all devices, the calling thread included."""
    if isinstance(num, bool) or not isinstance(num, int):
        raise ArgumentTypeError(f"num is a whole number of threads, not {num!r}.")
    if not 1 <= num <= MOST_THREADS:
        raise ArgumentError(f"num must be from 1 to {MOST_THREADS}, not {num}.")
    with toolchain.exclusive():
        support.load().workers.resize(num)
