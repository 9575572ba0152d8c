"""Defines the flags with which `report` and `quantize` say how outputs are judged."""

from __future__ import annotations

import click

from npujit.analysis.precision.metrics import METRICS
from npujit.cli import _flags

metric_option = click.option(
    "--metric",
    default="l2",
    metavar="|".join(METRICS),
    show_default=True,
    help="How the outputs are compared.",
)
outputs_option = click.option(
    "--outputs",
    multiple=True,
    callback=_flags.listed,
    metavar="NAMES",
    help="The names or positions of the outputs to judge. By default all.",
)
padding_option = click.option(
    "--padding_from", metavar="INPUT", help="Its zeros mark what is not judged."
)
