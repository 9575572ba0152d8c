"""Opens a model file through the disk cache. A path goes in, and a `Definition` comes out.

The key is the content of the file and of its external data. A hit parses nothing: it gives the
model's interface at once, and its graph only when a program has to be compiled.
"""

from __future__ import annotations

import dataclasses
import pathlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import xxhash

from npujit.inference.definition import Definition, Source
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Origin
from npujit.runtime.base import locks
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ModelError
from npujit.runtime.cache import records, weights
from npujit.runtime.cache.weights import Weight
from npujit.tracing.tensor import Tensor

_CHUNK_BYTES = 2**18  # It stays in the CPU's cache between being read and being hashed.

# Parses a model file. It reports the name of each file beside it, before it reads from that file.
Parser = Callable[[pathlib.Path, Callable[[str], None]], Definition]


class _Facts(NamedTuple):
    """What a `Source` says of itself."""

    kind: str
    static_inputs: frozenset[str]
    defaults: frozenset[str]
    is_random: bool
    node_count: int


class _Record(NamedTuple):
    digests: dict[str, str | None]  # Of each file of external data, by its name.
    definition: dict[str, Any]  # The fields other than the source.
    facts: _Facts
    graph: bytes
    weights: dict[str, Weight]


def open_model(path: pathlib.Path, parse: Parser) -> Definition:
    path = path.absolute()
    digest = _digest(path)
    # The weights are mapped now, so they outlive a later change to the file or to the cache.
    record: _Record | None = records.read("model", digest, weights.map_unchecked)
    if record and all(_digest(path.parent / name) == d for name, d in record.digests.items()):
        return Definition(_CachedSource(record, path, parse), **record.definition)
    return _parse_and_keep(path, digest, parse)


def _parse_and_keep(path: pathlib.Path, digest: str | None, parse: Parser) -> Definition:
    external: dict[str, str | None] = {}

    def note_external(name: str) -> None:
        if name not in external:
            external[name] = _digest(path.parent / name)

    parsed = parse(path, note_external)
    before = {path: digest} | {path.parent / name: each for name, each in external.items()}
    for file, each in before.items():
        if each is None or _digest(file) != each:
            raise ModelError(f"{file} changed while it was read. Load it once it is complete.")

    definition = dataclasses.replace(parsed, digest=" ".join(map(str, before.values())))
    fields = {field.name: getattr(definition, field.name) for field in dataclasses.fields(parsed)}
    source = fields.pop("source")
    graph, arrays = source.split()
    record = _Record(
        external,
        fields,
        _Facts(*(getattr(source, name) for name in _Facts._fields)),
        graph,
        {name: Weight(weights.content_key(array), array) for name, array in arrays.items()},
    )
    records.write("model", digest, record)
    return definition


def _digest(path: pathlib.Path) -> str | None:
    """Returns None for what cannot be read, which the parser then explains."""
    digest, chunk = xxhash.xxh3_128(), memoryview(bytearray(_CHUNK_BYTES))
    try:
        if not path.is_file():
            return None
        with path.open("rb", buffering=0) as file:
            while count := file.readinto(chunk):
                digest.update(chunk[:count])
    except OSError:
        return None
    return digest.hexdigest()


class _CachedSource:
    """A `Source` that is put together from its record when it is first needed."""

    def __init__(self, record: _Record, path: pathlib.Path, parse: Parser) -> None:
        self._record, self._path, self._parse = record, path, parse
        self.kind = record.facts.kind
        self.static_inputs = record.facts.static_inputs
        self.defaults = record.facts.defaults
        self.is_random = record.facts.is_random
        self.node_count = record.facts.node_count

    @locks.cached_property
    def _source(self) -> Source:
        from npujit.inference.saved import archive

        arrays = {name: weight.values for name, weight in self._record.weights.items()}
        # Every weight is checked, so that all the damaged ones leave the store.
        if [array for array in arrays.values() if not weights.is_intact(array)]:
            return self._parsed_again()
        return archive.joined(self.kind, self._record.graph, arrays)

    def _parsed_again(self) -> Source:
        digest = _digest(self._path)
        definition = _parse_and_keep(self._path, digest, self._parse) if digest else None
        if definition is None or definition.digest != self._record.definition["digest"]:
            raise ModelError(
                f"The cache's copy of this model's weights is damaged, and {self._path} has "
                "changed since it was loaded. Load the model again."
            )
        return definition.source

    @property
    def constants(self) -> Mapping[str, NDArray | Constant]:
        return self._source.constants

    def ops(self) -> Iterator[Origin]:
        return self._source.ops()

    def split(self) -> tuple[bytes, dict[str, NDArray]]:
        return self._source.split()

    def __call__(self, *inputs: Any, draw: Any = None) -> tuple[Tensor, ...]:
        return self._source(*inputs, draw=draw)
