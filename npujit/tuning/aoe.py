"""What happens before a program is compiled, in each AOE mode."""

from __future__ import annotations

import pathlib
import re
from collections.abc import Callable

from npujit.dispatch import settings
from npujit.dispatch.lowered import TracedCall
from npujit.importers.onnx.value_info import ValueInfo
from npujit.inference.definition import Definition
from npujit.inference.saved import archive
from npujit.inference.traced import TracedGraphs
from npujit.lowering.ir.graph import Node
from npujit.lowering.pipeline import Lowering
from npujit.lowering.precision.policy import Overlay
from npujit.lowering.tuning import search
from npujit.lowering.tuning_cache import program_key
from npujit.runtime.base import environment, progress
from npujit.runtime.base.errors import FileError


def default_budget() -> int:
    return environment.integer("NPUJIT_TUNE_SECONDS", 30, 1, 10**6)


def tune(call: TracedCall, job: str, budget_seconds: int) -> search.Outcome:
    timeout = settings.current.timeout_seconds
    with progress.bar(f"Tuning {call.name}", budget_seconds) as advance:
        return search.search(
            call.graph, call.options, call.inputs, job, budget_seconds, timeout, advance
        )


def waiting_folder(job: str) -> pathlib.Path:
    return settings.tuning_folder() / f"waiting-for-job-{job}"


def _unsearched_job(call: TracedCall) -> str | None:
    assert call.options.aoe
    _, job = call.options.aoe
    return None if search.is_searched(call.graph, call.options, job) else job


def _tune_now(call: TracedCall) -> None:
    if job := _unsearched_job(call):
        tune(call, job, default_budget())


def _save_for_later(call: TracedCall) -> None:
    """As a saved model. The call's own data is not kept."""

    def declared(stem: str, nodes: tuple[Node, ...]) -> tuple[ValueInfo, ...]:
        return tuple(ValueInfo(f"{stem}_{number}", *node.type) for number, node in enumerate(nodes))

    name, graph, _, options, _ = call
    if not (job := _unsearched_job(call)):
        return
    interface = declared("input", graph.inputs), declared("output", graph.outputs)
    definition = Definition(
        TracedGraphs([graph]), *interface, (), Overlay.of(options.policy), options.chip
    )
    label = re.sub(r"\W", "", name, flags=re.ASCII)[:40]
    path = waiting_folder(job) / f"{label}_{program_key(Lowering.assign(graph, options))}.npum"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        archive.save(definition, path)
    except OSError as error:
        raise FileError(
            f"{name} cannot be saved for `npujit tune`: {error}. "
            "Set NPUJIT_CACHE_DIR to a folder that can be written."
        ) from None


MODES: dict[str, Callable[[TracedCall], None]] = {"online": _tune_now, "offline": _save_for_later}
