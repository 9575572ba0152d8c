"""Finds the entries of a policy's files that change nothing in a graph, and says why."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from npujit.lowering.graph.nodes import Origin
from npujit.lowering.precision import listings, vendor_files
from npujit.lowering.precision.decide import CUBE
from npujit.lowering.precision.entries import Entry
from npujit.lowering.precision.formats import FORMATS
from npujit.lowering.precision.modes import MODES
from npujit.lowering.precision.policy import Policy
from npujit.lowering.precision.variants import VARIANTS, has_variant
from npujit.runtime.chips import Chip


def idle_entries(assigned: Mapping[Policy, Sequence[Origin]], chip: Chip) -> Iterator[str]:
    """`assigned` has the ops that ran under each policy. Policies of one graph may share a file."""

    def by_content(field: str, policies: Iterable[Policy]) -> dict[Any, list[Origin]]:
        groups: dict[Any, list[Origin]] = {c: [] for p in assigned if (c := getattr(p, field))}
        for policy in policies:
            groups.get(getattr(policy, field), []).extend(assigned[policy])
        return groups

    for kept, origins in by_content("keep_dtype", assigned).items():
        named = _Named(origins, listings.keep_dtype_names)
        yield from (named.miss(entry) for entry in kept if entry not in named.ops)
    mixed = [policy for policy in assigned if MODES[policy.precision_mode].white]
    for mixlist, origins in by_content("modify_mixlist", mixed).items():
        yield from _in_mixlist(mixlist, origins, chip)
    for op_modes, origins in by_content("op_precision_mode", assigned).items():
        yield from _in_op_modes(op_modes, origins)


class _Named:
    """Ops by each of the names that an entry can reach them by."""

    def __init__(self, origins: Iterable[Origin], names: Callable[[Origin], Iterable[str]]) -> None:
        self.ops: dict[str, list[Origin]] = collections.defaultdict(list)
        for origin in origins:
            for name in names(origin):
                self.ops[name].append(origin)
        self._near = {self._loosely(name): name for name in self.ops}

    @staticmethod
    def _loosely(name: str) -> str:
        return name.casefold().removeprefix(vendor_files.TYPE_PREFIX.casefold())

    def miss(self, entry: Entry) -> str:
        near = self._near.get(self._loosely(entry))
        hint = f"Did you mean {near!r}?" if near else 'as_text("precision") shows names and types.'
        return f"{entry.describe()} matches no op of this function. {hint}"


def _is_cube(origin: Origin) -> bool:
    return origin.precision is not None and origin.precision.core == CUBE


def _in_mixlist(
    mixlist: vendor_files.Mixlist, origins: Sequence[Origin], chip: Chip
) -> Iterator[str]:
    named = _Named(origins, listings.type_names)
    changes = list(vendor_files.mixlist_changes(mixlist))
    removed = {entry for _, action, entry in changes if action == vendor_files.REMOVE}

    def is_on(colour: str, origin: Origin) -> bool:
        return any(
            listings.built_in_colour(op_type, chip, is_cube=_is_cube(origin)) == colour
            for op_type in filter(None, (origin.op_type, origin.derives_from))
        )

    for colour, action, entry in changes:
        if not origins:
            yield f"{entry.describe()} has no effect: modify_mixlist acts in the mixed modes only."
        elif entry not in named.ops:
            yield named.miss(entry)
        elif action == vendor_files.REMOVE and not any(is_on(colour, o) for o in named.ops[entry]):
            yield f"{entry.describe()} is not on the {colour} of {chip.name}, so is not removed."
        elif (colour, action) == (vendor_files.GREY, vendor_files.ADD) and entry not in removed:
            yield f"{entry.describe()} becomes grey only by its removal from the list it is on."


def _in_op_modes(op_modes: vendor_files.OpModes, origins: Sequence[Origin]) -> Iterator[str]:
    for section, modes in op_modes.items():
        by_name = section == vendor_files.BY_NAME
        named = _Named(origins, (lambda origin: [origin.name]) if by_name else listings.type_names)
        for key, value in modes.items():
            entry = Entry.at(key, value.where)
            if key not in named.ops:
                yield named.miss(entry)
            elif all(problems := [_obstacle(value, origin) for origin in named.ops[key]]):
                yield f"{entry.describe()} is set to {value}, which has no effect: {problems[0]}."


def _obstacle(value: str, origin: Origin) -> str | None:
    assert origin.precision is not None
    format = origin.precision.operand_format
    if value in vendor_files.NOT_EMULATED:
        return "npujit does not emulate it, and runs the exact variant, with indices checked"
    if value == vendor_files.FAST and not (has_variant(origin) and format in FORMATS):
        return f"only these have a faster variant, and not in float64: {', '.join(VARIANTS)}"
    is_float32_cube = _is_cube(origin) and format in ("float32", "hf32")
    if value in (vendor_files.HF32_ON, vendor_files.HF32_OFF) and not is_float32_cube:
        return "it acts only on Cube ops that run in float32"
    return None
