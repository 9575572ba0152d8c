"""A program's LLVM modules. Each kernel is one, so that it compiles once for all programs."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import xxhash

from npujit.lowering.cpus import Cpu
from npujit.lowering.kernels import templates
from npujit.lowering.kernels.formula import Work
from npujit.lowering.knobs import UNTUNED, Knobs
from npujit.lowering.llvm import kernel
from npujit.lowering.llvm.entry import Callee
from npujit.lowering.options import Options
from npujit.lowering.program import steps
from npujit.lowering.program.steps import Launch, Program
from npujit.runtime.native.toolchain import Target

BRIEF_OPERATIONS = 2**16  # work this small is over within microseconds
_MANY_KERNELS = 200  # distinct ones; optimising each costs some 15 ms
_MINOR_OPERATIONS = 2**20  # a call; optimising so little is repaid after hundreds of calls
# A shuffle that lists its lanes, as a splat does not. At level 0, LLVM's x86 back end meets such
# shuffles unsimplified, and aborts the process where two of them repeat one lane of the same load.
_PERMUTATION = re.compile(r"shufflevector .*>$", re.MULTILINE)


class Module(NamedTuple):
    callee: Callee
    text: str
    target: Target
    key: str  # the symbol that it has untuned
    knobs: Knobs


def kernel_modules(
    program: Program, options: Options, tuned: Callable[[str], Knobs]
) -> dict[Launch, Module]:
    """In a program of very many kernels, those that do little are not optimised."""
    launches = [step for step in steps.walk(program.main.steps) if isinstance(step, Launch)]
    uses = collections.Counter(launch.work for launch in launches)
    in_loops = {launch.work for launch in {*launches}.difference(program.main.steps)}

    def module(launch: Launch) -> Module:
        needs_speed = (
            len(uses) <= _MANY_KERNELS
            or launch.work in in_loops
            or (uses[launch.work] * templates.operations(launch.work) > _MINOR_OPERATIONS)
        )
        make = functools.partial(
            _module, launch.work, options.cpu, options.checks_memory, needs_speed
        )
        untuned = make(UNTUNED)
        knobs = tuned(untuned.key)
        return make(knobs)._replace(key=untuned.key) if knobs else untuned

    return {launch: module(launch) for launch in launches}


@functools.lru_cache(maxsize=512)
def _module(work: Work, cpu: Cpu, is_checked: bool, needs_speed: bool, knobs: Knobs) -> Module:
    function = templates.build(work, cpu, knobs)
    text = kernel.to_llvm(function, cpu, is_checked=is_checked)
    is_optimised = needs_speed or bool(_PERMUTATION.search(text))
    symbol = f"{templates.name(work)}_{xxhash.xxh3_128_hexdigest(text.encode(), is_optimised)}"
    target = cpu.target if is_optimised else cpu.target._replace(level=0)
    chunks, can_fail = function.chunk.extent, "@npujit_fail" in text
    is_brief = chunks == 1 and templates.operations(work) < BRIEF_OPERATIONS
    callee = Callee(symbol, chunks, is_checked, is_brief and not can_fail)
    return Module(callee, text.replace(kernel.NAME, f"@{symbol}"), target, symbol, knobs)


def forget() -> None:
    _module.cache_clear()
