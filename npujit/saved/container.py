"""A saved model's zip file, whose members are the manifest, the source and the weights.

A manifest, a source's bytes and named arrays come in, and the file goes out. For reading, it checks
and unpacks one member at a time. `inference/archive.py` makes a model of them.
"""

from __future__ import annotations

import json
import math
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from npujit.lowering.ir.value_info import ValueInfo
from npujit.lowering.precision import policy_file
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.base import chips
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ModelError
from npujit.saved import values, weights
from npujit.saved.conversion import STORED_CHANNELS, Aipp, Conversion, Gears
from npujit.saved.values import COUNT, FLAG, TEXT, Codec, require

if TYPE_CHECKING:
    import zipfile

FORMAT, VERSION = "npujit-model", 2
MOST_JSON_BYTES = 128 * 2**20  # of one member

MANIFEST = "manifest.json"
SOURCE_MEMBERS = {"onnx": "graph.onnx", "traced": "graphs.json", "aten": "aten.json"}


class Manifest(NamedTuple):
    source: str  # a key of `SOURCE_MEMBERS`
    chip: chips.Chip | None
    policy: Overlay
    batch_sizes: tuple[int, ...]
    irregular_sizes: tuple[int, ...] | None
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    conversion: Conversion | None = None
    skipped: tuple[str, ...] = ()  # A quantised model has left these layers in floats.
    weights: tuple[str, ...] = ()  # the members that hold them, which `write` fills in
    format: str = FORMAT
    format_version: int = VERSION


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
_REAL = values.plain(float, "a finite number", math.isfinite)
_SHORT = values.integer(-(2**15), 2**15 - 1)
# The rest of its fields are sizes and positions.
_AIPP_FIELDS = dict.fromkeys(Aipp._fields, COUNT) | {
    "input": TEXT,
    "input_format": values.one_of(STORED_CHANNELS),
    **dict.fromkeys(["rbuv_swap_switch", "ax_swap_switch", "csc_switch"], FLAG),
    "matrix": values.vector(_SHORT, 9),
    **dict.fromkeys(["input_bias", "output_bias"], values.vector(_SHORT, 3)),
    "mean_chn": values.vector(_SHORT, 4),
    **dict.fromkeys(["min_chn", "var_reci_chn"], values.vector(_REAL, 4)),
    "padding_value": _REAL,
}
_GEARS = values.record(
    Gears, kind=values.one_of(["image_size", "dims"]), values=values.sequence(values.SHAPE)
)
_CONVERSION = values.record(
    Conversion,
    graph_inputs=VALUE_INFOS,
    output_labels=values.sequence(TEXT),
    gears=values.optional(_GEARS),
    aipp=values.sequence(values.record(Aipp, **_AIPP_FIELDS)),
)
_ALL_FIELDS = values.record(
    Manifest,
    format=TEXT,
    format_version=COUNT,
    source=values.one_of(SOURCE_MEMBERS),
    chip=values.optional(_CHIP),
    policy=values.POLICY,
    batch_sizes=values.SHAPE,
    irregular_sizes=values.optional(values.SHAPE),
    inputs=VALUE_INFOS,
    outputs=VALUE_INFOS,
    conversion=values.optional(_CONVERSION),
    skipped=values.sequence(TEXT),
    weights=values.sequence(TEXT),
)
_MANIFEST_FIELDS = values.with_defaults(_ALL_FIELDS, conversion=None, skipped=[])


def write(file: IO[bytes], manifest: Manifest, source: bytes, arrays: dict[str, NDArray]) -> None:
    """The same model always gives the same bytes."""
    import zipfile

    with zipfile.ZipFile(file, "w") as members:

        def add(name: str, content: bytes) -> str:
            is_json = _checked_json(name, len(content))
            method = zipfile.ZIP_DEFLATED if is_json else zipfile.ZIP_STORED
            members.writestr(zipfile.ZipInfo(name), content, method)
            return name

        add(SOURCE_MEMBERS[manifest.source], source)
        shards = enumerate(weights.shards(arrays))
        names = tuple(add(f"weights-{number}.safetensors", shard) for number, shard in shards)
        fields = _MANIFEST_FIELDS.encode(manifest._replace(weights=names))
        add(MANIFEST, json.dumps(fields, indent=1).encode())


def _checked_json(member: str, size: int) -> bool:
    is_json = member.endswith(".json")
    if is_json and size > MOST_JSON_BYTES:
        raise ModelError(f"{member} has {size:,} bytes, over the limit of {MOST_JSON_BYTES:,}.")
    return is_json


def unpack(members: zipfile.ZipFile, name: str) -> bytes:
    import zipfile

    require(name in members.namelist(), f"a member {name!r}", members.namelist())
    member = members.getinfo(name)
    _checked_json(name, member.file_size)
    is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    require(is_bounded, "a stored or deflated member", member)
    with members.open(member) as content:
        return content.read(member.file_size)  # with no size, more than it claims may be inflated


def parse_manifest(text: bytes) -> Manifest:
    fields: Any = values.parse(text)
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ModelError(f"its {MANIFEST} is not that of an npujit model.")
    if (version := values.integer(1).decode(fields.get("format_version"))) > VERSION:
        raise ModelError(
            f"it has the newer format version {version}, and this npujit reads up to version "
            f"{VERSION}. Upgrade npujit."
        )
    if version == 1:
        fields["irregular_sizes"] = None
        require(type(fields.get("policy")) is dict, "the fields of a policy", fields.get("policy"))
        fields["policy"] = policy_file.ADDED_SINCE_VERSION_1 | fields["policy"]
    manifest: Manifest = _MANIFEST_FIELDS.decode(fields)
    return manifest
