"""`npujit tune` takes a model, and writes its fastest schedules to the tuning cache."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import click

import npujit
from npujit.cli import _flags, _summary
from npujit.dispatch import aoe
from npujit.inference import declaring
from npujit.inference.offline.trial import trial_batch
from npujit.lowering.precision.policy import Overlay
from npujit.lowering.tuning_cache import JOBS
from npujit.runtime.base.errors import ModelNotFoundError, NpujitError


@click.command()
@_flags.model_argument(required=False)
@_flags.input_option(required=False)
@_flags.input_shape_option
@_flags.trial_size_option
@click.option(
    "--job_type",
    type=click.Choice(JOBS),
    help="1: fusion and layouts. 2, the default: kernel schedules and algorithms.",
)
@click.option(
    "--budget",
    type=click.IntRange(min=1),
    metavar="SECONDS",
    help="For each program. By default 30.",
)
@_flags.policy_options
@_flags.json_option
def command(
    source: str | None,
    inputs: Sequence[str],
    input_shapes: declaring.InputShapes | None,
    batch_size: int | None,
    job_type: str | None,
    budget: int | None,
    overlay: Overlay,
    as_json: bool,
) -> None:
    """Tune a model's kernels for this CPU.

    With no model, it tunes the programs that ran under aoe_tune_mode("offline").
    """
    budget = budget or aoe.default_budget()
    results, failures = [], []

    def tune(model: npujit.Model, name: str, job: str) -> None:
        call = model.trace(*trial_batch(model.definition, inputs, batch_size))
        outcome = aoe.tune(call._replace(name=name), job, budget)
        about = {"program": name, "job_type": job, **_summary.numerics(model)}
        results.append(about | outcome._asdict())
        if not as_json:
            click.echo(_as_text(results[-1]))

    if source is not None:
        tune(_flags.opened(source, overlay, input_shapes=input_shapes), source, job_type or "2")
    elif inputs or input_shapes or batch_size or overlay.fields:
        raise click.UsageError("Inputs, shapes and policies describe a model. Name one.")
    else:
        for job in [job_type] if job_type else JOBS:
            for path in sorted(aoe.waiting_folder(job).glob("*.npum")):
                try:
                    tune(npujit.load(path), path.stem, job)
                    path.unlink(missing_ok=True)
                except ModelNotFoundError:
                    continue  # another `npujit tune` has finished it
                except NpujitError as error:
                    failures.append(f"{path} was not tuned: {error}")
    if as_json:
        click.echo(json.dumps(results))
    elif not (results or failures):
        click.echo(
            'Nothing is waiting. Name a model, or run a program under aoe_tune_mode("offline").'
        )
    if failures:
        way_out = "Delete such a file. To tune it first, name it and give --input."
        raise click.ClickException("\n".join([*failures, way_out]))


def _as_text(result: dict[str, Any]) -> str:
    gain = (
        "{before_ms:.4g} ms before, {after_ms:.4g} ms now"
        if result["kept"]
        else "nothing beat its {before_ms:.4g} ms"
    )
    ending = "" if result["is_complete"] else " The budget ran out first."
    summary = f"{{program}}: {gain}. Candidates: {{candidates}}.{ending}".format(**result)
    numerics = "Chip: {chip}. Toolchain: {toolchain}.".format(**result)
    return "\n  ".join([summary, numerics, *result["kept"]])
