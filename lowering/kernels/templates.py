"""Chooses the template for each sort of work. A formula goes in, and the loop IR comes out."""

from __future__ import annotations

import functools
import math

from npujit.lowering.cpus import Cpu
from npujit.lowering.kernels import burst, gemm, gemm_schedule, nest, sort, tiles
from npujit.lowering.kernels.formula import Burst, Gemm, Nest, Reduce, Sort, Tiles, Work, walk
from npujit.lowering.knobs import UNTUNED, Knobs
from npujit.lowering.loops import ir


def build(work: Work, cpu: Cpu, knobs: Knobs = UNTUNED, *, is_shared: bool = True) -> ir.Function:
    """Work that is not shared between threads is not cut into chunks for their sake."""
    match work:
        case Nest():
            return nest.build(work, cpu, knobs, is_shared=is_shared)
        case Gemm():
            return gemm.build(
                work, cpu, gemm_schedule.choose(work, cpu, knobs, is_shared=is_shared)
            )
        case Sort():
            return sort.build(work, cpu)
        case Burst():
            return burst.build(work, cpu)
        case Tiles():
            return tiles.build(work, lambda inner: build(inner, cpu, is_shared=False))


def name(work: Work) -> str:
    if isinstance(work, Nest):
        return "rows" if any(isinstance(expr, Reduce) for expr in walk(work.expressions)) else "map"
    return type(work).__name__.lower()


@functools.lru_cache(maxsize=64)  # asked several times in a row
def operations(work: Work) -> int:
    """Counts scalar operations roughly. For a matrix product, it gives the exact FLOPs."""
    match work:
        case Nest():
            return nest.work(work)
        case Gemm():
            return 2 * math.prod(work.extents) * (work.dot.depths if work.dot else 1)
        case Sort():
            return sort.work(work)
        case Burst():
            return work.steps * sum(nest.work(each.nest) for each in work.nests)
        case Tiles():
            return work.count * sum(operations(inner) for inner, _ in work.calls)


def written_slots(work: Work) -> set[int]:
    match work:
        case Nest():
            return {write.slot for write in work.writes}
        case Gemm():
            return written_slots(work.epilogue)
        case Sort():
            return {sort.RESULT}
        case Burst():
            return work.written
        case Tiles():
            return {
                places[slot].slot for inner, places in work.calls for slot in written_slots(inner)
            }
