"""Starts a user's program for `run` and `msprof`: its words go in, and its status comes out."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

import click

import npujit
from npujit.vendor import environment
from npujit.vendor.c_api import toolkit

RUN_COMMAND = (sys.executable, "-P", "-m", "npujit", "run")

_LONGEST_SHEBANG = 256  # Linux reads no more of the line.
_EXECUTABLE_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # ELF and Mach-O
_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
_OTHER_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_KILLED = 128  # A shell adds this to the number of the signal that ended a program.


def enter_environment(*, is_python: bool) -> None:
    """Sets the variables that lead a program to the emulator.

    Without a C library the program still runs, since it may need only `atc` or Python.
    """
    os.environ.update(environment.changes(os.environ))
    try:
        os.environ.update(environment.c_changes(os.environ, toolkit.folder()))
    except toolkit.BuildError as error:
        if not is_python:
            click.echo(f"Warning: C and C++ programs cannot use AscendCL. {error}", err=True)


def domain_names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def is_python(path: str) -> bool:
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


def command_line(program: str, arguments: Sequence[str]) -> list[str]:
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


def replace_process(line: Sequence[str]) -> NoReturn:
    """Becomes the program, so that its signals and its exit status are its own."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which is inherited.
        signal.signal(number, signal.SIG_DFL)
    with _starting(line[0]):
        os.execvp(line[0], [*line])


def run_profiled(
    line: Sequence[str], directory: str, domains: list[str] | None, excluded: list[str] | None
) -> int:
    """Writes one profile of the program and of all its descendants, and returns its status."""
    from npujit.runtime.profiler import journal  # It takes NumPy, which a plain run is spared.

    profile = npujit.profile(directory, domains=domains, exclude_domains=excluded)
    with profile, journal.collecting() as variables:
        status = _run_to_end(line, os.environ | variables)
    # Standard output is the program's.
    click.echo(f"{profile.summary()}\n\nTrace: {profile.trace_path}", err=True)
    return status


def _run_to_end(line: Sequence[str], variables: Mapping[str, str]) -> int:
    """Passes signals on to the program, and outlives it."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []  # These came while the program was starting.

    def forward(number: int, _frame: object) -> None:
        if child is None:
            early.append(number)
        elif not (number in _KEYBOARD_SIGNALS and _has_keyboard()):  # The terminal signals both.
            child.send_signal(number)

    with contextlib.ExitStack() as handlers:
        for number in (*_KEYBOARD_SIGNALS, *_OTHER_SIGNALS):
            if signal.getsignal(number) != signal.SIG_IGN:  # The program inherits what is ignored.
                handlers.callback(signal.signal, number, signal.signal(number, forward))
        with _starting(line[0]):
            child = subprocess.Popen(line, env=variables, close_fds=False)
        for each in early:
            child.send_signal(each)
        status = child.wait()
    return status if status >= 0 else _KILLED - status


def _has_keyboard() -> bool:
    try:
        with open(os.ctermid(), "rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


@contextlib.contextmanager
def _starting(program: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise click.ClickException(
            f"{program} cannot be started: {error.strerror}. If it is a script, check the "
            "interpreter on its first line, and that its lines do not end in CRLF."
        ) from None
