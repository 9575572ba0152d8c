"""What a policy costs against our own float32, and what the high_performance variants save."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

import npujit
from benchmarks._harness import Row, describe, race
from examples import embed_sentences
from npujit import Policy, nn

POLICIES = {
    "float32": Policy(),
    "float32, saturating": Policy(overflow="saturate"),
    "HF32": Policy(matmul_allow_hf32=True),
    "force_fp16": Policy("force_fp16"),
    "force_fp16, saturating": Policy("force_fp16", overflow="saturate"),
    "force_fp32": Policy("force_fp32"),
    "allow_fp32_to_fp16": Policy("allow_fp32_to_fp16"),
    "allow_fp32_to_bf16": Policy("allow_fp32_to_bf16"),
    "allow_mix_precision": Policy("allow_mix_precision"),
    "allow_mix_precision_bf16": Policy("allow_mix_precision_bf16"),
}
VARIANTS = {"Exp": np.exp, "Tanh": np.tanh, "Gelu": nn.gelu, "SoftmaxV2": nn.softmax}


def run() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 1024, 1024), np.float32)
    yield from _costs("GEMM 1024x1024x1024", np.matmul, a, b)

    encode = embed_sentences.make_encoder(embed_sentences.load_checkpoint())
    ids = rng.integers(1000, 30000, (8, 128))
    yield from _costs("MiniLM encoder 8x128", encode, ids, np.ones_like(ids))

    def packed_bytes(policy: str) -> int:
        kernel = npujit.jit(lambda row: row @ b, policy=policy).lower(a[:8]).kernels[-1]
        return max(operand.nbytes for operand in kernel.inputs)

    for mode in ("force_fp16", "allow_mix_precision_bf16"):
        ratio = packed_bytes(mode) / packed_bytes("origin")
        yield Row(f"packed weight bytes: {mode} / float32", ratio, at_most=0.5)

    x = a[:64]  # stays in the cache, so the arithmetic is what is timed
    for op_type, function in VARIANTS.items():
        fast = Policy(op_precision_mode={op_type: "high_performance"})
        seconds = _race(function, {"exact": Policy(), "high_performance": fast}, x)
        ratio = seconds["high_performance"] / seconds["exact"]
        name = f"{op_type} 64x1024: high_performance / exact"
        yield Row(name, ratio, at_most=1.0, detail=describe(seconds))


def _race(
    function: Callable[..., Any], policies: Mapping[str, Policy], *args: Any
) -> dict[str, float]:
    jitted = {name: npujit.jit(function, policy=policy) for name, policy in policies.items()}
    return race({name: lambda f=f: f(*args) for name, f in jitted.items()})


def _costs(work: str, function: Callable[..., Any], *args: Any) -> Iterator[Row]:
    seconds = _race(function, POLICIES, *args)
    for name in [*POLICIES][1:]:
        detail = describe({each: seconds[each] for each in ("float32", name)})
        ratio = seconds[name] / seconds["float32"]
        yield Row(f"{work}: {name} / float32", ratio, at_most=1.3, detail=detail)
