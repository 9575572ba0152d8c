"""A saved model's zip file: the manifest, the source and the weights."""

from __future__ import annotations

import json
import os
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from npujit.importers.onnx.graph import OnnxGraph
from npujit.importers.onnx.value_info import ValueInfo
from npujit.inference import foreign
from npujit.inference.batching import split
from npujit.inference.definition import Definition, Source
from npujit.inference.saved import values, weights
from npujit.inference.saved.values import COUNT, TEXT, Codec, require
from npujit.inference.traced import TracedGraphs
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.base import chips, files
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import FileError, ModelError, NpujitError
from npujit.runtime.cache.weights import spilled

if TYPE_CHECKING:
    import zipfile

FORMAT, VERSION = "npujit-model", 2
MOST_JSON_BYTES = 128 * 2**20  # of one member
MOST_GROWTH = 20  # what is not JSON unpacks to at most this many times the file's size

_MANIFEST = "manifest.json"
_SOURCE_MEMBERS = {"onnx": "graph.onnx", "traced": "graphs.json"}
_SMALL_BYTES = 64 * 2**20  # may be unpacked from a file of any size


class _Manifest(NamedTuple):
    format: str
    format_version: int
    source: str
    chip: chips.Chip | None
    policy: Overlay
    batch_sizes: tuple[int, ...]
    irregular_sizes: tuple[int, ...] | None
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    weights: tuple[str, ...]


def _dimension(value: Any) -> Any:
    return TEXT.decode(str(value)) if isinstance(value, str) else COUNT.decode(value)


VALUE_INFOS = values.sequence(
    values.record(
        ValueInfo,
        name=TEXT,
        shape=values.optional(values.sequence(values.optional(Codec(_dimension, _dimension)))),
        dtype=values.DTYPE,
    )
)
_CHIP = Codec(lambda chip: chip.name, lambda name: chips.ascend_chip(TEXT.decode(name)))
_MANIFEST_FIELDS = values.record(
    _Manifest,
    format=TEXT,
    format_version=COUNT,
    source=values.one_of(_SOURCE_MEMBERS),
    chip=values.optional(_CHIP),
    policy=values.POLICY,
    batch_sizes=values.SHAPE,
    irregular_sizes=values.optional(values.SHAPE),
    inputs=VALUE_INFOS,
    outputs=VALUE_INFOS,
    weights=values.sequence(TEXT),
)


def save(definition: Definition, path: str | os.PathLike[str]) -> None:
    try:
        with files.replacing(path) as file:
            write(definition, file)
    except OSError as error:
        raise FileError(f"The model cannot be saved to {path}: {error.strerror}.") from None


def write(definition: Definition, file: IO[bytes]) -> None:
    """The same model always gives the same bytes."""
    import zipfile

    kind, (graph, arrays) = definition.source.kind, definition.source.split()
    with zipfile.ZipFile(file, "w") as members:

        def add(name: str, content: bytes) -> str:
            is_json = _checked_json(name, len(content))
            method = zipfile.ZIP_DEFLATED if is_json else zipfile.ZIP_STORED
            members.writestr(zipfile.ZipInfo(name), content, method)
            return name

        add(_SOURCE_MEMBERS[kind], graph)
        shards = enumerate(weights.shards(arrays))
        manifest = _Manifest(
            FORMAT,
            VERSION,
            kind,
            definition.chip,
            definition.policy,
            definition.batch_sizes,
            definition.irregular_sizes,
            definition.inputs,
            definition.outputs,
            tuple(add(f"weights-{number}.safetensors", shard) for number, shard in shards),
        )
        add(_MANIFEST, json.dumps(_MANIFEST_FIELDS.encode(manifest), indent=1).encode())


def _checked_json(member: str, size: int) -> bool:
    is_json = member.endswith(".json")
    if is_json and size > MOST_JSON_BYTES:
        raise ModelError(f"{member} has {size:,} bytes, over the limit of {MOST_JSON_BYTES:,}.")
    return is_json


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
    """The format version of a saved model that has been read or written already."""
    import zipfile

    with zipfile.ZipFile(path) as members:
        return _parse_manifest(_unpack(members, _MANIFEST)).format_version


def _read_members(members: zipfile.ZipFile, file_size: int) -> Definition:
    if _MANIFEST not in members.namelist():
        raise ModelError(f"it {foreign.by_members(members.namelist())}")
    manifest = _parse_manifest(_unpack(members, _MANIFEST))
    unpacked = sum(m.file_size for m in members.infolist() if not m.filename.endswith(".json"))
    limit = min(_SMALL_BYTES + MOST_GROWTH * file_size, chips.HOST.memory_bytes)
    if unpacked > limit:
        raise ModelError(
            f"it unpacks to {unpacked:,} bytes, over the limit of {limit:,}, which is "
            f"{MOST_GROWTH} times its size or this machine's memory."
        )
    for member in manifest.weights:
        require(member.endswith(".safetensors"), "a safetensors file", member)
    shards = (weights.read(_unpack(members, name)) for name in dict.fromkeys(manifest.weights))
    arrays = spilled(entry for shard in shards for entry in shard.items())
    source = _join(manifest, _unpack(members, _SOURCE_MEMBERS[manifest.source]), arrays)
    definition = Definition(
        source,
        manifest.inputs,
        manifest.outputs,
        split.checked_sizes(manifest.batch_sizes or None),
        manifest.policy,
        manifest.chip,
        manifest.irregular_sizes,
    )
    _check_interface(definition)
    return definition


def _unpack(members: zipfile.ZipFile, name: str) -> bytes:
    import zipfile

    require(name in members.namelist(), f"a member {name!r}", members.namelist())
    member = members.getinfo(name)
    _checked_json(name, member.file_size)
    is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    require(is_bounded, "a stored or deflated member", member)
    with members.open(member) as content:
        return content.read(member.file_size)  # with no size, more than it claims may be inflated


def _parse_manifest(text: bytes) -> _Manifest:
    fields: Any = values.parse(text)
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ModelError(f"its {_MANIFEST} is not that of an npujit model.")
    if (version := values.integer(1).decode(fields.get("format_version"))) > VERSION:
        raise ModelError(
            f"it has the newer format version {version}, and this npujit reads up to version "
            f"{VERSION}. Upgrade npujit."
        )
    if version == 1:
        fields["irregular_sizes"] = None
    manifest: _Manifest = _MANIFEST_FIELDS.decode(fields)
    return manifest


def joined(kind: str, graph: bytes, arrays: dict[str, NDArray]) -> Source:
    """Returns the source whose `split` gave this graph and these weights."""
    return TracedGraphs.join(graph, arrays) if kind == "traced" else OnnxGraph.join(graph, arrays)


def _join(manifest: _Manifest, graph: bytes, arrays: dict[str, NDArray]) -> Source:
    if manifest.source == "traced":
        return TracedGraphs.join(graph, arrays)
    source = OnnxGraph.join(graph, arrays)
    require(not source.containers, "only arrays as inputs and outputs", source.containers)
    for found, listed in ((source.inputs, manifest.inputs), (source.outputs, manifest.outputs)):
        actual, claimed = ([(v.name, v.dtype) for v in each] for each in (found, listed))
        require(actual == claimed, f"the graph's own inputs and outputs, {actual}", claimed)
    return source


def _check_interface(definition: Definition) -> None:
    """That the manifest describes the graphs that it came with."""
    inputs, outputs = definition.inputs, definition.outputs
    is_batched = any(map(definition.is_batched, inputs))
    require(is_batched or not definition.batch_sizes, "an input with a batch axis", inputs)
    require(len({input.name for input in inputs}) == len(inputs), "distinct names", inputs)
    if isinstance(definition.source, TracedGraphs):
        graphs = definition.source.graphs
        expected = [*map(tuple, definition.fixed_signatures())]
        require(expected and expected == [*graphs], "one graph for each batch size", [*graphs])
        declared = [(len(output.shape or ()), output.dtype) for output in outputs]
        for graph in graphs.values():
            found = [(len(type.shape), type.dtype) for type in graph.output_types]
            require(found == declared, "the outputs that the manifest lists", graph.output_types)
