"""The choices that heuristics make, and that the tuner may make instead.

The tuner takes values from these tables, and the passes and kernel templates read them as `Knobs`.
Any value in these tables gives correct code for any kernel or graph.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

Table: TypeAlias = Mapping[str, tuple[int, ...]]

# In the order in which they are tried: what most often matters comes first.
GEMM: Table = {
    "chunks": (4, 8, 32, 2, 1),
    "block_depth": (256, 512, 128, 2048),
    "l2_eighths": (2, 6, 1),  # the share of L2 that a block of the right operand may fill
    "unroll": (2, 8),
    "tile_rows": (5, 4, 6),
}
NEST: Table = {
    "chunk_cost": (2**15, 2**19, 2**21),
    "map_vectors": (1, 4),
    "sweep_vectors": (2, 8, 4, 1),
    "group_rows": (3, 1),
    "prefetch": (0, 1),
}
GRAPH: Table = {
    "attention_rows": (0, 32, 64, 128, 256),  # of a block; 0 builds the whole score matrix
    "fuses_epilogues": (0,),
    "stores_siblings": (0,),  # whether a kernel also stores values that others need
    "repeat_cost": (0, 12, 40),  # the costliest expression that is repeated and not stored
    "kernel_nodes": (16, 40),
    "turns_left_operands": (0,),  # whether they are transposed or rounded once, and stored
}
# The rounding error of "winograd_nonfused" spreads over a tile, which is more than a knob may do.
CONVOLUTION_ALGORITHMS = ("implicit_gemm", "winograd", "gemm", "algo_1")


class Knobs(frozenset[tuple[str, int]]):
    """The knobs that are set, as pairs of name and value. The heuristics decide the rest."""

    def get(self, name: str, default: int) -> int:
        return dict(self).get(name, default)

    def but(self, name: str, value: int) -> Knobs:
        return Knobs((dict(self) | {name: value}).items())


UNTUNED = Knobs()
