"""The `npujit` command. Each public module here is a subcommand, and defines `command`."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import importlib
import io
import pkgutil
import sys
import warnings
from collections.abc import Callable
from typing import Any

import click

from npujit import __version__
from npujit.cli import _failures
from npujit.runtime.base.errors import NpujitWarning

_LINE = "npujit.command_line"


def _show_warning(usual: Callable[..., None], message: Warning | str, *details: Any) -> None:
    if isinstance(message, NpujitWarning):
        click.echo(f"Warning: {message}", err=True)
    else:
        usual(message, *details)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [m.name for m in pkgutil.iter_modules(__path__) if not m.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_LINE] = [*args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        name, *flags = ctx.meta[_LINE]
        # A name that the encoding lacks is printed as escapes. The output of `run` is the script's.
        if name != "run" and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        if name != "run":
            # Python looks for cycles several times as it ends, which takes a tenth of a short
            # command. Only a user's script could have one with something left to finalise.
            atexit.register(gc.freeze)
        is_gate = name in ("check", "report")
        statuses = _failures.as_no_verdict(flags) if is_gate else contextlib.nullcontext()
        with statuses, _failures.as_messages(), warnings.catch_warnings():
            warnings.showwarning = functools.partial(_show_warning, warnings.showwarning)
            return super().invoke(ctx)


@click.group(
    cls=_Commands,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": lambda flag: flag.replace("_", "-"),
    },
)
@click.version_option(__version__)
def main() -> None:
    """A compiler for an Ascend NPU that is emulated on this machine's CPU.

    Start with `npujit demo`. `npujit COMMAND --help` lists a command's flags.
    """
