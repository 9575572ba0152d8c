"""Declares the inputs of a function that `infer` runs as a model.

A function has no types of its own. It goes in with its arrays or its samples, and a definition
whose inputs have the types of that data comes out. The definition has no outputs yet.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npujit.data import values
from npujit.data.samples import BadSample, Preparer, Samples, no_samples
from npujit.inference.definition import Definition
from npujit.inference.offline import composing
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.errors import ArgumentTypeError

_BATCH = "batch"


@dataclasses.dataclass(frozen=True)
class _Call:
    """It takes an array for each input, and passes them as the function's arguments."""

    function: Callable[..., Any]
    inputs: Sequence[str]
    numbers: Mapping[str, Any]  # Python's stay as they are, so that they widen no dtype.

    def __call__(self, *arrays: Any) -> Any:
        given = {**dict(zip(self.inputs, arrays, strict=True)), **self.numbers}
        names = parameters(self.function)
        if given.keys() != set(names):
            return self.function(given)
        return self.function(*(given[name] for name in names))


def parameters(function: Callable[..., Any]) -> list[str]:
    """Returns the names of the arguments that a function must be given."""
    try:
        declared = [*inspect.signature(function).parameters.values()]
    except (TypeError, ValueError):  # It is a built-in.
        declared = []
    names = [p.name for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    return names or ["input"]


def for_arrays(function: Callable[..., Any], inputs: Any) -> tuple[Definition, dict[str, Any]]:
    """Also returns the array of each input. Each has a sample in each row, or is one number."""
    given = _by_name(inputs, parameters(function))
    numbers = {name: x for name, x in given.items() if type(x) in (bool, int, float)}
    arrays = {name: x for name, x in given.items() if name not in numbers}
    declared = []
    for name, array in zip(arrays, map(np.asarray, arrays.values()), strict=True):
        shape = (_BATCH, *array.shape[1:]) if array.ndim else ()
        declared.append(ValueInfo(name, shape, array.dtype.newbyteorder("=")))
    return composing.of_function(_Call(function, [*arrays], numbers), declared), arrays


def for_samples(function: Callable[..., Any], samples: Samples, preparer: Preparer) -> Definition:
    """The first sample gives each input its rank and its dtype."""
    if (sample := next(samples.read(), None)) is None:
        raise no_samples()
    (first,) = preparer.prepare_all([sample.content])
    if isinstance(first, BadSample):
        raise first.error(sample.name)
    given = _by_name(first.values, parameters(function))
    try:
        arrays = {name: values.as_array(value, name) for name, value in given.items()}
    except BadSample as bad:
        raise bad.error(sample.name) from None
    declared = [ValueInfo(name, (_BATCH, *[None] * x.ndim), x.dtype) for name, x in arrays.items()]
    return composing.of_function(_Call(function, [*arrays], {}), declared)


def _by_name(given: Any, names: Sequence[str]) -> Mapping[str, Any]:
    """A lone argument takes a lone value of any name, or a dict that lacks its name."""
    if not isinstance(given, Mapping):
        arrays = given if isinstance(given, list | tuple) else [given]
        if len(arrays) != len(names):
            raise ArgumentTypeError(
                f"There is data for {len(arrays)} inputs, and the function takes "
                f"({', '.join(names)}). Let it close over its weights."
            )
        return dict(zip(names, arrays, strict=True))
    if len(names) == 1 and names[0] not in given:
        return dict.fromkeys(names, *given.values()) if len(given) == 1 else given
    if missing := [name for name in names if name not in given]:
        raise ArgumentTypeError(f"There is no data for the function's argument {missing[0]!r}.")
    return {name: given[name] for name in names}
