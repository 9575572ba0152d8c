"""Decides how one op runs under a policy on a chip, and records why.

An op and its operands come in, and a `Decision` goes out, which `assign` then builds.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple, NoReturn

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind, Node, Origin, Precision
from npujit.lowering.precision import (
    custom_dtypes,
    kernel_table,
    kernels,
    quantised,
    toolchains,
    torch_npu,
    vendor_files,
)
from npujit.lowering.precision.entries import Entry
from npujit.lowering.precision.formats import FORMATS, is_under_policy
from npujit.lowering.precision.listings import Listings
from npujit.lowering.precision.modes import MODES, Preferences, Signature
from npujit.lowering.precision.names import is_forward
from npujit.lowering.precision.op_types import AI_CPU, CUBE, PLAIN_PRODUCTS, VECTOR
from npujit.lowering.precision.policy import Policy
from npujit.lowering.precision.toolchains import Toolchain
from npujit.lowering.precision.units import Hold, Units
from npujit.lowering.precision.variants import VARIANTS
from npujit.lowering.precision.vendor_files import DEFAULT_MODES, EXACT, FAST
from npujit.runtime.base import dtypes
from npujit.runtime.base.chips import ASCEND_CHIPS, Chip
from npujit.runtime.base.dtypes import FLOAT64, DType
from npujit.runtime.base.errors import UnsupportedError
from npujit.runtime.base.number_formats import HIFLOAT8, HIFLOAT8_CASTS

# These are no kernels on the chip, so they pass on whatever format they are given.
TRANSPARENT = (ops.reshape, ops.broadcast, ops.stop_gradient)
FOLDED = "folded, since it reads only constants"
_UNIT_NAMES = {CUBE: "Cube unit", VECTOR: "Vector unit", AI_CPU: "AI CPU"}

_ON_AI_CPU = "An op that has no kernel on the AI Core runs on the AI CPU, in the model's own dtype."
_ROUTINES_ON_AI_CPU = "Fourier transforms and factorisations run on the AI CPU, in their own dtype."
_BLACK_AS_ON_910B = "The 310B has the 910B's black list for the op types that were not read."
_DISPUTED_HF32 = "The 310B has HF32, as its platform file says. ATC's manual says that it has not."
_WIDE_RESULT = "Under torch_npu, a float32 product with float16 operands gives a float32 result."
_FLAG_BESIDE_FILE = (
    "op_select_implmode holds for the ops that op_precision_mode does not list. "
    "ATC may ignore the flag altogether once it is given the file."
)


class Decision(NamedTuple):
    precision: Precision
    dtype: DType | None = None  # of the op's float operands and results, unless they are as traced
    cube_format: str | None = None  # that its contractions round their operands to
    saturates: bool = False
    clipped: tuple[tuple[int, DType], ...] = ()  # Each operand here is clamped to that dtype.
    kernel: kernels.Kernel | None = None  # It computes the op, in place of the op's own body.
    can_keep: bool = True  # The chip could run the op in its traced dtype.
    demotes_float64: bool = False  # Its float64 results are rounded to float32.

    def remarked(self, remark: str, *assumptions: str) -> Decision:
        """Returns it with more to its reason, and with more that it rests on."""
        precision = self.precision._replace(
            reason=", ".join(filter(None, [self.precision.reason, remark])),
            assumptions=(*self.precision.assumptions, *assumptions),
        )
        return self._replace(precision=precision)


class _Choice(NamedTuple):
    candidates: tuple[Signature, ...]  # with none, the op keeps its traced dtypes
    reason: str
    hold: Hold | None = None  # With none, the mode decides it.
    assumptions: tuple[str, ...] = ()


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
        if node.op is ops.named and node.origin.op_type in quantised.OP_TYPES:
            return self._for_quantised(node)
        if self.chip.kind == "ascend":
            self._refuse_missing_formats(node)
        source = dtypes.info((node.args if node.op is ops.bitcast else inputs)[0].dtype).name
        if node.op in TRANSPARENT:
            return Decision(Precision(source, source, "passes its operand on"))
        decision = self._for_kernel(node, inputs)  # a cast too may ask for what the chip lacks
        if node.op in (ops.cast, ops.bitcast) and not decision.demotes_float64:
            precision = decision.precision._replace(
                operand_format=source, result_format=node.dtype.name, reason="as written"
            )
            return Decision(precision, saturates=self.saturates, can_keep=decision.can_keep)
        return decision

    def _for_quantised(self, node: Node) -> Decision:
        """The vendor's quantisation ops have formats of their own, whatever the mode."""
        chip, origin = self.chip, node.origin
        core = CUBE if origin.op_type == quantised.LAYER else VECTOR
        toolchain = toolchains.of_op(self.policy, chip, origin).name
        precision = Precision(*quantised.formats(node, chip), "quantised", core, EXACT, toolchain)
        if chip.kind != "ascend":
            return Decision(precision)
        quantised.check_op(origin, chip)
        kernel = quantised.kernel(origin, chip)
        decision = Decision(precision, saturates=self.saturates, kernel=kernel, can_keep=False)
        return decision.remarked("", *quantised.assumptions(origin, chip))

    def _for_kernel(self, node: Node, inputs: Sequence[Node]) -> Decision:
        toolchain = toolchains.of_op(self.policy, self.chip, node.origin)
        units = Units(node, self.chip, toolchain)
        core = units.core
        traced = _traced_dtype(node)
        name = dtypes.info(traced).name
        if traced == FLOAT64 and toolchain.is_eager:
            if torch_npu.demotes_float64(node, inputs):
                reason = "torch_npu casts to float32 in place of float64"
                precision = Precision("float32", "float32", reason, core, toolchain=toolchain.name)
                return Decision(precision, demotes_float64=True)
            is_tensor = any(arg.shape and arg.dtype == FLOAT64 for arg in node.args)
            if is_tensor and torch_npu.lacks_float64(node.origin.op_type, self.chip):
                way_out = f"{torch_npu.REFUSED_DTYPE} Convert its operands with .float()."
                self._refuse(node.origin, "float64 for it", units.dtypes, way_out)
        if is_routine(node):
            return self._on_ai_cpu(name, toolchain)
        if not is_under_policy(traced):
            # Arithmetic on Python floats is a host's work, done before it launches the kernel.
            is_wide = traced == FLOAT64 or dtypes.is_complex(traced)
            is_work = is_wide and any(arg.shape for arg in node.args)
            core = CUBE if units.contractions else VECTOR
            core = AI_CPU if is_work and self.chip.kind == "ascend" else core
            return Decision(Precision(name, name, "never narrowed", core, toolchain=toolchain.name))
        if self.chip.kind == "gpu":
            self._refuse_ascend_settings(node.origin)
        if self.chip.kind != "ascend":
            reason = f"no mode applies on the {self.chip.kind}"
            decision = Decision(Precision(name, name, reason, core))
            return self._with_short_float32(decision, node.origin, units.contractions)
        decision = self._by_mode(node, inputs, name, units, toolchain)
        decision = self._with_short_float32(decision, node.origin, units.contractions)
        if toolchain.is_eager:
            return self._with_eager_kernel(decision, node.origin)
        if not is_forward(node.origin):
            return decision  # A piece of another op's gradient has no kernel of its own.
        if toolchain.has_own_kernels:
            return self._with_own_kernel(decision, node.origin, inputs[0])
        return self._with_variant(decision, node.origin)

    def _on_ai_cpu(self, dtype: str, toolchain: Toolchain) -> Decision:
        is_ascend = self.chip.kind == "ascend"
        core, reason = AI_CPU if is_ascend else VECTOR, "never narrowed"
        decision = Decision(Precision(dtype, dtype, reason, core, toolchain=toolchain.name))
        return decision.remarked("on the AI CPU", _ROUTINES_ON_AI_CPU) if is_ascend else decision

    def _by_mode(
        self, node: Node, inputs: Sequence[Node], traced: str, units: Units, toolchain: Toolchain
    ) -> Decision:
        chip, origin, available = self.chip, node.origin, units.dtypes
        if self._overflow not in chip.overflow_modes:
            way_out = "Leave overflow at None."
            self._refuse(origin, f"overflow={self._overflow!r}", chip.overflow_modes, way_out)
        if self._mode.low_dtype not in chip.vector_dtypes:
            wanted = f"{self._mode.low_dtype}, which {self.policy.precision_mode} needs"
            self._refuse(origin, wanted, available, "Use allow_fp32_to_fp16 or a float16 mode.")
        choice = self._choose(node, inputs, traced, units.core, toolchain)
        kept = Signature(traced, traced)
        if toolchain.is_eager and units.core == CUBE and "float32" not in available:
            choice = _with_float16_operands(choice, kept)
        wishes = choice.candidates or (kept,)
        hold = choice.hold or (Hold.PREFERRED if self._mode.allows_float16 else Hold.AT_LEAST)
        placement = units.place(wishes, traced, hold)
        if placement is None:
            wanted = f"{wishes[0].operands} on its {_UNIT_NAMES[units.core]} ({choice.reason})"
            way_out = 'Use the mode "allow_fp32_to_fp16" for this op, or convert its operands.'
            if toolchain.is_eager:
                way_out = f"{torch_npu.REFUSED_DTYPE} Convert the module with .half() or .float()."
            elif choice.hold:
                way_out = "Let this op take one of those."
            elif origin.aten:
                way_out = 'With toolchain="torch_npu", a float32 product takes float16 operands.'
            elif origin.op_type in PLAIN_PRODUCTS and wishes[0].operands == "float32":
                way_out += ' With keep_dtype or toolchain="atc", it runs on a slower unit.'
            self._refuse(origin, wanted, available, way_out)

        (operands, result), core, remark = placement
        is_as_traced = not choice.candidates and placement.signature == kept
        decision = Decision(
            Precision(operands, result, choice.reason, core, toolchain=toolchain.name),
            None if is_as_traced else dtypes.canonical(result),
            operands if core == CUBE and operands != "float32" else None,
            self.saturates,
            can_keep=units.place([kept], traced, Hold.KEPT) is not None,
        )
        decision = decision.remarked(remark, *chip.assumptions, *choice.assumptions)
        return decision.remarked("saturating") if self.saturates else decision

    def _choose(
        self, node: Node, inputs: Sequence[Node], traced: str, core: str, toolchain: Toolchain
    ) -> _Choice:
        mode, name = self._mode, self.policy.precision_mode

        def by(preferences: Preferences, reason: str) -> _Choice:
            return _Choice(preferences.get(traced, ()), reason)

        if node.op not in (ops.cast, ops.bitcast) and (
            custom := self._listings.custom_dtypes(node.origin)
        ):
            signature = _custom_signature(custom, node, core)
            reason = f"customize_dtypes at {custom.where}"
            return _Choice((signature,), reason, Hold.EXACTLY)
        if entry := self._listings.keeping(node.origin):
            return _Choice((), f"keep_dtype lists {entry}", Hold.KEPT)
        if core == AI_CPU:
            return _Choice((), "no mode applies on the AI CPU", assumptions=(_ON_AI_CPU,))
        by_unit = mode.cube if core == CUBE else mode.vector
        if toolchain.is_eager and mode.white:
            return self._by_autocast(node, inputs, traced, core)
        if toolchain.is_eager and mode.vector != mode.cube and mode != MODES["force_fp32"]:
            return _Choice((), name)  # Only the Cube's operands change: `_with_eager_kernel`.
        if mode.white is None:
            return by(by_unit, name)
        colour, source = self._listings.colour(node.origin, is_cube=core == CUBE)
        if colour == vendor_files.BLACK:
            support = kernel_table.support(node.origin.op_type, self.chip)
            assumptions = (_BLACK_AS_ON_910B,) if support.is_colour_inferred else ()
            return _Choice((), f"{name}, black {source}", Hold.KEPT, assumptions)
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

    def _by_autocast(self, node: Node, inputs: Sequence[Node], traced: str, core: str) -> _Choice:
        """An op that is on no list promotes its operands, as it does without autocast."""
        if torch_npu.autocast_list(node.origin.op_type) is torch_npu.Autocast.REFUSED:
            error = UnsupportedError(torch_npu.UNSAFE_TO_AUTOCAST)
            error.source = node.origin.source
            raise error
        colour, source = self._listings.colour(node.origin, is_cube=core == CUBE)
        listed = {vendor_files.WHITE: self._mode.low_dtype, vendor_files.BLACK: "float32"}
        # A dtype that the program asks for, as in sum(dtype=float32), holds.
        promoted = torch_npu.promoted(inputs) if torch_npu.promoted(node.args) == traced else None
        dtype = listed.get(colour) or promoted or traced
        reason = f"autocast, {colour} {source}" if colour in listed else "autocast, on no list"
        return _Choice(() if dtype == traced else (Signature(dtype, dtype),), reason)

    def _with_eager_kernel(self, decision: Decision, origin: Origin) -> Decision:
        """Narrows the operands of a float32 product if the mode allows it, and picks the GELU."""
        mode, precision = self._mode, decision.precision
        may_narrow = mode.cube and not mode.white and not self._listings.keeping(origin)
        if may_narrow and precision.core == CUBE and precision.operand_format == "float32":
            narrow = precision._replace(operand_format=mode.low_dtype)
            return decision._replace(precision=narrow, cube_format=mode.low_dtype)
        kernel = kernels.EAGER_KERNELS.get(origin.op_type) if is_forward(origin) else None
        picked = self._listings.implementation(origin)
        if kernel is None or picked:
            return self._with_variant(decision, origin)
        decision = decision.remarked(f"with {kernel.description}")
        precision = decision.precision._replace(implementation=FAST)
        return decision._replace(precision=precision, kernel=kernel)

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
        if not (format and precision.core == CUBE and precision.operand_format == "float32"):
            return decision
        is_matmul = all(piece.op is ops.matmul for piece in contractions)
        flag = f"{'matmul' if is_matmul else 'conv'}_allow_{format}"
        is_allowed = getattr(self.policy, flag)
        why = f"{flag}={is_allowed}"
        if flag == "conv_allow_hf32" and self._is_plain_pytorch(origin, precision):
            is_allowed, why = False, "as in PyTorch, until a mode or a toolchain is set"
        switches = (vendor_files.HF32_ON, vendor_files.HF32_OFF)
        if format == "hf32" and (entry := self._listings.op_mode(origin, switches)):
            is_allowed, why = entry == vendor_files.HF32_ON, f"{entry} by {entry.where}"
        if not is_allowed:
            return decision.remarked(why)
        decision = decision.remarked(why, *([_DISPUTED_HF32] if self.chip.is_hf32_disputed else []))
        precision = decision.precision._replace(operand_format=format)
        is_shorter = self.chip.short_mantissa_bits != FORMATS[format].mantissa_bits
        cube_format = f"{format}_{self.chip.short_mantissa_bits}" if is_shorter else format
        return decision._replace(precision=precision, cube_format=cube_format)

    def _is_plain_pytorch(self, origin: Origin, precision: Precision) -> bool:
        """With nothing set, a module gives eager PyTorch's results, which HF32 would spoil."""
        return bool(origin.aten) and self.policy.toolchain is None and precision.toolchain == "none"

    def _with_variant(self, decision: Decision, origin: Origin) -> Decision:
        mode, source = self._listings.implementation(origin) or (EXACT, "")
        if mode != FAST or origin.op_type not in VARIANTS:
            return decision
        decision = decision.remarked(f"{mode} by {source}")
        precision = decision.precision._replace(implementation=mode)
        return decision._replace(precision=precision, kernel=VARIANTS[origin.op_type])

    def _with_own_kernel(self, decision: Decision, origin: Origin, operand: Node) -> Decision:
        """Gives the op the formula of ATC's kernel, in the implementation mode that it runs in."""
        if decision.precision.core != VECTOR:
            return decision
        mode = DEFAULT_MODES.get(origin.op_type, EXACT)
        if origin.op_type in DEFAULT_MODES and (picked := self._listings.implementation(origin)):
            mode, source = picked
            is_beside_file = source == "op_select_implmode" and self.policy.op_precision_mode
            assumptions = [_FLAG_BESIDE_FILE] if is_beside_file else []
            decision = decision.remarked(f"{mode} by {source}", *assumptions)
        produced = operand.origin.precision
        site = kernels.Site(
            origin.op_type,
            kernel_table.family_of(self.chip),
            mode,
            is_float16=decision.precision.operand_format == "float16",
            follows_cube=produced is not None and produced.core == CUBE,
        )
        kernel = kernels.kernel_at(site)
        if kernel is None:
            return decision
        if not kernel.changes_body:
            return decision.remarked("", *kernel.assumptions)
        decision = decision.remarked(f"with {kernel.description}", *kernel.assumptions)
        # The report offers high_precision as a fix only where that is another kernel.
        is_precise = kernel == kernels.kernel_at(site._replace(mode=EXACT))
        precision = decision.precision._replace(implementation=EXACT if is_precise else mode)
        return decision._replace(precision=precision, kernel=kernel)

    def _refuse_missing_formats(self, node: Node) -> None:
        for name in small_formats(node):
            if name not in self.chip.small_formats:
                others = (c.name for c in ASCEND_CHIPS.values() if name in c.small_formats)
                places = ['device="cpu"', *(f'soc_version="{other}"' for other in others)]
                way_out = f"Use one of those, or run with {' or '.join(places[:2])}."
                has = (*self.chip.vector_dtypes, "int8", *self.chip.small_formats)
                self._refuse(node.origin, name, has, way_out)

    def _refuse_ascend_settings(self, origin: Origin) -> None:
        """A GPU has TF32, and none of the modes. Keeping a dtype asks nothing more of it."""
        policy = self.policy
        asked = {
            policy.precision_mode: self._mode != MODES["must_keep_origin_dtype"],
            "overflow='saturate'": policy.overflow == "saturate",
            "modify_mixlist": bool(policy.modify_mixlist),
            "op_precision_mode": bool(policy.op_precision_mode),
            "op_select_implmode": bool(policy.op_select_implmode or policy.optypelist_for_implmode),
            "customize_dtypes": bool(policy.customize_dtypes),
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


def _with_float16_operands(choice: _Choice, kept: Signature) -> _Choice:
    """Where the Cube unit lacks float32, torch_npu's default mode is allow_fp32_to_fp16."""
    if (choice.candidates or (kept,))[0].operands != "float32":
        return choice
    reason = f"{choice.reason}, with float16 operands since the Cube has no float32"
    return _Choice((Signature("float16", "float32"),), reason, assumptions=(_WIDE_RESULT,))


def small_formats(node: Node) -> list[str]:
    """Returns the formats of at most 8 bits that an op takes or gives, other than bytes."""
    types = (*(arg.type for arg in node.args), *node.types)
    names = [type.dtype.name for type in types if dtypes.is_small(type.dtype)]
    return [*names, HIFLOAT8] if node.origin.op_type in HIFLOAT8_CASTS else names


def is_routine(node: Node) -> bool:
    """Says whether the op holds a Fourier transform or a factorisation, or is its gradient."""
    holds_one = any(piece.op.kind is Kind.ROUTINE for piece in node.primitives())
    return holds_one or node.origin.derives_from == "Pinv"  # Its gradient is only products.


def is_folded(node: Node) -> bool:
    """Says whether the toolchain makes a constant of an op that has been decided."""
    return node.origin.precision is not None and node.origin.precision.reason == FOLDED


def _custom_signature(custom: Entry, node: Node, core: str) -> Signature:
    """A kernel takes and gives one float dtype, except that the Cube unit can give float32."""
    inputs, outputs = custom_dtypes.parsed(custom)
    operands = inputs[:2] if core == CUBE else inputs  # A bias is added in float32 anyway.
    taken = {name for name in operands if name in custom_dtypes.FLOATS}
    given = {name for name in outputs if name in custom_dtypes.FLOATS}
    floats = [*(taken or given), *(given or taken)]
    # An ONNX op's axes and sizes are integer inputs, which are no operands here.
    others = {"int32", "int64", *(x.dtype.name for x in (node, *node.args))}
    fits = len(floats) == 2 and {*inputs, *outputs} <= {*custom_dtypes.FLOATS, *others}
    if fits and (floats[0] == floats[1] or (core == CUBE and floats[1] == "float32")):
        return Signature(*floats)
    error = UnsupportedError(
        f"{custom.describe()} fits no kernel of {node.origin.name} ({node.origin.op_type}). Give "
        "its float inputs and outputs one of float16, bfloat16 and float32. Only a Cube op can "
        "take 16 bits and give float32."
    )
    error.source = node.origin.source
    raise error


def _traced_dtype(node: Node) -> DType:
    """Returns the op's widest float. Python floats, which are float64 scalars, do not count."""
    values = [*(arg.type for arg in node.args if arg.type != ((), FLOAT64)), *node.types]
    if complexes := [value.dtype for value in values if dtypes.is_complex(value.dtype)]:
        return max(complexes, key=lambda dtype: dtype.itemsize)
    floats = [value.dtype for value in values if dtypes.is_float(value.dtype)]
    # An op that converts to or from a small float is placed by its other side.
    floats = [dtype for dtype in floats if not dtypes.is_small(dtype)] or floats
    if node.op is ops.cast and FLOAT64 not in floats:  # the chip may lack the narrower one
        return min(floats, key=lambda dtype: dtype.itemsize, default=node.dtype)
    return max(floats, key=lambda dtype: dtype.itemsize, default=node.args[0].dtype)


def _is_python_scalar(node: Node) -> bool:
    """Such an argument stands where a constant would."""
    return node.op is ops.cast and not node.shape and not is_under_policy(node.args[0].dtype)
