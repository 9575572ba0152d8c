"""`npujit inspect`: a model's file goes in, and its description or its picture comes out."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence

import click

from npujit.cli import _flags, _stand_ins, _summary
from npujit.inference import declaring, loading
from npujit.inference.definition import shape_text
from npujit.inference.model import Model
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.base.errors import NpujitError, ShapeError


@click.command()
@_flags.model_argument(required=True)
@click.option("--draw", "picture", metavar="FILE", help="Also draw the op graph, as an SVG file.")
@_flags.input_option(required=False)
@_flags.input_shape_option
@_flags.policy_options
@_flags.json_option
def command(
    source: str,
    picture: str | None,
    inputs: Sequence[str],
    input_shapes: declaring.InputShapes | None,
    overlay: Overlay,
    as_json: bool,
) -> None:
    """Describe a model: inputs, outputs, policy and chip.

    The other flags change the model that is described and drawn, and not its file. A picture
    takes its sizes from --input or --input_shape. Open sizes are otherwise small.
    """
    if inputs and picture is None:
        raise click.UsageError("--input gives the sizes of a picture. Add --draw FILE.")
    if picture is not None and os.path.realpath(picture) == os.path.realpath(source):
        raise click.UsageError(f"--draw would replace the model {source}. Choose another name.")
    definition = loading.read(source, overlay)
    if input_shapes:
        definition = declaring.declare(definition, input_shapes, ())
    definition = definition.overlaid(overlay)
    summary = _summary.summarise(source, definition)
    text = _summary.as_text(summary)
    if picture is not None:
        shapes = _draw(Model(definition), inputs, picture)
        summary |= {"picture": {"file": picture, "inputs": shapes}}
        text += f"\n\nDrew {picture} for {_listed(shapes)}."
    click.echo(json.dumps(summary) if as_json else text)


def _draw(model: Model, inputs: Sequence[str], path: str) -> dict[str, tuple[int, ...]]:
    """Draws the model, and returns the shapes of the inputs that it is drawn for."""
    from npujit.inference.offline.sources import names_in
    from npujit.inference.offline.trial import trial_batch

    if inputs:
        model = model.feeding(names_in(model.inputs, inputs))
        arrays = trial_batch(model.definition, inputs, None)
    elif shaping := sorted(model.definition.source.static_inputs):
        raise NpujitError(
            f"The inputs {', '.join(shaping)} decide shapes, so they cannot be made up. "
            "Give their values with --input."
        )
    else:
        arrays = _stand_ins.small_inputs(model.definition)
    shapes = {input.name: array.shape for input, array in zip(model.inputs, arrays, strict=True)}
    try:
        lowered = model.lower(*arrays)
    except ShapeError as error:
        if inputs:
            raise
        raise NpujitError(
            f"{error}\nThe inputs were made up: {_listed(shapes)}. "
            "Give their sizes with --input_shape, or their values with --input."
        ) from None
    lowered.draw(path)
    return shapes


def _listed(shapes: dict[str, tuple[int, ...]]) -> str:
    return ", ".join(f"{name} {shape_text(shape)}" for name, shape in shapes.items()) or "no inputs"
