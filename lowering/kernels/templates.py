"""Which template, under which schedule, does each sort of work."""

from __future__ import annotations

import math

from npujit.lowering.cpus import Cpu
from npujit.lowering.kernels import gemm, gemm_schedule, nest, sort
from npujit.lowering.kernels.formula import Gemm, Nest, Reduce, Work, walk
from npujit.lowering.loops import ir


def build(work: Work, cpu: Cpu) -> ir.Function:
    if isinstance(work, Nest):
        return nest.build(work, cpu, nest.NestSchedule())
    if isinstance(work, Gemm):
        return gemm.build(work, cpu, gemm_schedule.choose(work, cpu))
    return sort.build(work)


def name(work: Work) -> str:
    if isinstance(work, Nest):
        return "rows" if any(isinstance(expr, Reduce) for expr in walk(work.expressions)) else "map"
    return "gemm" if isinstance(work, Gemm) else "sort"


def operations(work: Work) -> int:
    """A rough count of scalar operations. For a matrix product, its exact FLOPs."""
    if isinstance(work, Nest):
        return nest.work(work)
    return 2 * math.prod(work.extents) if isinstance(work, Gemm) else sort.work(work)
