"""`PrecisionReport` holds a study's findings, and gives them as text, HTML, JSON and files."""

from __future__ import annotations

import dataclasses
import json
import math
import pathlib
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from npujit.analysis.check import ChipCheck
from npujit.analysis.precision.atc import Command, Recipe
from npujit.analysis.precision.records import Bin, Fix, OpRow, OutputRow, SampleRow
from npujit.lowering.precision import entries
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base.errors import ArgumentError

if TYPE_CHECKING:
    from npujit.importers.torch.to_onnx import OnnxExport

_POLICY_STEM = "policy"


class _Forms:
    """These forms serve one report and several alike."""

    def _reports(self) -> list[PrecisionReport]:
        raise NotImplementedError

    def to_html(self, path: entries.Path) -> None:
        """Writes one page that needs no network. It holds the fix, so it searches for that."""
        from npujit.analysis.precision import page

        page.write(self._reports(), path)

    def to_junit(self, path: entries.Path, *, with_check: bool = False) -> None:
        """`with_check` adds a test case for what each chip would refuse."""
        from npujit.analysis.precision import summaries

        entries.write_text(path, summaries.junit(self._reports(), with_check))

    def to_markdown(self, path: entries.Path | None = None) -> str:
        """Returns a summary for a pull request, and also writes it if there is a path."""
        from npujit.analysis.precision import summaries

        text = summaries.markdown(self._reports())
        if path is not None:
            entries.write_text(path, text)
        return text

    def _repr_html_(self) -> str:
        from npujit.analysis.precision import page

        return page.fragment(self._reports())


@dataclass(repr=False, eq=False)
class PrecisionReport(_Forms):
    """`precision_report` returns this. It prints as tables, and as a page in notebooks."""

    name: str
    chip: str
    toolchain: str
    policy: Policy
    tolerance: float
    verdict: str
    error: float  # It is the metric's value for the worst output, and inf without a verdict.
    _: KW_ONLY
    metric: str = "l2"
    is_conclusive: bool = True
    is_refused: bool = False  # It is one of several, and this chip cannot run its policy.
    outputs: tuple[OutputRow, ...] = ()
    culprits: tuple[OpRow, ...] = ()  # the worst first
    samples: int = 0
    worst_samples: tuple[SampleRow, ...] = ()
    spread: tuple[Bin, ...] = ()  # It is a histogram of the samples' errors.
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()  # The verdict rests on these, and no source confirms them.
    check: ChipCheck | None = None  # It says what the chip would refuse, which `ok` leaves out.
    fix: Fix | None = field(default=None, init=False)  # once `find_fix` has run
    measured_ops: tuple[OpRow, ...] = field(default=(), init=False)  # once `measure_ops` has run
    _recipe: Recipe | None = None
    _stem: str = _POLICY_STEM  # The paths of ATC's files start with this.
    _export: OnnxExport | None = None  # It is set if a module's ONNX export was judged.
    # These two hold the compiled ops, and so the weights.
    _measure: Callable[[], tuple[tuple[OpRow, ...], tuple[str, ...]]] | None = None
    _search: Callable[[], Fix] | None = None

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance

    @property
    def ops(self) -> tuple[OpRow, ...]:
        """Returns a row for each op. A data set that passes measures them only now."""
        self.measure_ops()
        return self.measured_ops

    def measure_ops(self) -> None:
        if self._measure:
            self.measured_ops, notes = self._measure()
            self.notes, self._measure = (*self.notes, *notes), None

    def find_fix(self) -> Fix | None:
        """Searches as `npujit.find_policy` does, once. None if the report is not conclusive."""
        if self._search:
            self.fix, self._search = self._search(), None
        return self.fix

    @property
    def atc_command(self) -> str | None:
        """Returns the command that builds the model with this policy and its fix, for a shell.

        It searches for the fix, and is None if there is none, or no verdict, or no Ascend chip.
        """
        if not self.ok:
            self.find_fix()
        command = self.atc()
        return command.line if command else None

    @property
    def atc_files(self) -> dict[str, str]:
        """Returns the text of each file that `atc_command` names. `save` writes them."""
        command = self.atc() if self.atc_command else None
        return command.files if command else {}

    def name_files_after(self, policy_file: entries.Path) -> None:
        """Makes ATC's command name files that lie beside this one."""
        self._stem = str(pathlib.Path(policy_file).with_suffix(""))

    def atc(self, stem: str | None = None) -> Command | None:
        """Returns the command as far as it is known, without a search."""
        stem = stem or self._stem
        if self._recipe and self.ok:
            return self._recipe.command(self._recipe.policy, self.toolchain, stem)
        if self._recipe and self.fix and self.fix.ok:
            return self._recipe.command(self.fix.policy, self.toolchain, stem)
        return None

    def save(self, folder: entries.Path) -> None:
        """Writes the policy that passes as `policy.json`, with ATC's files and `atc.sh`.

        For a PyTorch module it writes the fix as `fix.py`, or for ATC the export as `model.onnx`.
        """
        if not ((fix := self.find_fix()) and fix.ok):
            raise ArgumentError(f"There is no policy that passes to save. {fix or self.verdict}")
        folder = pathlib.Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        fix.policy.save(folder / f"{_POLICY_STEM}.json")
        if fix.pytorch:
            entries.write_text(folder / "fix.py", f"{fix.pytorch}\n")
        if self._export:
            self._export.copy_to(folder)
        if command := self.atc(_POLICY_STEM):
            script = f'#!/bin/sh\ncd "$(dirname "$0")" || exit\n{command.line}\n'
            for name, text in (command.files | {"atc.sh": script}).items():
                entries.write_text(folder / name, text)

    def save_export(self, folder: pathlib.Path) -> None:
        """Writes the ONNX export that was judged, if any, and makes ATC's command name it there."""
        if self._export and self._recipe:
            self._export.copy_to(folder)
            self._recipe = self._recipe._replace(model=folder / self._export.file.name)

    def to_json(self, path: entries.Path) -> None:
        entries.write_text(path, json.dumps(self.to_dict(), indent=2) + "\n")

    def to_dict(self) -> dict[str, Any]:
        """Returns what `to_json` writes. JSON has no inf or NaN, so they are strings.

        It starts no search, and measures no op.
        """
        names = [each.name for each in dataclasses.fields(self) if not each.name.startswith("_")]
        fields = {name: plain(getattr(self, name)) for name in ("ok", *names)}
        fields["ops"] = fields.pop("measured_ops")
        command = self.atc()
        fields["atc_command"] = command.line if command else None
        fields["atc_files"] = command.files if command else {}
        return fields

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_search": None, "_measure": None, "_export": None}

    def as_text(self, *, every_op: bool = False) -> str:
        """A long table is cut to its worst rows, unless `every_op` is set."""
        from npujit.analysis.precision import text

        if every_op:
            self.measure_ops()
        return text.as_text(self, every_op)

    def __repr__(self) -> str:
        return self.as_text()

    def _reports(self) -> list[PrecisionReport]:
        return [self]


class Reports(_Forms, list[PrecisionReport]):
    """These reports on several chips or modes print as one table."""

    @property
    def ok(self) -> bool:
        return all(report.ok for report in self)

    def __repr__(self) -> str:
        from npujit.analysis.precision import text

        return text.comparison(self)

    def _reports(self) -> list[PrecisionReport]:
        return self


def plain(value: Any) -> Any:
    if isinstance(value, ChipCheck):
        return plain(value.to_dict())
    if dataclasses.is_dataclass(value):
        derived = ("headroom", "cause") if isinstance(value, OpRow) else ()
        names = [*(each.name for each in dataclasses.fields(value)), *derived]
        return {name: plain(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [*map(plain, value)]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
