"""Decides how one op runs under a policy on a chip, and records why.

An op and its operands come in, and a `Decision` goes out, which `assign` then builds.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple, NoReturn

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind, Node, Origin, Precision
from npujit.lowering.precision import vendor_files
from npujit.lowering.precision.formats import FORMATS, is_under_policy
from npujit.lowering.precision.listings import Listings
from npujit.lowering.precision.modes import MODES, Preferences, Signature
from npujit.lowering.precision.policy import Policy
from npujit.lowering.precision.variants import has_variant
from npujit.runtime.base import dtypes
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.dtypes import FLOAT64, DType
from npujit.runtime.base.errors import UnsupportedError

# These are no kernels on the chip, so they pass on whatever format they are given.
TRANSPARENT = (ops.reshape, ops.broadcast, ops.stop_gradient)
CUBE, VECTOR, AI_CPU = "AI_CORE", "AI_VECTOR_CORE", "AI_CPU"
FOLDED = "folded, since it reads only constants"


class Decision(NamedTuple):
    precision: Precision
    dtype: DType | None = None  # of the op's float operands and results, unless they are as traced
    cube_format: str | None = None  # that its contractions round their operands to
    saturates: bool = False
    clipped: tuple[tuple[int, DType], ...] = ()  # Each operand here is clamped to that dtype.


class _Choice(NamedTuple):
    candidates: tuple[Signature, ...]  # with none, the op keeps its traced dtypes
    reason: str


class Decider:
    def __init__(self, policy: Policy, chip: Chip, saturates_by_default: bool) -> None:
        self.policy, self.chip = policy, chip
        self._mode = MODES[policy.precision_mode]
        self._listings = Listings(policy, chip)
        default = "saturate" if saturates_by_default else chip.overflow_modes[0]
        self._overflow = policy.overflow or default
        self.saturates = chip.kind == "ascend" and self._overflow == "saturate"

    def decide(self, node: Node, inputs: Sequence[Node]) -> Decision:
        """`inputs` are the operands in the dtypes that their producers left them in."""
        source = dtypes.info((node.args if node.op is ops.bitcast else inputs)[0].dtype).name
        if node.op in TRANSPARENT:
            return Decision(Precision(source, source, "passes its operand on"))
        decision = self._for_kernel(node, inputs)  # a cast too may ask for what the chip lacks
        if node.op in (ops.cast, ops.bitcast):
            precision = Precision(source, node.dtype.name, "as written", decision.precision.core)
            return Decision(precision, saturates=self.saturates)
        return decision

    def _for_kernel(self, node: Node, inputs: Sequence[Node]) -> Decision:
        contractions = [piece for piece in node.primitives() if piece.op.kind is Kind.CONTRACTION]
        core = CUBE if contractions else VECTOR
        traced = _traced_dtype(node)
        name = dtypes.info(traced).name
        if not is_under_policy(traced):
            # Arithmetic on Python floats is a host's work, done before it launches the kernel.
            is_work = traced == FLOAT64 and any(arg.shape for arg in node.args)
            core = AI_CPU if is_work and self.chip.kind == "ascend" else core
            return Decision(Precision(name, name, "never narrowed", core))
        if self.chip.kind == "gpu":
            self._refuse_ascend_settings(node.origin)
        if self.chip.kind != "ascend":
            reason = f"no mode applies on the {self.chip.kind}"
            decision = Decision(Precision(name, name, reason, core))
            return self._with_short_float32(decision, node.origin, contractions)
        decision = self._by_mode(node, inputs, name, core)
        decision = self._with_short_float32(decision, node.origin, contractions)
        return self._with_variant(decision, node.origin)

    def _by_mode(self, node: Node, inputs: Sequence[Node], traced: str, core: str) -> Decision:
        chip, origin = self.chip, node.origin
        available = chip.cube_dtypes if core == CUBE else chip.vector_dtypes
        if self._overflow not in chip.overflow_modes:
            way_out = "Leave overflow at None."
            self._refuse(origin, f"overflow={self._overflow!r}", chip.overflow_modes, way_out)
        if self._mode.low_dtype not in chip.vector_dtypes:
            wanted = f"{self._mode.low_dtype}, which {self.policy.precision_mode} needs"
            self._refuse(origin, wanted, available, "Use allow_fp32_to_fp16 or a float16 mode.")
        choice = self._choose(node, inputs, traced, core)
        candidates = choice.candidates or (Signature(traced, traced),)
        signature = next((each for each in candidates if each.operands in available), None)
        if signature is None:
            unit = "Cube" if core == CUBE else "Vector"
            wanted = f"{candidates[0].operands} on its {unit} unit ({choice.reason})"
            way_out = 'Use the mode "allow_fp32_to_fp16" for this op, or convert its operands.'
            self._refuse(origin, wanted, available, way_out)
        operands, result = signature
        reason = f"{choice.reason}, saturating" if self.saturates else choice.reason
        return Decision(
            Precision(operands, result, reason, core),
            dtypes.canonical(result) if choice.candidates else None,
            operands if core == CUBE and operands != "float32" else None,
            self.saturates,
        )

    def _choose(self, node: Node, inputs: Sequence[Node], traced: str, core: str) -> _Choice:
        mode, name = self._mode, self.policy.precision_mode

        def by(preferences: Preferences, reason: str) -> _Choice:
            return _Choice(preferences.get(traced, ()), reason)

        if entry := self._listings.keeping(node.origin):
            return _Choice((), f"keep_dtype lists {entry}")
        by_unit = mode.cube if core == CUBE else mode.vector
        if mode.white is None:
            return by(by_unit, name)
        colour, source = self._listings.colour(node.origin, is_cube=core == CUBE)
        if colour == vendor_files.BLACK:
            return _Choice((), f"{name}, black {source}")
        if colour == vendor_files.WHITE:
            return by(mode.white, f"{name}, white {source}")
        producer = self._producer(inputs)
        if producer is None:
            return by(by_unit, f"{name}, grey {source} with no producer")
        adopted = Signature(producer.dtype.name, producer.dtype.name)
        candidates = (adopted, *by_unit.get(traced, ()))
        is_kept = adopted.result == traced and core == VECTOR and traced in self.chip.vector_dtypes
        reason = f"{name}, grey {source}, follows {producer.origin.name}"
        return _Choice(() if is_kept else candidates, reason)

    def _producer(self, inputs: Sequence[Node]) -> Node | None:
        """Returns what a grey op follows: its first float operand that is not a constant."""
        for operand in (x for x in inputs if is_under_policy(x.dtype)):
            while operand.op in TRANSPARENT or self._is_seen_through(operand):
                operand = operand.args[0]
            is_constant = operand.op is ops.constant or is_folded(operand)
            if not is_constant and not _is_python_scalar(operand):
                is_input = operand.op is ops.parameter and operand.dtype == dtypes.FLOAT32
                return None if is_input else operand
        return None

    def _is_seen_through(self, node: Node) -> bool:
        return (
            node.op is ops.cast
            and (node.args[0].dtype.name, node.dtype.name) == (self._mode.low_dtype, "float32")
            and self._listings.colour(node.origin, is_cube=False)[0] != vendor_files.BLACK
        )

    def _with_short_float32(
        self, decision: Decision, origin: Origin, contractions: Sequence[Node]
    ) -> Decision:
        """Chooses HF32 or TF32 for a Cube op that is left in float32."""
        format, precision = self.chip.short_float32, decision.precision
        if not (format and contractions and precision.operand_format == "float32"):
            return decision
        is_matmul = all(piece.op is ops.matmul for piece in contractions)
        flag = f"{'matmul' if is_matmul else 'conv'}_allow_{format}"
        is_allowed = getattr(self.policy, flag)
        why = f"{flag}={is_allowed}"
        switches = (vendor_files.HF32_ON, vendor_files.HF32_OFF)
        if format == "hf32" and (entry := self._listings.op_mode(origin, switches)):
            is_allowed, why = entry == vendor_files.HF32_ON, f"{entry} by {entry.where}"
        precision = precision._replace(reason=f"{precision.reason}, {why}")
        if not is_allowed:
            return decision._replace(precision=precision)
        precision = precision._replace(operand_format=format)
        is_shorter = self.chip.short_mantissa_bits != FORMATS[format].mantissa_bits
        cube_format = f"{format}_{self.chip.short_mantissa_bits}" if is_shorter else format
        return decision._replace(precision=precision, cube_format=cube_format)

    def _with_variant(self, decision: Decision, origin: Origin) -> Decision:
        entry = self._listings.op_mode(origin, (vendor_files.EXACT, vendor_files.FAST))
        if entry is None or entry != vendor_files.FAST or not has_variant(origin):
            return decision
        reason = f"{decision.precision.reason}, {entry} by {entry.where}"
        precision = decision.precision._replace(reason=reason, implementation=str(entry))
        return decision._replace(precision=precision)

    def _refuse_ascend_settings(self, origin: Origin) -> None:
        """A GPU has TF32, and none of the modes. Keeping a dtype asks nothing more of it."""
        policy = self.policy
        asked = {
            policy.precision_mode: self._mode != MODES["must_keep_origin_dtype"],
            "overflow='saturate'": policy.overflow == "saturate",
            "modify_mixlist": bool(policy.modify_mixlist),
            "op_precision_mode": bool(policy.op_precision_mode),
        }
        if settings := [name for name, is_asked in asked.items() if is_asked]:
            error = UnsupportedError(
                f'{origin.name} runs on the "gpu" device, which follows the TF32 flags alone and '
                f'would ignore {" and ".join(settings)}. Use an "ascend" device, or give this '
                "function policy=npujit.Policy()."
            )
            error.source = origin.source
            raise error

    def _refuse(self, origin: Origin, wanted: str, has: Collection[str], way_out: str) -> NoReturn:
        error = UnsupportedError(
            f"{origin.name} ({origin.op_type}) cannot run on {self.chip.name}, which has no "
            f"{wanted}. It supports: {', '.join(has)}. {way_out}"
        )
        error.source = origin.source
        raise error


def is_folded(node: Node) -> bool:
    """Says whether the toolchain makes a constant of an op that has been decided."""
    return node.origin.precision is not None and node.origin.precision.reason == FOLDED


def _traced_dtype(node: Node) -> DType:
    """Returns the op's widest float. Python floats, which are float64 scalars, do not count."""
    values = [*(arg.type for arg in node.args if arg.type != ((), FLOAT64)), *node.types]
    floats = [value.dtype for value in values if dtypes.is_float(value.dtype)]
    if node.op is ops.cast and FLOAT64 not in floats:  # the chip may lack the narrower one
        return min(floats, key=lambda dtype: dtype.itemsize, default=node.dtype)
    return max(floats, key=lambda dtype: dtype.itemsize, default=node.args[0].dtype)


def _is_python_scalar(node: Node) -> bool:
    """Such an argument stands where a constant would."""
    return node.op is ops.cast and not node.shape and not is_under_policy(node.args[0].dtype)
