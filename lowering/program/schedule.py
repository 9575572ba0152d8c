"""Orders the work: an optimised graph goes in, and a `Program` of steps over buffers comes out.

Values cross into loops, branches and outputs by plain copies.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from npujit.lowering.fusion import access, formulas, updates
from npujit.lowering.fusion.pieces import stencil_frame
from npujit.lowering.fusion.plan import Group, Plan, plan
from npujit.lowering.ir import ops
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.ops import narrow
from npujit.lowering.ir.ops.control import INDEX
from npujit.lowering.kernels import sort
from npujit.lowering.kernels.formula import Nest, Place, Read, Sort, Tiles, Write
from npujit.lowering.knobs import Knobs
from npujit.lowering.program.bursts import in_bursts
from npujit.lowering.program.copies import drop_copies, reads_only_in_place, swap_carries
from npujit.lowering.program.memory import plan_memory
from npujit.lowering.program.steps import (
    Argument,
    Body,
    Buffer,
    Kernel,
    Launch,
    Loop,
    Program,
    Role,
    Step,
    Switch,
)
from npujit.runtime.base.dtypes import TensorType


def schedule(graph: Graph, knobs: Knobs) -> Program:
    inputs = [Buffer(type, Role.INPUT) for type in graph.input_types]
    outputs = [Buffer(type, Role.OUTPUT) for type in graph.output_types]
    constants: dict[Constant, Buffer] = {}
    return Program(
        constants, inputs, outputs, _Scheduler(constants, knobs).body(graph, inputs, outputs)
    )


class _Scheduler:
    def __init__(self, constants: dict[Constant, Buffer], knobs: Knobs) -> None:
        self._constants, self._knobs = constants, knobs
        self._body = Body([], [])
        self._buffers: dict[Node, list[Buffer]] = {}

    def body(self, graph: Graph, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> Body:
        self._buffers = {node: [buffer] for node, buffer in zip(graph.inputs, inputs, strict=True)}
        graph = updates.with_reads_first(graph)
        fusion = plan(graph, self._knobs)
        for node in graph.nodes:
            if node in fusion.groups:
                self._launch(node, fusion)
            elif node.op is ops.result:
                self._buffers[node] = [self._buffers[node.args[0]][node.attrs["position"]]]
            elif node.op is narrow.words:
                self._buffers[node] = [self._buffer(node.args[0])]
            elif node.op in ops.SORTS:
                self._sort(node)
            elif node.op is ops.loop:
                self._loop(node)
            elif node.op is ops.parallel_map:
                self._parallel_map(node)
            elif node.op is ops.switch:
                self._switch(node)
            elif node.op is ops.amend:
                self._amend(node)

        # A loop's outputs are also its inputs, so all are read before any is written.
        sources = [self._buffer(node) for node in graph.outputs]
        overwritten = set(outputs)
        for position, node in enumerate(graph.outputs):
            if sources[position] in overwritten:
                sources[position] = self._copy(node, sources[position], self._temporary(node.type))
        for node, source, output in zip(graph.outputs, sources, outputs, strict=True):
            self._copy(node, source, output)
        drop_copies(self._body)
        return self._body

    def _inner(self) -> _Scheduler:
        return _Scheduler(self._constants, self._knobs)

    def _temporary(self, type: TensorType) -> Buffer:
        self._body.temporaries.append(Buffer(type))
        return self._body.temporaries[-1]

    def _results(self, node: Node) -> list[Buffer]:
        if node not in self._buffers:
            self._buffers[node] = [self._temporary(type) for type in node.types]
        return self._buffers[node]

    def _buffer(self, node: Node) -> Buffer:
        if node.op is ops.constant:
            return self._constants.setdefault(node.attrs["value"], Buffer(node.type, Role.CONSTANT))
        return self._results(node)[0]

    def _copy(self, node: Node, source: Buffer, target: Buffer) -> Buffer:
        if node.type.size:
            element = access.LoopVar(0, node.type.size)
            write = Write(1, element.index, Read(0, element.index, node.dtype))
            nest = Nest((node.dtype,) * 2, (element,) if node.type.size != 1 else (), (write,))
            arguments = Argument(source), Argument(target)
            self._body.steps.append(Launch(Kernel(node, []), nest, arguments))
        return target

    def _launch(self, node: Node, fusion: Plan) -> None:
        kernel = Kernel(node, [])
        for group in fusion.groups[node]:
            fused = formulas.describe(group, fusion)
            kernel.nodes += fused.nodes
            # After the copy the result stands in for the old array, which is then dead.
            renamed = {updates.overwritten(node): node} if _can_read_itself(group, fused) else {}
            arguments = tuple(
                Argument(
                    self._buffer(renamed.get(operand, operand)), offset * operand.dtype.itemsize
                )
                for operand, offset in fused.operands
            )
            self._body.steps.append(Launch(kernel, fused.work, arguments, fused.index_checks))

    def _sort(self, node: Node) -> None:
        (keys,) = node.args
        length = keys.shape[-1]
        work = Sort(keys.dtype, keys.type.size // length, length, node.op is ops.argsort)
        spare = map(self._temporary, sort.spare_types(work))
        arguments = tuple(map(Argument, [self._buffer(keys), self._buffer(node), *spare]))
        self._body.steps.append(Launch(Kernel(node, [node]), work, arguments))

    def _loop(self, node: Node) -> None:
        operands = ops.split_operands(node, node.args)
        count, carry = node.attrs["count"], self._results(node)
        for initial, buffer in zip(operands.carried, carry, strict=True):
            if initial.op is not ops.uninitialised:
                self._copy(initial, self._buffer(initial), buffer)
        counter = self._temporary(INDEX)
        inputs = [counter, *map(self._buffer, operands.fixed), *carry]
        body = self._inner().body(node.attrs["body"], inputs, carry)
        condition = carry[0] if count is None else None
        swaps = swap_carries(body, carry)
        epilogue = self._inner()
        loop = Loop(node.origin, counter, count, condition, body, swaps, epilogue._body)
        self._body.steps.append(in_bursts(loop))

        results = self._buffers[node] = list(carry)
        for buffer in loop.swapped:
            if buffer in carry:
                position = carry.index(buffer)
                result = self._temporary(buffer.type)
                results[position] = epilogue._copy(operands.carried[position], buffer, result)
            else:  # Its memory may hold a carry from one step to the next.
                body.temporaries.remove(buffer)
                self._body.temporaries.append(buffer)

    def _parallel_map(self, node: Node) -> None:
        """The body's steps become one launch, and its temporaries move to scratch memory."""
        body, number = node.attrs["body"], Buffer(INDEX, Role.INPUT)
        rows = [Buffer(type, Role.OUTPUT) for type in body.output_types]
        tile = self._inner().body(body, [number, *map(self._buffer, node.args)], rows)
        memory, stacks = plan_memory(tile), dict(zip(rows, self._results(node), strict=True))
        slots: dict[Buffer, int] = {}

        def place(argument: Argument) -> Place:
            buffer, offset = argument.buffer.storage(), argument.offset
            if buffer is number:
                return Place(Place.NUMBER, offset)
            if buffer in memory.offsets:
                return Place(Place.ARENA, memory.offsets[buffer] + offset)
            slot = slots.setdefault(stacks.get(buffer, buffer), len(slots))
            return Place(slot, offset, buffer.type.nbytes if buffer in stacks else 0)

        launches = [step for step in tile.steps if isinstance(step, Launch)]
        calls = tuple((launch.work, tuple(map(place, launch.arguments))) for launch in launches)
        work = Tiles(len(slots), node.attrs["count"], memory.arena_bytes, calls)
        kernel = Kernel(node, [fused for launch in launches for fused in launch.kernel.nodes])
        self._body.steps.append(Launch(kernel, work, tuple(map(Argument, slots))))

    def _switch(self, node: Node) -> None:
        """A result that every branch makes by updating one operand starts as a copy of that."""
        selector, *operands = map(self._buffer, node.args)
        results = self._results(node)
        for position, result in enumerate(results):
            origins = {_updated_operand(node, each, position) for each in node.attrs["branches"]}
            if len(origins) == 1 and (origin := origins.pop()):
                old = self._buffer(origin)
                self._copy(origin, old, result)
                operands = [result if operand is old else operand for operand in operands]
        branches = tuple(
            self._inner().body(branch, operands, results) for branch in node.attrs["branches"]
        )
        self._body.steps.append(Switch(node.origin, selector, branches))

    def _amend(self, node: Node) -> None:
        """The copy is dropped unless something else still needs the value as it was."""
        flag, value, *operands = map(self._buffer, node.args)
        result = self._copy(node, value, self._buffer(node))
        body = self._inner().body(node.attrs["body"], [result, *operands], [result])
        body.steps = [_as_rare(step) for step in body.steps]
        self._body.steps.append(Switch(node.origin, flag, (Body([], []), body)))


def _can_read_itself(group: Group, fused: formulas.Fused) -> bool:
    """Says whether the nest is an update's, and overwrites nothing that it has yet to read."""
    update, work = group.target, fused.work
    if update.op not in ops.UPDATES or group.order[1] == 0 or stencil_frame(update):
        return False
    if updates.writes_one_element(update):
        return True
    arrays = (update, updates.overwritten(update))
    offsets = {n: offset for n, (node, offset) in enumerate(fused.operands) if node in arrays}
    return isinstance(work, Nest) and not work.serial and reads_only_in_place(work, offsets)


def _updated_operand(switch: Node, branch: Graph, position: int) -> Node | None:
    """Returns the operand that the branch gives as that result, after any number of updates."""
    node = branch.outputs[position]
    while node.op in ops.UPDATES:
        node = node.args[0]
    return switch.args[1 + branch.inputs.index(node)] if node in branch.inputs else None


def _as_rare(step: Step) -> Step:
    if isinstance(step, Launch) and isinstance(step.work, Nest):
        return replace(step, work=replace(step.work, is_rare=True))
    return step
