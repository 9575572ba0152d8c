"""Describes a program in the terms of the user's ops, for errors, profiles and `lower()`.

A `Program` goes in, and a record for each kernel and each step comes out.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind, Node, Origin
from npujit.lowering.kernels import templates
from npujit.lowering.kernels.formula import Work
from npujit.lowering.program import steps
from npujit.lowering.program.steps import Body, Buffer, Kernel, Launch, Loop, Program, Step
from npujit.runtime.artifact import KernelRecord, OpRecord, StepRecord
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import TensorType

# A kernel is named after its weightiest op.
_WEIGHT = {Kind.CONTRACTION: 3000, Kind.REDUCTION: 2000, Kind.INDEXED: 1000, Kind.VIEW: -1000}


class Records:
    def __init__(self, program: Program) -> None:
        self.step_numbers = {step: n for n, step in enumerate(steps.walk(program.main.steps))}
        launches: dict[Kernel, list[Launch]] = collections.defaultdict(list)
        for step in self.step_numbers:
            if isinstance(step, Launch):
                launches[step.kernel].append(step)
        self._kernel_numbers = {kernel: number for number, kernel in enumerate(launches)}
        self.kernels = [_kernel_record(kernel, group) for kernel, group in launches.items()]
        self.steps = [
            self._step_record(outer, step)
            for outer in program.main.steps
            for step in steps.walk([outer])
        ]
        self._main = program.main

    def _step_record(self, outer: Step, step: Step) -> StepRecord:
        charged = _op_record(
            _main_node(outer.kernel).origin if isinstance(outer, Launch) else outer.origin
        )
        if not isinstance(step, Launch):
            return StepRecord(charged, None)
        checks = tuple(_op_record(node.origin) for node in step.index_checks)
        arguments = tuple(buffer.type for buffer, _ in step.arguments)
        return StepRecord(charged, self._kernel_numbers[step.kernel], checks, arguments)

    def kernel_of(self, launch: Launch) -> KernelRecord:
        return self.kernels[self._kernel_numbers[launch.kernel]]

    def to_text(self) -> str:
        return "\n".join(self._lines(self._main, "")) + "\n"

    def _lines(self, body: Body, indent: str) -> Iterator[str]:
        shown = set()
        for step in body.steps:
            if not isinstance(step, Launch):
                for number, inner in enumerate(steps.nested_bodies(step)):
                    title = f"branch {number} of"
                    if isinstance(step, Loop):
                        title = "loop" if inner is step.body else "after"
                    yield f"{indent}{title} {step.origin.name}:"
                    yield from self._lines(inner, indent + "    ")
            elif step.kernel not in shown:
                shown.add(step.kernel)
                number = self._kernel_numbers[step.kernel]
                record = self.kernels[number]
                yield f"{indent}kernel {number}: {record} {record.note}".rstrip()
                yield from (f"{indent}  {op.name} ({op.op_type})" for op in record.ops)


def _op_record(origin: Origin) -> OpRecord:
    return OpRecord(origin.name, origin.op_type, origin.source)


def _main_node(kernel: Kernel) -> Node:
    def weight(node: Node) -> int:
        return -1 if node.op is ops.cast else _WEIGHT.get(node.op.kind, 0) + node.op.cost

    return max(kernel.nodes, key=weight, default=kernel.target)


def _typical_operations(work: Work) -> int:
    return sizes.hint(templates.operations(work))


def _kernel_record(kernel: Kernel, launches: Sequence[Launch]) -> KernelRecord:
    read: dict[Buffer, TensorType] = {}
    written: dict[Buffer, TensorType] = {}
    for launch in launches:
        targets = templates.written_slots(launch.work)
        for slot, (buffer, _) in enumerate(launch.arguments):
            (written if slot in targets else read)[buffer] = buffer.type
    origin = _main_node(kernel).origin
    origins = [node.origin for node in kernel.nodes]
    notes = [node.origin.note for node in kernel.nodes if node.computes]
    return KernelRecord(
        name=origin.name if kernel.nodes else f"{origin.name}/Copy",
        template=templates.name(max((launch.work for launch in launches), key=_typical_operations)),
        op_type=origin.op_type if kernel.nodes else "TensorMove",
        ops=tuple({_op_record(node.origin): None for node in kernel.nodes}),
        inputs=tuple(spec for buffer, spec in read.items() if buffer not in written),
        outputs=tuple(written.values()),
        flops=sum(templates.operations(launch.work) for launch in launches),
        ranges=tuple({open_range: None for each in origins for open_range in each.ranges}),
        core=origin.precision.core if origin.precision else "AI_VECTOR_CORE",
        operand_format=origin.precision.operand_format if origin.precision else "",
        note=" ".join(dict.fromkeys(filter(None, notes))),
    )
