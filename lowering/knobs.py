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
    "l2_eighths": (2, 4, 6, 1),  # the share of L2 that a block of the right operand may fill
}
NEST: Table = {
    "chunk_cost": (2**15, 2**19, 2**21),
    "sweep_vectors": (2, 8, 4, 1),
    "group_rows": (3, 1),
    "prefetch": (0, 1),
}
GRAPH: Table = {
    "attention_rows": (0, 32, 64, 128, 256),  # of a block; 0 builds the whole score matrix
    "fuses_epilogues": (0,),
    "turns_left_operands": (0,),  # whether they are transposed or rounded once, and stored
}
# These never won. Entries of format version 1 may still set them, which changes nothing.
RETIRED = ("unroll", "tile_rows", "map_vectors", "stores_siblings", "repeat_cost", "kernel_nodes")
# The rounding error of "winograd_nonfused" spreads over a tile, which is more than a knob may do.
CONVOLUTION_ALGORITHMS = ("implicit_gemm", "winograd", "gemm", "algo_1")


class Knobs(frozenset[tuple[str, int]]):
    """The knobs that are set, as pairs of name and value. The heuristics decide the rest."""

    def get(self, name: str, default: int) -> int:
        return dict(self).get(name, default)

    def but(self, name: str, value: int) -> Knobs:
        return Knobs((dict(self) | {name: value}).items())


UNTUNED = Knobs()
