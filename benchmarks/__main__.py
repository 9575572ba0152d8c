"""`python -m benchmarks [SUITE ...]` runs the named suites, or all of them."""

from __future__ import annotations

import dataclasses
import importlib
import json
import pkgutil
from typing import TextIO

import click

import benchmarks

SUITES = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if not m.name.startswith("_")]


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option("--json", "json_file", type=click.File("w"), help="Also write the figures here.")
def main(suites: tuple[str, ...], json_file: TextIO | None) -> None:
    rows = []
    for suite in suites or SUITES:
        for row in importlib.import_module(f"benchmarks.{suite}").run():
            bounds = [(">=", row.at_least), ("<=", row.at_most)]
            target = " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
            verdict = "" if row.is_met else "MISSED"
            click.echo(f"{row.name:<58} {row.value:8.3g}  {target:<8} {verdict:<6} {row.detail}")
            rows.append({"suite": suite, **dataclasses.asdict(row)})
    if json_file:
        json.dump(rows, json_file, indent=1)


main()
