"""Matrix products: general ones, a dense layer with constant weights, and thin ones."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import onnx.numpy_helper
import onnx.parser

from benchmarks._harness import Row, against, against_best, mean_against, race
from benchmarks._peers import (
    check_agreement,
    normal,
    with_jax,
    with_npujit,
    with_onnx_runtime,
    with_torch,
)
from npujit import nn

# (batch, m, k, n, which operands are transposed)
GENERAL = [
    *(((), size, size, size, "") for size in (256, 512, 1024, 2048)),
    ((), 1000, 333, 777, ""),
    ((), 257, 1531, 129, ""),
    ((), 768, 768, 768, "a"),
    ((), 768, 768, 768, "b"),
    ((32,), 128, 64, 128, ""),
]
THIN = [
    ((), 1, 768, 3072, ""),
    ((), 3072, 768, 1, ""),
    ((), 4, 768, 3072, ""),
    ((), 16, 768, 3072, ""),
]


def _race(
    batch: tuple[int, ...], m: int, k: int, n: int, flips: str
) -> tuple[str, dict[str, float]]:
    def multiply(a: Any, b: Any, matmul: Any = lambda a, b: a @ b) -> Any:
        return matmul(a.T if "a" in flips else a, b.T if "b" in flips else b)

    a = normal(*batch, *((k, m) if "a" in flips else (m, k)))
    b = normal(*batch, *((n, k) if "b" in flips else (k, n)))
    into_buffer = functools.partial(np.matmul, out=multiply(a, b))
    contestants = {
        "npujit": with_npujit(multiply, a, b),
        "NumPy": lambda: multiply(a, b, into_buffer),
        "JAX": with_jax(multiply, a, b),
        "torch": with_torch(multiply, a, b),
    }
    name = (
        "GEMM " + "x".join(map(str, (*batch, m, k, n))) + (f", {flips} transposed" if flips else "")
    )
    return name, race(check_agreement(contestants))


def _dense_layer(rows: int, depth: int, columns: int) -> Iterator[Row]:
    x, w, b = normal(rows, depth), normal(depth, columns) / depth**0.5, normal(columns)
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 20]>
        dense (float[{rows}, {depth}] x) => (float[{rows}, {columns}] y) {{
            product = MatMul(x, w)
            biased = Add(product, b)
            y = Gelu(biased)
        }}""")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (w, b), "wb"))
    contestants = {
        "npujit": with_npujit(lambda x: nn.gelu(x @ w + b), x),
        "JAX": with_jax(lambda x: jax.nn.gelu(x @ w + b, approximate=False), x),
        "ONNX Runtime": with_onnx_runtime(model.SerializeToString(), x=x),
    }
    name, seconds = f"Dense {rows}x{depth}x{columns} with GELU", race(check_agreement(contestants))
    yield against(name, "JAX", seconds, 1.3)
    yield against(name, "ONNX Runtime", seconds, 1.2)


def run() -> Iterator[Row]:
    races = {}
    for case in GENERAL:
        name, races[case] = _race(*case)
        yield against_best(name, races[case], 0.85)
    yield against("GEMM 1024x1024x1024", "NumPy", races[(), 1024, 1024, 1024, ""], 1.0)
    for peer, target in [("JAX", 1.05), ("NumPy", 1.15), ("torch", 0.95)]:
        yield mean_against("GEMM", peer, races.values(), target)
    yield from _dense_layer(128, 384, 1536)
    for case in THIN:
        yield against_best(*_race(*case), 0.9)
