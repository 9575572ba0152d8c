"""The machine's FMA peak, measured with a loop of nothing else, and kernels' shares of it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks._harness import THREADS, Row, race
from benchmarks._peers import Call, normal, with_npujit
from npujit import nn
from npujit.lowering import cpus
from npujit.lowering.llvm.writer import Vec, Writer
from npujit.runtime.base.dtypes import FLOAT32, INT64
from npujit.runtime.native import loader, toolchain

_STEPS, _CHAINS = 2_000_000, 12


def _peak_loop() -> tuple[Call, int]:
    """One call runs the loop on every thread. Also gives its FLOPs."""
    cpu = cpus.selected()
    out, lanes = Writer(cpu), cpu.lanes(4)
    x = Vec(out, "%x", FLOAT32, 1).splat(lanes)

    def step(state: list[Vec]) -> tuple[list[Vec], Vec]:
        count, *sums = state
        return [count + 1, *(x.mul_add(x, total) for total in sums)], count < _STEPS - 1

    _, *sums = out.do_while_any([out.literal(0, INT64, 1), *(x + n for n in range(_CHAINS))], step)
    total = sum(sums[1:], sums[0])
    out.emit(f"ret {sum(map(total.lane, range(lanes)))}")
    text = out.module(out.function("define float @peak(float %x)"))
    library = loader.link([toolchain.object_code(text, cpu.target).code], ["peak"], {})
    loader.keep_forever(library)
    loop = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(library["peak"])
    threads = ThreadPoolExecutor(THREADS)
    return lambda: [*threads.map(loop, [1e-3] * THREADS)], 2 * lanes * _CHAINS * _STEPS * THREADS


def run() -> Iterator[Row]:
    w, b = normal(384, 1536), normal(1536)
    filters = normal(64, 256, 1, 1)
    kernels = {
        "FMA loop": _peak_loop(),
        "GEMM 1024x1024x1024": (with_npujit(np.matmul, *normal(2, 1024, 1024)), 2 * 1024**3),
        "GEMM 256x256x256": (with_npujit(np.matmul, *normal(2, 256, 256)), 2 * 256**3),
        "Dense 128x384x1536 with GELU": (
            with_npujit(lambda x: nn.gelu(x @ w + b), normal(128, 384)),
            2 * 128 * w.size,
        ),
        "Attention, length 512": (
            with_npujit(nn.attention, *normal(3, 1, 8, 512, 64)),
            4 * 8 * 512**2 * 64,
        ),
        "1x1 convolution, 56x56, 256 to 64": (
            with_npujit(functools.partial(nn.conv2d, w=filters), normal(1, 256, 56, 56)),
            2 * 56**2 * filters.size,
        ),
    }
    seconds = race({name: call for name, (call, _) in kernels.items()})
    gflops = {name: flops / seconds[name] / 1e9 for name, (_, flops) in kernels.items()}
    peak = gflops.pop("FMA loop")
    yield Row("FMA peak: GFLOP/s", peak)
    for name, rate in gflops.items():
        yield Row(f"{name}: share of peak", rate / peak, detail=f"{rate:.0f} GFLOP/s")
