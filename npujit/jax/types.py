"""JAX's types: `jax.Array`, typed keys, and the names of `jax.dtypes`, `typing` and `errors`."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Union

import numpy as np

from npujit import errors as own_errors
from npujit import numpy as xp
from npujit import tree
from npujit.numpy import out_of_range
from npujit.numpy.translation import UNSHARDED
from npujit.tracing import promotion
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor

float0 = np.dtype([("float0", np.void, 0)])  # No array has it: an integer's tangent is zeros.


class Array(abc.ABC):  # noqa: B024  (It is only there for annotations and `isinstance`.)
    """An array, a traced value, or an array of keys."""


class extended:
    """The kind of the dtypes that NumPy lacks."""


class prng_key(extended):
    """The dtype of keys is its only instance."""

    name = "key<fry>"

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return "KEY_DTYPE"


KEY_DTYPE = prng_key()


@tree.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class KeyArray:
    """Keys whose two words are hidden from their shape. Transforms see the words as a leaf."""

    words: Any
    dtype = KEY_DTYPE

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.words.shape[:-1])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.words[..., 0])

    def __iter__(self) -> Iterator[KeyArray]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, index: Any) -> KeyArray:
        return KeyArray(out_of_range.get(self.words, _of_words(index)))

    @property
    def at(self) -> _KeyPlace:
        return _KeyPlace(self.words)

    @property
    def T(self) -> KeyArray:
        return KeyArray(self.words.transpose(*reversed(range(self.ndim)), self.ndim))

    def __eq__(self, other: object) -> Any:
        return isinstance(other, KeyArray) and (self.words == other.words).all(-1)

    def __ne__(self, other: object) -> Any:
        return xp.logical_not(self == other)

    def reshape(self, *shape: Any) -> KeyArray:
        lengths = shape[0] if len(shape) == 1 and np.iterable(shape[0]) else shape
        return KeyArray(self.words.reshape(*lengths, 2))

    def ravel(self) -> KeyArray:
        return self.reshape(-1)

    flatten = ravel

    def block_until_ready(self) -> KeyArray:
        return KeyArray(self.words.block_until_ready())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.words, dtype, copy=copy)

    def __jax_array__(self) -> Any:
        """Array functions that `keys.py` does not list get the words, which still serve as keys."""
        return self.words

    def __repr__(self) -> str:
        return f"Array({self.shape}, dtype={self.dtype}) overlaying:\n{self.words}"


def _of_words(index: Any) -> tuple[Any, ...]:
    return (*(index if isinstance(index, tuple) else [index]), slice(None))


@dataclasses.dataclass(frozen=True)
class _KeyPlace:
    words: Any
    index: Any = ()

    def __getitem__(self, index: Any) -> _KeyPlace:
        return _KeyPlace(self.words, _of_words(index))

    def set(self, keys: KeyArray, *, mode: Any = None) -> KeyArray:
        return KeyArray(out_of_range.update(self.words, self.index, "set", keys.words, mode))


Array.register(Tensor)
Array.register(KeyArray)


@dataclasses.dataclass(frozen=True)
class ShapedArray:
    shape: tuple[int, ...]
    dtype: Any
    weak_type: bool = False
    sharding: Any = UNSHARDED

    @property
    def ndim(self) -> int:
        return len(self.shape)


def typeof(x: Any) -> ShapedArray:
    if hasattr(x, "shape") and hasattr(x, "dtype"):
        return ShapedArray(x.shape, dtypes.canonicalize_dtype(x.dtype), promotion.is_weak(x))
    return ShapedArray((), dtypes.canonicalize_dtype(type(x)), promotion.is_weak(x))


class dtypes:
    extended, prng_key, float0 = extended, prng_key, float0
    bfloat16, finfo, iinfo, result_type = xp.bfloat16, xp.finfo, xp.iinfo, xp.result_type
    TypePromotionError = own_errors.DTypeError

    @staticmethod
    def canonicalize_dtype(dtype: Any, allow_extended_dtype: bool = False) -> Any:
        return dtype if dtype is KEY_DTYPE else in_force().narrowed(np.dtype(dtype))

    @staticmethod
    def issubdtype(a: Any, b: Any) -> bool:
        if a is KEY_DTYPE or any(b is kind for kind in (extended, prng_key, KEY_DTYPE)):
            return a is KEY_DTYPE and any(b is kind for kind in (extended, prng_key, KEY_DTYPE))
        return xp.issubdtype(a, b)


class typing:
    ArrayLike = Union[Array, np.ndarray, np.bool_, np.number, bool, int, float, complex]  # noqa: UP007
    DTypeLike = Union[str, type, np.dtype]  # noqa: UP007


class errors:
    ConcretizationTypeError = NonConcreteBooleanIndexError = own_errors.ConcretizationError
    TracerArrayConversionError = TracerBoolConversionError = own_errors.ConcretizationError
    TracerIntegerConversionError = own_errors.ConcretizationError
    UnexpectedTracerError = own_errors.LeakedTracerError
    JaxRuntimeError = own_errors.DeviceError
