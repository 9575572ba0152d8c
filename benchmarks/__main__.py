"""`python -m benchmarks [SUITE ...]` runs the named suites, or all of them."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import json
import multiprocessing
import pkgutil
from typing import TextIO

import click

import benchmarks
from benchmarks import _chart
from benchmarks._harness import Row, run_suite

SUITES = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if not m.name.startswith("_")]


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option("--json", "json_file", type=click.File("w"), help="Also write the figures here.")
@click.option("--chart", type=click.Path(dir_okay=False), help="Draw the headline figures here.")
def main(suites: tuple[str, ...], json_file: TextIO | None, chart: str | None) -> None:
    rows: dict[str, list[Row]] = {}
    # A process for each suite, so that none inherits another's threads, caches or heap.
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for suite in suites or SUITES:
            rows[suite] = pool.submit(run_suite, suite).result()
    if json_file:
        json.dump({s: [*map(dataclasses.asdict, r)] for s, r in rows.items()}, json_file, indent=1)
    if chart:
        _chart.draw([row for each in rows.values() for row in each], chart)


if __name__ == "__main__":
    main()
