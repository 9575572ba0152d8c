"""`npujit run` takes a script, a module or a program, and runs it on the stand-ins for CANN."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Sequence

import click

import npujit
from npujit.cli import _programs
from npujit.vendor import environment


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--profile", "directory", metavar="DIR", help="Write a profile to this folder.")
@click.option("--mstx-domain-include", metavar="A,B", help="Profile only these mstx domains.")
@click.option("--mstx-domain-exclude", metavar="A,B", help="Profile all but these mstx domains.")
@click.option("--jax", "as_jax", is_flag=True, help="Make `import jax` give npujit.")
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a Python module, as in python -m.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(
    directory: str | None,
    mstx_domain_include: str | None,
    mstx_domain_exclude: str | None,
    as_jax: bool,
    is_module: bool,
    program: str,
    arguments: Sequence[str],
) -> None:
    """Run a program with the emulator in place of CANN.

    PROGRAM is a Python script, or any other program, such as `bash run.sh`. It needs no change, and
    what follows its name is passed to it. It finds atc and msprof on its PATH, can import acl and
    mstx, and can build against AscendCL's headers and library.
    """
    domains = _programs.domain_names(mstx_domain_include)
    excluded = _programs.domain_names(mstx_domain_exclude)
    if (domains and excluded) or ((domains or excluded) and directory is None):
        raise click.UsageError("Give at most one mstx domain filter, together with --profile.")
    is_python = is_module or _programs.is_python(program)
    _programs.enter_environment(is_python=is_python)
    if as_jax:
        os.environ.update(environment.jax_changes(os.environ))
    if is_python and directory is None:
        if as_jax:
            npujit.install_as_jax()
        sys.exit(_run_as_main(program, arguments, is_module))
    if is_python:
        flags = [flag for flag, is_set in [("--jax", as_jax), ("-m", is_module)] if is_set]
        line = [*_programs.RUN_COMMAND, *flags, "--", program, *arguments]
    else:
        line = _programs.command_line(program, arguments)
    if directory is None:
        _programs.replace_process(line)
    sys.exit(_programs.run_profiled(line, directory, domains, excluded))


def _run_as_main(name: str, arguments: Sequence[str], is_module: bool) -> str | int | None:
    """Runs a script or a module in this process, and returns what to pass to `sys.exit`."""
    sys.argv = [name, *arguments]
    folder = os.getcwd() if is_module else os.path.dirname(os.path.realpath(name))
    sys.path[:1] = [str(environment.STAND_INS), folder]
    try:
        if is_module:
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(name, run_name="__main__")
    except SystemExit as request:
        return request.code
    except Exception as error:  # shown as Python would: with the script's frames, and not ours
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0
