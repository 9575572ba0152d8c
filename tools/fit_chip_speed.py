"""Fits the roofline of `npujit.check` to published times, and measures its error on unseen ones.

    python -m tools.fit_chip_speed [--all]

It prints `FITS` for npujit/analysis/check/roofline.py, and the table of docs/check.md. For the
held-out error, each kind of kernel and each architecture is left out of the fit in turn, with all
its sizes. It takes about a minute.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

import click
import numpy as np
from scipy import optimize

from npujit.analysis.check import checker, roofline, schedule, subjects
from npujit.analysis.check.roofline import Fit
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.base import chips, tables
from tools.chip_speed import published

# A constant that a family's times say little about stays near this value.
_PRIOR = Fit(launch_us=4, cube_share=0.8, vector_share=0.7, memory_share=0.75, l2_gain=3)
_PRIOR_WEIGHT = 0.4
_MOST = Fit(launch_us=30, cube_share=1, vector_share=2, memory_share=1, l2_gain=10)


class Sample(NamedTuple):
    published: published.Published
    chip: chips.Chip
    kernels: Sequence[tuple[schedule.Kernel, int]]  # Equal kernels are timed once, and counted.

    def ratio(self, fit: Fit) -> float:
        """Returns the estimate over the published time."""
        hardware = chips.hardware_of(self.chip)
        times = (n * roofline.time_of(k, hardware, fit).microseconds for k, n in self.kernels)
        return sum(times) / self.published.microseconds


def sample_of(time: published.Published) -> Sample:
    subject = subjects.subject_of(time.function, time.args, {}, Overlay.of(time.policy))
    alike = collections.defaultdict(list)
    for kernel in schedule.schedule(*checker.placed_ops(subject)).kernels:
        alike[kernel.unit, kernel.work, kernel.moved_bytes, kernel.cold_bytes].append(kernel)
    return Sample(time, subject.options.chip, [(each[0], len(each)) for each in alike.values()])


def fitted(samples: Sequence[Sample]) -> Fit:
    """Minimises the squared logarithms of the ratios. A group of n times weighs as much as √n."""
    counts = collections.Counter(sample.published.group for sample in samples)
    weights = [counts[sample.published.group] ** -0.25 for sample in samples]

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        fit = Fit(*np.exp(logarithms).tolist())
        errors = np.log([sample.ratio(fit) for sample in samples]) * weights
        return np.concatenate([errors, _PRIOR_WEIGHT * (logarithms - np.log(_PRIOR))])

    found = optimize.least_squares(
        residuals, np.log(_PRIOR), bounds=(-np.inf, np.log(_MOST)), ftol=1e-4
    )
    return Fit(*(float(f"{value:.2g}") for value in np.exp(found.x)))


def held_out_ratios(samples: Sequence[Sample]) -> list[float]:
    groups = {sample.published.group for sample in samples}
    fits = {g: fitted([each for each in samples if each.published.group != g]) for g in groups}
    return [sample.ratio(fits[sample.published.group]) for sample in samples]


def _errors(ratios: Sequence[float]) -> tuple[str, ...]:
    factors = np.exp(np.abs(np.log(ratios)))
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return f"{np.median(factors):.2f}", f"{math.floor(100 * np.mean(factors <= 2))}%", spread


@click.command(help=__doc__)
@click.option("--all", "prints_all", is_flag=True, help="Also print each time and its ratio.")
def main(prints_all: bool) -> None:
    families = collections.defaultdict(list)
    for sample in map(sample_of, (*published.kernels(), *published.models())):
        families[sample.chip.family].append(sample)
    rows, details = [], []
    for family, samples in sorted(families.items()):
        fit, ratios = fitted(samples), held_out_ratios(samples)
        remark = "" if fit == roofline.FITS.get(family) else "  # roofline.py has other constants."
        click.echo(f'    "{family}": {fit},{remark}')
        groups = len({sample.published.group for sample in samples})
        rows.append((family, len(samples), groups, *_errors(ratios)))
        details += [
            (sample.chip.name, sample.published.label, sample.published.microseconds, ratio)
            for sample, ratio in zip(samples, ratios, strict=True)
        ]
    if prints_all:
        click.echo(f"\n{tables.render(('chip', '', 'published us', 'held-out ratio'), details)}")
    columns = ("family", "times", "groups", "median factor", "within 2", "estimate / published")
    click.echo(f"\nHeld out:\n{tables.render(columns, rows)}")


if __name__ == "__main__":
    main()
