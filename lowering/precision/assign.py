"""The only reader of the policy: decides each op's formats, and inserts the roundings.

A traced graph comes in, and one goes out in which each rounding is a node. An op that ran in
another dtype is followed by a cast back to its traced one. The next op looks through that cast, and
reads the producer's dtype. So only outputs and the operands of loops and branches are cast back.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Hashable
from typing import Any

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Kind, Node, Origin
from npujit.lowering.precision import (
    blocks,
    bodies,
    constants,
    formats,
    hccl,
    idle_entries,
    toolchains,
)
from npujit.lowering.precision.decide import TRANSPARENT, Decider, Decision, is_folded
from npujit.lowering.precision.formats import FORMATS, is_under_policy
from npujit.lowering.precision.listings import Listings
from npujit.lowering.precision.modes import MODES
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base import dtypes
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, DType
from npujit.runtime.base.errors import UnsupportedError

_SPARES_CASTS = "ForceFp16CastFusionPass"


def assign(
    graph: Graph,
    policy: Policy,
    chip: Chip,
    saturates_by_default: bool = False,
    ascend_policy: Policy | None = None,
) -> Graph:
    """Each op of the result has its formats, and the reason for them, in `origin.precision`."""
    assigner = _Assigner(policy, chip, saturates_by_default, ascend_policy)
    assigned = rewrite(graph, assigner.rule)
    origins: dict[Policy, list[Origin]] = collections.defaultdict(list)
    for decider, decided in assigner.decided.items():
        if decider.chip.kind == "ascend":
            origins[decider.policy] += decided
    idle_entries.check_assigned(origins, chip)
    return assigned


def with_roundings(
    graph: Graph,
    policy: Policy,
    chip: Chip,
    saturates_by_default: bool,
    ascend_policy: Policy | None = None,
) -> Graph:
    """Works like `assign` on a part of a function, where the policy's entries need match no op."""
    return rewrite(graph, _Assigner(policy, chip, saturates_by_default, ascend_policy).rule)


def decisions(
    graph: Graph,
    policy: Policy,
    chip: Chip,
    saturates_by_default: bool,
    ascend_policy: Policy | None,
) -> dict[Node, Decision]:
    """Returns what `assign` decides for each op, those in loops and branches too."""
    assigner = _Assigner(policy, chip, saturates_by_default, ascend_policy)
    rewrite(graph, assigner.rule)
    return assigner.decisions


def decisions_or_refusals(
    graph: Graph, policy: Policy, chip: Chip
) -> dict[Node, Decision | UnsupportedError]:
    """Works like `decisions`, but goes on past an op that the chip cannot run."""
    assigner = _Assigner(policy, chip, saturates_by_default=False)
    refusals: dict[Node, UnsupportedError] = {}

    def rule(node: Node, build: Builder) -> Node | list[Node] | None:
        try:
            return assigner.rule(node, build)
        except UnsupportedError as error:
            refusals[build.original] = error
            return None

    rewrite(graph, rule)
    return {**assigner.decisions, **refusals}


class _Assigner:
    def __init__(
        self,
        policy: Policy,
        chip: Chip,
        saturates_by_default: bool,
        ascend_policy: Policy | None = None,
    ) -> None:
        """`ascend_policy` has the fields that `policy` lacks where `chip` is of another kind."""

        @functools.cache
        def decider_in(opened: tuple[Hashable, ...]) -> Decider:
            settings = blocks.settings_within(opened, policy, chip, ascend_policy)
            return Decider(*settings, saturates_by_default)

        self._decider_in = decider_in
        self._before_cast_back: dict[Node, Node] = {}
        self.decided: dict[Decider, list[Origin]] = collections.defaultdict(list)
        self.decisions: dict[Node, Decision] = {}

    def rule(self, node: Node, build: Builder) -> Node | list[Node] | None:
        if not node.args or (node.op.kind is Kind.CONTROL and node.op is not ops.named):
            return None
        decider = self._decider_in(node.origin.precision_blocks)
        inputs = [self._before_cast_back.get(arg, arg) for arg in node.args]
        decision = self.decisions[build.original] = _decide(decider, node, inputs)
        build.origin = node.origin._replace(precision=decision.precision)
        self.decided[decider].append(build.origin)
        results = as_decided(build, node, inputs, decision)
        build.origin = _cast_origin(node.origin)
        cast_back = [
            formats.converted(build, result, traced.dtype, saturates=decider.saturates)
            for result, traced in zip(results, node.types, strict=True)
        ]
        for cast, result in zip(cast_back, results, strict=True):
            if cast is not result:
                self._before_cast_back[cast] = result
        return cast_back


def _decide(decider: Decider, node: Node, inputs: list[Node]) -> Decision:
    """Follows the toolchain's order of work: it folds, picks dtypes, and then clips."""
    toolchain = toolchains.of_op(decider.policy, decider.chip, node.origin)
    if node.origin.precision and is_folded(node):  # It depends on symbolic sizes alone.
        return Decision(node.origin.precision._replace(toolchain=toolchain.name))
    if toolchain.prepares_constants and (folded := constants.folded(node, inputs, toolchain.name)):
        return folded
    decision = decider.decide(node, inputs)
    if node.op.kind is Kind.COLLECTIVE and decider.chip.kind == "ascend":
        hccl.check(node, decision.dtype or node.dtype, decider.chip)
        if "combine" in node.attrs and is_under_policy(node.dtype):
            decision = decision.remarked("", hccl.ORDER)
    if _casts_through_float16(decider, node, toolchain):
        reason = f"{decider.policy.precision_mode}, with {_SPARES_CASTS} off"
        precision = decision.precision._replace(operand_format="float16", reason=reason)
        decision = decision._replace(precision=precision, dtype=FLOAT16)
    if toolchain.prepares_constants and decider.policy.is_weight_clip:
        decision = constants.with_clipping(decision, node, inputs)
    if assumed := toolchain.assumptions_of(node.origin):
        assumptions = (*assumed, *decision.precision.assumptions)
        decision = decision._replace(precision=decision.precision._replace(assumptions=assumptions))
    return decision


def _casts_through_float16(decider: Decider, node: Node, toolchain: toolchains.Toolchain) -> bool:
    """force_fp16 narrows a Cast between int32 and float32 too, unless a fusion pass spares it."""
    policy, chip = decider.policy, decider.chip
    return (
        node.op is ops.cast
        and {node.args[0].dtype, node.dtype} == {INT32, FLOAT32}
        and MODES[policy.precision_mode] == MODES["force_fp16"]
        and _SPARES_CASTS in toolchain.fusion_passes
        and not toolchains.runs(_SPARES_CASTS, policy, chip, node.origin)
        and not Listings(policy, chip).keeping(node.origin)
    )


def as_decided(build: Builder, node: Node, inputs: list[Node], decision: Decision) -> list[Node]:
    """Builds the op on `inputs`, which have their producers' dtypes. Nothing is cast back."""
    if decision.demotes_float64:
        results = as_decided(build, node, inputs, decision._replace(demotes_float64=False))
        return [build.cast(x, FLOAT32) if x.dtype == FLOAT64 else x for x in results]
    if node.op is ops.cast:
        x = inputs[0]
        for dtype in (node.dtype,) if decision.dtype is None else (decision.dtype, node.dtype):
            x = formats.converted(build, x, dtype, saturates=decision.saturates)
        return [x]
    if node.op in (ops.bitcast, ops.check):
        return [build.like(node, node.args)]
    if node.op in TRANSPARENT:
        return [build.like(node, inputs)]

    def decided(traced: DType) -> DType:
        return traced if decision.dtype is None or not is_under_policy(traced) else decision.dtype

    origin = build.origin
    build.origin = _cast_origin(origin)
    inputs = list(inputs)
    for position, dtype in decision.clipped:
        inputs[position] = constants.clipped(build, inputs[position], dtype)
    args = [
        formats.converted(build, x, decided(traced.dtype), saturates=decision.saturates)
        for x, traced in zip(inputs, node.args, strict=True)
    ]
    build.origin = origin
    if node.op.kind is Kind.COLLECTIVE:  # It has no wider accumulator, so each step saturates.
        can_overflow = node.attrs.get("combine") == "sum" and is_under_policy(node.dtype)
        attrs: dict[str, Any] = {"saturates": True} if decision.saturates and can_overflow else {}
        return [build.like(node, args, **attrs)]
    result_dtypes = tuple(decided(type.dtype) for type in node.types)
    body = _new_body(node, args, result_dtypes, decision)
    if body is None:
        return build.results(build.like(node, args))
    attrs = {"body": body, "op_type": origin.op_type, "result_dtypes": result_dtypes}
    return build.results(build(ops.named, *args, **attrs))


def _new_body(
    node: Node, args: list[Node], result_dtypes: tuple[DType, ...], decision: Decision
) -> Graph | None:
    """Returns what the op computes, where casting its operands does not say it all."""
    saturates = decision.saturates and any(map(_can_overflow, node.primitives()))
    cube_format = decision.cube_format
    is_ready = [dtypes.info(arg.dtype).name == cube_format for arg in args]
    if node.op is ops.named:
        traced = [*(x.dtype for x in node.args), *(type.dtype for type in node.types)]
        changes = bool(cube_format) or traced != [*(x.dtype for x in args), *result_dtypes]
    else:
        changes = bool(cube_format) and not all(is_ready)
    if not (changes or decision.kernel or saturates):
        return None

    body = bodies.in_float32(node)
    if decision.kernel:
        body = decision.kernel.body(body, saturates=decision.saturates)
    if cube_format:
        format, ready = FORMATS[cube_format], set(itertools.compress(body.inputs, is_ready))
        body = bodies.with_cube_format(body, format, ready, saturates=decision.saturates)
    return bodies.with_saturated_results(body, result_dtypes) if saturates else body


def _can_overflow(piece: Node) -> bool:
    """An op that only moves elements cannot overflow."""
    return piece.computes and piece.op is not ops.select


def _cast_origin(origin: Origin) -> Origin:
    return origin._replace(name=f"{origin.name}/Cast", op_type="Cast", precision=None)
