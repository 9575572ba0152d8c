"""`npujit devices` prints a table of the visible devices."""

from __future__ import annotations

import json

import click

from npujit.runtime import devices
from npujit.runtime.base import tables
from npujit.runtime.base.chips import GIB


@click.command()
@click.option(
    "--kind",
    type=click.Choice(devices.KINDS, case_sensitive=False),
    default="ascend",
    help="By default ascend.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def command(kind: str, as_json: bool) -> None:
    """List the visible devices: index, id, chip and memory."""
    rows = [
        (device.index, device.id, device.chip.name, device.memory_stats()["bytes_limit"])
        for device in devices.devices(kind)
    ]
    if as_json:
        fields = ("kind", "index", "id", "chip", "memory_bytes")
        click.echo(json.dumps([dict(zip(fields, (kind, *row), strict=True)) for row in rows]))
    else:
        shown = [(*row[:-1], f"{row[-1] / GIB:.4g} GiB") for row in rows]
        click.echo(tables.render(("index", "id", "chip", "memory"), shown))
