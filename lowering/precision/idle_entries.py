"""Refuses the entries of a policy's files that cannot act on a graph's ops, and says why.

The ops come in as their origins. What an entry demands of them depends on where it was set.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from npujit.lowering.ir.graph import Origin
from npujit.lowering.precision import (
    custom_dtypes,
    entries,
    known_types,
    listings,
    names,
    vendor_files,
)
from npujit.lowering.precision.entries import Demand, Entry, Problem
from npujit.lowering.precision.formats import FORMATS
from npujit.lowering.precision.modes import MODES
from npujit.lowering.precision.op_types import CUBE, PLAIN_PRODUCTS
from npujit.lowering.precision.policy import Policy
from npujit.lowering.precision.toolchains import TOOLCHAINS, Toolchain
from npujit.runtime.base import locks
from npujit.runtime.base.chips import Chip

_SET_UP = ("Cast", "BroadcastTo", "Reshape")  # what a pullback does to a cotangent first
_NO_MIXED_MODE = "has no effect, since modify_mixlist acts in the mixed modes only"
_NO_FLAG = (
    "is in optypelist_for_implmode, which needs op_select_implmode to name the mode. Set that"
)


def check_assigned(assigned: Mapping[Policy, Sequence[Origin]], chip: Chip) -> None:
    """`assigned` has the ops that ran under each policy. Policies of one graph may share a file."""
    origins = [origin for each in assigned.values() for origin in each]
    if not _is_pullback(origins):
        entries.refuse(_idle(assigned, chip))


def _is_pullback(origins: Sequence[Origin]) -> bool:
    """The backward half that `vjp` returns lacks the ops that have no gradient op of their own."""
    work = [origin for origin in origins if origin.op_type not in _SET_UP]
    return bool(work) and all(origin.derives_from for origin in work)


def check_names(policy: Policy, ops: Iterable[Origin]) -> set[Entry]:
    """Checks that each entry names one of a model's ops, whichever of them a call compiles.

    The toolchain may not be known yet. A name that only another one gives is refused at the call.
    It returns the entries that name only fused ops, since the call may not make those.
    """
    op_modes = policy.op_precision_mode or {}
    mixlist = [entry for *_, entry in vendor_files.mixlist_changes(policy.modify_mixlist)]
    listed = [
        (names.keep_dtype_names, policy.keep_dtype),
        (names.type_names, [*mixlist, *op_modes.get(vendor_files.BY_TYPE, ())]),
        (names.op_mode_names, op_modes.get(vendor_files.BY_NAME, ())),
        (names.type_names, policy.optypelist_for_implmode),
        (names.custom_dtype_names, policy.customize_dtypes or ()),
    ]
    origins: list[Origin] = []
    problems: list[Problem] = []
    for_fused_ops: set[Entry] = set()
    for names_of, group in listed:
        if strict := [entry for entry in group if entry.demand is Demand.MATCH]:
            # The ops are listed only now, since that may parse the model.
            origins = origins or names.before_tracing(ops)
            named = _Named(origins, names_of)
            for entry in strict:
                if entry not in named.ops:
                    problems += named.miss(entry)
                elif all(origin.members for origin in named.ops[entry]):
                    for_fused_ops.add(entry)
    entries.refuse(problems)
    return for_fused_ops


def check_mode(policy: Policy) -> None:
    """Checks what can be told with no graph, for a policy that is saved before it is compiled."""
    if not MODES[policy.precision_mode].white:
        changes = vendor_files.mixlist_changes(policy.modify_mixlist)
        listed = [entry for *_, entry in changes if entry.demand is not Demand.NOTHING]
        entries.refuse(Problem(entry, _NO_MIXED_MODE) for entry in listed)
    if policy.op_select_implmode is None:
        entries.refuse(Problem(entry, _NO_FLAG) for entry in policy.optypelist_for_implmode)


def _idle(assigned: Mapping[Policy, Sequence[Origin]], chip: Chip) -> Iterator[Problem]:
    def by_content(field: str, policies: Iterable[Policy]) -> dict[Any, list[Origin]]:
        groups: dict[Any, list[Origin]] = {c: [] for p in assigned if (c := getattr(p, field))}
        for policy in policies:
            groups.get(getattr(policy, field), []).extend(assigned[policy])
        return groups

    for kept, origins in by_content("keep_dtype", assigned).items():
        named = _Named(origins, names.keep_dtype_names)
        for entry in kept:
            if entry not in named.ops:
                yield from named.miss(entry)
    mixed = [policy for policy in assigned if MODES[policy.precision_mode].white]
    in_mixed_modes = by_content("modify_mixlist", mixed)
    for mixlist, origins in by_content("modify_mixlist", assigned).items():
        yield from _in_mixlist(mixlist, origins, in_mixed_modes[mixlist], chip)
    for op_modes, origins in by_content("op_precision_mode", assigned).items():
        yield from _in_op_modes(op_modes, origins)
    for listed, origins in by_content("optypelist_for_implmode", assigned).items():
        flags = {p.op_select_implmode for p in assigned if p.optypelist_for_implmode == listed}
        if flag := max(filter(None, flags), default=None):
            modes = dict.fromkeys(listed, flag.removesuffix(vendor_files.FOR_ALL))
            yield from _in_op_modes({vendor_files.BY_TYPE: modes}, origins)
        else:
            yield from (Problem(entry, _NO_FLAG) for entry in listed)
    for custom, origins in by_content("customize_dtypes", assigned).items():
        yield from _in_custom_dtypes(custom, origins)


class _Named:
    """Ops by each of the names that an entry can reach them by."""

    def __init__(
        self, origins: Sequence[Origin], names_of: Callable[[Origin], Iterable[str]]
    ) -> None:
        self.ops: dict[str, list[Origin]] = collections.defaultdict(list)
        for origin in origins:
            for name in names_of(origin):
                self.ops[name].append(origin)
        self._origins, self._is_keep_dtype = origins, names_of is names.keep_dtype_names
        self._are_types = names_of is names.type_names
        self._near = {self._loosely(name): name for name in self.ops}
        # A model that is called inside `npujit.scope` has the scope before each of its names.
        self._scoped = {tail: name for name in self.ops for tail in _tails(name)}

    @locks.cached_property
    def _mistakes(self) -> dict[str, str]:
        """Returns why each name that is meant for one of the ops does not reach it."""
        reasons: dict[str, str] = {}
        for origin in self._origins:
            for name, reason in names.mistaken_names(origin, in_keep_dtype=self._is_keep_dtype):
                reasons.setdefault(name, reason)
        return reasons

    @staticmethod
    def _loosely(name: str) -> str:
        return name.casefold().removeprefix(vendor_files.TYPE_PREFIX.casefold())

    def miss(self, entry: Entry) -> Iterator[Problem]:
        """Yields the problem with an entry that names no op, unless it may name none."""
        if entry in self._mistakes:
            yield Problem(entry, self._mistakes[entry])
            return
        if entry.demand is Demand.EFFECT and entry not in self._scoped:
            return
        near = self._scoped.get(entry) or self._near.get(self._loosely(entry))
        advice = 'Remove it, or look up names and types in lower(...).as_text("precision")'
        hint = f"Did you mean {near!r}?" if near else self._near_matches(entry) or advice
        yield Problem(entry, f"matches no op of this function. {hint}")

    def _near_matches(self, entry: Entry) -> str:
        if self._are_types or entry.startswith(vendor_files.TYPE_PREFIX):
            return known_types.near_matches(entry.removeprefix(vendor_files.TYPE_PREFIX))
        return ""


def _tails(name: str) -> Iterator[str]:
    while "/" in name:
        name = name.partition("/")[2]
        yield name


def _is_cube(origin: Origin) -> bool:
    return origin.precision is not None and origin.precision.core == CUBE


def _toolchain(origin: Origin) -> Toolchain:
    assert origin.precision is not None
    return TOOLCHAINS[origin.precision.toolchain]


def _under_policy(origins: Iterable[Origin]) -> list[Origin]:
    """Leaves out the ops on integers and float64, which no setting is meant for."""
    return [x for x in origins if x.precision and x.precision.operand_format in FORMATS]


def _in_mixlist(
    mixlist: vendor_files.Mixlist,
    origins: Sequence[Origin],
    in_mixed_modes: Sequence[Origin],
    chip: Chip,
) -> Iterator[Problem]:
    named = _Named(origins, names.type_names)
    mixed = _Named(in_mixed_modes, names.type_names)
    changes = list(vendor_files.mixlist_changes(mixlist))
    removed = {entry for _, action, entry in changes if action == vendor_files.REMOVE}

    def is_on(colour: str, origin: Origin) -> bool:
        is_cube = _is_cube(origin) or origin.op_type in PLAIN_PRODUCTS  # It may have left the Cube.
        return any(
            listings.built_in_colour(op_type, chip, _toolchain(origin), is_cube=is_cube) == colour
            for op_type in filter(None, (origin.op_type, origin.derives_from))
        )

    for colour, action, entry in changes:
        if entry not in named.ops:
            yield from named.miss(entry)
        elif entry not in mixed.ops:
            yield Problem(entry, f"{_NO_MIXED_MODE}. Choose allow_mix_precision, or drop the list")
        elif action == vendor_files.REMOVE and not any(is_on(colour, o) for o in mixed.ops[entry]):
            yield Problem(entry, f"is not on the {colour} of {chip.name}. Drop it from to-remove")
        elif (colour, action) == (vendor_files.GREY, vendor_files.ADD) and entry not in removed:
            yield Problem(entry, "becomes grey only by its removal from the list that it is on")


def _in_op_modes(op_modes: Mapping[str, Any], origins: Sequence[Origin]) -> Iterator[Problem]:
    for section, modes in op_modes.items():
        by_name = section == vendor_files.BY_NAME
        named = _Named(origins, names.op_mode_names if by_name else names.type_names)
        for key, value in modes.items():
            if key not in named.ops:
                yield from named.miss(key)
                continue
            reached = named.ops[key]
            if key.demand is Demand.EFFECT:
                reached = _under_policy(reached)
            obstacles = [_obstacle(value, origin) for origin in reached]
            if obstacles and all(obstacles):
                yield Problem(key, f"is set to {value}, which has no effect: {obstacles[0]}")


def _in_custom_dtypes(
    custom: Mapping[Entry, Entry], origins: Sequence[Origin]
) -> Iterator[Problem]:
    """The dtypes of a cast, a reshape or an op on integers are never changed."""
    named = _Named(origins, names.custom_dtype_names)
    for key, text in custom.items():
        if key not in named.ops:
            yield from named.miss(key)
        elif not any(_has_dtypes(origin, text) for origin in named.ops[key]):
            advice = "npujit sets only the float dtypes of ops that compute. Remove the entry"
            yield Problem(key, f"cannot take {text}, since {advice}")


def _has_dtypes(origin: Origin, text: Entry) -> bool:
    assert origin.precision is not None
    operand_format, result_format, reason, *_ = origin.precision
    inputs, outputs = custom_dtypes.parsed(text)
    is_so_anyway = inputs[:1] in ((), (operand_format,)) and outputs[:1] in ((), (result_format,))
    return is_so_anyway or reason.startswith("customize_dtypes")


def _obstacle(value: str, origin: Origin) -> str | None:
    assert origin.precision is not None
    format = origin.precision.operand_format
    if value in vendor_files.NOT_EMULATED:
        return "npujit does not emulate it, and runs the exact variant, with indices checked"
    has_own_kernels = _toolchain(origin).has_own_kernels
    if value == vendor_files.FAST:
        types = vendor_files.DEFAULT_MODES if has_own_kernels else vendor_files.TYPES_WITH_VARIANTS
        if origin.op_type not in types or not names.is_forward(origin) or format not in FORMATS:
            return (
                f'under the toolchain "{origin.precision.toolchain}", only these have a faster '
                f"variant: {', '.join(types)}, and not in float64. Remove the entry"
            )
    if value == vendor_files.KEEP_FP16:
        if not has_own_kernels:
            return 'it is a mode of ATC\'s kernels. Set toolchain="atc", or remove the entry'
        # A fix may keep the very ops that the entry is for.
        is_float16 = format == "float16" or origin.precision.reason.startswith("keep_dtype")
        if origin.op_type not in vendor_files.TYPES_WITH_KEEP_FP16 or not is_float16:
            return "it acts only on a LayerNorm that runs in float16. Remove the entry"
    is_float32_cube = _is_cube(origin) and format in ("float32", "hf32")
    if value in (vendor_files.HF32_ON, vendor_files.HF32_OFF) and not is_float32_cube:
        return "it acts only on Cube ops that run in float32. Keep this op's dtype, or remove it"
    return None
