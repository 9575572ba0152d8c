"""`npujit inspect`."""

from __future__ import annotations

import json

import click

from npujit.cli import _summary
from npujit.inference import loading


@click.command()
@click.argument("path", metavar="MODEL", required=False)
@click.option("--model", metavar="FILE", help="The same as the argument.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
def command(path: str | None, model: str | None, as_json: bool) -> None:
    """Describe a saved model or an ONNX file: inputs, outputs, policy and chip."""
    given = [each for each in (path, model) if each is not None]
    if len(given) != 1:
        raise click.UsageError("Name one model file.")
    summary = _summary.summarise(given[0], loading.read(given[0]))
    click.echo(json.dumps(summary) if as_json else _summary.as_text(summary))
