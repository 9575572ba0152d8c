"""Makes a model of the function that is to be quantised. Its calibration data gives the types.

A function comes in with arguments or a data set, and a model goes out. Unless the user has named
other axes, axis 0 takes any size if the function allows that.
"""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit import tree
from npujit.data.options import DataOptions
from npujit.dispatch.jit import Jitted
from npujit.inference.exporting import export
from npujit.inference.model import Model
from npujit.inference.offline import feed
from npujit.inference.offline.feed import Feed
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.base.errors import ArgumentTypeError, ShapeError

AXIS_NAMES = ("batch", "length")


def by_position(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    """A model's inputs are a function's positional arguments."""
    if not kwargs:
        return args
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentTypeError(f"The inputs do not fit the function: {error}.") from None
    if bound.kwargs:
        raise ArgumentTypeError(
            f"A model cannot take {', '.join(bound.kwargs)} by name alone. Bind it with "
            "functools.partial, or give every argument before it too."
        )
    return bound.args


def for_arguments(function: Any, args: Sequence[Any], dynamic_shapes: Any) -> Model:
    if dynamic_shapes is None and isinstance(function, Jitted):
        dynamic_shapes = function.dynamic_shapes
    return _with_its_settings(function, lambda plain: _exported(plain, args, dynamic_shapes, 1))


def for_data_set(function: Any, data: Any, options: DataOptions, dynamic_shapes: Any) -> Model:
    """Samples may differ in length, so axis 1 varies too if it can."""

    def exported(plain: Any) -> Model:
        fed = fed_to(plain, data, options)
        source, declared = fed.model.definition.source, fed.model.inputs

        def function(*arrays: Any) -> Any:
            first, *others = source(*arrays)
            return (first, *others) if others else first

        definition = _exported(function, fed.first_batch(), dynamic_shapes, 2).definition
        pairs = zip(definition.inputs, declared, strict=True)
        inputs = tuple(input._replace(name=given.name) for input, given in pairs)
        return Model(dataclasses.replace(definition, inputs=inputs))

    return _with_its_settings(function, exported)


def fed_to(function: Any, data: Any, options: DataOptions) -> Feed:
    """Returns the feed of the function alone, without what the options put after it."""
    alone = dataclasses.replace(
        options, postprocess=None, pooling=None, normalize=False, top_k=None
    )
    return feed.from_python(function, data, alone)


def _with_its_settings(function: Any, exported: Callable[[Any], Model]) -> Model:
    """A jitted function's own policy and device move to its model."""
    if not hasattr(function, "with_overlay"):
        return exported(function)
    definition = exported(function.with_overlay(Overlay())).definition
    return Model(definition.overlaid(function.overlay), function.device)


def _exported(function: Any, args: Sequence[Any], dynamic_shapes: Any, most_axes: int) -> Model:
    if dynamic_shapes is not None:
        return export(function, *args, dynamic_shapes=dynamic_shapes)
    for count in range(most_axes, 0, -1):
        with contextlib.suppress(ShapeError):  # The function needs one of these sizes.
            return export(function, *args, dynamic_shapes=_leading_axes(args, count))
    return export(function, *args)


def _leading_axes(args: Sequence[Any], count: int) -> Any:
    """Names the first axes of each array, as far as they have the first array's sizes."""
    first = next((shape for x in tree.leaves(args) if (shape := np.shape(x))), ())

    def names(leaf: Any) -> str | None:
        triples = zip(AXIS_NAMES[:count], np.shape(leaf), first, strict=False)
        words = [name if size == wanted else "_" for name, size, wanted in triples]
        return ", ".join([*words, "..."])

    return tree.map(names, tuple(args))
