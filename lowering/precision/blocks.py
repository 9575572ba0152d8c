"""Resolves the settings of one op.

The function's policy and chip come in, with the precision blocks that were open around the op. The
op's own policy and chip go out.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from npujit.lowering.ir.graph import Origin
from npujit.lowering.precision import toolchains
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base.chips import Chip


def settings_within(
    blocks: Iterable[Any], policy: Policy, chip: Chip, ascend_policy: Policy | None
) -> tuple[Policy, Chip]:
    """`blocks` has the `Overlay` of each block, outermost first.

    `ascend_policy` has the fields that `policy` lacks where `chip` is of another kind.
    """
    whole_policy = ascend_policy or policy
    for block in blocks:
        inner_chip = block.chip_within(chip)
        if inner_chip.kind != chip.kind:
            policy = whole_policy.for_device(inner_chip.kind)
        whole_policy = block.applied_to(whole_policy)
        policy, chip = block.applied_to(policy), inner_chip
    return policy, chip


def toolchain_of(origins: Iterable[Origin], policy: Policy, chip: Chip) -> toolchains.Toolchain:
    """Returns the toolchain to name for a whole function: "none" only if it builds no op."""
    kinds = {(origin.precision_blocks, origin.framework): origin for origin in origins}
    for origin in kinds.values():
        settings = settings_within(origin.precision_blocks, policy, chip, None)
        if (toolchain := toolchains.of_op(*settings, origin)) is not toolchains.NONE:
            return toolchain
    return toolchains.NONE
