"""Opens a model file through the disk cache. A path goes in, and a `Definition` comes out.

The key is the content of the file and of its external data. A hit parses nothing: it gives the
model's interface at once, and its graph only when a program has to be compiled.
"""

from __future__ import annotations

import dataclasses
import pathlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from npujit.inference.definition import Definition, Source
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Origin
from npujit.runtime.base import collector, locks
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ModelError
from npujit.runtime.cache import hashing, records, weights
from npujit.runtime.cache.weights import Weight
from npujit.tracing.tensor import Tensor


class _Facts(NamedTuple):
    """What a `Source` says of itself."""

    kind: str
    static_inputs: frozenset[str]
    defaults: frozenset[str]
    is_random: bool
    node_count: int


class _Record(NamedTuple):
    definition: dict[str, Any]  # The fields other than the source.
    facts: _Facts
    graph: bytes
    weights: dict[str, Weight]


class _State(NamedTuple):
    """A file at one moment. Its stamp shows a change that has been undone since."""

    digest: str | None
    stamp: tuple[int, ...] | None


def open_model(path: pathlib.Path, head: bytes) -> Definition:
    """`head` holds the file's first bytes, which say what kind of model it is."""
    path = path.absolute()
    state = _state(path)
    # Fine-tuned models often have the same graph file, and differ only in their external data.
    names: list[str] | None = records.read("external", state.digest)
    if names is not None:
        states = [state, *(_state(path.parent / name) for name in names)]
        # The weights are mapped now, so they outlive a later change to the file or to the cache.
        record: _Record | None = records.read("model", _joined(states), checks_weights=False)
        if record:
            return Definition(_CachedSource(record, path, head), **record.definition)
    return _parse_and_keep(path, state, head)


# Importing onnx and parsing make many objects that live on, so looking for cycles is wasted.
@collector.paused()
def _parse_and_keep(path: pathlib.Path, state: _State, head: bytes) -> Definition:
    from npujit.inference import parsing

    external: dict[str, _State] = {}

    def note_external(name: str) -> None:
        if name not in external:
            external[name] = _state(path.parent / name)

    parsed = parsing.from_file(head, path, note_external)
    before = [(path, state), *((path.parent / name, each) for name, each in external.items())]
    for file, each in before:
        if each.digest is None or _state(file) != each:
            raise ModelError(f"{file} changed while it was read. Load it once it is complete.")

    definition = dataclasses.replace(parsed, digest=_joined([state, *external.values()]))
    fields = {field.name: getattr(definition, field.name) for field in dataclasses.fields(parsed)}
    source = fields.pop("source")
    graph, arrays = source.split()
    record = _Record(
        fields,
        _Facts(*(getattr(source, name) for name in _Facts._fields)),
        graph,
        {name: Weight(weights.content_key(array), array) for name, array in arrays.items()},
    )
    records.write("model", definition.digest, record)
    records.write("external", state.digest, [*external])
    return definition


def _state(path: pathlib.Path) -> _State:
    """What cannot be read has no digest, and the parser then explains why."""
    try:
        if not path.is_file():
            return _State(None, None)
        status = path.stat()
        stamp = status.st_ino, status.st_ctime_ns
        return _State(hashing.of_file(path).hex(), stamp)
    except OSError:
        return _State(None, None)


def _joined(states: Iterable[_State]) -> str:
    return " ".join(str(state.digest) for state in states)


class _CachedSource:
    """A `Source` that is put together from its record when it is first needed."""

    def __init__(self, record: _Record, path: pathlib.Path, head: bytes) -> None:
        self._record, self._path, self._head = record, path, head
        self.kind = record.facts.kind
        self.static_inputs = record.facts.static_inputs
        self.defaults = record.facts.defaults
        self.is_random = record.facts.is_random
        self.node_count = record.facts.node_count

    @locks.cached_property
    def _source(self) -> Source:
        from npujit.inference import archive

        arrays = {name: weight.values for name, weight in self._record.weights.items()}
        if not weights.are_intact(arrays.values()):
            return self._parsed_again()
        return archive.joined(self.kind, self._record.graph, arrays)

    def _parsed_again(self) -> Source:
        state = _state(self._path)
        definition = _parse_and_keep(self._path, state, self._head) if state.digest else None
        if definition is None or definition.digest != self._record.definition["digest"]:
            raise ModelError(
                f"The cache's copy of this model's weights is damaged, and {self._path} has "
                "changed since it was loaded. Load the model again."
            )
        return definition.source

    @property
    def constants(self) -> Mapping[str, NDArray | Constant]:
        return self._source.constants

    @property
    def layouts(self) -> Any:
        return self._source.layouts  # type: ignore[attr-defined]  # Only PyTorch's have them.

    def ops(self) -> Iterator[Origin]:
        return self._source.ops()

    def split(self) -> tuple[bytes, dict[str, NDArray]]:
        return self._source.split()

    def __call__(self, *inputs: Any, draw: Any = None) -> tuple[Tensor, ...]:
        return self._source(*inputs, draw=draw)
