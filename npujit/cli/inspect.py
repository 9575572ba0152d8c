"""`npujit inspect`."""

from __future__ import annotations

import json

import click

from npujit.cli import _flags, _summary
from npujit.inference import loading


@click.command()
@_flags.model_argument(required=True)
@_flags.json_option
def command(source: str, as_json: bool) -> None:
    """Describe a model: inputs, outputs, policy and chip."""
    summary = _summary.summarise(source, loading.read(source))
    click.echo(json.dumps(summary) if as_json else _summary.as_text(summary))
