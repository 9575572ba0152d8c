"""Arrays that are known at compile time.

A constant is named by its content, or by how it derives from others. So the rounded and packed form
of a weight is computed once, and shared by every program that is alive.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np
import xxhash

from npujit.runtime import threads
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.cache import weights
from npujit.runtime.cache.weights import SMALL_BYTES, Weight
from npujit.runtime.memory import aligned_empty

_LARGE_BYTES = 2**16  # A smaller constant takes less time to pack than a thread to start.
# Past this, a program's packed weights stay out of memory until it runs, when LLVM has left it.
_MOST_UNMAPPED_BYTES = 32 * 2**20
_MOST_DEFERRALS = 32  # steps to a value; bounds recursion, and recomputation along shared paths


class Constant:
    def __init__(
        self, key: str, type: TensorType, compute: Callable[[], NDArray], deferrals: int = 0
    ) -> None:
        self.key = key
        self.type = type
        self._compute = compute
        self._deferrals = deferrals
        self._is_laid_out = False

    @classmethod
    def of(cls, array: NDArray, *, is_immutable: bool = False) -> Constant:
        """Takes a snapshot, which later writes do not reach. An immutable array is not copied."""
        type = TensorType(array.shape, dtypes.canonical(array.dtype))
        if array.nbytes > SMALL_BYTES and array.flags.fnc:  # such as `weight.T`
            return cls.derived(
                "T", [cls.of(array.T, is_immutable=is_immutable)], type, np.transpose
            )
        content = np.asarray(array, type.dtype, order="C")
        key = weights.content_key(content)
        if is_immutable:
            weights.shared.setdefault(key, content)
        snapshot = _share(key, type, lambda: content)
        return cls(key, type, lambda: snapshot)

    @classmethod
    def derived(
        cls,
        how: str,
        parents: Sequence[Constant],
        type: TensorType,
        compute: Callable[..., NDArray],
        *,
        is_laid_out: bool = False,
    ) -> Constant:
        """Its value is `compute(*parents' values)`, which is put off while it is large.

        `how` must identify `compute`. With `is_laid_out`, that returns a new array from
        `aligned_empty`, which kernels can read without another copy.
        """

        def evaluate() -> NDArray:
            values = [parent.value() for parent in parents]
            with np.errstate(all="ignore"):
                result = np.asarray(compute(*values))
            for value in values:
                weights.release_pages(value)
            return result

        deferrals = 1 + sum(parent._deferrals for parent in parents)
        if type.nbytes <= SMALL_BYTES or deferrals > _MOST_DEFERRALS:
            return cls.of(evaluate())
        key = xxhash.xxh3_128_hexdigest(" ".join([how, *(p.key for p in parents)]).encode())
        constant = cls(key, type, evaluate, deferrals)
        constant._is_laid_out = is_laid_out
        return constant

    def value(self) -> NDArray:
        """The result may be a strided view. Never write to it."""
        return self._compute()

    def resident(self) -> Weight:
        """Returns the value as kernels read it, which is contiguous.

        A packed weight that another process has stored is mapped, and not packed again.
        """
        if self._deferrals and (stored := weights.find(self.key, self.type)) is not None:
            return Weight(self.key, stored)
        if self._is_laid_out:
            return Weight(self.key, weights.shared.setdefault(self.key, self._compute()))
        return Weight(self.key, _share(self.key, self.type, self._compute))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return str(self.value()) if self.type.shape == () else "..."


def make_resident(
    constants: Collection[Constant],
    store: Callable[[Weight], bool],
    meanwhile: Callable[[], object],
) -> tuple[Weight, ...]:
    """Computes the large constants on another thread, while this one runs `meanwhile`.

    `store` is offered each of them, and returns whether the weights' store now has it.
    """

    def compute(constant: Constant) -> Weight:
        weight = constant.resident()
        if store(weight) and is_model_sized:
            del weight  # Once this copy is freed, `resident` maps the store's file.
            return constant.resident()
        return weight

    # The largest come first, so that their temporaries are gone before the others fill memory.
    large = [constant for constant in constants if constant.type.nbytes >= _LARGE_BYTES]
    large.sort(key=lambda constant: constant.type.nbytes, reverse=True)
    is_model_sized = sum(constant.type.nbytes for constant in large) > _MOST_UNMAPPED_BYTES
    # Each further thread would add the temporaries of one more weight to the peak.
    computed = threads.in_parallel(compute, large, meanwhile=meanwhile, most_threads=2)
    ready = dict(zip(large, computed, strict=True))
    return tuple(ready.get(constant) or constant.resident() for constant in constants)


def _share(key: str, type: TensorType, compute: Callable[[], NDArray]) -> NDArray:
    if type.nbytes <= SMALL_BYTES:
        return np.array(compute(), order="C")
    array = weights.shared.get(key)
    if array is None:
        array = aligned_empty(*type)
        array[...] = value = compute()
        weights.release_pages(value)
        weights.shared[key] = array
    return array
