"""`PrecisionReport` holds a study's findings, and gives them as text, HTML and JSON."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from npujit.analysis.precision.records import Fix, OpRow, OutputRow
from npujit.lowering.precision import entries
from npujit.lowering.precision.policy import Policy


@dataclass(repr=False, eq=False)
class PrecisionReport:
    """`precision_report` returns this. It prints as tables, and as a page in notebooks."""

    name: str
    chip: str
    toolchain: str
    policy: Policy
    tolerance: float
    verdict: str
    error: float  # the worst output's; inf if a sample is ruined, or if it cannot be judged
    _: KW_ONLY
    is_conclusive: bool = True
    outputs: tuple[OutputRow, ...] = ()
    ops: tuple[OpRow, ...] = ()
    culprits: tuple[OpRow, ...] = ()  # the worst first
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()  # The verdict rests on these, and no source confirms them.
    fix: Fix | None = field(default=None, init=False)  # once `find_fix` has run
    _search: Callable[[], Fix] | None = None  # it holds the compiled ops, and so the weights

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance

    def find_fix(self) -> Fix | None:
        """Searches as `npujit.find_policy` does, once. None if the report is not conclusive."""
        if self._search:
            self.fix, self._search = self._search(), None
        return self.fix

    def to_html(self, path: entries.Path) -> None:
        """Writes one page that needs no network. It holds the fix, so it searches for that."""
        from npujit.analysis.precision import page

        page.write([self], path)

    def to_json(self, path: entries.Path) -> None:
        entries.write_text(path, json.dumps(self.to_dict(), indent=2) + "\n")

    def to_dict(self) -> dict[str, Any]:
        """Returns what `to_json` writes. JSON has no inf or NaN, so they are strings."""
        names = [each.name for each in dataclasses.fields(self) if each.name != "_search"]
        return {name: plain(getattr(self, name)) for name in ("ok", *names)}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_search": None}

    def as_text(self, *, every_op: bool = False) -> str:
        """A long table is cut to its worst rows, unless `every_op` is set."""
        from npujit.analysis.precision import text

        return text.as_text(self, every_op)

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        from npujit.analysis.precision import page

        return page.fragment([self])


def plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        derived = ("headroom", "cause") if isinstance(value, OpRow) else ()
        names = [*(each.name for each in dataclasses.fields(value)), *derived]
        return {name: plain(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [*map(plain, value)]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
