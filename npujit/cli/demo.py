"""`npujit demo` shows a built-in model that breaks in float16, the culprit, the fix, and a run."""

from __future__ import annotations

import functools
import json
import pathlib
import re
import tempfile
import textwrap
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

_BATCH, _LENGTH, _WIDTH, _HEADS, _LAYERS = 4, 32, 128, 4, 2
_OUTLIER = 600  # Trained transformers keep values this large in a few channels.
_MODE = "force_fp16"
_POLICIES = {
    "must_keep_origin_dtype": npujit.Policy(),
    "matmul_allow_hf32": npujit.Policy(matmul_allow_hf32=True),
}
_FLOAT16_CUBE_POLICIES = {"allow_fp32_to_fp16": npujit.Policy("allow_fp32_to_fp16")}


def _rms_norm(x: Any) -> Any:
    with npujit.scope("norm"):
        return x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + 1e-6)


def _make_encoder(rng: np.random.Generator) -> Callable[[Any], Any]:
    """Makes a transformer encoder with random weights, whose first layer gives one huge channel."""

    def weight(rows: int, columns: int) -> NDArray:
        return rng.normal(0, rows**-0.5, (rows, columns)).astype(np.float32)

    shapes = [(_WIDTH, _WIDTH)] * 4 + [(_WIDTH, 4 * _WIDTH), (4 * _WIDTH, _WIDTH)]
    layers = [[weight(*shape) for shape in shapes] for _ in range(_LAYERS)]
    biases = np.zeros((_LAYERS, _WIDTH), np.float32)
    biases[0, 0] = _OUTLIER

    def encoder(x: Any) -> Any:
        for number, (*projections, merge, up, down) in enumerate(layers):
            with npujit.scope(f"layer{number}"):
                heads = (x @ w for w in projections)
                q, k, v = (h.reshape(_BATCH, _LENGTH, _HEADS, -1).swapaxes(1, 2) for h in heads)
                x = x + nn.attention(q, k, v).swapaxes(1, 2).reshape(x.shape) @ merge
                x = _rms_norm(x + nn.gelu(x @ up) @ down + biases[number])
        return x

    return encoder


def _error(found: Any, reference: NDArray) -> float:
    return float(np.linalg.norm(np.asarray(found) - reference) / np.linalg.norm(reference))


def _timed(encoder: Callable[[Any], Any], x: NDArray, policy: npujit.Policy) -> dict[str, Any]:
    jitted = npujit.jit(encoder, policy=policy)
    first, *later = timeit.repeat(functools.partial(jitted, x), number=1, repeat=21)
    return {
        "kernels": len(jitted.lower(x).kernels),
        "first_call_ms": first * 1e3,
        "median_ms": float(np.median(later)) * 1e3,
        "relative_error": _error(jitted(x), np.asarray(encoder(x.astype(np.float64)))),
    }


def _run(folder: pathlib.Path) -> dict[str, Any]:
    rng, devices = np.random.default_rng(0), npujit.devices()
    encoder = _make_encoder(rng)
    batches = rng.standard_normal((len(devices), _BATCH, _LENGTH, _WIDTH), np.float32)
    report = npujit.precision_report(encoder, batches[0], policy=_MODE)
    fix = report.find_fix()
    if fix is None:
        raise click.ClickException(report.verdict)

    exact = _POLICIES if "float32" in devices[0].chip.cube_dtypes else _FLOAT16_CUBE_POLICIES
    policies = exact | {f"{_MODE} with the fix": fix.policy}
    mended, results = npujit.jit(encoder, policy=fix.policy), []
    with npujit.profile(folder) as profile:
        for device, x in zip(devices, batches, strict=True):
            with npujit.Stream(device) as stream, mstx.annotate("model execute", stream=stream):
                results.append(mended(x))
    references = [np.asarray(encoder(x.astype(np.float64))) for x in batches]  # on NumPy
    return {
        "verdict": re.sub(r" at \S+:\d+", "", report.verdict),  # No line of the user's made an op.
        "culprits": [{"name": op.name, "cause": op.cause} for op in report.culprits],
        "fix": {"kept": fix.kept, "error": fix.error, "summary": str(fix)},
        "devices": [
            {"index": d.index, "id": d.id, "chip": d.chip.name, "relative_error": error}
            for d, error in zip(devices, map(_error, results, references), strict=True)
        ],
        "kernels": [str(kernel) for kernel in mended.lower(batches[0]).kernels],
        "policies": [
            {"policy": name, **_timed(encoder, batches[0], policy)}
            for name, policy in policies.items()
        ],
        "trace": str(profile.trace_path),
    }


def _step(title: str, *paragraphs: str) -> str:
    return "\n".join([title, *(textwrap.indent(each, "   ") for each in paragraphs)])


def _as_text(result: dict[str, Any]) -> str:
    wrapped = functools.partial(textwrap.fill, width=96, break_long_words=False)
    devices, fix = result["devices"], result["fix"]
    columns = ["policy", "kernels", "first call (ms)", "median (ms)", "error against float64"]
    rows = [[*[*row.values()][:-1], f"{row['relative_error']:.1e}"] for row in result["policies"]]
    worst = max(device["relative_error"] for device in devices)
    listed = ", ".join(f"ascend:{device['index']} (id {device['id']})" for device in devices)
    steps = [
        _step(
            f"1. Does a {_LAYERS}-layer transformer survive float16?", wrapped(result["verdict"])
        ),
        _step("2. The culprit", *(f"{op['name']}: {op['cause']}" for op in result["culprits"])),
        _step(
            "3. The fix",
            wrapped(fix["summary"]),
            f'npujit.Policy("{_MODE}", keep_dtype={[*fix["kept"]]})\n',
            tables.render(columns, rows),
            "Times are this CPU's, not a chip's.",
        ),
        _step(
            f"4. The mended model on every device, each an emulated {devices[0]['chip']}",
            wrapped(f"One batch ran on each of {listed}. The largest error was {worst:.1e}."),
            f"The trace, which Perfetto opens: {result['trace']}",
        ),
        "For a model of your own: npujit report MODEL --input DATA --fix policy.json",
    ]
    return "\n\n".join(steps)


@click.command()
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=pathlib.Path),
    help="The folder for the profile.  [default: a new temporary one]",
)
@_flags.json_option
def command(output: pathlib.Path | None, as_json: bool) -> None:
    """Break a small model in float16, mend it, and run it.

    It names the culprit, finds a fix, and runs the mended model on every device.
    """
    result = _run(output or pathlib.Path(tempfile.mkdtemp(prefix="npujit-demo-")))
    click.echo(json.dumps(result, indent=1) if as_json else _as_text(result))
