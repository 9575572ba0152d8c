"""`npujit atc` takes a command line of the vendor's converter, and writes a saved model."""

from __future__ import annotations

import click

from npujit.cli import _summary
from npujit.vendor.atc import errors, flags
from npujit.vendor.atc.errors import AtcError


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            advice = "`npujit atc --help` lists the flags. Quote a value that has a space."
            raise AtcError(errors.BAD_VALUE, f"{error.format_message()} {advice}") from None


_OPTIONS: list[click.Parameter] = [
    click.Option([f"--{name}"], metavar=flag.value, help=flag.help)
    for name, flag in flags.FLAGS.items()
]


@click.command(cls=_Command, params=_OPTIONS)
def command(**texts: str | None) -> None:
    """Convert an ONNX model, with ATC's own flags and defaults.

    The file has the name of an .om, but only npujit runs it. It holds no code for a real chip.
    """
    from npujit.vendor.atc import build  # It imports onnx and the compiler.

    paths, definition, chip_check = build.run(texts)
    if definition is None or chip_check is None:
        click.echo(f"ATC run success, as npujit emulates it. The report is {paths[0]}.")
        return
    click.echo(_summary.as_text(_summary.summarise(str(paths[0]), definition)) + "\n")
    click.echo(chip_check.summary() + "\n")
    click.echo(f"ATC run success, as npujit emulates it. It wrote {' and '.join(map(str, paths))}.")
    click.echo(
        "Only npujit's emulator runs this model. Do not ship it to a chip: build that one with "
        "the vendor's atc."
    )
