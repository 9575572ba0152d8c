"""The one way to get code: a graph and its options go in, and an `Artifact` comes out.

An artifact that any process has built before comes from the disk cache. Only a miss imports the
pipeline, which would take longer than all the rest of a warm start.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.fingerprint import fingerprint
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.stops import Action, Stop
from npujit.lowering.options import Options
from npujit.lowering.plans import Plan
from npujit.lowering.tuning_cache import Entry, TuningCache
from npujit.runtime.artifact import Artifact
from npujit.runtime.base import errors
from npujit.runtime.base.sizes import Guard, Guards, all_hold, recording
from npujit.runtime.cache import records, weights
from npujit.runtime.native import support

if TYPE_CHECKING:
    from npujit.lowering.pipeline import Lowering
    from npujit.lowering.precision.decide import Decision

_MOST_PROGRAMS_OF_A_NAME = 256


class _Record(NamedTuple):
    artifact: Artifact
    tuning: dict[str, Entry]  # What the tuning cache answered to each question of the pipeline.


def compile(
    graph: Graph, options: Options, lowering: Lowering | None = None, sizes: Sequence[int] = ()
) -> Artifact:
    """Compiles a graph, unless the cache has a program with the same fingerprint.

    A caller that has already lowered the graph passes `lowering`, which spares doing it again. For
    a graph with symbols, `sizes` has their values at the present call.
    """
    name = fingerprint(graph)
    if artifact := find(name, options, sizes):
        return artifact
    support.compile_ahead()
    # Whoever looks this program up has the graph too, so its own constants need not be stored.
    values = (node.attrs.get("value") for node in graph.walk())
    own_constants = {value.key for value in values if isinstance(value, Constant)}
    return _build(name, lowering or lower(graph, options, sizes), own_constants, ())


def compile_uncached(graph: Graph, options: Options) -> Artifact:
    """Compiles a program that is not worth keeping. Only its kernels' code goes to the disk."""
    return lower(graph, options).artifact()


def compile_by_name(
    name: object,
    options: Options,
    sizes: Sequence[int],
    lower: Callable[[], tuple[Lowering, Iterable[Guard]]],
) -> Artifact:
    """Like `compile`, but a hit needs no graph. `name` must cover all that the graph depends on.

    `lower` also returns the guards of the trace, which the artifact then has among its own.
    """
    if artifact := find(name, options, sizes):
        return artifact
    support.compile_ahead()
    lowering, guards = lower()
    return _build(name, lowering, (), guards)


def plan(
    traced: Graph,
    options: Options,
    stops: Sequence[Stop],
    traced_guards: Iterable[Guard],
    sizes: Sequence[int],
    known: int,
    stage_count: int = 1,
) -> tuple[Plan, dict[str, Graph]]:
    """Applies the policy to a graph with stops, and cuts it. Returns the segments' graphs too."""
    from npujit.lowering import pipeline, segments, stages
    from npujit.lowering.precision import assign

    guards = Guards(sizes)
    with errors.collecting_warnings() as warnings, recording(guards):
        if stops[-1].action is Action.RETURN:
            assigned = pipeline.Lowering.assign(traced, options)
        else:  # The ops that the policy names may come later.
            assigned = assign.with_roundings(
                pipeline.before_precision(traced, options),
                options.policy,
                options.chip,
                options.saturates_by_default,
                options.ascend_policy,
            )
    if stage_count > 1:
        assigned, stops = stages.with_hand_overs(assigned, stops, stage_count)
    parts, graphs = segments.cut(assigned, stops, [*traced_guards, *guards.recorded])
    return Plan(parts, tuple(sizes), known, tuple(warnings)), graphs


def assign(traced: Graph, options: Options) -> Graph:
    """Runs the passes that decide the numerics, for a graph that is then cut into segments."""
    from npujit.lowering.pipeline import Lowering

    return Lowering.assign(traced, options)


def compile_segment(
    name: str, options: Options, sizes: Sequence[int], graph: Callable[[], Graph]
) -> Artifact:
    def lower() -> tuple[Lowering, Iterable[Guard]]:
        from npujit.lowering.pipeline import Lowering

        return Lowering(graph(), options, values=sizes, is_assigned=True), ()

    return compile_by_name(("segment", name), options, sizes, lower)


def find_plans(name: object, options: Options) -> list[Plan]:
    """`name` must cover all that the traced graphs depend on."""
    return records.read("plans", _key(name, options)) or []


def keep_plan(name: object, options: Options, plan: Plan) -> None:
    others = find_plans(name, options)[:_MOST_PROGRAMS_OF_A_NAME]
    records.write("plans", _key(name, options), [plan, *others])


def find(name: object, options: Options, sizes: Sequence[int] = ()) -> Artifact | None:
    """Returns the cached artifact, after giving the warnings that compiling it gave."""
    key = _key(name, options)
    guards = (
        next((each for each in _known_guards(key) if all_hold(each, sizes)), ()) if sizes else ()
    )
    record: _Record | None = records.read("program", (key, _spelled(guards)))
    if record is None:
        return None
    tuning_cache = TuningCache(options.tuning_folder, options.cpu)
    if any(tuning_cache.get(key, Entry()) != entry for key, entry in record.tuning.items()):
        return None
    for message in record.artifact.warnings:
        errors.warn(message)
    return record.artifact


def lower(graph: Graph, options: Options, sizes: Sequence[int] = ()) -> Lowering:
    """Runs the stages that come before LLVM."""
    from npujit.lowering.pipeline import Lowering

    return Lowering(graph, options, values=sizes)


def before_precision(traced: Graph, options: Options) -> Graph:
    """Runs the passes that come before the policy applies. What they fold is never rounded."""
    from npujit.lowering import pipeline

    return pipeline.before_precision(traced, options)


def decisions(graph: Graph, options: Options) -> dict[Node, Decision]:
    """Returns the formats that compiling would give each op of a graph from `before_precision`."""
    from npujit.lowering.precision import assign

    return assign.decisions(
        graph, options.policy, options.chip, options.saturates_by_default, options.ascend_policy
    )


def _build(
    name: object, lowering: Lowering, unstored: Collection[str], traced_guards: Iterable[Guard]
) -> Artifact:
    def store(weight: weights.Weight) -> bool:
        """Writing the record would store it too, but here that is done while LLVM runs."""
        return weight.key not in unstored and weights.save(weight)

    artifact, key = lowering.artifact(store), _key(name, lowering.options)
    guards = tuple(dict.fromkeys([*traced_guards, *artifact.guards]))
    artifact = artifact._replace(guards=guards)
    record = _Record(artifact._replace(was_compiled=False), lowering.tuning)
    records.write("program", (key, _spelled(guards)), record, unstored)
    if guards:
        others = [each for each in _known_guards(key) if each != guards]
        records.write("guards", key, [guards, *others[:_MOST_PROGRAMS_OF_A_NAME]])
    return artifact


def _known_guards(key: object) -> list[tuple[Guard, ...]]:
    """Returns the guards of each program of one name. They lie apart, so as to be quick to try."""
    return records.read("guards", key) or []


def _spelled(guards: Iterable[Guard]) -> list[tuple[str, str]]:
    return [(guard.polynomial.key, guard.relation) for guard in guards]


def _key(name: object, options: Options) -> object:
    """Where the tuning cache is, and who fills it, matter only through what it holds."""
    return name, dataclasses.replace(options, tuning_folder=None, aoe=None)
