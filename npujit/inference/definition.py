"""A `Definition` is all that a model consists of, which is also all that a saved model holds."""

from __future__ import annotations

import pathlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Origin
from npujit.lowering.ir.value_info import ValueInfo
from npujit.lowering.precision import blocks, toolchains
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base import locks
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.dtypes import NDArray, Shape, TensorType
from npujit.runtime.cache import records
from npujit.saved.conversion import Conversion, Gears
from npujit.tracing.tensor import Tensor

if TYPE_CHECKING:
    from npujit.importers.torch.to_onnx import OnnxExport

Dimension: TypeAlias = int | str | None  # a size, a name or a range as ATC spells it, or unknown
_Answer = TypeVar("_Answer")
_RANGE = re.compile(r"([0-9]{1,18})~([0-9]{1,18})")


class SizeRange(str):
    """This dimension has bounds. It is also its own text, which users see and saved models hold."""

    smallest: int
    largest: int


class Source(Protocol):
    """A source is an imported graph or traced graphs. It can be traced, and be stored."""

    @property
    def kind(self) -> str:
        """It is "onnx", "aten" or "traced"."""

    @property
    def static_inputs(self) -> frozenset[str]:
        """These inputs are shapes or axes, and so hold no samples."""

    @property
    def defaults(self) -> frozenset[str]:
        """These inputs have a value of their own, and need not be given."""

    @property
    def is_random(self) -> bool:
        """Whether a call needs a `draw`, which `npujit.importers.onnx.draws` describes."""

    @property
    def node_count(self) -> int: ...

    @property
    def constants(self) -> Mapping[str, NDArray | Constant]:
        """These constants have names of their own."""

    def ops(self) -> Iterator[Origin]:
        """Yields every op that a policy could name."""

    def split(self) -> tuple[bytes, dict[str, NDArray]]:
        """Returns the graph without its weights, and the weights."""

    def __call__(self, *inputs: Any, draw: Any = None) -> tuple[Tensor, ...]: ...


@dataclass(frozen=True)
class Definition:
    source: Source
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    batch_sizes: tuple[int, ...] = ()  # ascending
    policy: Overlay = field(default_factory=Overlay)  # over what is in force at each call
    chip: Chip | None = None  # It is the one that `policy` names, or else that it was saved for.
    # Of an export: batch sizes at which the function treated a row otherwise than at its largest.
    # None for a file of format version 1, which does not say.
    irregular_sizes: tuple[int, ...] | None = ()
    digest: str | None = None  # Of the content of the files that it was loaded from, if any.
    conversion: Conversion | None = None  # Only a model from `npujit atc` has one.
    folder: pathlib.Path | None = None  # Its tokenizer and its settings may be there.
    onnx_file: pathlib.Path | None = None  # It is set only if it was loaded from one.
    export: OnnxExport | None = None  # It is set if it is a PyTorch module's ONNX export.
    skipped: tuple[str, ...] = ()  # `quantize` has left these layers in floats.

    def __post_init__(self) -> None:
        # Every model passes here, whether it comes from a file or from `input_shapes`.
        object.__setattr__(self, "inputs", tuple(map(_with_ranges, self.inputs)))
        object.__setattr__(self, "outputs", tuple(map(_with_ranges, self.outputs)))
        object.__setattr__(self, "chip", self.overlay.chip)

    @property
    def overlay(self) -> Overlay:
        """Returns all that the model changes of the settings in force."""
        return replace(self.policy, saved_chip=self.chip)

    @property
    def identity(self) -> object:
        """Returns all that its traces depend on besides their inputs, or None if it has no key."""
        if self.digest is None:
            return None
        interface = self.inputs, self.outputs, self.batch_sizes, self.irregular_sizes
        return self.digest, interface, self.conversion

    @property
    def gears(self) -> Gears | None:
        if self.batch_sizes:
            return Gears("batch_size", tuple((size,) for size in self.batch_sizes))
        return self.conversion.gears if self.conversion else None

    @property
    def output_labels(self) -> tuple[str, ...]:
        """Returns the names that ACL shows for the outputs."""
        if self.conversion:
            return self.conversion.output_labels
        return tuple(output.name for output in self.outputs)

    @locks.cached_property
    def gear_shapes(self) -> list[tuple[Shape, ...]]:
        """Returns the inputs' shapes at each gear of image sizes or dims. No others are taken."""
        return self.conversion.gear_shapes() if self.conversion else []

    def remembered(self, question: object, answer: Callable[[], _Answer]) -> _Answer:
        """Keeps on disk an answer that takes the graph, so that a warm start parses nothing."""
        if self.identity is None:
            return answer()
        return records.remembered("answer", (self.identity, question), answer)

    def toolchain(self, policy: Policy, chip: Chip) -> str:
        """Returns the name of the toolchain that builds its ops under these settings."""
        if self.source.kind == "onnx":
            return toolchains.chosen(policy, chip, "onnx").name
        return self.remembered(
            ("toolchain", policy, chip),
            lambda: blocks.toolchain_of(self.source.ops(), policy, chip).name,
        )

    @property
    def is_fixed_export(self) -> bool:
        """Says whether it has a graph for each of its sizes, and so can be traced for no other."""
        return self.source.kind == "traced" and bool(self.fixed_signatures())

    def overlaid(self, policy: Overlay) -> Definition:
        """Returns the definition with this policy and chip, which win over its own."""
        return replace(self, policy=merged(self.policy, policy))

    def is_static(self, input: ValueInfo) -> bool:
        return input.name in self.source.static_inputs

    def is_batched(self, input: ValueInfo) -> bool:
        """Says whether the declared batch sizes apply to the input's axis 0."""
        if not self.batch_sizes or not input.shape or self.is_static(input):
            return False
        return not isinstance(input.shape[0], int)

    def fixed_signatures(self) -> list[list[TensorType]]:
        """Returns the input types at each gear, or none if anything else varies.

        A model with fixed shapes counts as having one gear.
        """
        if self.gear_shapes and not self.source.static_inputs:
            dtypes = [input.dtype for input in self.inputs]
            return [[*map(TensorType, shapes, dtypes)] for shapes in self.gear_shapes]
        signatures = []
        for size in self.batch_sizes or [0]:
            types = []
            for input in self.inputs:
                if input.shape is None or self.is_static(input):
                    return []
                shape: Any = (size, *input.shape[1:]) if self.is_batched(input) else input.shape
                if not all(isinstance(extent, int) for extent in shape):
                    return []
                types.append(TensorType(tuple(shape), input.dtype))
            signatures.append(types)
        return signatures


def merged(*overlays: Overlay) -> Overlay:
    """Merges the overlays. A later one wins."""
    fields = {name: value for overlay in overlays for name, value in overlay.fields}
    return Overlay(tuple(sorted(fields.items())))


def size_range(text: str) -> SizeRange | None:
    """Reads a dimension that a user or a file spells as "1~10". Any other text is a name."""
    if isinstance(text, SizeRange):
        return text
    match = _RANGE.fullmatch(text)
    if match is None or int(match[1]) > int(match[2]):
        return None
    dimension = SizeRange(text)
    dimension.smallest = int(match[1])
    dimension.largest = int(match[2])
    return dimension


def _with_ranges(value: ValueInfo) -> ValueInfo:
    if value.shape is None:
        return value
    shape = [(size_range(n) or n) if isinstance(n, str) else n for n in value.shape]
    return value._replace(shape=tuple(shape))


def shape_text(shape: Sequence[Dimension] | None) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if extent is None else str(extent) for extent in shape)}]"


def describe(values: Sequence[ValueInfo]) -> str:
    return ", ".join(f"{each.name}: {each.dtype}{shape_text(each.shape)}" for each in values)
