"""Drops a copy by computing its source in its target's place.

This one rule makes kernels write outputs directly, loops update their carries in place, and
`x.at[i].set(v)` cost only the update when `x` is not needed again. A loop's new carry that cannot
overwrite the old one is swapped with it. A body goes in, and is changed in place.
"""

from __future__ import annotations

import bisect
import collections
import math
from collections.abc import Collection, Mapping

from npujit.lowering.kernels.formula import Gemm, Nest, Read, Reduce, Write, walk
from npujit.lowering.loops.index import flatten
from npujit.lowering.program.steps import Body, Buffer, Launch, Step, buffers_touched
from npujit.runtime.base import sizes

_FEWEST_SWAPPED_BYTES = 1024


def drop_copies(body: Body) -> None:
    uses: dict[Buffer, list[int]] = collections.defaultdict(list)
    for position, step in enumerate(body.steps):
        for buffer in buffers_touched(step):
            uses[buffer].append(position)
    local, dropped = set(body.temporaries), set()

    for position in reversed(range(len(body.steps))):
        if not (copy := _as_copy(body.steps[position])):
            continue
        source, target = copy
        if source is not target:
            born, later = uses[source][0], uses[target]
            clashes = later[bisect.bisect_left(later, born) : bisect.bisect_left(later, position)]
            is_in_place = clashes == [born] and _can_overwrite(body.steps[born], target, source)
            if source not in local or uses[source][-1] > position or (clashes and not is_in_place):
                continue
            source.merged_into = target
            uses[target] = sorted({*later, *uses.pop(source)})
        dropped.add(position)
    body.steps = [step for position, step in enumerate(body.steps) if position not in dropped]
    body.temporaries = [buffer for buffer in body.temporaries if not buffer.merged_into]


def swap_carries(body: Body, carry: Collection[Buffer]) -> tuple[tuple[Buffer, Buffer], ...]:
    """Takes out the copies that a swap at the end of each step can replace, and returns those.

    The source of such a copy is dead: it is a temporary, or a later swap gives it a new value.
    """
    dead, needed = set(body.temporaries), set[Buffer]()
    swaps, kept = [], []
    for step in reversed(body.steps):
        if copy := _as_copy(step):
            source, target = copy
            is_large = sizes.hint(target.type.nbytes) >= _FEWEST_SWAPPED_BYTES
            if is_large and source in dead and target in carry and needed.isdisjoint(copy):
                swaps.append(copy)
                dead.remove(source)
                dead.add(target)
                continue
        kept.append(step)
        needed.update(buffers_touched(step))
    body.steps = kept[::-1]
    return tuple(reversed(swaps))


def _as_copy(step: Step) -> tuple[Buffer, Buffer] | None:
    """Returns the source and target of a step that does nothing but copy a whole buffer."""
    if not isinstance(step, Launch) or not isinstance(step.work, Nest) or len(step.work.writes) > 1:
        return None
    (write,), extents = step.work.writes, [variable.extent for variable in step.work.variables]
    if not isinstance(write.value, Read) or write.combine:
        return None
    source, target = step.arguments[write.value.slot], step.arguments[write.slot]
    in_order = flatten([variable.index for variable in step.work.variables], extents)
    is_whole = source.buffer.type.size == target.buffer.type.size == math.prod(extents)
    if is_whole and write.index == write.value.index == in_order:
        return source.buffer.storage(), target.buffer.storage()
    return None


def _can_overwrite(step: Step, old: Buffer, new: Buffer) -> bool:
    """Says whether a step that writes `new` reads each element of `old` only where it writes."""
    if not isinstance(step, Launch) or not isinstance(step.work, Nest | Gemm):
        return False
    work, storage = step.work, [argument.buffer.storage() for argument in step.arguments]
    nest, factors = (
        (work, []) if isinstance(work, Nest) else (work.epilogue, [work.left, work.right])
    )
    elsewhere: list[Read | Write] = [
        *nest.writes,
        *(expr for expr in walk(factors) if isinstance(expr, Read)),
    ]
    if nest.serial or any(storage[access.slot] is old for access in elsewhere):
        return False
    offsets = {
        slot: argument.offset
        for slot, argument in enumerate(step.arguments)
        if storage[slot] in (old, new)
    }
    return reads_only_in_place(nest, offsets)


def reads_only_in_place(nest: Nest, offsets: Mapping[int, int]) -> bool:
    """Says whether the slots in `offsets` can be one buffer, as each point meets one element."""
    exprs = list(walk(nest.expressions))
    accesses: list[Read | Write] = [*(e for e in exprs if isinstance(e, Read)), *nest.writes]
    places = {
        (access.index, offsets[access.slot], nest.slots[access.slot].itemsize)
        for access in accesses
        if access.slot in offsets
    }
    # A reduction over more than a row would read rows that other chunks are overwriting.
    return len(places) == 1 and not any(isinstance(expr, Reduce) for expr in exprs)
