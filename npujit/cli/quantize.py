"""`npujit quantize` takes a model and calibration data, and saves a quantised model."""

from __future__ import annotations

import json
import os
import pathlib
from collections.abc import Sequence

import click

from npujit.analysis.precision.criteria import Criteria
from npujit.analysis.precision.records import counted, number
from npujit.analysis.precision.report import plain
from npujit.cli import _data_flags, _flags, _verdict_flags
from npujit.data.options import DataOptions
from npujit.inference import archive
from npujit.inference.offline import feed, sources
from npujit.lowering.precision.policy import Overlay
from npujit.lowering.precision.quantised import SCHEMES
from npujit.quantisation import api, samples
from npujit.quantisation.quantiser import Quantiser


@click.command()
@_flags.model_argument(required=True)
@click.option("-o", "--output", required=True, metavar="FILE", help="The saved model to write.")
@_flags.input_option(required=False)
@_data_flags.data_options
@_flags.batch_size_option(f"By default {samples.BATCH_SIZE}.", default=samples.BATCH_SIZE)
@click.option(
    "--scheme",
    default="w8a8",
    metavar="|".join(SCHEMES),
    show_default=True,
    help="The formats of weights and activations.",
)
@click.option(
    "--skip",
    multiple=True,
    callback=_flags.listed,
    metavar="NAMES",
    help="Layers to leave in floats.",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="ERROR",
    help="Also skip the few layers that take the metric above this.",
)
@_verdict_flags.metric_option
@_verdict_flags.outputs_option
@_verdict_flags.padding_option
@click.option("--skip_layers", metavar="FILE", help="Write the skipped layers as AMCT's config.")
@_flags.policy_options
@_flags.json_option
def command(
    source: str,
    output: str,
    inputs: Sequence[str],
    data: DataOptions,
    batch_size: int,
    scheme: str,
    skip: Sequence[str],
    tolerance: float | None,
    metric: str,
    outputs: Sequence[str],
    padding_from: str | None,
    skip_layers: str | None,
    overlay: Overlay,
    as_json: bool,
) -> None:
    """Quantise a model with the chip's arithmetic, and save it.

    The schemes w8a8, fp8 and hif8 calibrate on --input. With --input, it also prints how far the
    result is from the original.
    """
    scheme = api.checked_scheme(scheme)
    read = [source, *(str(place.path) for place in sources.places([], inputs))]
    _check_targets([*filter(None, [output, skip_layers])], read)
    model = _flags.opened(source, overlay)
    names = [each.name for each in model.outputs]
    wanted = [int(x) if x.isdecimal() and x not in names else x for x in outputs]
    metric = metric.lower().replace("-", "_")
    criteria = Criteria(tolerance or 0, metric, padding_from, wanted or None)
    stream = None
    if inputs:
        stream = samples.Stream(feed.from_flags(model, inputs, data, batch_size), data)
    elif criteria != Criteria(0) or data != DataOptions():
        raise click.UsageError("The flags for data and for judging need --input.")

    quantiser = Quantiser(stream.model if stream else model, stream, scheme, skip)
    quantised = quantiser.quantised() if tolerance is None else quantiser.within(criteria)
    quantised.save(output)
    if skip_layers:
        quantised.save_skip_layers(skip_layers)
    error = quantiser.error(quantised, criteria) if stream else None

    layers, size = counted(len(quantiser.quantised_names), "layer"), os.path.getsize(output)
    if as_json:
        fields = {"output": output, "bytes": size, "scheme": scheme, "metric": metric}
        lists = {"layers": quantiser.quantised_names, "skipped": quantised.skipped}
        click.echo(json.dumps({**fields, "error": plain(error), **lists}))
        return
    click.echo(f"Saved {output} ({size / 1e6:,.1f} MB), with {layers} in {scheme}.")
    if quantised.skipped:
        click.echo(f"These stay in floats: {', '.join(map(repr, quantised.skipped))}.")
    if error is not None:
        click.echo(f"On this data, the metric {metric} gives {number(error)} against the original.")


def _check_targets(targets: Sequence[str], read: Sequence[str]) -> None:
    """Refuses a file that cannot be written, before the long run and not after it."""
    taken = {*map(os.path.realpath, read)}
    for target in targets:
        path = pathlib.Path(os.path.realpath(target))
        if path.is_dir() or not path.parent.is_dir():
            raise click.UsageError(
                f"{target} cannot be written. Name a file in a folder that exists."
            )
        if str(path) in taken:
            raise click.UsageError(f"{target} is the model, an input or another output. Rename it.")
        archive.check_replaceable(path)
        taken.add(str(path))
