"""Runs a call that holds a `shard_map`. Buffers and sharded arrays come in, and `Array`s go out.

The graph is cut at every `shard_map`, and each body at its collectives. A segment compiles once,
and is queued on the stream of every device. A collective is a program of its own, which waits for
its group's segments. The host drives the loops and branches that hold either op.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit import tree
from npujit.dispatch import transfer
from npujit.dispatch.function import Compilation, Stages
from npujit.dispatch.program import Program, nesting
from npujit.dispatch.ranks import Ranks
from npujit.dispatch.sharded import ShardedArray, distributed, mesh_of, shared
from npujit.dispatch.traces import Conditions
from npujit.lowering import compiler, segments
from npujit.lowering.ir import collectives, meshes, ops, specialising
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.fingerprint import fingerprint
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.meshes import Layout
from npujit.lowering.plans import Holder, Slot
from npujit.lowering.segments import Piece
from npujit.runtime.base.dtypes import DType, NDArray, Shape
from npujit.runtime.base.errors import ACL_INVALID_PARAMETER, DeviceError
from npujit.runtime.devices import Device
from npujit.runtime.profiler import communication, recording
from npujit.tracing.array import Array


class _Step(NamedTuple):
    piece: Piece
    program: Program | None
    dropped: list[Slot]  # No later step reads these.


class _Exchange(NamedTuple):
    program: Program
    positions: list[int]  # Each rank of a group gets this one of the program's outputs.


def _needs_host(node: Node) -> bool:
    is_mesh = node.op is meshes.shard_map or any(map(meshes.has_mesh, node.bodies()))
    return is_mesh or collectives.communicates(node)


class MeshProgram:
    """This stands wherever a `Program` does. It serves only the sizes that it was built for."""

    is_sized = False

    def __init__(self, stages: Stages) -> None:
        graph, structure, conditions, *_ = stages.traced
        self.name, self._options = stages.function.name, stages.options
        self.watch, self._check_inputs, self.causes, _, self._epilogue = conditions
        self._values, self._nest = tuple(stages.call.sizes), nesting(structure)
        self._programs: dict[str, Program] = {}
        self._loaded: set[tuple[Program, Device]] = set()
        self.steps: dict[Graph, list[_Step]] = {}
        self.exchanges: dict[Node, _Exchange] = {}
        self._graph = compiler.assign(specialising.at_sizes(graph, self._values), self._options)
        self._cut(self._graph)
        self.was_compiled = any(each.was_compiled for each in self._programs.values())

    def _cut(self, graph: Graph) -> None:
        pieces = segments.cut_around(graph, _needs_host)
        last_reads = {slot: piece for piece in pieces for slot in (*piece.inputs, *piece.operands)}
        self.steps[graph] = [
            _Step(
                piece,
                self._compiled(piece.graph) if piece.graph.outputs else None,
                [slot for slot, reader in last_reads.items() if reader is piece],
            )
            for piece in pieces
        ]
        for node in (piece.node for piece in pieces if piece.node):
            if node.op in collectives.EXCHANGES:
                self.exchanges[node] = self._exchange(node)
            for body in node.bodies():
                self._cut(body)

    def _exchange(self, node: Node) -> _Exchange:
        build = Builder()
        parts = [build.parameter(node.args[0].type) for _ in range(node.attrs["size"])]
        build.origin = node.origin
        results = collectives.exchange(build, node, parts)
        distinct = [*dict.fromkeys(results)]
        return _Exchange(self._compiled(build.finish(distinct)), [*map(distinct.index, results)])

    def _compiled(self, graph: Graph) -> Program:
        def compile() -> Compilation:
            artifact = compiler.compile_segment(name, self._options, (), lambda: graph)
            results = tree.structure((0,) * len(artifact.outputs))
            return Compilation(artifact, results, Conditions(None, None))

        if (name := fingerprint(graph)) not in self._programs:
            program = Program.compiled(self.name, compile)
            assert program is not None
            self._programs[name] = program
        return self._programs[name]

    def loaded(self, program: Program, device: Device) -> Program:
        if (program, device) not in self._loaded:
            program.load_onto(device)
            self._loaded.add((program, device))
        return program

    def is_current(self) -> bool:
        return self.watch is None or self.watch.first_change() is None

    def serves(self, values: Sequence[int]) -> bool:
        return tuple(values) == self._values

    def at(self, values: Sequence[int]) -> MeshProgram:
        return self

    def load_onto(self, device: Device) -> None:
        """Each segment is loaded when it is first launched on a device."""

    def launch(self, inputs: Sequence[Any], arrays: Sequence[Array], device: Device) -> Any:
        """It returns when every device has finished, so that a failure is raised here."""
        if self._check_inputs:
            self._check_inputs(inputs, arrays)
        transfer.block_until_ready(arrays)
        owners = {id(array.buffer): array for array in arrays}
        given = [_Value([owners.get(id(x), x)]) for x in inputs]
        with Ranks() as ranks:
            results = _Walk(self, ranks, [device]).evaluate(self._graph, given)
            ranks.wait()
        wholes = [result.parts[0] for result in results]
        for whole in wholes:
            transfer.block_until_ready(whole.parts if isinstance(whole, ShardedArray) else whole)
        nested = self._nest([x if isinstance(x, Array) else _copy(x, device) for x in wholes])
        return self._epilogue(nested, inputs, arrays) if self._epilogue else nested


def _copy(x: NDArray, device: Device) -> Array:
    return Array(transfer.copy_to(device, x), device)


class _Value:
    """This has a part for each rank, or one outside a `shard_map`, which may be a NumPy array.

    Its methods are what the references of loops and branches ask of their operands.
    """

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts = parts

    def __getitem__(self, index: Any) -> _Value:
        return _Value([_row(part, index) for part in self.parts])

    def __setitem__(self, step: int, row: _Value) -> None:
        for stack, part in zip(self.parts, row.parts, strict=True):
            stack.buffer[step] = np.asarray(part)

    def __int__(self) -> int:
        first, *others = (int(part) for part in self.parts)
        for part, other in zip(self.parts[1:], others, strict=True):
            if other != first:
                raise DeviceError(
                    f"EI0005: {self.parts[0].device.describe()} and {part.device.describe()} take "
                    "different ways at a loop or a branch that holds a collective, where chips "
                    "would wait for ever. Reduce its condition with lax.pmax first.",
                    ACL_INVALID_PARAMETER,
                )
        return first

    def __bool__(self) -> bool:
        return bool(int(self))


def _row(stack: Any, index: Any) -> Any:
    if isinstance(stack, ShardedArray) and not stack.cuts[0]:
        return ShardedArray([_row(x, index) for x in stack.parts], stack.layout, stack.cuts[1:])
    if isinstance(stack, Array):
        return Array(stack.buffer[index], stack.device, stack.producer)
    return stack[index]


def _on(x: Any, device: Device) -> Array:
    """Returns a segment's input. A NumPy array is borrowed, since the call waits for its end."""
    if isinstance(x, ShardedArray):
        return x.gathered(device)
    return x if isinstance(x, Array) else Array(x, device)


class _Walk:
    """This takes graphs step by step, on the call's own device or on those of a mesh."""

    def __init__(
        self,
        program: MeshProgram,
        ranks: Ranks,
        devices: Sequence[Device],
        mesh: Layout | None = None,
    ) -> None:
        self._program, self._ranks, self._devices, self._mesh = program, ranks, devices, mesh

    def evaluate(self, graph: Graph, inputs: Sequence[_Value]) -> list[_Value]:
        held = {Slot(Holder.CALL, 0, position): x for position, x in enumerate(inputs)}

        def keep(holder: Holder, number: int, values: Sequence[_Value]) -> None:
            held.update((Slot(holder, number, position), x) for position, x in enumerate(values))

        operands: list[_Value] = []
        for number, (piece, program, dropped) in enumerate(self._program.steps[graph]):
            if program:
                keep(Holder.SEGMENT, number, self._run(program, [held[x] for x in piece.inputs]))
            operands = [held[slot] for slot in piece.operands]
            for slot in dropped:
                del held[slot]
            if piece.node:
                keep(Holder.STOP, number, self._apply(piece.node, operands))
        return operands

    def _launch(self, program: Program, inputs: Sequence[Any], device: Device) -> Sequence[Array]:
        arrays = [_on(x, device) for x in inputs]
        return self._ranks.launch(self._program.loaded(program, device), arrays, device)

    def _run(self, program: Program, inputs: Sequence[_Value]) -> list[_Value]:
        outputs = [
            self._launch(program, [x.parts[rank] for x in inputs], device)
            for rank, device in enumerate(self._devices)
        ]
        return [*map(_Value, zip(*outputs, strict=True))]

    def _apply(self, node: Node, operands: Sequence[_Value]) -> list[_Value]:
        if node.op is meshes.shard_map:
            return self._shard_map(operands, **node.attrs)
        if node.op in collectives.EXCHANGES:
            return [self._collective(node, operands[0].parts)]
        if self._mesh is None:
            return self._control(node, operands)

        by_rank: dict[int, list[Any]] = {}
        for team, ranks in self._mesh.teams(node):
            walk = _Walk(self._program, self._ranks, [self._devices[rank] for rank in ranks], team)
            own = [_Value([x.parts[rank] for rank in ranks]) for x in operands]
            results = walk._control(node, own)
            by_rank |= {rank: [x.parts[n] for x in results] for n, rank in enumerate(ranks)}
        return [*map(_Value, zip(*(by_rank[rank] for rank in self._mesh.ranks), strict=True))]

    def _control(self, node: Node, operands: Sequence[_Value]) -> list[_Value]:
        def evaluate(body: Graph, inputs: Sequence[_Value]) -> list[_Value]:
            self._ranks.check_time(node.origin.name, self._devices)
            return self.evaluate(body, inputs)

        evaluator = ops.control.Evaluator(evaluate, self._empty)
        results: list[_Value] = node.op.reference(*operands, **node.attrs, evaluator=evaluator)
        return results

    def _empty(self, shape: Shape, dtype: DType) -> _Value:
        return _Value([Array(each.memory.allocate(shape, dtype), each) for each in self._devices])

    def _shard_map(
        self,
        operands: Sequence[_Value],
        body: Graph,
        mesh: Layout,
        in_specs: Sequence[meshes.Spec],
        out_specs: Sequence[meshes.Spec],
    ) -> list[_Value]:
        inputs = [
            _Value(distributed(x.parts[0], mesh, spec).parts)
            for x, spec in zip(operands, in_specs, strict=True)
        ]
        walk = _Walk(self._program, self._ranks, mesh_of(mesh).flat, mesh)
        return [
            _Value([ShardedArray(result.parts, mesh, spec)])
            for result, spec in zip(walk.evaluate(body, inputs), out_specs, strict=True)
        ]

    def _collective(self, node: Node, parts: Sequence[Array]) -> _Value:
        """The first device of each group computes for all of it, as their results are equal."""
        assert self._mesh is not None
        program, positions = self._program.exchanges[node]
        results: dict[int, Array] = {}
        for group in self._mesh.groups(node):
            devices = [self._devices[rank] for rank in group]
            launch = functools.partial(
                self._launch, program, [parts[rank] for rank in group], devices[0]
            )
            outputs = self._profiled(node, devices, launch) if recording.current else launch()
            for rank, device, position in zip(group, devices, positions, strict=True):
                results[rank] = shared(outputs[position], device)
        return _Value([results[rank] for rank in self._mesh.ranks])

    def _profiled(
        self, node: Node, devices: Sequence[Device], launch: Callable[[], Sequence[Array]]
    ) -> Sequence[Array]:
        streams = [self._ranks.stream(device) for device in devices]
        whole = max(node.type, node.args[0].type, key=lambda type: type.size)
        pairs = node.attrs.get("pairs")
        record = communication.Record(node.op.op_type, node.origin.name, whole, streams, pairs)
        outputs = launch()
        record.finish([task for x in outputs if (task := x.producer)])
        return outputs
