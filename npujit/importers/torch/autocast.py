"""Gives the autocast regions of a program the NPU's lists, in place of the CPU's.

torch makes the casts while it traces the program into ATen ops, so this is a mode that is active
around that trace. Outside an autocast region it changes nothing.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils import _pytree as pytree

from npujit.lowering.precision import torch_npu
from npujit.lowering.precision.torch_npu import Autocast


def around(graph: fx.Graph) -> contextlib.AbstractContextManager[Any]:
    """Returns the context to trace a graph in. Most have no autocast, and need no mode."""
    has_regions = any("autocast" in str(node.target) for node in graph.nodes)
    is_used = has_regions or torch.is_autocast_enabled("cpu")
    return _NpuAutocast() if is_used else contextlib.nullcontext()


class _NpuAutocast(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.ops.aten._assert_tensor_metadata.default:
            return None  # torch.export has asserted the dtypes that the CPU's lists give.
        if not torch.is_autocast_enabled("cpu") or not any(map(_is_float, _leaves(args, kwargs))):
            return function(*args, **kwargs)
        name = getattr(function, "__name__", "").partition(".")[0]
        listed = torch_npu.autocast_list(torch_npu.op_type_of(name.strip("_")))
        if name.endswith("_") and not name.startswith("__"):
            listed = None  # An op that works in place keeps its dtype.
        if listed is None and inspect.isfunction(function):
            with self:  # It is written in Python, so the ops that it calls are looked up in turn.
                return redispatch_function(function, types, args, kwargs)  # type: ignore[no-untyped-call]
        if dtype := _dtype_for(listed, args, kwargs):
            args, kwargs = pytree.tree_map_only(_is_float, lambda x: x.to(dtype), (args, kwargs))
        with torch._C._DisableAutocast():
            return function(*args, **kwargs)


def _leaves(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    return pytree.tree_leaves((args, kwargs))


def _is_float(x: Any) -> bool:
    """Autocast leaves float64 alone."""
    return isinstance(x, torch.Tensor) and x.is_floating_point() and x.dtype != torch.float64


def _dtype_for(listed: Autocast | None, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Returns the dtype that the op's float operands are cast to, if any."""
    leaves = _leaves(args, kwargs)
    if listed is Autocast.LOW:
        return torch.get_autocast_dtype("cpu")
    if listed is Autocast.WIDEST:
        return functools.reduce(torch.promote_types, (x.dtype for x in leaves if _is_float(x)))
    if listed is Autocast.REFUSED:
        raise RuntimeError(torch_npu.UNSAFE_TO_AUTOCAST)
    has_dtype = any(isinstance(x, torch.dtype) for x in leaves)
    return torch.float32 if listed is Autocast.FLOAT32 and not has_dtype else None
