"""Gives a module the interface of a model: tensors in order go in, and tensors in order come out.

A module and the arguments of one call go in, and a `FlatModule` comes out. Arguments that are no
tensors keep the values that they have in that call.
"""

from __future__ import annotations

import dataclasses
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

from npujit.importers.torch import tensors, watching
from npujit.importers.torch.reading import WRAPPED
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, ModelError

# It takes a text such as "b, n", a label and a shape, and returns a name or None for each axis.
AxisParser = Callable[[str, str, tuple[int, ...]], Sequence[str | None]]


class FlatModule(torch.nn.Module):
    def __init__(
        self,
        module: torch.nn.Module,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        dynamic_shapes: Any,
        parse_axes: AxisParser,
    ) -> None:
        super().__init__()
        if isinstance(module, torch.jit.ScriptModule):
            raise ArgumentTypeError(
                "torch.export cannot capture TorchScript. Pass the module that it was made from, "
                "or an ONNX export of it."
            )
        self.training = module.training
        self.add_module(WRAPPED, getattr(module, "_orig_mod", module))  # torch.compile wraps it.
        self._positional_count = len(args)
        positional = zip(_parameter_names(self.module, len(args)), args, strict=True)
        arguments = {name: _plain(value) for name, value in (*positional, *kwargs.items())}
        paths, self._structure = pytree.tree_flatten_with_path(arguments)
        self._leaves = [leaf for _, leaf in paths]
        self._positions = [n for n, x in enumerate(self._leaves) if isinstance(x, torch.Tensor)]
        self.input_names = [leaf_name(paths[n][0]) for n in self._positions]
        # A call fills this in. torch.export would undo a change to a plain attribute.
        self.last_call = types.SimpleNamespace(
            output_names=[], changed=[], conditions=[], seeds=[], squeezes=watching.Squeezes()
        )
        if not self._positions:
            raise ArgumentError(
                f"{type(self.module).__name__} needs example inputs to be captured. Pass the "
                "tensors of one call after the module."
            )
        self.given = given = [self._leaves[n] for n in self._positions]
        self.arrays = [*map(tensors.as_array, given)]

        entries = _entries(dynamic_shapes, arguments)
        axes = [
            _axes(entries[n], name, tuple(x.shape), parse_axes)
            for n, name, x in zip(self._positions, self.input_names, given, strict=True)
        ]
        self.axis_names = [[*map(_name_of_axis, each)] for each in axes]
        self.declares_bounds = not all(isinstance(x, str | None) for each in axes for x in each)
        self.examples = tuple(map(_example, given, axes))
        dims = tuple([*map(_as_dim, each)] for each in axes)
        self.dynamic_shapes = None if dynamic_shapes is None else (dims,)

    @property
    def module(self) -> torch.nn.Module:
        return self.get_submodule(WRAPPED)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        given = dict(zip(self._positions, inputs, strict=True))
        leaves = [given.get(n, leaf) for n, leaf in enumerate(self._leaves)]
        arguments = [*pytree.tree_unflatten(leaves, self._structure).items()]
        args = [value for _, value in arguments[: self._positional_count]]
        with (
            watching.changed_attributes(self.module) as self.last_call.changed,
            watching.branches_taken(inputs) as self.last_call.conditions,
            watching.seeds_set() as self.last_call.seeds,
            watching.Squeezes() as self.last_call.squeezes,
        ):
            result = self.module(*args, **dict(arguments[self._positional_count :]))
        outputs = dict(_named_tensors(result, ()))
        self.last_call.output_names = [*outputs]
        return tuple(outputs.values())


class CalledTwice(torch.nn.Module):
    """Returns the outputs of one call, and then those of the next with the same inputs."""

    def __init__(self, flat: FlatModule) -> None:
        super().__init__()
        self.flat = flat

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        first = [y.clone() for y in self.flat(*(x.clone() for x in inputs))]
        return *first, *self.flat(*inputs)


def leaf_name(path: Sequence[Any]) -> str:
    """Returns a name such as "hidden_states_2". A path that starts with no name is an output's."""
    words = [getattr(key, "key", getattr(key, "name", getattr(key, "idx", key))) for key in path]
    is_named = words and isinstance(words[0], str)
    return "_".join(map(str, words if is_named else ["output", *words]))


def _parameter_names(module: torch.nn.Module, count: int) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return names[:count] + [f"input_{number}" for number in range(len(names), count)]


def _plain(argument: Any) -> Any:
    """An array stands for a tensor, and a tokenizer's result for a dict."""
    if isinstance(argument, Mapping) and pytree.tree_is_leaf(argument):
        argument = dict(argument)
    return pytree.tree_map_only(_is_array, _as_tensor, argument)


def _is_array(x: Any) -> bool:
    """A `ShapeDtypeStruct` counts as one."""
    is_typed = hasattr(x, "shape") and hasattr(x, "dtype")
    return is_typed and not isinstance(x, torch.Tensor | np.generic)


def _as_tensor(x: Any) -> torch.Tensor:
    return tensors.as_tensor(np.array(x) if hasattr(x, "__array__") else np.zeros(x.shape, x.dtype))


def _named_tensors(result: Any, path: tuple[Any, ...]) -> Iterator[tuple[str, torch.Tensor]]:
    for inner, leaf in pytree.tree_leaves_with_path(result):
        if isinstance(leaf, torch.Tensor):
            yield leaf_name(path + inner), leaf
        elif dataclasses.is_dataclass(leaf):
            for field in dataclasses.fields(leaf):
                yield from _named_tensors(getattr(leaf, field.name), (*path, *inner, field.name))
        elif not (leaf is None or _is_number_or_text(leaf) or _is_cache(leaf)):
            raise ModelError(
                f"The module returns a {type(leaf).__name__}, whose tensors npujit cannot list. "
                "Wrap the module in one that returns tensors, tuples, dicts or dataclasses."
            )


def _is_number_or_text(x: Any) -> bool:
    return isinstance(x, int | float | str | torch.SymInt | torch.SymFloat)


def _is_cache(x: Any) -> bool:
    """A decoder of transformers returns its keys and values in such an object, by default."""
    classes = ((each.__module__, each.__name__) for each in type(x).__mro__)
    return ("transformers.cache_utils", "Cache") in classes


def _entries(dynamic_shapes: Any, arguments: dict[str, Any]) -> list[Any]:
    """Returns the part of `dynamic_shapes` that describes each leaf of the arguments."""
    if isinstance(dynamic_shapes, Mapping):
        by_name = dict(dynamic_shapes)
    elif isinstance(dynamic_shapes, tuple | list) and len(dynamic_shapes) <= len(arguments):
        by_name = dict(zip(arguments, dynamic_shapes, strict=False))
    elif dynamic_shapes is None or isinstance(dynamic_shapes, str):
        by_name = dict.fromkeys(arguments, dynamic_shapes)
    else:
        raise ArgumentTypeError(
            f"dynamic_shapes takes an entry for each argument ({', '.join(arguments)}), by "
            f'position or by name, as in ("b, n", None). It got {dynamic_shapes!r:.60}.'
        )
    if unknown := [name for name in by_name if name not in arguments]:
        raise ArgumentError(
            f"dynamic_shapes names {unknown[0]!r}, and the arguments are: {', '.join(arguments)}."
        )
    return [x for name, value in arguments.items() for x in _spread(by_name.get(name), value, name)]


def _spread(entry: Any, argument: Any, name: str) -> Iterator[Any]:
    if entry is None or isinstance(entry, str) or pytree.tree_is_leaf(argument):
        yield from (entry for _ in pytree.tree_leaves(argument))
        return
    keys = argument if isinstance(argument, Mapping) else range(len(argument))
    try:
        parts = [(entry[key], argument[key]) for key in keys]
    except (LookupError, TypeError):
        raise ArgumentError(
            f"dynamic_shapes has {entry!r:.60} for {name}. Give one text for all of its tensors, "
            "or nest the entries as they are nested."
        ) from None
    for part, item in parts:
        yield from _spread(part, item, name)


def _axes(entry: Any, label: str, shape: tuple[int, ...], parse: AxisParser) -> Sequence[Any]:
    """Returns for each axis a name, one of torch's `Dim`s, or None."""
    if isinstance(entry, str):
        return parse(entry, label, shape)
    by_axis = dict(enumerate(entry)) if isinstance(entry, tuple | list) else entry or {}
    if not isinstance(by_axis, Mapping) or not all(n in range(len(shape)) for n in by_axis):
        raise ArgumentError(
            f"dynamic_shapes has {entry!r:.60} for {label}, whose shape is {shape}. Name its axes "
            'in a text such as "b, n", or as torch.export does: {0: Dim("b")}.'
        )
    dims = [by_axis.get(axis) for axis in range(len(shape))]
    return [None if isinstance(dim, int) or dim == Dim.STATIC else dim for dim in dims]


def _as_dim(axis: Any) -> Any:
    """A named `Dim` would have to state every bound that the module has. This one finds them."""
    return Dim.DYNAMIC if isinstance(axis, str) else Dim.STATIC if axis is None else axis


def _name_of_axis(axis: Any) -> str | None:
    return axis if isinstance(axis, str) else getattr(axis, "__name__", None)


def _example(x: torch.Tensor, axes: Sequence[Any]) -> torch.Tensor:
    """torch.export would fix a size of 1, and would take one tensor given twice for one input."""
    shape = [2 if axis is not None and n == 1 else n for n, axis in zip(x.shape, axes, strict=True)]
    return x.detach().expand(shape).clone(memory_format=torch.contiguous_format)
