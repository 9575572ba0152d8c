"""`npujit tune`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

import click

import npujit
from npujit.cli import _flags
from npujit.dispatch.lowered import TracedCall
from npujit.inference import declaring
from npujit.inference.offline.trial import trial_batch
from npujit.lowering.knowledge import JOBS
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.errors import NpujitError, warn
from npujit.tuning import aoe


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
    if source is not None:
        definition = npujit.load(source, input_shapes=input_shapes).definition
        model = npujit.Model(definition.overlaid(overlay))
        call = model.trace(*trial_batch(definition, inputs, batch_size))
        results = [_tuned(call._replace(name=source), job_type or "2", budget)]
    elif inputs or input_shapes or batch_size or overlay.fields:
        raise click.UsageError("Inputs, shapes and policies describe a model. Name one.")
    else:
        results = [*_tune_waiting([job_type] if job_type else JOBS, budget)]
    if as_json:
        click.echo(json.dumps(results))
    else:
        nothing = (
            'Nothing is waiting. Name a model, or run a program under aoe_tune_mode("offline").'
        )
        click.echo("\n".join(map(_as_text, results)) or nothing)


def _tuned(call: TracedCall, job: str, budget: int) -> dict[str, Any]:
    return {"program": call.name, "job_type": job, **aoe.tune(call, job, budget)._asdict()}


def _tune_waiting(jobs: Sequence[str], budget: int) -> Iterator[dict[str, Any]]:
    for job in jobs:
        for path in sorted(aoe.waiting_folder(job).glob("*.npum")):
            try:
                model = npujit.load(path)
                call = model.trace(*trial_batch(model.definition, (), None))
                yield _tuned(call._replace(name=path.stem), job, budget)
            except NpujitError as error:
                warn(f"{path} was not tuned: {error} Tune it with --input, or delete it.")
            else:
                path.unlink(missing_ok=True)


def _as_text(result: dict[str, Any]) -> str:
    gain = (
        "{before_ms:.4g} ms before, {after_ms:.4g} ms now"
        if result["kept"]
        else "nothing beat its {before_ms:.4g} ms"
    )
    ending = "" if result["is_complete"] else " The budget ran out first."
    summary = f"{{program}}: {gain}, after {{candidates}} candidates.{ending}".format(**result)
    return "\n  ".join([summary, *result["kept"]])
