"""Shows a progress bar on standard error, if that is a terminal or a notebook."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def bar(label: str, total: int | None) -> Iterator[Callable[[float], None]]:
    """Yields the function that advances the bar."""
    is_in_notebook = "IPython" in sys.modules
    if not (is_in_notebook or (sys.stderr and sys.stderr.isatty())):
        yield lambda _: None  # A job in CI is spared the 30 ms that importing `rich` takes.
        return

    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    has_widgets = console.is_jupyter and importlib.util.find_spec("ipywidgets")
    if not (console.is_terminal or has_widgets):
        yield lambda _: None
        return
    with Progress(console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total)
        yield lambda done: progress.advance(task, done)
