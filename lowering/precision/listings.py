"""Looks an op up in a policy's files and in the chip's own lists.

The op's origin comes in, and the entry that applies to it goes out.
"""

from __future__ import annotations

from collections.abc import Collection

from npujit.lowering.ir.graph import Origin
from npujit.lowering.precision import kernel_table, toolchains, torch_npu, vendor_files
from npujit.lowering.precision.entries import Entry
from npujit.lowering.precision.names import (
    custom_dtype_names,
    keep_dtype_names,
    op_mode_names,
    type_names,
)
from npujit.lowering.precision.op_types import OP_LISTS, OpLists, spellings
from npujit.lowering.precision.policy import Policy
from npujit.lowering.precision.toolchains import Toolchain
from npujit.lowering.precision.torch_npu import Autocast
from npujit.lowering.precision.vendor_files import ADD, BLACK, EXACT, FAST, GREY, REMOVE, WHITE
from npujit.runtime.base.chips import Chip

_COLOURS = {"white": WHITE, "black": BLACK, "grey": GREY}
_AUTOCAST_COLOURS: dict[Autocast | None, str] = {Autocast.LOW: WHITE, Autocast.FLOAT32: BLACK}


def node_names(policy: Policy) -> list[Entry]:
    """Returns the entries that name one op, as against a type."""
    listed = [*policy.keep_dtype, *(policy.customize_dtypes or ())]
    by_name = [name for name in listed if not name.startswith(vendor_files.TYPE_PREFIX)]
    return [*by_name, *(policy.op_precision_mode or {}).get(vendor_files.BY_NAME, ())]


def built_in_colour(op_type: str, chip: Chip, toolchain: Toolchain, *, is_cube: bool) -> str:
    if toolchain.is_eager:
        listed = torch_npu.autocast_list(op_type)
        return _AUTOCAST_COLOURS.get(listed, WHITE if is_cube and not listed else GREY)
    if toolchain.has_own_kernels and (colour := kernel_table.support(op_type, chip).colour):
        return _COLOURS[colour]
    lists = OP_LISTS.get(chip.family, OpLists())
    if op_type in lists.black:
        return BLACK
    return WHITE if is_cube or op_type in lists.white else GREY


class Listings:
    def __init__(self, policy: Policy, chip: Chip) -> None:
        self._policy, self._chip = policy, chip
        self._kept = frozenset(policy.keep_dtype)
        self._changes = frozenset(vendor_files.mixlist_changes(policy.modify_mixlist))
        op_modes = policy.op_precision_mode or {}
        self._by_name = op_modes.get(vendor_files.BY_NAME, {})
        self._by_type = op_modes.get(vendor_files.BY_TYPE, {})

    def keeping(self, origin: Origin) -> str | None:
        """Returns the keep_dtype entry that lists the op."""
        return next((name for name in keep_dtype_names(origin) if name in self._kept), None)

    def colour(self, origin: Origin, *, is_cube: bool) -> tuple[str, str]:
        """Returns the op's list, and who put it there. A black op's gradient is black."""
        toolchain = toolchains.of_op(self._policy, self._chip, origin)
        own, forward = self._colour(origin.op_type, toolchain, is_cube), origin.derives_from
        if own[0] != BLACK and forward and self._colour(forward, toolchain, is_cube)[0] == BLACK:
            return BLACK, f"as the gradient of {forward}"
        return own

    def _colour(self, op_type: str, toolchain: Toolchain, is_cube: bool) -> tuple[str, str]:
        built_in = built_in_colour(op_type, self._chip, toolchain, is_cube=is_cube)
        # Adding an op to the grey list changes nothing by itself.
        outcomes = {(BLACK, ADD): BLACK, (WHITE, ADD): WHITE, (built_in, REMOVE): GREY}
        for change, colour in outcomes.items():
            if any((*change, name) in self._changes for name in spellings(op_type)):
                return colour, "by modify_mixlist"
        return built_in, f"on {self._chip.name}"

    def op_mode(self, origin: Origin, values: Collection[str]) -> Entry | None:
        """Returns the first of `values` that op_precision_mode gives the op's name, or its type."""
        by_name = map(self._by_name.get, op_mode_names(origin))
        listed = [*by_name, *map(self._by_type.get, type_names(origin))]
        return next((value for value in listed if value in values), None)

    def custom_dtypes(self, origin: Origin) -> Entry | None:
        """Returns the dtypes that customize_dtypes gives the op."""
        listed = self._policy.customize_dtypes or {}
        return next((listed[name] for name in custom_dtype_names(origin) if name in listed), None)

    def implementation(self, origin: Origin) -> tuple[str, str] | None:
        """Returns the implementation mode that the policy picks for the op, and who picked it."""
        if entry := self.op_mode(origin, (EXACT, FAST, vendor_files.KEEP_FP16)):
            return str(entry), entry.where
        flag, listed = self._policy.op_select_implmode, self._policy.optypelist_for_implmode
        if flag is None:
            return None
        if listed:
            is_picked = any(name in listed for name in type_names(origin))
        else:  # Alone, high_performance loads the table of defaults.
            is_picked = flag != FAST and origin.op_type in vendor_files.DEFAULT_MODES
        mode = flag.removesuffix(vendor_files.FOR_ALL)
        return (mode, "op_select_implmode") if is_picked else None
