"""Reads ATC's --fusion_switch_file, which turns fusion passes on and off.

A path comes in, or the same content as a dict. "on" or "off" by pass name goes out. The file is
either lines of `PassName:off`, or JSON: `{"Switch": {"GraphFusion": {"PassName": "off"}}}`.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from npujit.lowering.precision import entries, other_passes
from npujit.lowering.precision.entries import Entry, FrozenMap, Problem
from npujit.lowering.precision.toolchains import ATC
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError

_FIELD = "fusion_switch_file"
_ALL, _ON, _OFF = "ALL", "on", "off"
_BY_LOWER_CASE = {name.lower(): name for name in (_ALL, *ATC.fusion_passes, *other_passes.NAMES)}

_Switch = tuple[Entry, object]  # It holds a pass's name and its state, as they are written.


def read(source: Any) -> FrozenMap[str] | None:
    if source is None:
        return None
    states: dict[str, str] = {}
    problems: list[Problem] = []
    for written_name, written_state in _switches(source):
        name = _spelled(written_name)
        state = str(written_state).strip().lower()
        if fault := _fault(name, state):
            problems.append(Problem(written_name, fault))
        elif states.setdefault(name, state) != state:
            problems.append(Problem(written_name, "is switched both on and off. Keep one"))
    entries.refuse(problems)
    return FrozenMap(dict(sorted(states.items()))) if states else None


def switched_on_in_vain(switches: Mapping[str, str] | None) -> list[str]:
    """Returns the passes that a policy asks for by name, and that npujit does not emulate."""
    states = switches or {}
    return [name for name in other_passes.NAMES if states.get(name) == _ON]


def _spelled(name: str) -> str:
    """Returns a pass's name in its own letter case. One that is unknown is returned as it is."""
    return _BY_LOWER_CASE.get(name.lower(), name)


def _state_fault(state: str) -> str | None:
    return None if state in (_ON, _OFF) else f'must be "{_ON}" or "{_OFF}", not {state!r:.40}'


def _fault(name: str, state: str) -> str | None:
    """A file is meant for the chip too, so it may name passes that never run here."""
    if name.lower() not in _BY_LOWER_CASE:
        return f"is not a fusion pass that npujit knows. {_advice(name)}"
    if fault := _state_fault(state):
        return fault
    if name in other_passes.OFF_BY_DEFAULT and state == _ON:
        return "cannot be switched on, since npujit does not emulate it. Remove the entry"
    is_needed = name in ATC.fusion_passes and not ATC.fusion_passes[name].can_be_switched_off
    if is_needed and state == _OFF:
        return "is a pass that ATC always runs. Remove the entry"
    return None


def _advice(unknown: str) -> str:
    from npujit.runtime.base.suggestions import did_you_mean  # Only an error needs it.

    # Most names end alike, so the many others could crowd out the pass that changes results.
    emulated = did_you_mean(unknown, (_ALL, *ATC.fusion_passes))
    if question := emulated or did_you_mean(unknown, other_passes.NAMES):
        return f"Correct or remove it. {question}"
    return f"Remove it, or use one of: {', '.join(ATC.fusion_passes)}"


def _switches(source: Any) -> Iterator[_Switch]:
    if isinstance(source, Mapping):
        return _in_object(source, _FIELD)
    if not isinstance(source, str | os.PathLike):
        raise ArgumentTypeError(f"{_FIELD} takes a path or a dict, not {source!r:.60}.")
    text = entries.as_strict_json(entries.read_text(source, _FIELD))
    if text.lstrip().startswith("{"):
        return _in_object(entries.parse_json(text, os.fspath(source), _FIELD), os.fspath(source))
    return _in_lines(source)


def _in_lines(path: entries.Path) -> Iterator[_Switch]:
    for line in entries.read_entries(path, _FIELD):
        name, colon, state = line.partition(":")
        if not colon:
            raise ArgumentError(
                f"{line.describe()} cannot be read. Write each line as PassName:off or PassName:on."
            )
        yield line.respelled(name), state


def _in_object(members: Mapping[Any, Any], where: str, depth: int = 0) -> Iterator[_Switch]:
    """The outer objects may be left out, so a flat dict of passes is read too."""
    for key, value in members.items():
        name = Entry.at(key if isinstance(key, str) else repr(key), where)
        if not isinstance(value, Mapping):
            yield name, value
        elif name.lower() in ("switch", "graphfusion") and depth < 2:
            yield from _in_object(value, where, depth + 1)
        elif name.lower() == "ubfusion":
            _check_kernel_merging(value, where)
        else:
            raise ArgumentError(
                f'{name.describe()} is not a section. Write {{"Switch": {{"GraphFusion": '
                '{"PassName": "off"}}}.'
            )


def _check_kernel_merging(switches: Mapping[Any, Any], where: str) -> None:
    """UBFusion merges kernels. None of its passes is emulated, so their states are not kept."""
    problems = []
    for key, state in switches.items():
        name = Entry.at(key if isinstance(key, str) else repr(key), where)
        if _spelled(name) in ATC.fusion_passes:
            problems.append(Problem(name, "is a graph pass. Move it from UBFusion to GraphFusion"))
        elif fault := _state_fault(str(state).strip().lower()):
            problems.append(Problem(name, fault))
    entries.refuse(problems)
