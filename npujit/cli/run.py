"""`npujit run` takes a Python script, and runs it on the stand-ins for the vendor's modules."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Sequence

import click

import npujit

_STAND_INS = os.path.join(os.path.dirname(npujit.__file__), "vendor", "stand_ins")


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--profile", "directory", metavar="DIR", help="Write a profile to this folder.")
@click.option("--mstx-domain-include", metavar="A,B", help="Profile only these mstx domains.")
@click.option("--mstx-domain-exclude", metavar="A,B", help="Profile all but these mstx domains.")
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(
    directory: str | None,
    mstx_domain_include: str | None,
    mstx_domain_exclude: str | None,
    script: str,
    arguments: Sequence[str],
) -> None:
    """Run a Python script with the emulator as its acl and mstx.

    The script needs no change. What follows its name is passed to it.
    """
    filters = [
        None if text is None else [name.strip() for name in text.split(",")]
        for text in (mstx_domain_include, mstx_domain_exclude)
    ]
    if all(filters) or (any(filters) and directory is None):
        raise click.UsageError("Give at most one mstx domain filter, together with --profile.")
    if directory is None:
        sys.exit(_run_as_main(script, arguments))
    with npujit.profile(directory, domains=filters[0], exclude_domains=filters[1]) as profile:
        status = _run_as_main(script, arguments)
    # Standard output is the script's.
    click.echo(f"{profile.summary()}\n\nTrace: {profile.trace_path}", err=True)
    sys.exit(status)


def _run_as_main(script: str, arguments: Sequence[str]) -> str | int | None:
    """Returns what to pass to `sys.exit`."""
    sys.argv = [script, *arguments]
    sys.path[:1] = [_STAND_INS, os.path.dirname(os.path.realpath(script))]
    inherited = os.environ.get("PYTHONPATH")  # the processes that the script starts need them too
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STAND_INS, inherited]))
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as request:
        return request.code
    except Exception as error:  # shown as Python would: with the script's frames, and not ours
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0
