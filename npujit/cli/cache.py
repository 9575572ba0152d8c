"""`npujit cache`: shows and clears what the disk cache keeps."""

from __future__ import annotations

import json
from typing import Any

import click

from npujit.runtime.base import tables
from npujit.runtime.base.errors import FileError
from npujit.runtime.cache import store
from npujit.vendor.c_api import toolkit

_MIB = 2**20
_STORES = {"code": store.CODE, "weights": store.WEIGHTS}


@click.command()
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
@click.option("--clear", "clears", is_flag=True, help="The same as the action `clear`.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def command(action: str, clears: bool, as_json: bool) -> None:
    """Show the disk cache's size, or clear it.

    Clearing removes machine code, programs, weights and the C library. Tuning results stay.
    """
    if clears or action == "clear":
        _clear()
    usage = {name: _usage(each) for name, each in _STORES.items()}
    if as_json:
        click.echo(json.dumps({"folder": str(store.root()), **usage}))
        return
    rows = [
        (name, each["entries"], _in_mib(each["bytes"]), _in_mib(each["limit_bytes"]))
        for name, each in usage.items()
    ]
    click.echo(store.root())
    click.echo(tables.render(("store", "entries", "size", "limit"), rows))


def _clear() -> None:
    try:
        for each in _STORES.values():
            each.clear()
        toolkit.clear()
    except OSError as error:
        raise FileError(f"{error.filename} cannot be removed: {error.strerror}.") from None


def _usage(of: store.Store) -> dict[str, Any]:
    entries = of.entries()
    size = sum(entry.nbytes for entry in entries)
    return {"entries": len(entries), "bytes": size, "limit_bytes": of.limit()}


def _in_mib(size: int) -> str:
    return f"{size / _MIB:,.1f} MiB"
