"""Makes a model's definition of a function, or of another model with a function after it.

Either is traced as one graph, so what follows a model is compiled with it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, cast

from npujit import tree
from npujit.inference import inputs
from npujit.inference.batching.layout import Argument
from npujit.inference.definition import Definition
from npujit.lowering.ir.graph import Origin
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.dtypes import NDArray, Shape, TensorType
from npujit.runtime.base.errors import ArgumentError
from npujit.saved.conversion import Gears
from npujit.tracing.tensor import Tensor

After: TypeAlias = Callable[["Named", "Named"], Any]  # It takes the outputs and the inputs.


class Named(tuple[Any, ...]):
    """This is a tuple of a model's inputs or outputs, which also takes their names as indices."""

    _by_name: dict[str, Any]

    @classmethod
    def of(cls, declared: Sequence[ValueInfo], values: Iterable[Any]) -> Named:
        named = cls(values)
        named._by_name = {each.name: value for each, value in zip(declared, named, strict=True)}
        return named

    def keys(self) -> Iterable[str]:
        return self._by_name.keys()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self._by_name:
            raise ArgumentError(f"There is no {key!r} among {', '.join(map(repr, self.keys()))}.")
        return self._by_name[key] if isinstance(key, str) else super().__getitem__(key)


tree.register_pytree_node(
    Named, lambda named: (tuple(named), None), lambda _, values: tuple(values)
)


def _arrays(results: Any) -> tuple[Tensor, ...]:
    from npujit.tracing.bind import tensor  # A warm start traces nothing.

    if not (leaves := tree.leaves(results)):
        raise ArgumentError(f"The function must return arrays, and returned {results!r:.60}.")
    return tuple(map(tensor, leaves))


class _Function:
    """This `Source` is a Python function. It has no graph until it is traced."""

    kind = "function"
    static_inputs: frozenset[str] = frozenset()
    defaults: frozenset[str] = frozenset()
    is_random = False
    node_count = 0
    constants: Mapping[str, NDArray] = {}

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def ops(self) -> Iterator[Origin]:
        return iter(())

    def split(self) -> tuple[bytes, dict[str, NDArray]]:
        raise ArgumentError("A function is no stored model. Make one with npujit.export.")

    def __call__(self, *arrays: Any, draw: None = None) -> tuple[Tensor, ...]:
        return _arrays(self._function(*arrays))


class _Followed:
    """This `Source` is a model and a function. All but its call is the model's."""

    def __init__(self, first: Definition, after: After) -> None:
        self.first, self.after = first, after

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "first").source, name)

    def __call__(self, *arrays: Any, draw: Any = None) -> tuple[Tensor, ...]:
        first = self.first
        drawn = () if draw is None else (draw,)
        outputs = inputs.applied(first, *arrays, *drawn)
        return _arrays(self.after(Named.of(first.outputs, outputs), Named.of(first.inputs, arrays)))


class _FollowedDefinition(Definition):
    """It has no conversion, which its first part applies, and yet takes only that part's gears."""

    @property
    def gears(self) -> Gears | None:
        return self._first.gears

    @property
    def gear_shapes(self) -> list[tuple[Shape, ...]]:
        return self._first.gear_shapes

    @property
    def _first(self) -> Definition:
        source: Any = self.source
        return cast(Definition, source.first)


def of_function(function: Callable[..., Any], declared: Sequence[ValueInfo]) -> Definition:
    """The definition has no outputs yet. `with_traced_outputs` adds them."""
    return Definition(_Function(function), tuple(declared), ())


def followed_by(first: Definition, after: After, outputs: Sequence[ValueInfo] = ()) -> Definition:
    """`outputs` come only with one of our own heads, whose fields name it in the disk cache.

    The user's function has no such name, so it is traced for each job.
    """
    is_named = first.identity is not None and bool(outputs)
    source: Any = _Followed(first, after)
    digest = repr((first.identity, after)) if is_named else None
    changes = {"source": source, "outputs": tuple(outputs), "digest": digest, "conversion": None}
    return _FollowedDefinition(**_fields(first) | changes)


def _fields(definition: Definition) -> dict[str, Any]:
    return {field.name: getattr(definition, field.name) for field in dataclasses.fields(definition)}


def with_traced_outputs(definition: Definition, arrays: Sequence[NDArray]) -> Definition:
    """Learns the outputs' number, ranks and dtypes from one batch."""
    from npujit.inference.batching import symbolic  # A warm start traces nothing.

    values = [
        inputs.Static.of(x) if definition.is_static(input) else TensorType(x.shape, x.dtype)
        for input, x in zip(definition.inputs, arrays, strict=True)
    ]
    nodes = symbolic.trace(definition, tuple(map(Argument, values)), size=1).outputs
    if nodes is None:
        raise ArgumentError(
            "The function's outputs cannot be told without running it, since its loops or sizes "
            "follow the data. Call it directly, or do this step on the results."
        )
    numbered = enumerate(nodes)
    outputs = (ValueInfo(f"output_{n}", (None,) * len(x.shape), x.dtype) for n, x in numbered)
    return dataclasses.replace(definition, outputs=tuple(outputs))


def taken_apart(definition: Definition) -> tuple[Definition | None, Callable[..., Definition]]:
    """Returns the part that can be saved, and a function that can be pickled and adds the rest."""
    fields = _fields(definition)
    source: object = fields.pop("source")
    if isinstance(source, _Function):
        return None, functools.partial(_whole, definition)
    if not isinstance(source, _Followed):
        return definition, _whole
    first = dataclasses.replace(source.first, policy=definition.policy, chip=definition.chip)
    saved, rebuild = taken_apart(first)
    return saved, functools.partial(_rejoined, rebuild, source.after, fields)


def _whole(definition: Definition, _: None = None) -> Definition:
    return definition


def _rejoined(
    rebuild: Callable[..., Definition], after: After, fields: dict[str, Any], saved: object
) -> Definition:
    source: Any = _Followed(rebuild(saved), after)
    return _FollowedDefinition(source, **fields)
