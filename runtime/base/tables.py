"""Renders tables: column titles and rows of values go in, and plain text comes out."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence

# A rule under the titles and no other, in ASCII, which a stream of any encoding can take.
_RULES = "    \n    \n -- \n    \n    \n    \n    \n    \n"


def render(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Numbers align to the right, and floats get three decimals."""
    from rich import box, console, table, text  # on first use, to keep `import npujit` quick

    grid = table.Table(*columns, box=box.Box(_RULES, ascii=True), show_edge=False, pad_edge=False)
    for row in rows:
        grid.add_row(*(text.Text(f"{v:,.3f}" if isinstance(v, float) else str(v)) for v in row))
        for column, value in zip(grid.columns, row, strict=True):
            column.justify = "right" if isinstance(value, int | float) else "left"
            column.overflow = "fold"
    output = io.StringIO()
    console.Console(file=output, width=1000, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
