"""`npujit compile` takes a model and ATC's flags, and writes a saved model."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib

import click
import numpy as np

from npujit.cli import _flags, _stand_ins, _summary
from npujit.inference import archive, declaring, loading
from npujit.inference.definition import Definition
from npujit.inference.model import Model
from npujit.lowering.pipeline import Lowering
from npujit.lowering.precision.modes import MODES
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.base.errors import NpujitError, UnsupportedError

_SUFFIX = ".npum"
_ONNX = 5  # in ATC's numbering of frameworks


@click.command()
@_flags.model_argument(required=True)
@click.option("--output", required=True, metavar="FILE", help=f"With no suffix, gets {_SUFFIX}.")
@click.option(
    "--framework", type=int, metavar="5", default=_ONNX, help=f"Only {_ONNX}, which is ONNX."
)
@_flags.input_shape_option
@_flags.batch_sizes_option
@_flags.policy_options
@_flags.json_option
def command(
    source: str,
    output: str,
    framework: int,
    input_shapes: declaring.InputShapes | None,
    batch_sizes: tuple[int, ...] | None,
    overlay: Overlay,
    as_json: bool,
) -> None:
    """Save a model with its shapes, policy and chip.

    The file is for npujit: it is no .om, and holds no code for a real chip. `npujit atc` takes all
    of ATC's flags, with its defaults and its checks.
    """
    if framework != _ONNX:
        raise click.UsageError(f"Only --framework={_ONNX} is supported. Export the model to ONNX.")
    target = _target(output, source)
    archive.check_replaceable(target)
    definition = declaring.declare(
        loading.read(source, overlay), input_shapes or {}, batch_sizes or ()
    )
    model = Model(definition.overlaid(overlay))

    signatures = definition.fixed_signatures()
    _check_mode(model.resolved())
    if not signatures:
        _check_ops(model)
    for types in signatures:  # finds any error now, and fills the disk cache
        model.lower(*(np.zeros(*type) for type in types)).compile()
    with contextlib.suppress(OSError):  # saving names the cause
        target.parent.mkdir(parents=True, exist_ok=True)
    model.save(target)

    summary = _summary.summarise(str(target), model.resolved()) | {"compiled": len(signatures)}
    if as_json:
        click.echo(json.dumps(summary))
        return
    click.echo(_summary.as_text(summary) + "\n")
    if "precision_mode" not in dict(model.definition.policy.fields):
        click.echo("Every op keeps its dtype. For ATC's default, add --precision_mode=force_fp16.")
    if signatures:
        click.echo("Saved, and compiled into this machine's cache.")
    else:
        click.echo("Saved. Its shapes are dynamic, so it compiles when it is first used.")


def _check_mode(definition: Definition) -> None:
    """Compiling checks this too, but a model with dynamic shapes is saved without compiling."""
    name, chip = dict(definition.policy.fields)["precision_mode"], definition.chip
    if chip and MODES[name].low_dtype not in chip.vector_dtypes:
        raise UnsupportedError(
            f"{chip.name} has no {MODES[name].low_dtype}, which {name} needs. "
            "Choose a float16 mode, or another --soc_version."
        )


def _check_ops(model: Model) -> None:
    """Refuses a model with dynamic shapes if its chip cannot run its ops under its policy."""
    definition = model.resolved()
    if not definition.chip or "float32" in definition.chip.cube_dtypes:
        return
    try:
        call = model.trace(*_stand_ins.small_inputs(definition))
    except NpujitError:
        return  # the guessed sizes do not suit it, and its first call will make this check
    Lowering.assign(call.graph, call.options)


def _target(output: str, source: str) -> pathlib.Path:
    path = pathlib.Path(output)
    if output.endswith(os.sep) or path.name in ("", ".."):
        raise click.UsageError(f"--output {output!r} is a folder. Name the file to write.")
    target = path if path.suffix else path.with_name(path.name + _SUFFIX)
    if os.path.realpath(target) == os.path.realpath(source):
        raise click.UsageError(f"--output would replace the model {source}. Choose another name.")
    return target
