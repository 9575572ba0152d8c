"""`npujit run` takes a script, a module or a program, and runs it on the stand-ins for CANN."""

from __future__ import annotations

import os
import runpy
import shutil
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

import npujit
from npujit.vendor import environment

_LONGEST_SHEBANG = 256  # Linux reads no more of the line.
_EXECUTABLE_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # ELF and Mach-O


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--profile", "directory", metavar="DIR", help="Write a profile to this folder.")
@click.option("--mstx-domain-include", metavar="A,B", help="Profile only these mstx domains.")
@click.option("--mstx-domain-exclude", metavar="A,B", help="Profile all but these mstx domains.")
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a Python module, as in python -m.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(
    directory: str | None,
    mstx_domain_include: str | None,
    mstx_domain_exclude: str | None,
    is_module: bool,
    program: str,
    arguments: Sequence[str],
) -> None:
    """Run a program with the emulator in place of CANN.

    PROGRAM is a Python script, or any other program, such as `bash run.sh`. It needs no change, and
    what follows its name is passed to it. It finds atc on its PATH, and can import acl and mstx.
    """
    filters = [
        None if text is None else [name.strip() for name in text.split(",")]
        for text in (mstx_domain_include, mstx_domain_exclude)
    ]
    if all(filters) or (any(filters) and directory is None):
        raise click.UsageError("Give at most one mstx domain filter, together with --profile.")
    os.environ.update(environment.changes(os.environ))
    if not (is_module or _is_python(program)):
        if directory is not None:
            raise click.UsageError("--profile takes a Python script or module.")
        _replace_process(_command_line(program, arguments))
    if directory is None:
        sys.exit(_run_as_main(program, arguments, is_module))
    with npujit.profile(directory, domains=filters[0], exclude_domains=filters[1]) as profile:
        status = _run_as_main(program, arguments, is_module)
    # Standard output is the script's.
    click.echo(f"{profile.summary()}\n\nTrace: {profile.trace_path}", err=True)
    sys.exit(status)


def _is_python(path: str) -> bool:
    """Any file is a Python script, unless its suffix or its first line says that it is not."""
    if not os.path.isfile(path) or path.endswith(".sh"):
        return False
    with open(path, "rb") as file:
        first_line = file.readline(_LONGEST_SHEBANG)
    if path.endswith(".py"):
        return True
    if first_line.startswith(b"#!"):
        return b"python" in first_line
    return not first_line.startswith(_EXECUTABLE_STARTS)


def _command_line(program: str, arguments: Sequence[str]) -> list[str]:
    """Finds a program in the working folder, or else on the PATH."""
    if not os.path.isfile(program):
        if shutil.which(program) is None:
            raise click.UsageError(f"{program!r} is neither a file nor a program on the PATH.")
        return [program, *arguments]
    path = os.path.join(os.curdir, program)
    if program.endswith(".sh"):
        with open(path, "rb") as file:
            has_shebang = file.read(2) == b"#!"
        if not (has_shebang and os.access(path, os.X_OK)):
            return ["bash", path, *arguments]
    if not os.access(path, os.X_OK):
        raise click.UsageError(f"{program!r} is not executable. Run `chmod +x` on it.")
    return [path, *arguments]


def _replace_process(command_line: Sequence[str]) -> NoReturn:
    """Becomes the program, so that its signals and its exit status are its own."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which is inherited.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command_line[0], [*command_line])
    except OSError as error:
        raise click.ClickException(
            f"{command_line[0]} cannot be started: {error.strerror}. If it is a script, check the "
            "interpreter on its first line, and that its lines do not end in CRLF."
        ) from None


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
