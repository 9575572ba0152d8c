"""`npujit demo` takes a small built-in model from tracing to a profile."""

from __future__ import annotations

import functools
import json
import pathlib
import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import click
import numpy as np

import npujit
from npujit import mstx, nn
from npujit.cli import _flags
from npujit.runtime.base import tables
from npujit.runtime.base.dtypes import NDArray

_BATCH, _LENGTH, _WIDTH, _HEADS, _LAYERS = 4, 64, 256, 4, 2
_POLICIES = {
    "must_keep_origin_dtype": npujit.Policy(),
    "matmul_allow_hf32": npujit.Policy(matmul_allow_hf32=True),
    "force_fp16": npujit.Policy("force_fp16"),
}
_FLOAT16_CUBE_POLICIES = {
    mode: npujit.Policy(mode) for mode in ("allow_fp32_to_fp16", "force_fp16")
}


def _make_encoder(rng: np.random.Generator) -> Callable[[Any], Any]:
    """Makes a transformer encoder with random weights."""

    def weight(rows: int, columns: int) -> NDArray:
        return rng.normal(0, rows**-0.5, (rows, columns)).astype(np.float32)

    shapes = [(_WIDTH, _WIDTH)] * 4 + [(_WIDTH, 4 * _WIDTH), (4 * _WIDTH, _WIDTH)]
    layers = [[weight(*shape) for shape in shapes] for _ in range(_LAYERS)]

    def encoder(x: Any) -> Any:
        for number, (*projections, merge, up, down) in enumerate(layers):
            with npujit.scope(f"layer{number}"):
                heads = (x @ w for w in projections)
                q, k, v = (h.reshape(_BATCH, _LENGTH, _HEADS, -1).swapaxes(1, 2) for h in heads)
                x = nn.layer_norm(x + nn.attention(q, k, v).swapaxes(1, 2).reshape(x.shape) @ merge)
                x = nn.layer_norm(x + nn.gelu(x @ up) @ down)
        return x

    return encoder


def _run(folder: pathlib.Path) -> dict[str, Any]:
    rng, devices = np.random.default_rng(0), npujit.devices()
    encoder, x = _make_encoder(rng), rng.standard_normal((_BATCH, _LENGTH, _WIDTH), np.float32)
    reference = np.asarray(encoder(x.astype(np.float64)))  # outside jit, on NumPy
    jitted, policies = npujit.jit(encoder), []
    offered = _POLICIES if "float32" in devices[0].chip.cube_dtypes else _FLOAT16_CUBE_POLICIES
    for name, policy in offered.items():
        with npujit.precision(policy):
            call = functools.partial(jitted, x)
            first, *later = timeit.repeat(call, number=1, repeat=21)
            policies.append(
                {
                    "policy": name,
                    "kernels": len(jitted.lower(x).kernels),
                    "first_call_ms": first * 1e3,
                    "median_ms": float(np.median(later)) * 1e3,
                    "relative_error": float(
                        np.linalg.norm(np.asarray(call()) - reference) / np.linalg.norm(reference)
                    ),
                }
            )
    with npujit.precision(next(iter(offered.values()))), npujit.profile(folder) as profile:
        kernels = jitted.lower(x).kernels
        for device in devices:
            with npujit.Stream(device) as stream, mstx.annotate("model execute", stream=stream):
                jitted(x)
    return {
        "devices": [{"index": d.index, "id": d.id, "chip": d.chip.name} for d in devices],
        "kernels": [str(kernel) for kernel in kernels],
        "policies": policies,
        "trace": str(profile.trace_path),
    }


@click.command()
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=pathlib.Path),
    help="The folder for the profile.  [default: a new temporary one]",
)
@_flags.json_option
def command(output: pathlib.Path | None, as_json: bool) -> None:
    """Compile, run and profile a small built-in model."""
    result = _run(output or pathlib.Path(tempfile.mkdtemp(prefix="npujit-demo-")))
    if as_json:
        click.echo(json.dumps(result, indent=1))
        return
    devices = ", ".join(
        f"ascend:{device['index']} (id {device['id']})" for device in result["devices"]
    )
    rows = [[*[*row.values()][:-1], f"{row['relative_error']:.1e}"] for row in result["policies"]]
    sections = [
        f"Devices, each an {result['devices'][0]['chip']} emulated on this CPU:\n{devices}",
        f"A {_LAYERS}-layer transformer encoder, fused into these kernels:\n"
        + "\n".join(result["kernels"]),
        tables.render(
            ["policy", "kernels", "first call (ms)", "median (ms)", "error against float64"], rows
        ),
        "Times are this CPU's, not a chip's.",
        f"A trace of one call on each device, which Perfetto opens:\n{result['trace']}",
    ]
    click.echo("\n\n".join(sections))
