"""The tuning cache, which the manual calls the knowledge base, as the vendor does.

The tuner's choices come in, and later processes read them back without searching.
Each entry is a small JSON file of its own, replaced atomically, so any number of processes may
write at once. docs/tuning.md has the format.
"""

from __future__ import annotations

import json
import os
import pathlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash

from npujit.lowering import knobs
from npujit.lowering.cpus import Cpu
from npujit.lowering.ir.graph import Graph
from npujit.lowering.knobs import UNTUNED, Knobs
from npujit.runtime.base import files, locks
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import FileError, warn

FORMAT_VERSION = 1
JOBS = ("1", "2")
_MOST_BYTES = 2**20
_ALGORITHMS = ("implicit_gemm", "winograd", "winograd_nonfused", "gemm", "algo_1")  # of version 1


@dataclass(frozen=True)
class Choices:
    """All that is tuned about one program."""

    graph: Knobs = UNTUNED
    algorithms: Mapping[str, str] = field(default_factory=dict)  # by the convolution's name
    kernels: Mapping[str, Knobs] = field(default_factory=dict)  # by the untuned kernel's symbol


class Entry(NamedTuple):
    """What the tuner chose for a program or a kernel. For a kernel, only `knobs` is set."""

    knobs: Knobs = UNTUNED
    algorithms: Mapping[str, str] = {}
    jobs: tuple[str, ...] = ()  # The tuning jobs that have searched this program.


def program_key(graph: Graph) -> str:
    """Hashes the names, ops and types of a graph whose precision is assigned.

    Graphs that differ only in weights, attributes or wiring share a key. Any choice suits them all.
    """
    text = "\n".join(f"{node.origin.name} {node.op} {node.types}" for node in graph.walk())
    return f"program_{xxhash.xxh3_128_hexdigest(text.encode(errors='replace'))}"


def inputs_key(types: Sequence[TensorType]) -> str:
    """Under this key an empty entry says that a program with such inputs has been tuned."""
    return f"inputs_{xxhash.xxh3_128_hexdigest(' '.join(map(str, types)).encode())}"


class TuningCache(Mapping[str, Entry]):
    """One CPU's entries, by `program_key` or by kernel symbol."""

    def __init__(self, root: pathlib.Path | None, cpu: Cpu) -> None:
        self._folder = root and root / f"{cpu.target.architecture}-{cpu.target.cpu}"

    @locks.cached_property
    def _keys(self) -> set[str]:
        try:
            names = os.listdir(self._folder) if self._folder else []
        except OSError:
            return set()
        return {name.removesuffix(".json") for name in names if name.endswith(".json")}

    def has(self, key: str) -> bool:
        """Answers for one key, without listing the folder."""
        return self._folder is not None and os.path.exists(f"{self._folder}/{key}.json")

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Any:
        return iter(self._keys)

    def __getitem__(self, key: str) -> Entry:
        if self._folder is None or key not in self._keys:
            raise KeyError(key)
        path = self._folder / f"{key}.json"
        try:
            with path.open("rb") as file:
                return _decode(json.loads(file.read(_MOST_BYTES)))
        except (OSError, ValueError, RecursionError) as error:
            warn(f"The tuning entry {path} is ignored: {error}. Delete it.")
            self._keys.remove(key)
            raise KeyError(key) from None

    def write(self, key: str, entry: Entry) -> None:
        assert self._folder is not None
        content = {
            "format_version": FORMAT_VERSION,
            **entry._asdict(),
            "knobs": dict(sorted(entry.knobs)),
        }
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with files.replacing(self._folder / f"{key}.json", is_durable=False) as file:
                file.write(json.dumps(content, indent=1).encode())
        except OSError as error:
            raise FileError(
                f"What tuning found cannot be saved, and so would never be used: {error}. "
                "Set NPUJIT_CACHE_DIR to a folder that can be written."
            ) from None


def _decode(content: Any) -> Entry:
    match content:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise ValueError(f"its format, version {version}, is newer than this npujit")
        case {
            "format_version": 1,
            "knobs": dict(values),
            "algorithms": dict(names),
            "jobs": list(jobs),
        }:
            allowed = knobs.GEMM, knobs.NEST, knobs.GRAPH
            values = {name: value for name, value in values.items() if name not in knobs.RETIRED}
            for name, value in values.items():
                if type(value) is not int or not any(value in t.get(name, ()) for t in allowed):
                    raise ValueError(f"{name!r:.40} cannot be {value!r:.40}")
            has_known_algorithms = all(name in _ALGORITHMS for name in names.values())
            if has_known_algorithms and all(job in JOBS for job in jobs):
                return Entry(Knobs(values.items()), names, tuple(jobs))
    raise ValueError("it is not laid out as an entry")
