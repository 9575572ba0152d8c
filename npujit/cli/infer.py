"""`npujit infer` takes a model and files of samples, and writes a folder of results."""

from __future__ import annotations

import contextlib
import json
import logging
import pathlib
from collections.abc import Callable, Iterator, Sequence

import click

import npujit
from npujit.cli import _flags
from npujit.inference import declaring
from npujit.inference.model import Model
from npujit.inference.offline import job, resuming, sources, summary
from npujit.inference.offline.columns import Files
from npujit.inference.offline.dataset import USUAL_BATCH_SIZE, Dataset
from npujit.inference.offline.layout import layouts
from npujit.inference.offline.outputs import file_names
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.base import chips, progress
from npujit.runtime.base.errors import NpujitError


@click.command()
@_flags.model_argument(required=True)
@_flags.input_option(required=True)
@click.option("--output", required=True, metavar="DIR", help="Gets <output name>.npy for each.")
@click.option("--overwrite", is_flag=True, help="Write to a folder that holds other results.")
@click.option("--device", metavar="0,1,2", help="Visible indices, or cpu or gpu. By default all.")
@_flags.batch_size_option(
    f"By default {USUAL_BATCH_SIZE}, or the nearest that the model takes.", default=USUAL_BATCH_SIZE
)
@_flags.input_shape_option
@_flags.policy_options
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option("--profile", metavar="DIR", help="Write a profile to this folder.")
@_flags.json_option
def command(
    source: str,
    inputs: Sequence[str],
    output: str,
    overwrite: bool,
    device: str | None,
    batch_size: int,
    input_shapes: declaring.InputShapes | None,
    overlay: Overlay,
    scheduler: str | None,
    profile: str | None,
    as_json: bool,
) -> None:
    """Run a model over a data set, on several devices.

    The devices take batches in turn. If the job is cut short, the same command resumes it.
    """
    if scheduler is not None and profile is not None:
        raise click.UsageError("--profile sees only this process, so it excludes --scheduler.")
    # Dask logs a traceback for a lost scheduler, which the job's own error explains.
    logging.getLogger("distributed.client").disabled = True
    devices = None if device is None else [*filter(None, map(str.strip, device.split(",")))]
    model = _flags.opened(source, overlay, input_shapes=input_shapes)
    model = model.feeding(sources.names_in(model.inputs, inputs))
    chip = _chip(model, devices)
    destination = pathlib.Path(output)
    output_folders = [destination / name for name in file_names([x.name for x in model.outputs])]
    columns = sources.from_paths(model.inputs, inputs, [destination, *output_folders])
    dataset = Dataset(model.definition, columns, batch_size)

    folder = resuming.OutputFolder(
        destination,
        dataset,
        layouts(model, dataset),
        resuming.fingerprint(model, chip, npujit.__version__),
        sources=[pathlib.Path(source), *(c.path for c in columns if c.path)],
        may_overwrite=overwrite,
    )
    profiled = contextlib.nullcontext() if profile is None else npujit.profile(profile)
    with (
        job.open_runner(model, devices, scheduler) as runner,
        profiled,
        folder,
        _progress(dataset.count, folder) as advance,
    ):
        tally = job.run(dataset, runner, folder, advance)

    targets = zip(model.outputs, folder.targets.paths, strict=True)
    paths = {each.name: str(path) for each, path in targets}
    left_out = [
        c.path / name for c in columns if isinstance(c, Files) for name in c.listing.left_out
    ]
    facts = tally.summary() | {
        "batch_size": dataset.batch_size,
        "outputs": paths,
        "chip": chip.name,
        "toolchain": model.definition.toolchain(model.policy, chip),
        "policy": summary.acting_policy(model.resolved().policy, chip),
        "nonfinite_samples": folder.nonfinite_samples,
        "files_left_out": len(left_out),
        "first_left_out": str(left_out[0]) if left_out else None,
    }
    if as_json:
        click.echo(json.dumps(facts))
        return
    click.echo(summary.as_text(facts) + "\n")
    for name, path in paths.items():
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
def _progress(total: int, folder: resuming.OutputFolder) -> Iterator[Callable[[int], None]]:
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
        if done and folder.is_owned():
            click.echo(
                f"{done:,} of {total:,} samples are finished and kept. The same command resumes.",
                err=True,
            )
        raise
