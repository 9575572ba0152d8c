"""Estimates a collective. Its bytes and its ranks come in, and microseconds on the chip go out.

The figures are those of the vendor's cost model, msmodeling, whose comments call them unchecked.
"""

from __future__ import annotations

from typing import NamedTuple

from npujit.lowering.ir import collectives
from npujit.lowering.ir.graph import Op
from npujit.runtime.base.chips import ASCEND_CHIPS, Hardware

_CALL_US, _LATENCY_US, _EFFICIENCY = 10.0, 0.5, 0.7
# The eight chips of a server have a link to each other, and share 196 GB/s among those seven.
_LINK_GB_PER_SECOND = 196 / 7
_PCIE_GB_PER_SECOND = 64
_ON_PCIE = ("310P",)


class Transfer(NamedTuple):
    op: Op
    size: int  # The larger of a rank's operand and its result has so many bytes.
    ranks: int

    def microseconds(self, hardware: Hardware) -> float:
        """A reduction is two phases: the ranks scatter their shares, and then gather the sums."""
        phases = 2 if self.op is collectives.all_reduce else 1
        is_whole = self.op is collectives.permute
        share = self.size if is_whole else self.size / self.ranks
        if ASCEND_CHIPS[hardware.name].family in _ON_PCIE:  # All peers are behind one link.
            steps, bandwidth = 1 if is_whole else self.ranks - 1, float(_PCIE_GB_PER_SECOND)
        else:
            steps, bandwidth = min(1, self.ranks - 1), _LINK_GB_PER_SECOND
        step_us = _LATENCY_US + share / (bandwidth * 1e3 * _EFFICIENCY)
        return _CALL_US + phases * steps * step_us
