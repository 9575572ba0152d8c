"""`npujit bench` takes a model, and prints the time of one batch under each policy."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import click

import npujit
from npujit.analysis.timing import side_by_side
from npujit.cli import _data_flags, _flags, _summary
from npujit.data.options import DataOptions
from npujit.inference import declaring
from npujit.inference.definition import merged, shape_text
from npujit.inference.model import Model
from npujit.inference.offline.trial import trial
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base import tables
from npujit.runtime.base.errors import ArgumentError
from npujit.runtime.profiler import summary

_KERNELS_SHOWN = 10
_COLUMNS = {
    "policy": "policy",
    "median_ms": "median ms",
    "min_ms": "min ms",
    "p99_ms": "p99 ms",
    "samples_per_second": "samples/s",
    "gflops": "GFLOP/s",
    "compile_ms": "compile ms",
    "chip": "chip",
    "chip_estimate": "estimated on the chip",
    "toolchain": "toolchain",
}


@click.command()
@_flags.model_argument(required=True)
@_flags.input_option(required=False)
@_data_flags.data_options
@_flags.input_shape_option
@_flags.trial_size_option
@click.option("--device", metavar="DEVICE", help="A visible index, or a name such as cpu.")
@_flags.split_option
@_flags.modes_option("By default the model's.")
@click.option(
    "--policy", "files", multiple=True, metavar="FILE", help="From Policy.save. Repeatable."
)
@_flags.field_options
@_flags.json_option
def command(
    source: str,
    inputs: Sequence[str],
    data: DataOptions,
    input_shapes: declaring.InputShapes | None,
    batch_size: int | None,
    device: str | None,
    split: Sequence[str] | None,
    modes: Sequence[str],
    files: Sequence[str],
    overlay: Overlay,
    as_json: bool,
) -> None:
    """Time one batch of a model, under one policy or several.

    Without --input, the inputs are generated. Times are the emulator's. The chip's is estimated.
    """
    if split is not None and device is not None:
        raise click.UsageError("--split excludes --device.")
    place = device if split is None else split
    overlays = {mode: Overlay.of(mode) for mode in modes}
    overlays |= {file: Overlay.of(Policy.load(file)) for file in files}
    soc_version = overlay.chip and overlay.chip.name
    model = npujit.load(source, soc_version=soc_version, device=place, input_shapes=input_shapes)
    model, arrays = trial(model, inputs, batch_size, data)
    definition = model.definition
    samples = next((len(array) for array in arrays if array.ndim), 1)
    if batch_size not in (None, samples):
        raise ArgumentError(
            f"The model or the data does not allow a batch of {batch_size}. Use --batch-size "
            f"{samples}, give more samples, or change the model's shapes with --input_shape."
        )

    compared = overlays or {model.policy.precision_mode: Overlay()}
    timed = {
        name: Model(definition.overlaid(merged(each, overlay)), model.device)
        for name, each in compared.items()
    }
    timings = side_by_side([*timed.items()], arrays, {})
    results = [_result(x, samples) | _summary.numerics(timed[x.policy]) for x in timings]
    shapes = {input.name: array.shape for input, array in zip(model.inputs, arrays, strict=True)}
    if as_json:
        click.echo(json.dumps({"batch_size": samples, "inputs": shapes, "results": results}))
        return
    listed = ", ".join(f"{name} {shape_text(shape)}" for name, shape in shapes.items())
    click.echo(f"{'Given' if inputs else 'Generated'} inputs: {listed}")
    click.echo("Times are the emulator's, and do not predict the chip's, which is estimated.\n")
    click.echo(tables.render([*_COLUMNS.values()], ([*map(r.get, _COLUMNS)] for r in results)))
    if len(timings) == 1:
        click.echo(f"\n{summary.kernel_table(timings[0].kernels[:_KERNELS_SHOWN])}")


def _result(timing: npujit.Benchmark, samples: int) -> dict[str, Any]:
    fields = ("median_ms", "min_ms", "p99_ms", "gflops", "compile_ms", "calls")
    return {
        "policy": timing.policy,
        "samples_per_second": samples / timing.median_ms * 1e3,
        **{field: getattr(timing, field) for field in fields},
        "estimated_ms": timing.check and timing.check.estimated_ms,
        "range_ms": timing.check and timing.check.range_ms,
        "chip_estimate": timing.check.estimate() if timing.check else "",
    }
