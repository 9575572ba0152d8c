"""Resolves the settings of one op.

The function's policy and chip come in, with the precision blocks that were open around the op. The
op's own policy and chip go out.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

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
