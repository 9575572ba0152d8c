"""The tiles template: each chunk runs a small program of other kernels in its scratch memory.

A `Tiles` goes in, and a function of the loop IR that calls those kernels comes out.
"""

from __future__ import annotations

from collections.abc import Callable

from npujit.lowering.kernels.formula import Place, Tiles, Work
from npujit.lowering.loops import ir
from npujit.lowering.loops.code import Code
from npujit.lowering.loops.index import ZERO, Index
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import INT64

_BYTE = dtypes.integer(8, signed=False)
_RUN_TIME_ARENA_BYTES = 2**21


def reserved_bytes(tiles: Tiles) -> int:
    """The pipeline makes sure that temporaries of a run-time size fit in this."""
    return _RUN_TIME_ARENA_BYTES if sizes.is_symbolic(tiles.arena_bytes) else tiles.arena_bytes


def build(tiles: Tiles, build_inner: Callable[[Work], ir.Function]) -> ir.Function:
    code = Code([_BYTE] * tiles.slots, tiles.count)
    number = code.scratch("number", INT64, 1)
    arena = code.scratch("arena", _BYTE, reserved_bytes(tiles))
    code.store(number, ZERO, code.index_value(code.chunk))

    def address(place: Place) -> tuple[int, Index]:
        slot = {Place.NUMBER: number, Place.ARENA: arena}.get(place.slot, place.slot)
        return slot, code.chunk * place.stride + place.offset

    for work, places in tiles.calls:
        code.call(build_inner(work), [*map(address, places)])
    return code.finish()
