"""The burst template: several steps of a small loop in one kernel, with its scalars in registers.

A `Burst` goes in, and a function of the loop IR comes out.
"""

from __future__ import annotations

from typing import Any

from npujit.lowering.cpus import Cpu
from npujit.lowering.kernels import nest
from npujit.lowering.kernels.formula import Burst, Inlined
from npujit.lowering.loops import ir
from npujit.lowering.loops.code import Code, Values
from npujit.lowering.loops.index import ZERO, Index
from npujit.lowering.loops.ir import Value
from npujit.runtime.base import sizes

_MOST_STEPS = 2**62


class _Inliner(Code):
    """While a nest is being written, its slots and checks stand for the burst's."""

    inlined: Inlined
    registers: dict[int, Value]

    def load(self, slot: int, index: Index) -> Value:
        slot = self.inlined.slots[slot]
        return self.registers.get(slot) or super().load(slot, index)

    def store(self, slot: int, index: Index, value: Value) -> None:
        slot = self.inlined.slots[slot]
        if slot in self.registers:
            self.registers[slot] = value
        else:
            super().store(slot, index, value)

    def apply(self, op: str, *args: Value, **attrs: Any) -> Value:
        if "check" in attrs:
            attrs["check"] += self.inlined.first_check
        return super().apply(op, *args, **attrs)


def build(burst: Burst, cpu: Cpu) -> ir.Function:
    code = _Inliner(burst.slots, 1, cpu.lanes(4))
    scalars = {slot: Code.load(code, slot, ZERO) for slot in burst.scalars}
    carried = [slot for slot in burst.scalars if slot in burst.written]
    number = code.as_index(scalars[Burst.COUNTER], _MOST_STEPS // burst.steps)
    start, stop = number * burst.steps, (number + 1) * burst.steps

    def step(position: Index, values: Values) -> Values:
        code.registers = scalars | dict(zip(carried, values, strict=True))
        code.registers[Burst.COUNTER] = code.index_value(position)
        for code.inlined in burst.nests:
            nest.write_inline(code.inlined.nest, code, cpu)
        return [code.registers[slot] for slot in carried]

    if burst.count is not None and not sizes.divides(burst.steps, burst.count):
        stop = code.minimum(stop, burst.count)
    condition = None if burst.condition is None else carried.index(burst.condition)
    last = code.loop(start, stop, step, [scalars[slot] for slot in carried], condition)
    for slot, value in zip(carried, last, strict=True):
        Code.store(code, slot, ZERO, value)
    return code.finish()
