"""Tunes a call before it is compiled, or saves it for `npujit tune`, as the AOE mode asks.

A traced call comes in. What goes out is an entry in the tuning cache, or a saved model in the
folder of waiting programs.
"""

from __future__ import annotations

import pathlib
import re

from npujit import settings
from npujit.dispatch.lowered import TracedCall
from npujit.lowering.ir.graph import Node
from npujit.lowering.ir.value_info import ValueInfo
from npujit.lowering.pipeline import Lowering
from npujit.lowering.precision.policy import Overlay
from npujit.lowering.tuning import search
from npujit.lowering.tuning_cache import program_key
from npujit.runtime import timeout
from npujit.runtime.base import environment, files, progress
from npujit.runtime.base.errors import FileError
from npujit.saved import container, graphs


def default_budget() -> int:
    return environment.integer("NPUJIT_TUNE_SECONDS", 30, 1, 10**6)


def tune(call: TracedCall, job: str, budget_seconds: int) -> search.Outcome:
    with progress.bar(f"Tuning {call.name}", budget_seconds) as advance:
        return search.search(
            call.graph, call.options, call.inputs, job, budget_seconds, timeout.seconds, advance
        )


def waiting_folder(job: str) -> pathlib.Path:
    return settings.tuning_folder() / f"waiting-for-job-{job}"


def before_compiling(call: TracedCall) -> None:
    assert call.options.aoe
    mode, job = call.options.aoe
    if search.is_searched(call.graph, call.options, job):
        return
    if mode == "online":
        tune(call, job, default_budget())
    else:
        _save_for_later(call, job)


def _save_for_later(call: TracedCall, job: str) -> None:
    """Writes the call's graph as a saved model. The call's own data is not kept."""
    name, graph, options = call.name, call.graph, call.options
    manifest = container.Manifest(
        source="traced",
        chip=options.chip,
        policy=Overlay.of(options.policy),
        batch_sizes=(),
        irregular_sizes=(),
        inputs=_declared("input", graph.inputs),
        outputs=_declared("output", graph.outputs),
    )
    label = re.sub(r"\W", "", name, flags=re.ASCII)[:40]
    path = waiting_folder(job) / f"{label}_{program_key(Lowering.assign(graph, options))}.npum"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with files.replacing(path) as file:
            container.write(file, manifest, *graphs.encode([graph]))
    except OSError as error:
        raise FileError(
            f"{name} cannot be saved for `npujit tune`: {error}. "
            "Set NPUJIT_CACHE_DIR to a folder that can be written."
        ) from None


def _declared(stem: str, nodes: tuple[Node, ...]) -> tuple[ValueInfo, ...]:
    return tuple(ValueInfo(f"{stem}_{number}", *node.type) for number, node in enumerate(nodes))
