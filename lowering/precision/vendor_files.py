"""The vendor's three files: keep_dtype, modify_mixlist and op_precision_mode.

Each reader takes a path or the same content as Python values, which is also what it returns.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from npujit.lowering.precision import entries
from npujit.lowering.precision.entries import Entry, FrozenMap
from npujit.runtime.errors import ArgumentError, ArgumentTypeError

Mixlist: TypeAlias = FrozenMap[FrozenMap[tuple[Entry, ...]]]  # by list, then by action
OpModes: TypeAlias = FrozenMap[FrozenMap[Entry]]  # by section, then by node name or op type

FIELDS = ("keep_dtype", "modify_mixlist", "op_precision_mode")  # of a policy
TYPE_PREFIX = "OpType::"
WHITE, BLACK, GREY = "white-list", "black-list", "gray-list"
ADD, REMOVE = "to-add", "to-remove"
BY_NAME, BY_TYPE = "ByNodeName", "ByOpType"
EXACT, FAST = "high_precision", "high_performance"
HF32_ON, HF32_OFF = "enable_hi_float_32_execution", "enable_float_32_execution"
NOT_EMULATED = ("support_out_of_bound_index", "keep_fp16", "super_performance", "norm_class")
_OP_MODES = (EXACT, FAST, HF32_ON, HF32_OFF, *NOT_EMULATED)


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _text(value: object, where: str) -> Entry:
    if not isinstance(value, str):
        raise ArgumentTypeError(f"{where} must hold strings, not {type(value).__name__}.")
    return Entry.at(value, where)


def read_keep_dtype(source: Any) -> tuple[Entry, ...]:
    """One node name or `OpType::X` a line. The format has no comments."""
    if _is_path(source):
        source = entries.read_entries(source, "keep_dtype")
    elif source is None:
        source = ()
    elif not isinstance(source, Iterable):
        raise ArgumentTypeError(f"keep_dtype takes a path or a sequence of names, not {source!r}.")
    kept: dict[Entry, None] = {}
    for entry in (_text(value, "keep_dtype") for value in source):
        prefix, separator, op_type = entry.partition("::")
        if prefix.strip() + separator == TYPE_PREFIX:
            entry = Entry.at(TYPE_PREFIX + op_type.strip(), entry.where)
        kept.setdefault(entry)
    return tuple(filter(None, kept))


def read_mixlist(source: Any) -> Mixlist | None:
    if source is None:
        return None
    where = "modify_mixlist"
    if _is_path(source):
        text, where = entries.read_text(source, where), os.fspath(source)
        source = entries.parse_json(text, where, "modify_mixlist")
    elif not isinstance(source, Mapping):
        raise ArgumentTypeError(f"modify_mixlist takes a path or a dict, not {source!r}.")
    lists = {
        name: FrozenMap(
            {
                action: _op_types(action, listed)
                for action, listed in _members(actions, name.describe(), name.where, (ADD, REMOVE))
            }
        )
        for name, actions in _members(source, where, where, (WHITE, BLACK, GREY))
    }
    mixlist = FrozenMap({str(name): actions for name, actions in lists.items()})
    _refuse_conflicts(mixlist)
    return mixlist


def _members(
    value: object, owner: str, where: str, keys: Collection[str]
) -> Iterator[tuple[Entry, Any]]:
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{owner} must be an object with keys from: {', '.join(keys)}.")
    for key, member in value.items():
        if (name := _text(key, where)) not in keys:
            raise ArgumentError(f"{name.describe()} is not one of: {', '.join(keys)}.")
        yield name, member


def _op_types(action: Entry, listed: object) -> tuple[Entry, ...]:
    if not isinstance(listed, list | tuple) or not all(isinstance(x, str) for x in listed):
        raise ArgumentError(f'{action.describe()} must be an array of op types, such as ["Exp"].')
    return tuple(dict.fromkeys(Entry.at(op_type, action.where) for op_type in listed))


def mixlist_changes(mixlist: Mixlist | None) -> Iterator[tuple[str, str, Entry]]:
    """Each change as (list, action, op type)."""
    for name, actions in (mixlist or {}).items():
        for action, op_types in actions.items():
            yield from ((name, action, op_type) for op_type in op_types)


def _refuse_conflicts(mixlist: Mixlist) -> None:
    """An op type may leave one list and join another. The vendor's compiler refuses all else."""
    lists: dict[tuple[str, str], str] = {}
    for name, action, op_type in mixlist_changes(mixlist):
        other = lists.setdefault((action, op_type), name)
        if other != name:
            raise ArgumentError(
                f"{op_type.describe()} is under {action} of both {other} and {name}. Keep one."
            )
    for name, action, op_type in mixlist_changes(mixlist):
        joins = lists.get((ADD, op_type))
        if action == REMOVE and joins == name:
            raise ArgumentError(
                f"{op_type.describe()} is both added to and removed from {name}. Keep one."
            )
        if (name, action, joins) == (GREY, REMOVE, None):
            raise ArgumentError(
                f"{op_type.describe()} is removed from {GREY} and added to no list. "
                f"Add it to {WHITE} or {BLACK}."
            )


def read_op_modes(source: Any) -> OpModes | None:
    """The first valid entry for a key wins. Others are skipped, with a warning."""
    if source is None:
        return None
    problems: list[str] = []
    if _is_path(source):
        assignments = _ini_assignments(source, problems)
    elif isinstance(source, Mapping):
        assignments = _dict_assignments(source)
    else:
        raise ArgumentTypeError(f"op_precision_mode takes a path or a dict, not {source!r}.")
    sections: dict[str, dict[str, Entry]] = {}
    for section, key, value in assignments:
        line = Entry.at(f"{key}={value}", key.where).describe()
        if not key:
            problems.append(f"{line} is skipped: it names no op.")
        elif value not in _OP_MODES:
            problems.append(
                f"{line} is skipped: the value must be one of {', '.join(_OP_MODES)}, "
                "in lower case, with no quotes and no comment after it."
            )
        elif (first := sections.setdefault(section, {}).setdefault(key, value)) != value:
            problems.append(f"{line} is skipped: the first entry wins, at {first.where}.")
    entries.warn(problems)
    return FrozenMap({section: FrozenMap(modes) for section, modes in sections.items()})


def _ini_assignments(path: entries.Path, problems: list[str]) -> Iterator[tuple[str, Entry, Entry]]:
    """Not standard INI: it needs no header, and both headers and keys may repeat."""
    section = BY_TYPE
    for line in entries.read_entries(path, "op_precision_mode"):
        key, equals, value = line.partition("=")
        if line.startswith("#"):
            continue
        if equals:
            yield section, Entry.at(key, line.where), Entry.at(value, line.where)
        elif (header := "".join(line.split())) in (f"[{BY_NAME}]", f"[{BY_TYPE}]"):
            section = header[1:-1]
        else:
            problems.append(
                f"{line.describe()} is skipped: a line is key=value, a # comment, [{BY_TYPE}] or "
                f"[{BY_NAME}], in that letter case."
            )


def _dict_assignments(source: Mapping[Any, Any]) -> Iterator[tuple[str, Entry, Entry]]:
    """As in the file, entries outside a section are by op type."""
    where = "op_precision_mode"
    for key, value in source.items():
        section, modes = BY_TYPE, {key: value}
        if isinstance(value, Mapping):
            section, modes = _text(key, where).strip("[]"), dict(value)
        if section not in (BY_NAME, BY_TYPE):
            raise ArgumentError(
                f"{_text(key, where).describe()} is not a section. Use {BY_TYPE} or {BY_NAME}."
            )
        yield from ((section, _text(op, where), _text(mode, where)) for op, mode in modes.items())
