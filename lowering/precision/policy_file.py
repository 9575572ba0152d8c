"""A policy's fields as a versioned JSON file."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from npujit.lowering.precision import entries
from npujit.runtime.errors import ArgumentError

_FORMAT, VERSION = "npujit-policy", 1
_MOST_CHARACTERS = 16 * entries.MOST_CHARACTERS  # it holds the vendor's three files, indented
_BY_CONTENT = ("keep_dtype", "modify_mixlist", "op_precision_mode")


def write(path: entries.Path, fields: Mapping[str, Any]) -> None:
    text = json.dumps({"format": _FORMAT, "version": VERSION, **fields}, indent=2, default=dict)
    entries.write_text(path, f"{text}\n")


def read(path: entries.Path) -> dict[str, Any]:
    text = entries.read_text(path, "Policy.load", _MOST_CHARACTERS)
    # Parsing takes many times the text's memory, which a file of another kind does not deserve.
    fields = _FORMAT in text and entries.parse_json(text, os.fspath(path), "Policy.load")
    if not isinstance(fields, dict) or fields.pop("format", None) != _FORMAT:
        raise ArgumentError(
            f"{path} was not written by Policy.save. Pass one of the vendor's files to Policy as "
            f"{', '.join(_BY_CONTENT)}."
        )
    if (version := fields.pop("version", None)) != VERSION:
        is_newer = isinstance(version, int) and version > VERSION
        way_out = "Upgrade npujit." if is_newer else f'Write "version": {VERSION}, as a number.'
        raise ArgumentError(
            f"{path} has format version {version!r:.40}, and this npujit reads version {VERSION}. "
            f"{way_out}"
        )
    return by_content(fields, os.fspath(path))


def by_content(fields: dict[str, Any], where: str) -> dict[str, Any]:
    """Refuses stored fields that name a file, so that loading one file never opens another."""
    for name in _BY_CONTENT:
        if isinstance(fields.get(name), str):
            raise ArgumentError(f"{where}: {name} must hold its entries, not a path.")
    return fields
