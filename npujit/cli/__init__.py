"""The `npujit` command. Each public module here is a subcommand, and defines `command`."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import warnings
from collections.abc import Callable
from typing import Any

import click

from npujit import __version__
from npujit.runtime.errors import NpujitError, NpujitWarning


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

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = functools.partial(_show_warning, warnings.showwarning)
                return super().invoke(ctx)
        except NpujitError as error:
            error.source = None  # the user wrote no Python
            raise click.ClickException(str(error)) from None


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
