"""Writes a policy's fields as a versioned JSON file, and reads those of every version back."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from npujit.lowering.precision import entries
from npujit.lowering.precision.entries import Demand, Entry
from npujit.lowering.precision.vendor_files import FIELDS
from npujit.runtime.base.errors import ArgumentError

_FORMAT, VERSION = "npujit-policy", 2
_MOST_CHARACTERS = 16 * entries.MOST_CHARACTERS  # It holds the vendor's files, indented.
_FILE_FIELDS = [
    name for name in (*FIELDS, "fusion_switch_file") if name != "optypelist_for_implmode"
]
# Entries are checked as if they were typed anew, unless this key is false. In version 1 they never
# were, so one that comes from there may be idle, and must not make a later file unusable.
_CHECKS = "checks_entries"

# Version 1 ran each op as it is written. It had none of these fields, in a file or in a model.
ADDED_SINCE_VERSION_1 = {
    "toolchain": "none",
    "fusion_switch_file": None,
    "is_weight_clip": True,
    "op_select_implmode": None,
    "optypelist_for_implmode": (),
    "customize_dtypes": None,
}


def write(path: entries.Path, fields: Mapping[str, Any]) -> None:
    document = {"format": _FORMAT, "version": VERSION, **fields}
    if any(
        entry.demand is Demand.NOTHING for name in FIELDS for entry in _entries_in(fields[name])
    ):
        document[_CHECKS] = False
    entries.write_text(path, json.dumps(document, indent=2, default=dict) + "\n")


def _entries_in(value: Any) -> Iterator[Entry]:
    if isinstance(value, Entry):
        yield value
    elif isinstance(value, Mapping | tuple):
        for part in value.items() if isinstance(value, Mapping) else value:
            yield from _entries_in(part)


def read(path: entries.Path) -> dict[str, Any]:
    text = entries.read_text(path, "Policy.load", _MOST_CHARACTERS)
    # Parsing takes many times the text's memory, which a file of another kind does not deserve.
    fields = _FORMAT in text and entries.parse_json(text, os.fspath(path), "Policy.load")
    if not isinstance(fields, dict) or fields.pop("format", None) != _FORMAT:
        raise ArgumentError(
            f"{path} was not written by Policy.save. Pass one of the vendor's files to Policy as "
            f"{', '.join(_FILE_FIELDS)}."
        )
    if (version := fields.pop("version", None)) not in (1, VERSION):
        is_newer = isinstance(version, int) and version > VERSION
        way_out = "Upgrade npujit." if is_newer else f'Write "version": {VERSION}, as a number.'
        raise ArgumentError(
            f"{path} has format version {version!r:.40}, and this npujit reads up to version "
            f"{VERSION}. {way_out}"
        )
    if version == 1:
        fields = {**ADDED_SINCE_VERSION_1, _CHECKS: False, **fields}
    if not isinstance(is_checked := fields.pop(_CHECKS, True), bool):
        raise ArgumentError(f"{path}: {_CHECKS} must be true or false, not {is_checked!r:.40}.")
    return by_content(fields, os.fspath(path), is_checked=is_checked)


def by_content(fields: dict[str, Any], where: str, *, is_checked: bool = False) -> dict[str, Any]:
    """Refuses stored fields that name a file, so that loading one file never opens another.

    Unless they are to be checked, the entries are taken as they stand. A file of version 1 may hold
    one that never acted, and a saved model one that the whole process had.
    """
    for name in _FILE_FIELDS:
        if isinstance(fields.get(name), str):
            raise ArgumentError(f"{where}: {name} must hold its entries, not a path.")
    if is_checked:
        return fields
    return {
        name: _as_stored(value, where) if name in FIELDS else value
        for name, value in fields.items()
    }


def _as_stored(value: Any, where: str, depth: int = 3) -> Any:
    """No field nests deeper than `depth`. What does is left for its reader to refuse."""
    if isinstance(value, str):
        return Entry.at(value, where, Demand.NOTHING)
    if isinstance(value, dict) and depth:
        return {_as_stored(k, where): _as_stored(v, where, depth - 1) for k, v in value.items()}
    if isinstance(value, list) and depth:
        return [_as_stored(item, where, depth - 1) for item in value]
    return value
