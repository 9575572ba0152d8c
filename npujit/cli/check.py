"""`npujit check` takes a model, and prints what a chip would refuse, and its time there."""

from __future__ import annotations

import json

import click

from npujit.analysis.check import checker, subjects
from npujit.cli import _failures, _flags
from npujit.inference import declaring
from npujit.lowering.precision.policy import Overlay


@click.command()
@_flags.model_argument(required=True)
@_flags.input_shape_option
@_flags.policy_options
@click.option("--all_ops", is_flag=True, help="Print every op, and not only the costliest.")
@_flags.json_option
def command(
    source: str,
    input_shapes: declaring.InputShapes | None,
    overlay: Overlay,
    all_ops: bool,
    as_json: bool,
) -> None:
    """Find what the chip would refuse, and estimate its time.

    It runs nothing. Here the mode is by default the model's, or else force_fp16, as in ATC. It
    exits with 1 if the chip would refuse the model, and with 2 if the model cannot be checked.
    """
    default = Overlay.of("force_fp16")
    subject = subjects.of_file(source, overlay, default=default, input_shapes=input_shapes)
    result = checker.checked(subject)
    click.echo(json.dumps(result.to_dict()) if as_json else result.as_text(every_op=all_ops))
    if not result.ok:
        raise SystemExit(_failures.NO_GO)
