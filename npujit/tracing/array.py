"""Defines `Array`, an immutable array on a device, which queued work may still be computing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn, TypeGuard

import numpy as np

from npujit.runtime import devices
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.base.errors import ArgumentTypeError
from npujit.runtime.devices import Device
from npujit.runtime.stream import Task
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor

if TYPE_CHECKING:
    from npujit.tracing.trace import Tracer

# Set inside a jitted function under `disable_jit`, where an `Array` does a traced value's job.
stands_for_tracer = ContextVar("npujit_stands_for_tracer", default=False)


class _ImmutableError(ArgumentTypeError, AttributeError):
    """An attribute of an `Array` was set or deleted."""


class _ReadOnly:
    """Lends an array's memory so that NumPy refuses to make the view writeable again."""

    __slots__ = ("__array_struct__",)

    def __init__(self, buffer: NDArray) -> None:
        # NumPy could not read its own description of float8_e5m2.
        view = buffer.view(np.uint8) if buffer.itemsize == 1 else buffer.view()
        view.flags.writeable = False
        self.__array_struct__ = view.__array_struct__


class Array(Tensor):
    __slots__ = ("__weakref__", "buffer", "device", "producer")
    buffer: NDArray
    device: Device
    producer: Task | None

    def __init__(self, buffer: NDArray, device: Device, producer: Task | None = None) -> None:
        """Takes over `buffer`: nothing else may write to it, once `producer` has."""
        object.__setattr__(self, "buffer", buffer)
        object.__setattr__(self, "device", device)
        object.__setattr__(self, "producer", producer)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise _ImmutableError(
            f"An Array is immutable, so its {name} cannot be changed. Make a new one, such as with "
            "x.to_device(device), x.reshape(shape) or x.astype(dtype)."
        )

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name)

    @property
    def type(self) -> TensorType:
        return TensorType(self.buffer.shape, self.buffer.dtype)

    def devices(self) -> set[Device]:
        return {self.device}

    @property
    def sharding(self) -> Any:
        from npujit.sharding import SingleDeviceSharding  # A warm start imports no meshes.

        return SingleDeviceSharding(self.device)

    @property
    def addressable_shards(self) -> list[Any]:
        from npujit.sharding import Shard

        return [Shard(self.device, (slice(None),) * self.ndim, self)]

    def addressable_data(self, index: int) -> Array:
        data: Array = self.addressable_shards[index].data
        return data

    def block_until_ready(self) -> Array:
        """Waits for the work that computes this array, and raises its failure."""
        if producer := self.producer:
            producer.wait()
            object.__setattr__(self, "producer", None)
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        buffer = self.block_until_ready().buffer
        view = np.asarray(_ReadOnly(buffer)).view(buffer.dtype)  # It may arrive as raw bytes.
        return np.asarray(view, dtype, copy=copy)

    def __array_function__(
        self, function: Callable[..., Any], types: Collection[Any], args: Any, kwargs: Any
    ) -> Any:
        """Plain NumPy treats an `Array` as the read-only ndarray of its values."""
        if not all(issubclass(kind, Array | np.ndarray) for kind in types):
            return NotImplemented
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        if stands_for_tracer.get() and name in FUNCTIONS:
            return FUNCTIONS[name](*args, **kwargs)
        args = tuple(map(_on_host, args))
        kwargs = {name: _on_host(value) for name, value in kwargs.items()}
        return self.buffer.__array_function__(function, (np.ndarray,), args, kwargs)

    def __array_wrap__(self, values: NDArray, _: object = None, return_scalar: bool = False) -> Any:
        """NumPy's ufuncs pass their new results through this."""
        if stands_for_tracer.get():
            return Array(values, self.device)
        return values[()] if return_scalar else values

    def __dlpack__(self, **options: Any) -> Any:
        """Exports a copy, since consumers such as PyTorch ignore the read-only flag."""
        if options.pop("copy", None) is False:
            raise BufferError(
                "An Array is immutable, so DLPack can only export a copy. Leave out copy=False, or "
                "use np.asarray(x) for a read-only view."
            )
        return np.array(self, order="C").__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.buffer.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (np.asarray(self), self.device.kind, self.device.index)

    def item(self, *index: Any) -> Any:
        return np.asarray(self).item(*index)

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        return np.asarray(self).tobytes(order)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __complex__(self) -> complex:
        return complex(np.asarray(self))

    def __index__(self) -> int:
        return operator.index(np.asarray(self))

    def __format__(self, specification: str) -> str:
        return format(np.asarray(self), specification)

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __repr__(self) -> str:
        values = np.array2string(np.asarray(self), separator=", ", prefix="Array(")
        if in_force().is_jax:
            return f"Array({values}, dtype={self.dtype}{', weak_type=True' * self.weak_type})"
        return f"Array({values}, dtype={self.dtype}, device={self.device})"


class WeakArray(Array):
    """Under JAX's semantics it takes the dtype of the array that it meets, as Python numbers do."""

    __slots__ = ()
    is_weak = True


def _on_host(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, Array) else x


def _unpickle(values: NDArray, kind: str, index: int) -> Array:
    """The receiving process may see fewer devices."""
    visible = devices.devices(kind)
    return Array(
        np.array(values), visible[index] if index < len(visible) else devices.default_device()
    )


def is_tracer(value: object) -> TypeGuard[Tracer]:
    """A tensor is an array or a tracer. Asking this way does not import the tracing machinery."""
    return isinstance(value, Tensor) and not isinstance(value, Array)
