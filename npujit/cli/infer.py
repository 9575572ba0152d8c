"""`npujit infer` takes a model and files of samples, and writes a table or a folder of results."""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import click

import npujit
from npujit.cli import _data_flags, _flags
from npujit.data.options import DataOptions
from npujit.inference import declaring
from npujit.inference.model import Model
from npujit.inference.offline import feed, job, publishing, resuming, streaming, summary
from npujit.inference.offline.outputs import file_names
from npujit.inference.offline.plan import USUAL_BATCH_SIZE
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.base import chips, progress
from npujit.runtime.base.errors import NpujitError, warn

Store: TypeAlias = resuming.OutputFolder | publishing.Publication


@click.command()
@_flags.model_argument(required=True)
@_flags.input_option(required=True)
@click.option(
    "--output",
    required=True,
    metavar="PATH",
    help="A .parquet, .jsonl or .csv file with a row for each sample, or a folder for .npy files.",
)
@_data_flags.data_options
@click.option("--id", metavar="COLUMN", help="The table's column to carry to the output.")
@click.option("--skip_bad", is_flag=True, help="List bad samples beside the output, and go on.")
@click.option("--overwrite", is_flag=True, help="Write to a folder that holds other results.")
@click.option("--device", metavar="0,1,2", help="Visible indices, or cpu or gpu. By default all.")
@_flags.split_option
@_flags.batch_size_option(f"By default {USUAL_BATCH_SIZE} or the nearest that the model takes.")
@_flags.input_shape_option
@_flags.policy_options
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option("--profile", metavar="DIR", help="Write a profile to this folder.")
@_flags.json_option
def command(
    source: str,
    inputs: Sequence[str],
    output: str,
    data: DataOptions,
    overwrite: bool,
    device: str | None,
    split: Sequence[str] | None,
    batch_size: int | None,
    input_shapes: declaring.InputShapes | None,
    overlay: Overlay,
    scheduler: str | None,
    profile: str | None,
    as_json: bool,
) -> None:
    """Run a model over a data set, on several devices.

    The devices take batches in turn, or with --split each runs a stage of the model.
    If the job is cut short, the same command resumes it.
    """
    if scheduler is not None and profile is not None:
        raise click.UsageError("--profile sees only this process, so it excludes --scheduler.")
    if split is not None and (device is not None or scheduler is not None):
        raise click.UsageError("--split excludes --device and --scheduler.")
    # Dask logs a traceback for a lost scheduler, which the job's own error explains.
    logging.getLogger("distributed.client").disabled = True
    devices = None if device is None else [*filter(None, map(str.strip, device.split(",")))]
    model = _flags.opened(source, overlay, input_shapes=input_shapes, device=split)
    chip = _chip(model, devices or split)
    destination = pathlib.Path(output)
    output_folders = [destination / name for name in file_names([x.name for x in model.outputs])]
    opened = feed.from_flags(model, inputs, data, batch_size, [destination, *output_folders])
    model, samples, dataset = opened.model, opened.samples, opened.dataset
    fingerprint = resuming.fingerprint(model, chip, npujit.__version__)
    sources = [pathlib.Path(source), *samples.paths]

    store: Store
    if dataset and not (publishing.is_table(destination) or data.skip_bad or opened.labels):
        plan = dataset.plan_for(model)
        if plan.warning:
            warn(plan.warning)
        found = plan.layouts
        store = resuming.OutputFolder(destination, dataset, found, fingerprint, sources, overwrite)
        running = job.open_runner(model, devices, scheduler)
        run: Callable[..., summary.Tally] = functools.partial(job.run, dataset)
    else:
        store = publishing.Publication(destination, opened, fingerprint, sources, overwrite)
        running = streaming.open_runner(opened, devices, scheduler)
        run = functools.partial(streaming.run, opened)
    profiled = contextlib.nullcontext() if profile is None else npujit.profile(profile)
    with running as runner, profiled, store, _progress(samples.count, store) as advance:
        tally = run(runner, store, advance)

    facts = tally.summary() | {
        "batch_size": tally.batch_size or opened.batch_size,
        "outputs": {name: str(path) for name, path in store.paths.items()},
        "chip": chip.name,
        "toolchain": model.definition.toolchain(model.policy, chip),
        "policy": summary.acting_policy(model.resolved().policy, chip),
        "nonfinite_samples": store.nonfinite_samples,
        "files_left_out": len(samples.left_out),
        "first_left_out": str(samples.left_out[0]) if samples.left_out else None,
        "empty_rows": samples.empty_rows(),
        "max_length": opened.recipe.preparer.max_length,
        "rejects": str(publishing.rejects_path(destination)) if tally.rejected else None,
    }
    if as_json:
        click.echo(json.dumps(facts))
        return
    click.echo(summary.as_text(facts) + "\n")
    for name, path in store.paths.items():
        click.echo(f"Output {name!r}: {click.format_filename(path)}")
    if isinstance(profiled, npujit.profile):
        click.echo(f"Trace: {profiled.trace_path}")


def _chip(model: Model, devices: Sequence[str] | None) -> chips.Chip:
    """Goes by the devices' names, since on a cluster the devices themselves are the workers'."""
    for chip in (chips.HOST, chips.GPU):
        if any(chip.kind in name.lower() for name in devices or ()):
            return chip
    return model.definition.chip or chips.selected_ascend_chip()


@contextlib.contextmanager
def _progress(total: int | None, store: Store) -> Iterator[Callable[[int], None]]:
    """Shows a bar on a terminal and, if the job stops, says what is left of it."""
    done = 0

    def advance(samples: int) -> None:
        nonlocal done
        done += samples
        advance_bar(samples)

    try:
        with progress.bar("Samples", total) as advance_bar:
            yield advance
    except (NpujitError, KeyboardInterrupt):
        if done and store.is_owned():
            share = f"{done:,} of {total:,}" if total else f"{done:,}"
            click.echo(
                f"{share} samples are finished and kept. The same command resumes.", err=True
            )
        raise
