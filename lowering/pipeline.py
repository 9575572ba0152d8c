"""Every stage between a traced graph and native code, in order.

A graph and its options come in, and an `Artifact` goes out. `PASSES` lists the graph passes, and
`Lowering` runs them and then the back end: fusion, memory planning, loops and LLVM.
"""

from __future__ import annotations

import dataclasses
import functools
import timeit
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from npujit.lowering.cpus import Cpu
from npujit.lowering.ir import printer, specialising
from npujit.lowering.ir.constants import make_resident
from npujit.lowering.ir.graph import Graph
from npujit.lowering.ir.ops.narrow import Dot
from npujit.lowering.kernels import templates, tiles
from npujit.lowering.kernels.formula import Tiles, Work
from npujit.lowering.knobs import Knobs
from npujit.lowering.llvm import entry, modules
from npujit.lowering.loops import printer as loop_printer
from npujit.lowering.loops.code import ScratchOverflow
from npujit.lowering.options import Options
from npujit.lowering.passes import atc, bfloat16, matmuls
from npujit.lowering.passes.attention import tile_attention
from npujit.lowering.passes.carries import lighten_carries
from npujit.lowering.passes.collectives import expand_collectives
from npujit.lowering.passes.complex import split_complex
from npujit.lowering.passes.convolution import expand_convolutions
from npujit.lowering.passes.convolution.choice import NeedsTiming
from npujit.lowering.passes.convolution.padding import absorb_padding
from npujit.lowering.passes.dead_results import drop_dead_results
from npujit.lowering.passes.fold import fold_constants
from npujit.lowering.passes.inline import inline_named_ops
from npujit.lowering.passes.invariants import move_invariants
from npujit.lowering.passes.legalise import legalise
from npujit.lowering.passes.loops import lower_loops
from npujit.lowering.passes.packing import pack_weights
from npujit.lowering.passes.partial_sorts import shorten_sorts
from npujit.lowering.passes.quantised import dots, narrow_products
from npujit.lowering.passes.routines import expand_routines
from npujit.lowering.passes.searches import fuse_searches
from npujit.lowering.passes.simplify import simplify
from npujit.lowering.passes.split_reductions import split_reductions
from npujit.lowering.passes.symbols import bound_symbols
from npujit.lowering.passes.updates import confine_updates
from npujit.lowering.passes.value_sorts import sort_values
from npujit.lowering.precision.assign import assign
from npujit.lowering.precision.policy import Policy
from npujit.lowering.program.memory import plan_memory
from npujit.lowering.program.records import Records
from npujit.lowering.program.schedule import schedule
from npujit.lowering.program.steps import Launch, Loop
from npujit.lowering.tuning_cache import Choices, Entry, TuningCache, program_key
from npujit.runtime.artifact import Artifact
from npujit.runtime.base import collector, errors, locks, sizes
from npujit.runtime.base.chips import HOST
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentError, UnsupportedError
from npujit.runtime.cache.weights import Weight
from npujit.runtime.executable import Executable
from npujit.runtime.memory import Memory
from npujit.runtime.native import toolchain
from npujit.runtime.native.toolchain import Target

_TIMING_SECONDS = 0.02
_fastest_algorithms: dict[Hashable, str] = {}  # Each convolution is timed once in a process.


class Context(NamedTuple):
    """All that a pass may read besides the graph."""

    options: Options
    choices: Choices = Choices()
    untiled: frozenset[str] = frozenset()  # The attentions, by op name, that overflowed scratch.

    @property
    def cpu(self) -> Cpu:
        return self.options.cpu

    @property
    def knobs(self) -> Knobs:
        return self.choices.graph


def _assign_precision(graph: Graph, context: Context) -> Graph:
    options = context.options
    return assign(
        graph, options.policy, options.chip, options.saturates_by_default, options.ascend_policy
    )


def _expand_convolutions(graph: Graph, context: Context) -> Graph:
    """Times the algorithms that the pass asks about, and runs it again with the answer.

    The questions come one at a time, since an answer decides the next convolution's layout.
    """
    tuned = context.choices.algorithms
    while True:
        try:
            return expand_convolutions(graph, context.options, tuned, _fastest_algorithms)
        except NeedsTiming as question:
            key, candidates = question.key, question.candidates
        seconds = {name: _seconds(each, context.cpu) for name, each in candidates.items()}
        _fastest_algorithms[key] = min(seconds, key=seconds.__getitem__)


def _narrow_products(graph: Graph, context: Context) -> Graph:
    return narrow_products(graph, lambda: _fastest_dot(context.cpu))


def _pair_bfloat16(graph: Graph, context: Context) -> Graph:
    if not bfloat16.is_faster_on(context.cpu):
        return graph
    is_right = functools.partial(_gives_known_answer, cpu=context.cpu)
    is_method_free = context.options.conv_algorithms.fprop == "normal"
    return bfloat16.pair_products(graph, is_right, convolutions=is_method_free)


# The graph passes, in the order in which they run. `lower(...).as_text(name)` prints the graph
# after any of them, and the tests verify the graph after each.
PASSES: dict[str, Callable[[Graph, Context], Graph]] = {
    "name_ops": lambda graph, context: atc.name_ops(graph, context.options),
    "fold_constants": lambda graph, _: fold_constants(graph),
    "fuse_ops": lambda graph, context: atc.fuse_ops(graph, context.options),
    "precision": _assign_precision,
    "inline_named_ops": lambda graph, _: inline_named_ops(graph),
    "expand_collectives": lambda graph, _: expand_collectives(graph),
    "bound_symbols": lambda graph, _: bound_symbols(graph),
    "lower_loops": lambda graph, _: lower_loops(graph),
    "expand_routines": lambda graph, _: expand_routines(graph),
    "split_complex": lambda graph, _: split_complex(graph),
    "lighten_carries": lambda graph, _: lighten_carries(graph),
    "drop_dead_results": lambda graph, _: drop_dead_results(graph),
    "confine_updates": lambda graph, _: confine_updates(graph),
    "sort_values": lambda graph, _: sort_values(graph),
    "fuse_searches": lambda graph, _: fuse_searches(graph),
    "legalise": lambda graph, _: legalise(graph),
    "narrow_products": _narrow_products,
    "simplify": lambda graph, _: simplify(graph),
    "move_invariants": lambda graph, context: move_invariants(graph, context.cpu),
    "absorb_padding": lambda graph, _: absorb_padding(graph),
    "pair_bfloat16": _pair_bfloat16,
    "expand_convolutions": _expand_convolutions,
    "tile_attention": lambda graph, c: tile_attention(graph, c.cpu, c.knobs, c.untiled),
    "shorten_sorts": lambda graph, _: shorten_sorts(graph),
    "reroute_thin_products": lambda graph, _: matmuls.reroute_thin_products(graph),
    "split_depths": lambda graph, _: matmuls.split_depths(graph),
    "store_left_operands": lambda graph, context: matmuls.store_left_operands(graph, context.knobs),
    "split_reductions": lambda graph, _: split_reductions(graph),
    "simplify_again": lambda graph, _: simplify(graph),
    "pack_weights": lambda graph, context: pack_weights(graph, context.cpu),
}


def _passes_up_to(last: str) -> list[str]:
    names = list(PASSES)
    return names[: names.index(last) + 1]


def _passes_after(name: str) -> list[str]:
    names = list(PASSES)
    return names[names.index(name) + 1 :]


def _run(names: Iterable[str], graph: Graph, context: Context) -> Graph:
    for name in names:
        graph = PASSES[name](graph, context)
    return graph


def before_precision(traced: Graph, options: Options) -> Graph:
    """Returns the graph that the precision pass is given."""
    return _run(_passes_up_to("precision")[:-1], traced, Context(options))


class Lowering:
    """One graph at each of its stages."""

    # Lowering makes many objects that live on, and looking for cycles took a tenth of its time.
    @collector.paused()
    def __init__(
        self,
        traced: Graph,
        options: Options,
        choices: Choices | None = None,
        values: Sequence[int] = (),
        *,
        is_assigned: bool = False,
    ) -> None:
        """Lowers the graph up to LLVM text. Without `choices`, it takes the tuning cache's.

        `values` has the value of each of the graph's symbols at the present call. A segment of a
        larger graph `is_assigned` already.
        """
        self.traced, self.options = traced, options
        self.guards = sizes.Guards(values)
        self._tuning_cache = TuningCache(None if choices else options.tuning_folder, options.cpu)
        self.tuning: dict[str, Entry] = {}  # What the tuning cache answered, by key.
        with errors.collecting_warnings() as self._warnings, sizes.recording(self.guards):
            self.assigned = traced if is_assigned else self.assign(traced, options)
            known = self._look_up(program_key(self.assigned))
            self._context = Context(options, choices or Choices(known.knobs, known.algorithms))
            try:
                self._lower_within_scratch(self.assigned)
            except sizes.Undecided:
                # One kernel cannot serve all sizes, so the program serves the present ones.
                for size in specialising.sizes_in(self.assigned):
                    self.guards.fix(size.polynomial)
                self._lower_within_scratch(specialising.at_sizes(self.assigned, values))

    def _look_up(self, key: str) -> Entry:
        if key not in self.tuning:
            self.tuning[key] = self._tuning_cache.get(key, Entry())
        return self.tuning[key]

    def _lower_within_scratch(self, graph: Graph) -> None:
        try:
            self._lower(graph)
        except ScratchOverflow:
            # Only fusion decides how many values an attention block stores.
            self._context = self._context._replace(untiled=self._overflowing_attentions())
            self._lower(graph)

    def _lower(self, graph: Graph) -> None:
        self.optimised = _run(_passes_after("precision"), graph, self._context)
        # From here on results are cached across programs, so nothing may record a guard.
        with sizes.recording(None):
            self._write_kernels()
        if not all(_fits_its_room(launch.work) for launch in self._modules):
            raise ScratchOverflow

    def _write_kernels(self) -> None:
        choices = self._context.choices
        self.program = schedule(self.optimised, choices.graph)
        self.memory = plan_memory(self.program.main)
        self.records = Records(self.program)

        def tuned(key: str) -> Knobs:
            return choices.kernels.get(key) or self._look_up(key).knobs

        self._modules = modules.kernel_modules(self.program, self.options, tuned)
        kernels = {module.key: module.knobs for module in self._modules.values() if module.knobs}
        self.choices = dataclasses.replace(choices, kernels=kernels)

    def _overflowing_attentions(self) -> frozenset[str]:
        names = set()
        for step in self.records.step_numbers:
            if isinstance(step, Launch) and isinstance(step.work, Tiles):
                try:
                    if not _fits_its_room(step.work):
                        raise ScratchOverflow
                    with sizes.recording(None):
                        templates.build(step.work, self.options.cpu)
                except ScratchOverflow:
                    names.add(step.kernel.target.origin.name)
        return frozenset(names)

    @staticmethod
    def assign(traced: Graph, options: Options) -> Graph:
        """Runs only the passes that decide the numerics."""
        return _run(_passes_up_to("precision"), traced, Context(options))

    def kernel_key(self, launch: Launch) -> str:
        return self._modules[launch].key

    def symbols(self) -> list[entry.Callee]:
        return [module.callee for module in self._modules.values()]

    @locks.cached_property
    def _entry(self) -> entry.Entry:
        callees = {launch: module.callee for launch, module in self._modules.items()}
        steps = self.records.step_numbers
        with sizes.recording(None):
            return entry.to_llvm(self.program, self.memory, callees, steps, self.options.cpu)

    def _units(self) -> list[tuple[str, Target]]:
        kernels = {unit: None for module in self._modules.values() for unit in module.units}
        level = 2 if self._has_loop() else 0  # a straight line of calls gains nothing
        return [(self._entry.text, self.options.cpu.target._replace(level=level)), *kernels]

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

    def _text_after(self, name: str) -> str:
        """Runs the passes again, since keeping each one's graph would cost every compile memory."""
        names = _passes_up_to(name)
        if name not in _passes_after("precision"):
            return printer.to_text(_run(names, self.traced, self._context))
        later = names[names.index("precision") + 1 :]
        return printer.to_text(_run(later, self.assigned, self._context), names_primitives=True)

    def as_text(self, stage: str) -> str:
        stages: dict[str, Callable[[], str]] = {
            "traced": lambda: printer.to_text(self.traced),
            "precision": lambda: printer.to_text(self.assigned),
            "fused": self.records.to_text,
            "loops": self._loops_text,
            "llvm": lambda: "\n".join(text for text, _ in self._units()),
            "asm": lambda: "\n".join(toolchain.assembly(*unit) for unit in self._units()),
        }
        for name in PASSES:
            stages.setdefault(name, functools.partial(self._text_after, name))
        if stage not in stages:
            raise ArgumentError(f"{stage!r} is not a stage. Use one of: {', '.join(stages)}.")
        with sizes.recording(sizes.Guards(self.guards.values) if stage in PASSES else None):
            return stages[stage]()

    def object_code(self) -> list[toolchain.ObjectCode]:
        return [toolchain.object_code(*unit) for unit in self._units()]

    def artifact(self, store: Callable[[Weight], bool] = lambda _: False) -> Artifact:
        """Runs LLVM on the kernels that no cache has, and computes the constants meanwhile.

        Each large constant is handed to `store` as soon as it is ready, on any thread.
        """
        if not self.options.cpu.runs_here():
            raise UnsupportedError(
                f"This machine cannot execute code for {self.options.cpu.target.cpu}. "
                'Unset NPUJIT_CPU to run; lower(...).as_text("asm") works for any CPU.'
            )
        objects: list[toolchain.ObjectCode] = []
        constants = make_resident(
            self.program.constants, store, meanwhile=lambda: objects.extend(self.object_code())
        )
        flops = sum(kernel.flops for kernel in self.records.kernels)
        return Artifact(
            objects=tuple(each.code for each in objects),
            constants=constants,
            outputs=tuple(self.traced.output_types),
            arena_bytes=self.memory.arena_bytes,
            kernels=tuple(self.records.kernels),
            steps=tuple(self.records.steps),
            operations=None if self._has_loop() else flops,
            warnings=tuple(self._warnings),
            was_compiled=any(each.was_compiled for each in objects),
            has_symbols=bool(self.guards.values),
            guards=tuple(self.guards.recorded),
            launch_sizes=self._entry.launch_sizes,
        )


def _fits_its_room(work: Work) -> bool:
    return not isinstance(work, Tiles) or work.arena_bytes <= tiles.reserved_bytes(work)


def _prepared(
    graph: Graph, inputs: list[NDArray], cpu: Cpu
) -> tuple[Callable[[], object], list[NDArray]]:
    """Compiles a graph for the host. Returns a function that runs it, and where its results go."""
    executable = Executable(Lowering(graph, Options(Policy(), HOST, cpu)).artifact())
    memory = Memory(HOST.name, HOST.memory_bytes)
    outputs = executable.allocate_outputs(memory)
    return functools.partial(executable.run, inputs, outputs, memory), outputs


@functools.cache
def _gives_known_answer(dot: Dot, cpu: Cpu) -> bool:
    """Hosts and their emulators differ, so an instruction is tried before its first use."""
    if not cpu.runs_here():
        return True
    graph, inputs, answer = dots.known_answer(dot)
    with sizes.recording(None):
        run, (result,) = _prepared(graph, inputs, cpu)
    run()
    return np.array_equal(result, answer)


def _fastest_dot(cpu: Cpu) -> Dot:
    *faster, plain = dots.available(cpu)
    return next((dot for dot in faster if _gives_known_answer(dot, cpu)), plain)


def _seconds(graph: Graph, cpu: Cpu) -> float:
    """Returns the time of a graph's quickest run on the host."""
    run, _ = _prepared(graph, [np.ones(*type) for type in graph.input_types], cpu)
    times: list[float] = []
    while len(times) < 2 or sum(times) < _TIMING_SECONDS:  # the first run pays for fresh pages
        times.append(timeit.timeit(run, number=1))
    return min(times)


def clear_caches() -> None:
    modules.forget()
