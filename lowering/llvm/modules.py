"""Writes the kernels of a program: its steps go in, and LLVM text for each launch comes out.

Each kernel and each microkernel is a module of its own, so that it compiles once for all programs.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import NamedTuple

import xxhash

from npujit.lowering.cpus import Cpu
from npujit.lowering.kernels import templates
from npujit.lowering.kernels.formula import Nest, Work
from npujit.lowering.knobs import UNTUNED, Knobs
from npujit.lowering.llvm import kernel, microkernel
from npujit.lowering.llvm.entry import Callee
from npujit.lowering.options import Options
from npujit.lowering.program import steps
from npujit.lowering.program.steps import Launch, Program
from npujit.runtime.base import sizes
from npujit.runtime.executable import FEW_OPERATIONS
from npujit.runtime.native.toolchain import Target

_MANY_KERNELS = 200  # distinct ones; optimising each costs some 15 ms
_MINOR_OPERATIONS = 2**20  # a call; optimising so little is repaid after hundreds of calls
# A kernel that seldom runs is optimised only if it would otherwise hold a call up for milliseconds.
_MINOR_RARE_OPERATIONS = 2**23


class Module(NamedTuple):
    callee: Callee
    units: tuple[tuple[str, Target], ...]  # The text of the kernel, then of its microkernels.
    key: str  # the symbol that it has untuned
    knobs: Knobs


def kernel_modules(
    program: Program, options: Options, tuned: Callable[[str], Knobs]
) -> dict[Launch, Module]:
    """Kernels that do little are not optimised if they seldom run, or if there are very many."""
    launches = [step for step in steps.walk(program.main.steps) if isinstance(step, Launch)]
    uses = collections.Counter(launch.work for launch in launches)
    in_loops = {launch.work for launch in {*launches}.difference(program.main.steps)}

    def needs_speed(work: Work) -> bool:
        if isinstance(work, Nest) and work.is_rare:
            return sizes.hint(templates.operations(work)) > _MINOR_RARE_OPERATIONS
        if len(uses) <= _MANY_KERNELS or work in in_loops:
            return True
        return uses[work] * sizes.hint(templates.operations(work)) > _MINOR_OPERATIONS

    def module(launch: Launch) -> Module:
        make = functools.partial(
            _module, launch.work, options.cpu, options.checks_memory, needs_speed(launch.work)
        )
        untuned = make(UNTUNED)
        knobs = tuned(untuned.key)
        return make(knobs)._replace(key=untuned.key) if knobs else untuned

    return {launch: module(launch) for launch in launches}


@functools.lru_cache(maxsize=512)
def _module(work: Work, cpu: Cpu, is_checked: bool, needs_speed: bool, knobs: Knobs) -> Module:
    function = templates.build(work, cpu, knobs)
    code = kernel.to_llvm(function, cpu, is_checked=is_checked, needs_speed=needs_speed)
    # At level 0, LLVM's x86 back end meets shuffles unsimplified, and aborts the process where two
    # of them repeat one lane of the same load.
    is_optimised = needs_speed or code.permutes_lanes
    digest = xxhash.xxh3_128_hexdigest(code.unnamed.encode(), is_optimised)
    symbol = f"{templates.name(work)}_{digest}"
    target = cpu.target if is_optimised else cpu.target._replace(level=0)
    units = [(code.named(symbol), target)]
    units += [(microkernel.to_llvm(tile, cpu), cpu.target) for tile in code.microkernels]

    chunks = function.chunk.extent
    is_short = chunks == 1 and sizes.at_most(templates.operations(work), FEW_OPERATIONS - 1)
    callee = Callee(symbol, chunks, is_checked, code.can_fail, is_short and not is_checked)
    return Module(callee, tuple(units), symbol, knobs)


def forget() -> None:
    _module.cache_clear()
