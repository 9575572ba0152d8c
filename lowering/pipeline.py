"""Every stage between a traced graph and an executable, in order."""

from __future__ import annotations

import dataclasses
import functools
import timeit
from collections.abc import Callable

import numpy as np

from npujit.lowering.cpus import Cpu
from npujit.lowering.ir import printer
from npujit.lowering.ir.graph import Graph
from npujit.lowering.kernels import templates
from npujit.lowering.knobs import Knobs
from npujit.lowering.knowledge import Choices, Entry, KnowledgeBase, program_key
from npujit.lowering.llvm import entry, modules
from npujit.lowering.loops import printer as loop_printer
from npujit.lowering.loops.code import ScratchOverflow
from npujit.lowering.options import Options
from npujit.lowering.passes import matmuls
from npujit.lowering.passes.attention import tile_attention
from npujit.lowering.passes.convolution import expand_convolutions
from npujit.lowering.passes.dead_results import drop_dead_results
from npujit.lowering.passes.fold import fold_constants
from npujit.lowering.passes.inline import inline_named_ops
from npujit.lowering.passes.invariants import move_invariants
from npujit.lowering.passes.legalise import legalise
from npujit.lowering.passes.loops import lower_loops
from npujit.lowering.passes.packing import pack_weights
from npujit.lowering.passes.partial_sorts import shorten_sorts
from npujit.lowering.passes.simplify import simplify
from npujit.lowering.passes.split_reductions import split_reductions
from npujit.lowering.precision.assign import assign
from npujit.lowering.precision.policy import Policy
from npujit.lowering.program.memory import plan_memory
from npujit.lowering.program.records import Records
from npujit.lowering.program.schedule import schedule
from npujit.lowering.program.steps import Launch, Loop
from npujit.runtime.artifact import Artifact
from npujit.runtime.base import collector, errors
from npujit.runtime.base.chips import HOST
from npujit.runtime.base.errors import ArgumentError, UnsupportedError
from npujit.runtime.executable import Executable
from npujit.runtime.memory import Memory
from npujit.runtime.native import toolchain
from npujit.runtime.native.toolchain import Target

_TIMING_SECONDS = 0.02


def _optimise(graph: Graph, options: Options, choices: Choices) -> Graph:
    passes: list[Callable[[Graph], Graph]] = [
        inline_named_ops,
        lower_loops,
        drop_dead_results,
        legalise,
        simplify,
        functools.partial(move_invariants, cpu=options.cpu),
        functools.partial(
            expand_convolutions, options=options, stopwatch=_seconds, tuned=choices.algorithms
        ),
        # Checked kernels are told their buffers' ends, which the kernels inside a tile are not.
        *(
            []
            if options.checks_memory
            else [functools.partial(tile_attention, cpu=options.cpu, knobs=choices.graph)]
        ),
        shorten_sorts,
        matmuls.reroute_thin_products,
        matmuls.split_depths,
        functools.partial(matmuls.store_left_operands, knobs=choices.graph),
        split_reductions,
        simplify,
        functools.partial(pack_weights, cpu=options.cpu),
    ]
    return functools.reduce(lambda graph, apply: apply(graph), passes, graph)


class Lowering:
    """One graph at each of its stages."""

    # Lowering makes many objects that live on, and looking for cycles took a tenth of its time.
    @collector.paused()
    def __init__(self, traced: Graph, options: Options, choices: Choices | None = None) -> None:
        """Without `choices`, it takes what the knowledge base has."""
        self.traced, self.options = traced, options
        with errors.collecting_warnings() as self._policy_warnings:
            self.assigned = self.assign(traced, options)
        self._knowledge = KnowledgeBase(None if choices else options.knowledge, options.cpu)
        self.tuning: dict[str, Entry] = {}  # What the knowledge base answered, by key.
        known = self._look_up(program_key(self.assigned))
        choices = choices or Choices(known.knobs, known.algorithms)
        try:
            self._lower(choices)
        except ScratchOverflow:  # only fusion decides how many values an attention block stores
            untiled = choices.graph.but("attention_rows", 0)
            self._lower(dataclasses.replace(choices, graph=untiled))

    def _look_up(self, key: str) -> Entry:
        if key not in self.tuning:
            self.tuning[key] = self._knowledge.get(key, Entry())
        return self.tuning[key]

    def _lower(self, choices: Choices) -> None:
        with errors.collecting_warnings() as self._pass_warnings:
            self.optimised = _optimise(self.assigned, self.options, choices)
        self.program = schedule(self.optimised, choices.graph)
        self.memory = plan_memory(self.program.main)
        self.records = Records(self.program)

        def tuned(key: str) -> Knobs:
            return choices.kernels.get(key) or self._look_up(key).knobs

        self._modules = modules.kernel_modules(self.program, self.options, tuned)
        kernels = {module.key: module.knobs for module in self._modules.values() if module.knobs}
        self.choices = dataclasses.replace(choices, kernels=kernels)

    @staticmethod
    def assign(traced: Graph, options: Options) -> Graph:
        return assign(
            fold_constants(traced), options.policy, options.chip, options.saturates_by_default
        )

    def kernel_key(self, launch: Launch) -> str:
        return self._modules[launch].key

    def symbols(self) -> list[entry.Callee]:
        return [module.callee for module in self._modules.values()]

    def _units(self) -> list[tuple[str, Target]]:
        callees = {launch: module.callee for launch, module in self._modules.items()}
        main = entry.to_llvm(
            self.program, self.memory, callees, self.records.step_numbers, self.options.cpu
        )
        kernels = {(module.text, module.target): None for module in self._modules.values()}
        level = 2 if self._has_loop() else 0  # a straight line of calls gains nothing
        return [(main, self.options.cpu.target._replace(level=level)), *kernels]

    def _has_loop(self) -> bool:
        return any(isinstance(step, Loop) for step in self.records.step_numbers)

    def _loops_text(self) -> str:
        distinct = {
            module.callee.symbol: (launch, module) for launch, module in self._modules.items()
        }
        return "\n".join(
            loop_printer.to_text(
                symbol, templates.build(launch.work, self.options.cpu, module.knobs)
            )
            for symbol, (launch, module) in distinct.items()
        )

    def as_text(self, stage: str) -> str:
        stages: dict[str, Callable[[], str]] = {
            "traced": lambda: printer.to_text(self.traced),
            "precision": lambda: printer.to_text(self.assigned),
            "fused": self.records.to_text,
            "loops": self._loops_text,
            "llvm": lambda: "\n".join(text for text, _ in self._units()),
            "asm": lambda: "\n".join(toolchain.assembly(*unit) for unit in self._units()),
        }
        if stage not in stages:
            raise ArgumentError(f"{stage!r} is not a stage. Use one of: {', '.join(stages)}.")
        return stages[stage]()

    def object_code(self) -> list[toolchain.ObjectCode]:
        return [toolchain.object_code(*unit) for unit in self._units()]

    def artifact(self) -> Artifact:
        """Runs LLVM on the kernels that no cache has, and computes the constants."""
        if not self.options.cpu.runs_here():
            raise UnsupportedError(
                f"This machine cannot execute code for {self.options.cpu.target.cpu}. "
                'Unset NPUJIT_CPU to run; lower(...).as_text("asm") works for any CPU.'
            )
        objects = self.object_code()
        flops = sum(kernel.flops for kernel in self.records.kernels)
        return Artifact(
            objects=tuple(each.code for each in objects),
            constants=tuple(constant.resident() for constant in self.program.constants),
            outputs=tuple(self.traced.output_types),
            arena_bytes=self.memory.arena_bytes,
            kernels=tuple(self.records.kernels),
            steps=tuple(self.records.steps),
            keeps_gil=flops < modules.BRIEF_OPERATIONS and not self._has_loop(),
            warnings=(*self._policy_warnings, *self._pass_warnings),
            was_compiled=any(each.was_compiled for each in objects),
        )


def _seconds(graph: Graph, cpu: Cpu) -> float:
    """How long a graph takes at its best, for passes that choose by measurement."""
    executable = Executable(Lowering(graph, Options(Policy(), HOST, cpu)).artifact())
    memory = Memory(HOST.name, HOST.memory_bytes)
    inputs = [np.ones(*type) for type in graph.input_types]
    run = functools.partial(executable.run, inputs, executable.allocate_outputs(memory), memory)
    times: list[float] = []
    while len(times) < 2 or sum(times) < _TIMING_SECONDS:  # the first run pays for fresh pages
        times.append(timeit.timeit(run, number=1))
    return min(times)


def clear_caches() -> None:
    modules.forget()
