"""`npujit report` takes a model and samples, and prints a verdict on each precision mode."""

from __future__ import annotations

import json
import os
import pathlib
from collections.abc import Sequence

import click

from npujit.analysis.precision import page, text
from npujit.analysis.precision.report import PrecisionReport
from npujit.analysis.precision.study import Study
from npujit.cli import _failures, _flags
from npujit.inference import loading
from npujit.inference.definition import merged
from npujit.inference.model import Model
from npujit.inference.offline.sources import names_in, places, read_inputs
from npujit.lowering.precision.policy import Overlay

_LIST_SUFFIX = ".keep_dtype.cfg"


@click.command()
@_flags.model_argument(required=True)
@_flags.input_option(required=True)
@_flags.modes_option("By default the model's or the policy file's, or else force_fp16.")
@_flags.policy_file_options
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="ERROR",
    default=1e-2,
    show_default=True,
    help="The largest relative L2 error of an output, or share of its integers that differ.",
)
@click.option("--html", metavar="FILE", help="Write a page with plots, every op and the fix.")
@click.option(
    "--fix",
    metavar="FILE",
    help=f"Save a policy that fixes the first mode, and beside it ATC's list as *{_LIST_SUFFIX}.",
)
@click.option("--all_ops", is_flag=True, help="Print every op, and not only the worst.")
@_flags.json_option
def command(
    source: str,
    inputs: Sequence[str],
    modes: list[str],
    overlay: Overlay,
    tolerance: float,
    html: str | None,
    fix: str | None,
    all_ops: bool,
    as_json: bool,
) -> None:
    """Find the ops that break under a precision mode, and a fix.

    It runs the model on the samples, and compares the outputs with those at full precision. If a
    mode fails, it exits with 1, even where --fix finds a fix. If the job cannot run or the model
    cannot be judged, it exits with 2.
    """
    definition = loading.read(source)
    paths = [str(place.path) for place in places(definition.inputs, inputs)]
    if html and fix and os.path.realpath(html) == os.path.realpath(fix):
        raise click.UsageError("--html and --fix name the same file. Choose another name.")
    for target in filter(None, (html, fix)):
        _check_target(target, [source, *paths])
    policy = merged(Overlay.of("force_fp16"), definition.policy, overlay)
    model = Model(definition.overlaid(policy)).feeding(names_in(definition.inputs, inputs))
    study = Study(model, (*read_inputs(model.inputs, inputs).values(),), {}, tolerance)
    policies = [*map(study.policy, modes)] or [study.policy(None)]
    reports = [*map(study.report, policies)]
    for report in reports:
        report.name = pathlib.Path(source).name
        if html or (fix and report is reports[0]):
            report.find_fix()

    # The files come first, so that a reader who closes the pipe cannot lose them.
    if html:
        page.write(reports, html)
    remark = _save_fix(reports[0], fix) if fix else None
    click.echo(_as_json(reports) if as_json else _as_text(reports, all_ops))
    if remark:
        click.echo(remark, err=True)
    if not all(report.is_conclusive for report in reports):
        raise SystemExit(_failures.NO_VERDICT)
    if not all(report.ok for report in reports):
        raise SystemExit(_failures.NO_GO)


def _save_fix(report: PrecisionReport, path: str) -> str:
    """Saves only a policy that passes, and returns what to tell the user."""
    if not (report.fix and report.fix.ok):
        return f"No policy was found that passes, so {path} was not written."
    listed = pathlib.Path(path).with_suffix(_LIST_SUFFIX)
    report.fix.policy.save(path)
    report.fix.policy.save_keep_dtype(listed)
    return f"Saved the policy as {path}, and its keep_dtype list as {listed}."


def _check_target(target: str, sources: Sequence[str]) -> None:
    """Refuses a file that cannot be written, before the long run and not after it."""
    path = pathlib.Path(os.path.realpath(target))
    if path.is_dir() or not path.parent.is_dir():
        raise click.UsageError(f"{target} cannot be written. Name a file in a folder that exists.")
    if str(path) in map(os.path.realpath, sources):
        raise click.UsageError(f"{target} is the model or an input. Choose another name.")


def _as_json(reports: Sequence[PrecisionReport]) -> str:
    fields = [report.to_dict() for report in reports]
    return json.dumps(fields if len(fields) > 1 else fields[0])


def _as_text(reports: Sequence[PrecisionReport], all_ops: bool) -> str:
    parts = [text.comparison(reports)] if len(reports) > 1 else []
    return "\n\n\n".join([*parts, *(report.as_text(every_op=all_ops) for report in reports)])
