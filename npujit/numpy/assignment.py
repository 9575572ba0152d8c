"""Assignment in place: `x[index] = value`, `out=`, and NumPy's functions that write to an array.

A traced array and new values come in. The update that `.at[]` makes goes out, as the new value of
the array and of all that share its memory: see `tracing/views.py`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Node
from npujit.numpy import out_of_range
from npujit.numpy.creation import counting
from npujit.numpy.datatypes import can_cast
from npujit.numpy.selection import where as select
from npujit.numpy.shapes import along, broadcast_to, ravel
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import BOOL, NDArray
from npujit.runtime.base.errors import (
    ArgumentError,
    ArgumentTypeError,
    DTypeError,
    ShapeError,
    UnsupportedError,
)
from npujit.tracing import trace_context
from npujit.tracing.arguments import normalise_axis
from npujit.tracing.bind import bind, tensor
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.promotion import cast, is_weak, kind_of, operand, result_dtype
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import NOT_IN_NDARRAY, Tracer
from npujit.tracing.trace_context import active_trace
from npujit.tracing.views import Step, View

# By a ufunc's name, the method of `x.at[index]` that does what its `at` does.
_AT_METHODS = {
    "add": "add",
    "subtract": "subtract",
    "multiply": "multiply",
    "maximum": "max",
    "minimum": "min",
}


def _registered(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: FUNCTIONS.setdefault(name, function)


def _written_slice(base: Tensor, new: Tensor, ranges: tuple[range, ...]) -> Tensor:
    def as_slice(taken: range) -> slice:
        return slice(taken.start, taken.stop if taken.stop >= 0 else None, taken.step)

    written: Tensor = base.at[tuple(map(as_slice, ranges))].set(new) if new.size else base
    return written


# For each op that takes a view which NumPy can write to: the base, once the view has new values.
_WRITES: dict[object, Callable[..., Tensor]] = {
    ops.reshape: lambda base, new, shape: new.reshape(base.shape),
    ops.transpose: lambda base, new, axes: new.transpose(np.argsort(axes).tolist()),
    ops.strided_slice: _written_slice,
}


@_registered("assignment.step")
def _step(node: Node) -> Step:
    op, attrs = node.op, node.attrs

    def on_memory(memory: NDArray) -> NDArray:
        fixed = {name: sizes.map_sizes(value, int) for name, value in attrs.items()}
        view: NDArray = op.reference(memory, **fixed)
        return view

    def long_axes(each: Node) -> tuple[int, ...]:
        return tuple(extent for extent in each.shape if not sizes.same(extent, 1))

    base = node.args[0]
    regroups = not base.shape or not sizes.same(long_axes(node), long_axes(base))
    return Step(
        (op, *attrs.values()),
        functools.partial(bind, op, **attrs),
        functools.partial(_WRITES[op], **attrs) if op in _WRITES else None,
        on_memory,
        may_copy=op is ops.reshape and regroups,
    )


def _writeable(x: Any, written: str) -> Tracer:
    """Returns `x`, or refuses with the reason why it cannot be assigned to."""
    if in_force().is_jax:
        raise UnsupportedError(
            f"JAX arrays are immutable, so {written} cannot change one. "
            "Write x = x.at[index].set(value)."
        )
    if isinstance(x, np.ndarray):
        raise UnsupportedError(f"{written}: {NOT_IN_NDARRAY}")
    if not isinstance(x, Tensor):
        raise ArgumentTypeError(f"{written} needs an array to write to, not {x!r:.40}.")
    if not isinstance(x, Tracer):
        raise UnsupportedError(
            f"An Array is immutable, so {written} cannot change it. Write "
            "x = x.at[index].set(value), or assign to x.copy() under jit, without disable_jit."
        )
    if x.is_weak:
        raise ArgumentTypeError(f"{written} cannot change a Python number.")
    if active_trace.get() is None:
        raise x.leak_error()
    if reason := x.shared_view().why_read_only(active_trace.get()):
        raise UnsupportedError(f"{written} cannot change this array, since {reason}.")
    return x


def _completed_update(x: Tracer, index: Any, value: Any) -> list[View]:
    """Python runs `x[i] += v` as `t = x[i]; t += v; x[i] = t`, whose last step makes up for the
    second. Returns the place and the arrays that `t` has been, if this assignment is such a step.
    """
    updates = x.shared_view().settled()[0].updates
    given = value.place if isinstance(value, Tracer) else None
    for position, update in reversed([*enumerate(updates)]):
        results = update.result and update.result.rebound()
        if not results or results[-1] is not given:
            continue
        del updates[position]
        place = x[index]
        assert isinstance(place, Tracer)
        if place.shared_view().is_same(update.target):
            _check_fits("x[index] += value", value, place)
            return [update.target, *results]
        updates.insert(position, update)
    return []


def _check_fits(written: str, value: Any, x: Tensor, casting: str = "same_kind") -> None:
    dtype = result_dtype(value, x.dtype) if is_weak(value) else operand(value).dtype
    if not can_cast(dtype, x.dtype, casting):
        raise DTypeError(
            f"{written} cannot cast {dtype} to {x.dtype} with casting={casting!r}. Convert the "
            "value with astype."
        )


def _update(x: Tracer, index: Any, method: str, value: Any) -> None:
    view = x.shared_view()
    x.owner.history.note_assignment()
    if view.first_update():
        place = x[index]
        assert isinstance(place, Tracer)
        place.check_read()
    if kind_of(value if is_weak(value) else operand(value)) == "c" and kind_of(x) != "c":
        raise DTypeError(
            f"An array of {x.dtype} cannot hold complex values. Assign value.real, or make the "
            "array complex."
        )
    updated = getattr(Tracer(x.owner, x.node).at[index], method)(value)
    view.assign(x.owner.node_of(updated), trace_context.calling_line())


@_registered("setitem")
def _setitem(x: Any, index: Any, value: Any, written: str = "x[index] = value") -> None:
    x = _writeable(x, written)
    completed = _completed_update(x, index, value)
    _update(x, index, "set", value)
    for result in completed[1:]:
        result.become(completed[0])


@_registered("assignment.out")
def _written_to_out(
    name: str, out: Any, result: Any, where: Any = True, casting: str = "same_kind"
) -> Any:
    """Returns `out`, once it holds the result of the function of that name."""
    if isinstance(result, tuple):
        pairs = zip(out, result, strict=True)
        return tuple(y if x is None else _written_to_out(name, x, y, where) for x, y in pairs)
    (out,) = out if isinstance(out, tuple) else (out,)
    written = f"{name}(..., out=y)"
    _writeable(out, written)
    _check_fits(written, result, out, casting)
    is_elementwise = isinstance(getattr(np, name, None), np.ufunc) and name != "matmul"
    if result.ndim > out.ndim or (not is_elementwise and result.shape != out.shape):
        raise ShapeError(f"{written}: y has shape {out.shape}, and the result has {result.shape}.")
    _copyto(out, result, "unsafe", where)
    return out


@_registered("copyto")
def _copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    _check_fits("copyto", src, _writeable(dst, "np.copyto"), casting)
    if where is not True:
        src = select(broadcast_to(where, dst.shape), cast(src, dst.dtype), dst)
    _setitem(dst, ..., src)


def _repeated(values: Any, x: Tensor, count: int) -> Tensor:
    """NumPy repeats values that are too few."""
    flat = ravel(cast(values, x.dtype))
    return flat if sizes.same(flat.size, count) else flat[counting(sizes.span(count)) % flat.size]


@_registered("putmask")
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    x = _writeable(a, "np.putmask")
    picked = tensor(cast(mask, BOOL)).reshape(x.shape)
    _copyto(x, _repeated(values, x, x.size).reshape(x.shape), where=picked)


@_registered("put")
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    x, indices = _writeable(a, "np.put"), ravel(ind)
    modes = {"raise": indices, "wrap": indices % x.size, "clip": indices.clip(0, x.size - 1)}
    if mode not in modes:
        raise ArgumentError(f"put: mode is one of {[*modes]}, not {mode!r}.")
    _setitem(x.flat, modes[mode], _repeated(v, x, indices.size))


@_registered("put_along_axis")
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    x: Tensor = _writeable(arr, "np.put_along_axis")
    x, axis = (x.flat, 0) if axis is None else (x, normalise_axis("put_along_axis", axis, x.ndim))
    if operand(indices).ndim != x.ndim:
        raise ShapeError("put_along_axis: the indices need as many axes as the array has.")
    index = [along(counting(sizes.span(extent)), n, x.ndim) for n, extent in enumerate(x.shape)]
    index[axis] = indices
    _setitem(x, tuple(index), values)


@_registered("fill_diagonal")
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    x = _writeable(a, "np.fill_diagonal")
    if x.ndim < 2 or (x.ndim > 2 and any(extent != len(x) for extent in x.shape)):
        raise ShapeError(f"fill_diagonal needs a matrix or a cube, not shape {x.shape}.")
    if wrap and x.ndim == 2:
        positions = counting(sizes.span(0, x.size, x.shape[1] + 1))
        _setitem(x.flat, positions, _repeated(val, x, positions.size))
    else:
        positions = counting(sizes.span(sizes.minimum(*x.shape[:2])))
        _setitem(x, (positions,) * x.ndim, _repeated(val, x, positions.size))


@_registered("assignment.at")
def _at(name: str, a: Any, indices: Any, b: Any = None, *, inplace: bool) -> Any:
    if name not in _AT_METHODS:
        raise UnsupportedError(
            f"np.{name}.at cannot be compiled. The `at` of {', '.join(_AT_METHODS)} can."
        )
    if not inplace:
        return out_of_range.update(tensor(operand(a)), indices, _AT_METHODS[name], b, mode=None)
    _update(_writeable(a, f"np.{name}.at"), indices, _AT_METHODS[name], b)
    return None
