"""Joins the kernels of a small loop, since calling them would take longer than their work.

A loop goes in. In the one that comes out, each step is one launch that runs many of the old steps.
"""

from __future__ import annotations

from dataclasses import replace

from npujit.lowering.kernels import templates
from npujit.lowering.kernels.formula import Burst, Inlined, Nest
from npujit.lowering.program.steps import Argument, Body, Buffer, Kernel, Launch, Loop
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import INT64, DType

_MOST_LAUNCHES = 24  # More are likely to repeat each other, and then compile faster apart.
_MOST_STEP_OPERATIONS = 2**11
_BURST_OPERATIONS = 2**15  # So few need no launch, and leave the loop quick to interrupt.


def in_bursts(loop: Loop) -> Loop:
    launches = [step for step in loop.body.steps if isinstance(step, Launch)]
    nests = [launch.work for launch in launches if isinstance(launch.work, Nest)]
    if loop.swaps or not 0 < len(nests) == len(loop.body.steps) <= _MOST_LAUNCHES:
        return loop
    operations = sum(map(templates.operations, nests))
    if sizes.is_symbolic(operations) or operations > _MOST_STEP_OPERATIONS:
        return loop

    slots: dict[tuple[Argument, DType], int] = {(Argument(loop.counter), INT64): Burst.COUNTER}
    inlined, checks = [], 0
    for launch, nest in zip(launches, nests, strict=True):
        arguments = (Argument(buffer.storage(), offset) for buffer, offset in launch.arguments)
        keys = zip(arguments, nest.slots, strict=True)
        inlined.append(Inlined(nest, tuple(slots.setdefault(k, len(slots)) for k in keys), checks))
        checks += len(launch.index_checks)
    buffers = [argument.buffer for argument, _ in slots]
    scalars = _scalars(buffers, inlined)
    conditions = (slot for slot in scalars if buffers[slot] is loop.condition)
    steps = _BURST_OPERATIONS // operations
    if loop.count is not None and not sizes.is_symbolic(loop.count):
        steps = max(1, min(steps, loop.count))
    dtypes = tuple(dtype for _, dtype in slots)
    work = Burst(dtypes, tuple(inlined), scalars, steps, loop.count, next(conditions, None))
    if loop.condition and work.condition not in work.written:
        return loop

    nodes = [node for launch in launches for node in launch.kernel.nodes]
    kernel = Kernel(launches[0].kernel.target, nodes)
    index_checks = tuple(node for launch in launches for node in launch.index_checks)
    burst = Launch(kernel, work, tuple(argument for argument, _ in slots), index_checks)
    count = loop.count and sizes.ceil_divide(loop.count, steps)
    return replace(loop, count=count, body=Body([burst], loop.body.temporaries))


def _scalars(buffers: list[Buffer], inlined: list[Inlined]) -> tuple[int, ...]:
    """Lists the slots that can live in registers: one element each, written outside inner loops."""
    in_loops = {
        each.slots[write.slot]
        for each in inlined
        if each.nest.variables
        for write in each.nest.writes
    }
    return tuple(
        slot
        for slot, buffer in enumerate(buffers)
        if sizes.same(buffer.type.size, 1) and buffers.count(buffer) == 1 and slot not in in_loops
    )
