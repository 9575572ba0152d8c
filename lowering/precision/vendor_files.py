"""Reads keep_dtype, modify_mixlist, op_precision_mode and the flags for implementation modes.

Each reader takes a path or the same content as Python values, which is also what it returns.
Keywords and op types may be in any letter case. Node names may not, since two can differ in case.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from npujit.lowering.precision import entries, known_types
from npujit.lowering.precision.entries import Demand, Entry, FrozenMap, Problem
from npujit.lowering.precision.op_types import spellings
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError

Mixlist: TypeAlias = FrozenMap[FrozenMap[tuple[Entry, ...]]]  # by list, then by action
OpModes: TypeAlias = FrozenMap[Any]  # by section, then by an `Entry` for a node name or op type

# These fields of a policy name ops.
FIELDS = (
    "keep_dtype",
    "modify_mixlist",
    "op_precision_mode",
    "optypelist_for_implmode",
    "customize_dtypes",
)
TYPE_PREFIX = "OpType::"
WHITE, BLACK, GREY = "white-list", "black-list", "gray-list"
ADD, REMOVE = "to-add", "to-remove"
BY_NAME, BY_TYPE = "ByNodeName", "ByOpType"
EXACT, FAST, KEEP_FP16 = "high_precision", "high_performance", "keep_fp16"
FOR_ALL = "_for_all"
IMPLEMENTATION_MODES = (FAST, EXACT, FAST + FOR_ALL, EXACT + FOR_ALL)  # of op_select_implmode
HF32_ON, HF32_OFF = "enable_hi_float_32_execution", "enable_float_32_execution"
NOT_EMULATED = {
    "support_out_of_bound_index": "npujit always checks indices",
    "super_performance": "no source gives its formulas",
    "norm_class": "no source says what it does",
}
_EMULATED = (EXACT, FAST, KEEP_FP16, HF32_ON, HF32_OFF)

# ATC's kernels for these op types have two modes. They run this one unless the policy says
# otherwise, as in impl_mode/high_performance.ini of CANN 8.1.RC1.
DEFAULT_MODES = {
    **dict.fromkeys(("Gelu", "Sigmoid", "Tanh"), EXACT),
    **dict.fromkeys(("Exp", "RealDiv", "Sqrt", "ReduceMean", "ReduceMeanD", "Mish"), FAST),
    **dict.fromkeys(("SoftmaxV2", "LogSoftmaxV2", "LayerNorm", "LayerNormV3"), FAST),
}
TYPES_WITH_KEEP_FP16 = ("LayerNorm", "LayerNormV3")
# Without ATC, these have a high_performance variant.
TYPES_WITH_VARIANTS = (
    "Exp", "Sigmoid", "Swish", "SoftmaxV2", "LogSoftmaxV2", "FlashAttentionScore", "Tanh", "Gelu"
)  # fmt: skip
_TYPES_WITH_MODES = tuple(dict.fromkeys([*TYPES_WITH_VARIANTS, *DEFAULT_MODES]))


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def as_entry(value: object, where: str) -> Entry:
    if not isinstance(value, str):
        raise ArgumentTypeError(f"{where} must hold strings, not {type(value).__name__}.")
    return Entry.at(value, where)


def _is_as_stored(entry: Entry) -> bool:
    """A stored policy gives the results that it gave, when an entry in the wrong case was idle."""
    return entry.demand is Demand.NOTHING


def _op_type(entry: Entry) -> Entry:
    return entry if _is_as_stored(entry) else entry.respelled(known_types.spelled(entry))


def _keyword(entry: Entry, keywords: Collection[str]) -> Entry:
    """Returns the keyword that the entry spells in any letter case, or else the entry."""
    for keyword in keywords:
        if keyword.casefold() == entry.casefold() and not _is_as_stored(entry):
            return entry.respelled(keyword)
    return entry


def read_keep_dtype(source: Any) -> tuple[Entry, ...]:
    """A line holds one node name or `OpType::X`."""
    if _is_path(source):
        source = entries.read_entries(source, "keep_dtype")
    elif source is None:
        source = ()
    elif not isinstance(source, Iterable):
        raise ArgumentTypeError(f"keep_dtype takes a path or a sequence of names, not {source!r}.")
    kept = dict.fromkeys(name_or_type(as_entry(value, "keep_dtype")) for value in source)
    return tuple(filter(None, kept))


def name_or_type(entry: Entry) -> Entry:
    """Returns `OpType::X` in its own letter case, and a node name as it is."""
    prefix, separator, op_type = entry.partition("::")
    if _keyword(entry.respelled(prefix.strip() + separator), [TYPE_PREFIX]) != TYPE_PREFIX:
        return entry
    return entry.respelled(TYPE_PREFIX + _op_type(entry.respelled(op_type)))


def read_implementation_mode(value: Any) -> str | None:
    """Reads op_select_implmode."""
    if value is None:
        return None
    mode = as_entry(value, "op_select_implmode").lower()
    if mode not in IMPLEMENTATION_MODES:
        raise ArgumentError(
            f"{value!r} is not a valid op_select_implmode. "
            f"Use one of: {', '.join(IMPLEMENTATION_MODES)}."
        )
    return mode


def read_op_type_list(source: Any) -> tuple[Entry, ...]:
    """Reads optypelist_for_implmode, which is a text such as "Gelu,Sigmoid" or a sequence."""
    where = "optypelist_for_implmode"
    if isinstance(source, str):
        source = source.replace(",", " ").split()
    elif source is None:
        source = ()
    elif not isinstance(source, Iterable):
        raise ArgumentTypeError(f'{where} takes op types, such as "Gelu,Sigmoid", not {source!r}.')
    listed = tuple(dict.fromkeys(_op_type(as_entry(value, where)) for value in source))
    faults = {entry: _without_mode(entry, _TYPES_WITH_MODES) for entry in listed}
    entries.refuse(Problem(entry, fault) for entry, fault in faults.items() if fault)
    return listed


def read_mixlist(source: Any) -> Mixlist | None:
    if source is None:
        return None
    where = "modify_mixlist"
    if _is_path(source):
        text, where = entries.read_text(source, where), os.fspath(source)
        source = entries.parse_json(entries.as_strict_json(text), where, "modify_mixlist")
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
    seen = set()
    for key, member in value.items():
        if (name := _keyword(as_entry(key, where), keys)) not in keys:
            raise ArgumentError(f"{name.describe()} is not one of: {', '.join(keys)}.")
        if name in seen:
            raise ArgumentError(f"{name.describe()} appears twice in one object. Merge the two.")
        seen.add(name)
        yield name, member


def _op_types(action: Entry, listed: object) -> tuple[Entry, ...]:
    if not isinstance(listed, list | tuple) or not all(isinstance(x, str) for x in listed):
        raise ArgumentError(f'{action.describe()} must be an array of op types, such as ["Exp"].')
    return tuple(dict.fromkeys(_op_type(Entry.at(op_type, action.where)) for op_type in listed))


def mixlist_changes(mixlist: Mixlist | None) -> Iterator[tuple[str, str, Entry]]:
    """Yields each change as (list, action, op type)."""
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
    if source is None:
        return None
    problems: list[Problem] = []
    if _is_path(source):
        assignments = _ini_assignments(source, problems)
    elif isinstance(source, Mapping):
        assignments = _dict_assignments(source)
    else:
        raise ArgumentTypeError(f"op_precision_mode takes a path or a dict, not {source!r}.")
    sections: dict[str, dict[str, Entry]] = {}
    for section, written_key, written_value in assignments:
        key = _op_type(written_key) if section == BY_TYPE else written_key
        value = _keyword(written_value, (*_EMULATED, *NOT_EMULATED))
        line = key.respelled(f"{key}={value}")
        if fault := _fault(section, key, value):
            problems.append(Problem(line, fault))
        elif (first := sections.setdefault(section, {}).setdefault(key, value)) != value:
            problems.append(Problem(line, f"contradicts the entry at {first.where}. Keep one"))
    entries.refuse(problems)
    return FrozenMap({section: FrozenMap(modes) for section, modes in sections.items()})


def _fault(section: str, key: Entry, value: Entry) -> str | None:
    """Says why no function could follow the assignment."""
    if not key:
        return "names no op. Write a type or a name before the ="
    if value not in (*_EMULATED, *NOT_EMULATED):
        return f"has an unknown value. Use one of: {', '.join(_EMULATED)}"
    if _is_as_stored(key):
        return None
    if value in NOT_EMULATED:
        reason = NOT_EMULATED[value]
        return f"asks for a kernel mode that npujit does not emulate: {reason}. Remove the entry"
    if section == BY_TYPE and value in (FAST, KEEP_FP16):
        return _without_mode(key, _TYPES_WITH_MODES if value == FAST else TYPES_WITH_KEEP_FP16)
    return None


def _without_mode(op_type: Entry, types_with_mode: Collection[str]) -> str | None:
    """Says why an entry for the op type can select no other kernel."""
    if any(op_type in spellings(each) for each in types_with_mode):
        return None
    advice = known_types.near_matches(op_type) or "Correct or remove the entry"
    listed = ", ".join(types_with_mode)
    return f"can have no effect, since only these have the mode: {listed}. {advice}"


def _ini_assignments(
    path: entries.Path, problems: list[Problem]
) -> Iterator[tuple[str, Entry, Entry]]:
    """The file is not standard INI: it needs no header, and both headers and keys may repeat."""
    section = BY_TYPE
    headers = (f"[{BY_NAME}]", f"[{BY_TYPE}]")
    for line in entries.read_entries(path, "op_precision_mode"):
        key, equals, value = line.partition("=")
        if equals:
            value = re.split("[#;]", value)[0]  # no value holds these, so a comment may touch it
            yield section, line.respelled(key), line.respelled(value)
        elif (header := _keyword(line.respelled("".join(line.split())), headers)) in headers:
            section = header[1:-1]
        else:
            forms = f"key=value, a # comment, [{BY_TYPE}] or [{BY_NAME}]"
            problems.append(Problem(line, f"cannot be read. Write each line as {forms}"))


def _dict_assignments(source: Mapping[Any, Any]) -> Iterator[tuple[str, Entry, Entry]]:
    """As in the file, entries outside a section are by op type."""
    where = "op_precision_mode"
    for key, value in source.items():
        section, modes = BY_TYPE, {key: value}
        if isinstance(value, Mapping):
            header = as_entry(key, where)
            section = str(_keyword(header.respelled(header.strip("[]")), (BY_NAME, BY_TYPE)))
            modes = dict(value)
        if section not in (BY_NAME, BY_TYPE):
            raise ArgumentError(
                f"{as_entry(key, where).describe()} is not a section. Use {BY_TYPE} or {BY_NAME}."
            )
        yield from (
            (section, as_entry(op, where), as_entry(mode, where)) for op, mode in modes.items()
        )


def changed(field: str, content: Any, change: Callable[[Entry, bool], Entry]) -> Any:
    """Returns a field's content, with `change(entry, is_type)` in place of each op it names."""
    if not content:
        return content
    if field == "keep_dtype":
        return tuple(change(entry, entry.startswith(TYPE_PREFIX)) for entry in content)
    if field == "optypelist_for_implmode":
        return tuple(change(op_type, True) for op_type in content)
    if field == "customize_dtypes":
        return FrozenMap({change(op, op.startswith(TYPE_PREFIX)): content[op] for op in content})
    if field == "modify_mixlist":
        return FrozenMap(
            {
                name: FrozenMap(
                    {
                        action: tuple(change(op_type, True) for op_type in op_types)
                        for action, op_types in actions.items()
                    }
                )
                for name, actions in content.items()
            }
        )
    return FrozenMap(
        {
            section: FrozenMap({change(op, section == BY_TYPE): mode for op, mode in modes.items()})
            for section, modes in content.items()
        }
    )
