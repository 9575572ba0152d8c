"""Saves a model's definition to a file, and reads one back. `npujit/saved` has the format."""

from __future__ import annotations

import os
from typing import IO, TYPE_CHECKING

from npujit.importers.onnx.graph import OnnxGraph
from npujit.inference import foreign
from npujit.inference.batching import split
from npujit.inference.definition import Definition, Source
from npujit.inference.traced import TracedGraphs
from npujit.runtime.base import chips, files
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import FileError, ModelError, NpujitError
from npujit.runtime.cache.weights import spilled
from npujit.saved import container, weights
from npujit.saved.conversion import Conversion
from npujit.saved.values import require

if TYPE_CHECKING:
    import zipfile

MOST_GROWTH = 20  # what is not JSON unpacks to at most this many times the file's size

_REAL_OM = b"IMOD"  # The vendor's files start so.
_SMALL_BYTES = 64 * 2**20  # may be unpacked from a file of any size


def save(definition: Definition, path: str | os.PathLike[str]) -> None:
    check_replaceable(path)
    try:
        with files.replacing(path) as file:
            write(definition, file)
    except OSError as error:
        raise FileError(f"The model cannot be saved to {path}: {error.strerror}.") from None


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """A model that the vendor's ATC built cannot be made again without its toolchain."""
    if not os.path.isfile(path):
        return
    try:
        with open(path, "rb") as file:
            head = file.read(len(_REAL_OM))
    except OSError as error:
        raise FileError(f"{path} cannot be read, so it is kept: {error.strerror}.") from None
    if head == _REAL_OM:
        raise FileError(
            f"{path} is a real .om file from Huawei's ATC, which npujit never replaces. Choose "
            "another name, or move that file."
        )


def write(definition: Definition, file: IO[bytes]) -> None:
    manifest = container.Manifest(
        definition.source.kind,
        definition.chip,
        definition.policy,
        definition.batch_sizes,
        definition.irregular_sizes,
        definition.inputs,
        definition.outputs,
        definition.conversion,
        skipped=definition.skipped,
    )
    container.write(file, manifest, *definition.source.split())


def read(file: IO[bytes], name: str) -> Definition:
    import zipfile
    import zlib

    size = file.seek(0, os.SEEK_END)
    try:
        with zipfile.ZipFile(file) as members:
            return _read_members(members, size)
    except NpujitError as error:
        raise ModelError(f"{name} cannot be loaded: {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise ModelError(
            f"{name} is truncated or damaged ({error}). Copy or save it again."
        ) from None


def version_of(path: str) -> int:
    """Returns the format version of a saved model that has been read or written already."""
    import zipfile

    with zipfile.ZipFile(path) as members:
        return container.parse_manifest(
            container.unpack(members, container.MANIFEST)
        ).format_version


def _read_members(members: zipfile.ZipFile, file_size: int) -> Definition:
    if container.MANIFEST not in members.namelist():
        raise ModelError(f"it {foreign.by_members(members.namelist())}")
    manifest = container.parse_manifest(container.unpack(members, container.MANIFEST))
    unpacked = sum(m.file_size for m in members.infolist() if not m.filename.endswith(".json"))
    limit = min(_SMALL_BYTES + MOST_GROWTH * file_size, chips.HOST.memory_bytes)
    if unpacked > limit:
        raise ModelError(
            f"it unpacks to {unpacked:,} bytes, over the limit of {limit:,}, which is "
            f"{MOST_GROWTH} times its size or this machine's memory."
        )
    for member in manifest.weights:
        require(member.endswith(".safetensors"), "a safetensors file", member)
    shards = (
        weights.read(container.unpack(members, name)) for name in dict.fromkeys(manifest.weights)
    )
    arrays = spilled(entry for shard in shards for entry in shard.items())
    source = _join(
        manifest, container.unpack(members, container.SOURCE_MEMBERS[manifest.source]), arrays
    )
    definition = Definition(
        source,
        manifest.inputs,
        manifest.outputs,
        split.checked_sizes(manifest.batch_sizes or None),
        manifest.policy,
        manifest.chip,
        manifest.irregular_sizes,
        conversion=manifest.conversion,
        skipped=manifest.skipped,
    )
    _check_interface(definition)
    return definition


def joined(kind: str, graph: bytes, arrays: dict[str, NDArray]) -> Source:
    """Returns the source whose `split` gave this graph and these weights."""
    if kind == "aten":
        from npujit.importers.torch.graph import AtenGraph  # It imports all of its rules.

        return AtenGraph.join(graph, arrays)
    return TracedGraphs.join(graph, arrays) if kind == "traced" else OnnxGraph.join(graph, arrays)


def _join(manifest: container.Manifest, graph: bytes, arrays: dict[str, NDArray]) -> Source:
    if manifest.source != "onnx":
        require(not manifest.conversion, "a conversion only of an ONNX graph", manifest.conversion)
        return joined(manifest.source, graph, arrays)
    source = OnnxGraph.join(graph, arrays)
    require(not source.containers, "only arrays as inputs and outputs", source.containers)
    pairs = [(source.inputs, manifest.inputs), (source.outputs, manifest.outputs)]
    if manifest.conversion:
        _check_conversion(manifest, manifest.conversion, source)
        pairs = [(source.inputs, manifest.conversion.graph_inputs)]
    for found, listed in pairs:
        actual, claimed = ([(v.name, v.dtype) for v in each] for each in (found, listed))
        require(actual == claimed, f"the graph's own inputs and outputs, {actual}", claimed)
    return source


def _check_conversion(
    manifest: container.Manifest, conversion: Conversion, source: OnnxGraph
) -> None:
    """A conversion changes dtypes and shapes, but it keeps the names of the graph."""
    for found, listed in ((source.inputs, manifest.inputs), (source.outputs, manifest.outputs)):
        actual, claimed = ([value.name for value in each] for each in (found, listed))
        require(actual == claimed, f"the graph's own inputs and outputs, {actual}", claimed)
    labels = conversion.output_labels
    require(len(labels) == len(manifest.outputs), "a label for each output", labels)
    shapes = {input.name: input.shape or () for input in conversion.graph_inputs}
    for aipp in conversion.aipp:
        require(len(shapes.get(aipp.input, ())) == 4, "AIPP on an NCHW input", aipp.input)
    if gears := conversion.gears:
        counts = [sum(not isinstance(n, int) for n in shape) for shape in shapes.values()]
        length = max(counts, default=0) if gears.kind == "image_size" else sum(counts)
        require({*map(len, gears.values)} == {length}, f"gears of {length} sizes", gears.values)


def _check_interface(definition: Definition) -> None:
    """That the manifest describes the graphs that it came with."""
    inputs, outputs = definition.inputs, definition.outputs
    is_batched = any(map(definition.is_batched, inputs))
    require(is_batched or not definition.batch_sizes, "an input with a batch axis", inputs)
    require(len({input.name for input in inputs}) == len(inputs), "distinct names", inputs)
    if isinstance(definition.source, TracedGraphs):
        graphs, axes = definition.source.graphs, definition.source.axes
        taken = [graph.input_types for graph in graphs]
        if axes:
            ranks = [None if input.shape is None else len(input.shape) for input in inputs]
            fits = ranks == [*map(len, axes)] and not definition.batch_sizes
            require(fits, "the inputs whose axes have names, and no batch sizes", inputs)
        else:
            expected = definition.fixed_signatures()
            require(expected and expected == taken, "one graph for each batch size", taken)
        declared = [(len(output.shape or ()), output.dtype) for output in outputs]
        for graph in graphs:
            found = [(len(type.shape), type.dtype) for type in graph.output_types]
            require(found == declared, "the outputs that the manifest lists", graph.output_types)
