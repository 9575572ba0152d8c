"""Turns what a command raises into a message and an exit status."""

from __future__ import annotations

import contextlib
import errno
import json
import signal
import traceback
from collections.abc import Iterator, Sequence

import click

from npujit.runtime.base.errors import NpujitError

# The statuses of `report`, besides 0. CI reads them, so nothing but a verdict may give NO_GO.
NO_GO, NO_VERDICT = 1, 2
_INTERRUPTED = 128 + signal.SIGINT


@contextlib.contextmanager
def as_messages() -> Iterator[None]:
    """Shows no traceback for npujit's own errors, nor for what the system refuses."""
    try:
        yield
    except NpujitError as error:
        error.source = None  # the user wrote no Python
        raise click.ClickException(str(error)) from None
    except MemoryError as error:
        raise _out_of_memory(str(error)) from None
    except BrokenPipeError:
        raise  # click ends quietly, as `npujit inspect m.onnx | head` expects
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise _out_of_memory("") from None
        raise click.ClickException(str(error)) from None


def _out_of_memory(details: str) -> click.ClickException:
    remark = f" ({details})" if details else ""
    return click.ClickException(
        f"The process ran out of memory{remark}. Raise its limit (see ulimit -v), or use a "
        "smaller batch or fewer samples."
    )


@contextlib.contextmanager
def as_no_verdict(flags: Sequence[str]) -> Iterator[None]:
    """Python and click exit with 1 on any failure, which from `report` would read as a no-go."""
    try:
        yield
    except click.exceptions.Exit:  # after --help
        raise
    except KeyboardInterrupt:
        click.echo("Aborted!", err=True)
        raise SystemExit(_INTERRUPTED) from None
    except BrokenPipeError:
        raise SystemExit(NO_VERDICT) from None
    except Exception as error:
        if isinstance(error, click.ClickException):
            error.show()
            message = error.format_message()
        else:
            traceback.print_exc()
            message = f"{type(error).__name__}: {error}"
        if "--json" in flags:
            click.echo(json.dumps({"ok": False, "is_conclusive": False, "error": message}))
        raise SystemExit(NO_VERDICT) from None
