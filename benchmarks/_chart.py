"""Draws the README's chart: each peer's time over npujit's, for the headline rows."""

from __future__ import annotations

import re
from collections.abc import Sequence

from benchmarks._harness import Row

_HEADLINES = re.compile(
    r"(GEMM, geometric mean|GEMM 1x768x3072|Dense .*|Row kernels, .*|Attention, length 512|"
    r"MLP.*784.*|call on 8 elements, device arrays|First call .*|"
    r"MiniLM start, .*|Models.*, geometric mean|minilm 8x128|resnet-50 1|distilgpt2 1x128)"
    r": .* / npujit"
)


def draw(rows: Sequence[Row], path: str) -> None:
    from matplotlib.figure import Figure

    shown = [row for row in reversed(rows) if _HEADLINES.fullmatch(row.name)]
    figure = Figure(figsize=(8, 1 + 0.28 * len(shown)), layout="constrained")
    axes = figure.subplots()
    labels = [row.name.removesuffix(" / npujit").replace(": ", " against ") for row in shown]
    colours = ["#2a6fb0" if row.value >= 1 else "#b0512a" for row in shown]
    bars = axes.barh(labels, [row.value for row in shown], color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("the peer's time over npujit's (above 1, npujit is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.08, y=0.01)
    figure.savefig(path, dpi=110)
