"""`npujit report` takes a model and samples, and prints a verdict on each chip and mode."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import click

from npujit.analysis.precision import api, atc, summaries
from npujit.analysis.precision.calls import Call
from npujit.analysis.precision.criteria import Criteria
from npujit.analysis.precision.report import PrecisionReport, Reports
from npujit.analysis.precision.study import Study
from npujit.cli import _data_flags, _failures, _flags, _verdict_flags
from npujit.data import opening
from npujit.data.options import DataOptions
from npujit.inference import loading
from npujit.inference.definition import merged
from npujit.inference.model import Model
from npujit.inference.offline import feed, sources
from npujit.inference.offline.columns import Files
from npujit.lowering.precision import entries
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base.errors import NpujitError

_LIST_SUFFIX = atc.SUFFIXES["keep_dtype"]


class _Targets(NamedTuple):
    """These are the files to write, by their flags."""

    html: str | None
    fix: str | None
    junit: str | None
    markdown: str | None


@click.command()
@_flags.model_argument(required=True)
@_flags.input_option(required=True)
@_data_flags.data_options
@_flags.batch_size_option("Stream the samples. By default 32, but arrays run as one batch.")
@_flags.modes_option("By default the model's or the policy file's, or else force_fp16.")
@click.option(
    "--soc_version",
    "chips",
    multiple=True,
    callback=_flags.listed,
    metavar="CHIPS",
    help="One, or several to compare, as in Ascend310P3,Ascend910B3.",
)
@functools.partial(_flags.policy_file_options, skipped=["soc_version"])
@_verdict_flags.metric_option
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="ERROR",
    default=1e-2,
    show_default=True,
    help="The largest value of the metric that passes.",
)
@_verdict_flags.outputs_option
@_verdict_flags.padding_option
@click.option("--reference", metavar="MODEL", help="Compare with this model, at full precision.")
@click.option("--html", metavar="FILE", help="Write a page with plots, every op and the fix.")
@click.option(
    "--fix",
    metavar="FILE",
    help=f"Save a policy that fixes the first mode, and beside it ATC's files, as *{_LIST_SUFFIX}.",
)
@click.option("--junit", metavar="FILE", help="Write a test case for each verdict, as JUnit XML.")
@click.option("--markdown", metavar="FILE", help="Write a summary for a pull request.")
@click.option("--check", "with_check", is_flag=True, help="Also fail if the chip would refuse it.")
@click.option("--all_ops", is_flag=True, help="Print every op, and not only the worst.")
@_flags.json_option
def command(
    source: str,
    inputs: Sequence[str],
    data: DataOptions,
    batch_size: int | None,
    modes: list[str],
    chips: list[str],
    overlay: Overlay,
    metric: str,
    tolerance: float,
    outputs: list[str],
    padding_from: str | None,
    reference: str | None,
    with_check: bool,
    all_ops: bool,
    as_json: bool,
    **files: Any,
) -> None:
    """Find the ops that break under a precision mode, and a fix.

    It runs the model on the samples, and compares the outputs with those at full precision. If a
    mode fails, it exits with 1, even where --fix finds a fix. If the job cannot run or the model
    cannot be judged, it exits with 2. With --check, what the chip would refuse also gives 1.
    """
    targets, name = _Targets(**files), pathlib.Path(source).name
    _check_targets(targets, [source, reference, *_input_paths(inputs)])
    with _failure_written(targets, name):
        for chip in chips:  # A misspelt one is refused before the model is read.
            Policy(soc_version=chip)
        definition = loading.read(source, overlay)
        policy = merged(Overlay.of("force_fp16"), definition.policy, overlay)
        model = Model(definition.overlaid(policy))
        names = [output.name for output in model.outputs]
        wanted = [int(x) if x.isdecimal() and x not in names else x for x in outputs]
        criteria = Criteria(
            tolerance, metric.lower().replace("-", "_"), padding_from, wanted or None
        )
        other = None if reference is None else Model(loading.read(reference))
        study = _study(model, inputs, data, batch_size, criteria, other)
        study.name = name
        policies = [*_policies(study, chips, modes)]
        is_one = len(policies) == 1 and not with_check  # To the check, a refusal is an answer.
        reports = Reports(map(study.report, policies)) if is_one else study.reports(policies)
        for report in reports:
            if all_ops:
                report.measure_ops()
            if targets.html or (targets.fix and report is reports[0]):
                report.find_fix()

    # The files come first, so that a reader who closes the pipe cannot lose them.
    remark = _write(reports, targets, with_check)
    click.echo(_as_json(reports) if as_json else _as_text(reports, all_ops))
    if remark:
        click.echo(remark, err=True)
    if with_check and any(report.check and not report.check.ok for report in reports):
        raise SystemExit(_failures.NO_GO)
    if not all(report.is_conclusive for report in reports):
        raise SystemExit(_failures.NO_VERDICT)
    if not reports.ok:
        raise SystemExit(_failures.NO_GO)


def _study(
    model: Model,
    inputs: Sequence[str],
    data: DataOptions,
    batch_size: int | None,
    criteria: Criteria,
    reference: Model | None,
) -> Study:
    """Arrays that make one batch run as one, which also suits a model with no axis for samples."""
    places = sources.places(model.inputs, inputs)
    is_stream = any(opening.reads(place.path, data, ()) for place in places)
    if not (is_stream or batch_size or data != DataOptions()):
        model = model.feeding(sources.names_in(model.inputs, inputs))
        columns = sources.from_paths(model.inputs, inputs)
        if not any(isinstance(x, Files) and x.has_several_shapes() for x in columns):
            return api.of_call(Call(model, [x.whole() for x in columns], {}), criteria, reference)
    fed = feed.from_flags(model, inputs, data, batch_size)
    return api.of_feed(fed, data, criteria, reference)


def _policies(study: Study, chips: Sequence[str], modes: Sequence[str]) -> Iterator[Policy]:
    by_mode = [*map(study.policy, modes)] or [study.policy(None)]
    if not chips:
        yield from by_mode
    for chip in chips:
        yield from (dataclasses.replace(policy, soc_version=chip) for policy in by_mode)


def _input_paths(inputs: Sequence[str]) -> list[str]:
    return [str(place.path) for place in sources.places([], inputs)]


def _check_targets(targets: _Targets, read: Sequence[str | None]) -> None:
    """Refuses a file that cannot be written, before the long run and not after it."""
    flags: dict[pathlib.Path, str] = {}
    for flag, target in targets._asdict().items():
        if target is None:
            continue
        path = pathlib.Path(os.path.realpath(target))
        if (other := flags.setdefault(path, flag)) != flag:
            raise click.UsageError(f"--{other} and --{flag} name the same file. Choose another.")
        if path.is_dir() or not path.parent.is_dir():
            raise click.UsageError(
                f"{target} cannot be written. Name a file in a folder that exists."
            )
        if str(path) in map(os.path.realpath, filter(None, read)):
            raise click.UsageError(f"{target} is the model or an input. Choose another name.")


@contextlib.contextmanager
def _failure_written(targets: _Targets, name: str) -> Iterator[None]:
    """CI may read only these files, so those of an earlier job that passed must not stay."""
    try:
        yield
    except Exception as error:
        message = str(error.args[0] if isinstance(error, NpujitError) else repr(error))
        if targets.junit:
            entries.write_text(targets.junit, summaries.junit_of_error(name, message))
        if targets.markdown:
            entries.write_text(targets.markdown, summaries.markdown_of_error(name, message))
        raise


def _write(reports: Reports, targets: _Targets, with_check: bool) -> str | None:
    """Returns what to tell the user of the fix."""
    if targets.fix:
        reports[0].name_files_after(targets.fix)
    if targets.html:
        reports.to_html(targets.html)
    if targets.junit:
        reports.to_junit(targets.junit, with_check=with_check)
    if targets.markdown:
        reports.to_markdown(targets.markdown)
    return _save_fix(reports[0], targets.fix) if targets.fix else None


def _save_fix(report: PrecisionReport, path: str) -> str:
    """Saves only a policy that passes."""
    if not (report.fix and report.fix.ok):
        return f"No policy was found that passes, so {path} was not written."
    listed = pathlib.Path(path).with_suffix(_LIST_SUFFIX)
    report.fix.policy.save(path)
    report.fix.policy.save_keep_dtype(listed)
    lines = [f"Saved the policy as {path}, and its keep_dtype list as {listed}."]
    report.save_export(pathlib.Path(path).with_suffix(".export"))
    if chip_command := report.atc():
        for name, text in chip_command.files.items():
            entries.write_text(name, text)
        lines += ["To build the model for the chip:", f"  {chip_command.line}"]
        lines += chip_command.caveats
    return "\n".join(lines)


def _as_json(reports: Reports) -> str:
    fields = [report.to_dict() for report in reports]
    return json.dumps(fields if len(fields) > 1 else fields[0])


def _as_text(reports: Reports, all_ops: bool) -> str:
    parts = [str(reports)] if len(reports) > 1 else []
    return "\n\n\n".join([*parts, *(report.as_text(every_op=all_ops) for report in reports)])
