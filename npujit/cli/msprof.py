"""`npujit msprof` takes the flags of the vendor's profiler and a program, and writes a profile."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence

import click

from npujit.cli import _programs


@click.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.option("--output", metavar="DIR", default=os.curdir, help="Write the profile here.")
@click.option("--application", metavar="'APP ARGS'", help="The program, if it is not given last.")
@click.option(
    "--msproftx",
    type=click.Choice(["on", "off"], case_sensitive=False),
    default="off",
    help="Record mstx marks and ranges. It is off by default.",
)
@click.option("--mstx-domain-include", metavar="A,B", help="Record only these mstx domains.")
@click.option("--mstx-domain-exclude", metavar="A,B", help="Record all but these mstx domains.")
@click.argument("words", metavar="[APP [ARGS]...]", nargs=-1, type=click.UNPROCESSED)
def command(
    output: str,
    application: str | None,
    msproftx: str,
    mstx_domain_include: str | None,
    mstx_domain_exclude: str | None,
    words: Sequence[str],
) -> None:
    """Profile a program and its child processes.

    It takes the flags of the vendor's msprof, and is on the PATH by that name under `npujit run`.
    """
    domains = _programs.domain_names(mstx_domain_include)
    excluded = _programs.domain_names(mstx_domain_exclude)
    if (domains and excluded) or ((domains or excluded) and msproftx == "off"):
        raise click.UsageError("Give at most one mstx domain filter, together with --msproftx=on.")
    program, *arguments = _application(application, words)
    is_python = _programs.is_python(program)
    if "NPUJIT_PYTHON" not in os.environ:  # Under `npujit run`, a script's own settings stay.
        _programs.enter_environment(is_python=is_python)
    if is_python:
        line = [*_programs.RUN_COMMAND, "--", program, *arguments]
    else:
        line = _programs.command_line(program, arguments)
    sys.exit(_programs.run_profiled(line, output, domains if msproftx == "on" else [], excluded))


def _application(quoted: str | None, words: Sequence[str]) -> Sequence[str]:
    if words and words[0].startswith("-"):
        raise click.UsageError(
            f"The flag {words[0].partition('=')[0]} is not emulated, so leave it out. Calls, "
            "copies and kernels are always recorded, and there are no hardware counters."
        )
    try:
        listed = shlex.split(quoted or "")
    except ValueError as error:
        raise click.UsageError(f"--application cannot be split into words: {error}.") from None
    if bool(listed) == bool(words):
        raise click.UsageError("Name the program once: last, or in --application.")
    return listed or words
