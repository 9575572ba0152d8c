"""Runs changing shapes, policies, streams and devices, and checks that the process stays flat.

    python tools/soak.py [--seconds 600] [--seed 0]

Operands are small whole numbers, so every result has one right value and is compared exactly.
Memory is measured twice: `megabytes` is what the process needs, and `pooled` what it held besides,
as freed blocks that npujit and malloc keep for reuse. It reads /proc and needs Linux with glibc.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import ctypes
import gc
import mmap
import os
import pathlib
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import npujit
from npujit.dispatch.cache import MOST_VARIANTS
from npujit.runtime import memory
from npujit.runtime.devices import KINDS

PROCESS = pathlib.Path("/proc/self")
THREADS = 3
CALLS_PER_SHAPE = 30
REPORTS = 6
NUDGE = np.float32(1 + 2**-14)  # float32 keeps it, and every narrower format rounds it away

# Each policy, and the kinds of device on which it narrows the operands of a product.
POLICIES = [
    (npujit.Policy(), ()),
    (npujit.Policy(matmul_allow_hf32=True), ("ascend",)),
    (npujit.Policy(matmul_allow_tf32=True), ("gpu",)),
    (npujit.Policy("force_fp16"), ("ascend",)),
    (npujit.Policy("allow_mix_precision_bf16"), ("ascend",)),
]


class Usage(NamedTuple):
    megabytes: int
    pooled: int
    on_devices: int  # bytes
    threads: int
    mappings: int
    files: int

    @classmethod
    def now(cls) -> Usage:
        deadline = time.monotonic() + 10  # an idle stream keeps its thread for a moment
        while threading.active_count() > THREADS + 1 and time.monotonic() < deadline:
            time.sleep(0.1)
        gc.collect()
        with_pools = resident_megabytes()
        memory.release_idle()
        ctypes.CDLL(None).malloc_trim(0)
        return cls(
            needed := resident_megabytes(),
            with_pools - needed,
            sum(device.memory_stats()["bytes_in_use"] for device in some_devices(None)),
            len(os.listdir(PROCESS / "task")),
            len((PROCESS / "maps").read_text().splitlines()),
            len(os.listdir(PROCESS / "fd")),
        )


# The caches of code may still be filling. npujit's pool has a limit of 1 GiB.
ALLOWED_GROWTH = Usage(megabytes=64, pooled=1100, on_devices=0, threads=0, mappings=150, files=0)


def resident_megabytes() -> int:
    return int((PROCESS / "statm").read_text().split()[1]) * mmap.PAGESIZE // 10**6


def some_devices(of_each_kind: int | None) -> list[npujit.Device]:
    return [device for kind in KINDS for device in npujit.devices(kind)[:of_each_kind]]


def rearrange(x: Any, y: Any) -> Any:
    return np.concatenate([np.sort(x, axis=1), np.maximum(x, 0)[::-1]]), y.T


def reduce(x: Any, y: Any) -> Any:
    return (x - x.max(axis=1, keepdims=True)).min(axis=0), y.argmax(axis=0)


def select(x: Any, y: Any) -> Any:
    return np.where(x > 0, x, y[:, 0])[x.argmin(axis=0)], np.cumsum(y > 0, axis=1)


long_lived = npujit.jit(lambda x: x * 2 + 1)


def expect(got: Any, want: Any, what: object) -> None:
    for mine, numpys in zip(npujit.tree.leaves(got), npujit.tree.leaves(want), strict=True):
        np.testing.assert_array_equal(np.asarray(mine), numpys, str(what), strict=True)


def call_long_lived(length: int, device: npujit.Device) -> None:
    x = np.arange(length, dtype=np.int32)
    expect(long_lived(npujit.device_put(x, device)), x * 2 + 1, (length, device))


def one_shape(rng: np.random.Generator) -> int:
    """Makes functions and streams, calls them at one new shape and drops them. Counts the calls."""
    rows, depth, columns = rng.integers(1, [400, 120, 200])
    workloads: list[Callable[..., Any]] = [rearrange, reduce, select]
    workload = workloads[rng.integers(len(workloads))]
    jitted, product = npujit.jit(workload), npujit.jit(lambda x, y: x @ y)
    devices = some_devices(3)
    streams = {device: npujit.Stream(device) for device in devices}
    policies = [POLICIES[number] for number in rng.integers(len(POLICIES), size=2)]
    pending = []
    for _ in range(CALLS_PER_SHAPE):
        x = rng.integers(-2, 3, (rows, depth)).astype(np.float32)
        y = rng.integers(-1, 2, (depth, columns)).astype(np.float32)
        policy, narrows_on = policies[rng.integers(len(policies))]
        has_mode = policy.precision_mode != "must_keep_origin_dtype"  # which a GPU refuses
        usable = [each for each in devices if not (has_mode and each.kind == "gpu")]
        device = usable[rng.integers(len(usable))]
        place = streams[device] if rng.random() < 0.7 else npujit.on_device(device)
        with npujit.precision(policy), place:
            got = jitted(x, y), product(x * NUDGE, y)
        want = workload(x, y), (x @ y) * (1 if device.kind in narrows_on else NUDGE)
        pending.append((got, want, (workload.__name__, x.shape, y.shape, policy, device)))
    for result in pending:
        expect(*result)
    call_long_lived(int(rng.integers(1, 100_000)), rng.choice(np.array(npujit.devices())))
    return 2 * len(pending) + 1


def soak(seconds: float, seed: int) -> list[Usage]:
    """The usage after each of `REPORTS` equal parts of the time."""
    for length in range(1, MOST_VARIANTS + 1):  # from here on, each new shape evicts one
        call_long_lived(length, npujit.default_device())
    generators = np.random.default_rng(seed).spawn(THREADS)
    usages, calls, start = [], 0, time.monotonic()
    print("seconds", "calls", *Usage._fields, sep="\t")
    with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        while len(usages) < REPORTS:
            calls += sum(pool.map(one_shape, generators))
            elapsed = time.monotonic() - start
            if elapsed >= seconds * (len(usages) + 1) / REPORTS:
                usages.append(Usage.now())
                print(round(elapsed), calls, *usages[-1], sep="\t", flush=True)
    return usages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".* has been recompiled")
    with tempfile.TemporaryDirectory() as folder:  # or it would flush the user's cache
        os.environ["NPUJIT_CACHE_DIR"] = folder
        usages = soak(arguments.seconds, arguments.seed)
    settled, last = usages[REPORTS // 2 - 1], usages[-1]
    growth = Usage(*(after - before for before, after in zip(settled, last, strict=True)))
    if any(grown > allowed for grown, allowed in zip(growth, ALLOWED_GROWTH, strict=True)):
        raise SystemExit(f"The process grew by {growth}, and may grow by {ALLOWED_GROWTH}.")
    print(f"Every result was right. The second half changed the process by {growth}.")


if __name__ == "__main__":
    main()
