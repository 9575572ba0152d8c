"""A `Model` is a graph with its weights, named inputs and outputs, and perhaps a policy and a chip.

A definition comes in. A call checks its arrays, and runs them on the program for their shapes.
"""

from __future__ import annotations

import dataclasses
import functools
import io
import os
from collections.abc import Iterable, Sequence
from typing import Any

from npujit import settings
from npujit.dispatch.cache import CacheInfo
from npujit.dispatch.lowered import Lowered, Staged, TracedCall
from npujit.inference import declaring, inputs, policy_entries
from npujit.inference.batching.declared_sizes import Batcher
from npujit.inference.batching.independence import RowAnalysis
from npujit.inference.definition import Definition, describe, merged
from npujit.inference.programs import Programs
from npujit.lowering.ir.value_info import ValueInfo
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base import chips
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentTypeError
from npujit.runtime.devices import DeviceLike
from npujit.saved.conversion import Aipp, Gears
from npujit.tracing.tensor import Operand
from npujit.tracing.trace_context import active_trace, precision_blocks


class Model(Staged):
    """`npujit.load` and `npujit.export` return this. It compiles for each input shape it meets."""

    def __init__(self, definition: Definition, device: DeviceLike | None = None) -> None:
        if not isinstance(definition, Definition):
            raise ArgumentTypeError("Make a Model with npujit.load or npujit.export.")
        self.definition = definition = policy_entries.checked(definition)
        self.device = device  # if every call runs there
        self.row_analysis = RowAnalysis(definition)
        self._batcher = Batcher(definition, self.row_analysis) if definition.batch_sizes else None
        function = functools.partial(_apply, definition, self._batcher)
        self._programs = Programs(function, definition, device)
        self._fed: dict[frozenset[str], Model] = {}  # by the defaults that a call replaces

    @property
    def inputs(self) -> list[ValueInfo]:
        """Each has `name`, `dtype` and `shape`. A dimension that varies is a name or None."""
        return [*self.definition.inputs]

    @property
    def outputs(self) -> list[ValueInfo]:
        return [*self.definition.outputs]

    @property
    def batch_sizes(self) -> tuple[int, ...]:
        return self.definition.batch_sizes

    @property
    def gears(self) -> Gears | None:
        """Returns the declared batch sizes, image sizes or dims, as a `kind` and its `values`."""
        return self.definition.gears

    @property
    def aipp(self) -> dict[str, Aipp]:
        """Returns the settings of static AIPP, by the name of each input that takes images."""
        conversion = self.definition.conversion
        return {each.input: each for each in conversion.aipp} if conversion else {}

    @property
    def skipped(self) -> tuple[str, ...]:
        """Returns the names of the layers that `npujit.quantize` has left in floats."""
        return self.definition.skipped

    @property
    def policy(self) -> Policy:
        """Returns the policy that a call made here and now would run under."""
        around = merged(*precision_blocks.get()).applied_to(settings.current.policy)
        return self.definition.overlay.applied_to(around)

    def __call__(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by position or by name. Returns a tuple in the order of `outputs`."""
        if kwargs and (model := self.feeding(kwargs)) is not self:
            return model(**self.by_name(args, kwargs))
        return self.run(inputs.checked(self.definition, args, kwargs))

    def run(self, arrays: Sequence[Operand], draw: NDArray | None = None) -> tuple[Any, ...]:
        """Runs inputs that are checked. A job gives the `draw`, so that it can be repeated."""
        is_traced = active_trace.get() is not None  # the function around it has the exact shape
        if not is_traced and self._batcher and self._uses_declared_sizes(self._batcher, arrays):
            return self._batcher.run(functools.partial(self._programs.run, draw=draw), arrays)
        return tuple(self._programs.run(*arrays, draw=draw))

    def prepare(self, arrays: Sequence[Operand]) -> None:
        """Compiles what `run` will need, unless it would pad or split these inputs."""
        if not self._batcher or self._batcher.row_count(arrays) in self.batch_sizes:
            self._programs.prepare(arrays)

    def feeding(self, names: Iterable[str]) -> Model:
        """Returns the model that takes those of `names` that have defaults.

        The rest stay weights.
        """
        fed = self.definition.source.defaults.intersection(names)
        if not fed:
            return self
        if fed not in self._fed:
            self._fed[fed] = Model(declaring.feeding(self.definition, fed), self.device)
        return self._fed[fed]

    def by_name(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Returns a call's inputs by name. Positions count only the inputs that have no default."""
        defaults = {n: x for n, x in kwargs.items() if n in self.definition.source.defaults}
        others = {name: x for name, x in kwargs.items() if name not in defaults}
        ordered = inputs.in_order(self.definition.inputs, args, others)
        return {input.name: x for input, x in zip(self.inputs, ordered, strict=True)} | defaults

    def may_pad(self, arrays: Sequence[Operand]) -> bool:
        """Says whether it has declared sizes that give this batch the results of its true size."""
        return self._batcher is not None and self._batcher.obstacle(arrays) is None

    def _uses_declared_sizes(self, batcher: Batcher, arrays: Sequence[Operand]) -> bool:
        """If this is false, the batch runs at its true size, which an export may have to refuse."""
        if settings.current.compiles_online:
            return False
        if batcher.row_count(arrays) in self.batch_sizes:
            return True
        if settings.current.compiles_online is False and self._programs.is_built(arrays):
            return False
        return self.may_pad(arrays)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Traces and lowers for exactly these inputs, without running anything."""
        if (model := self.feeding(kwargs)) is not self:
            return model.lower(**self.by_name(args, kwargs))
        lowered = self._programs.lower(args, kwargs)
        lowered.input_names = [x.name for x in self.inputs]
        return lowered

    def trace(self, /, *args: Any, **kwargs: Any) -> TracedCall:
        if (model := self.feeding(kwargs)) is not self:
            return model.trace(**self.by_name(args, kwargs))
        return self._programs.trace(args, kwargs)

    def cache_info(self) -> CacheInfo:
        return self._programs.cache_info()

    def resolved(self) -> Definition:
        """Returns the definition, fixed to the policy and the chip that are now in force."""
        policy = self.policy
        chip = self.definition.chip or chips.selected_ascend_chip()  # The policy's own wins.
        if policy.overflow is None and settings.saturates_by_default():
            policy = dataclasses.replace(policy, overflow="saturate")
        return dataclasses.replace(self.definition, policy=Overlay.of(policy), chip=chip)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, atomically, with the policy and the chip that are in force."""
        from npujit.inference import archive
        from npujit.lowering.precision import idle_entries

        idle_entries.check_mode(self.policy)
        archive.save(self.resolved(), path)

    def save_skip_layers(self, path: str | os.PathLike[str]) -> None:
        """Writes `skipped` as AMCT's short configuration file, which is protobuf text."""
        import json  # Its strings are protobuf's too.

        from npujit.lowering.precision import entries

        names = (json.dumps(name, ensure_ascii=False) for name in self.skipped)
        entries.write_text(path, "".join(f"skip_layers: {name}\n" for name in names))

    def __reduce__(self) -> tuple[Any, ...]:
        from npujit.inference import archive

        content = io.BytesIO()
        archive.write(self.definition, content)
        return _unpickle, (content.getvalue(), self.device)

    def __repr__(self) -> str:
        return f"<Model ({describe(self.inputs)}) -> ({describe(self.outputs)})>"


def _unpickle(content: bytes, device: DeviceLike | None) -> Model:
    from npujit.inference import archive

    return Model(archive.read(io.BytesIO(content), "The pickled model"), device)


def _apply(definition: Definition, batcher: Batcher | None, *arrays: Operand) -> tuple[Any, ...]:
    """Calls the model on tracers, to make one of its programs."""
    if batcher and definition.source.kind == "traced":
        return batcher.run(definition.source, arrays)  # it has no graph for other sizes
    return inputs.applied(definition, *arrays)
