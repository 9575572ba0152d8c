"""The toolchains that stand between a model and the chip, as rows of data.

A policy, a chip and an op's origin come in, and the toolchain that builds that op goes out.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from npujit.lowering.precision.modes import MODES
from npujit.runtime.base.errors import ArgumentError

if TYPE_CHECKING:
    from npujit.lowering.ir.graph import Origin
    from npujit.lowering.precision.policy import Policy
    from npujit.runtime.base.chips import Chip


class FusionPass(NamedTuple):
    """Says where one of a toolchain's rewrites runs. `passes/atc/fusions.py` has its patterns."""

    families: tuple[str, ...] | None = None  # None stands for every family of chips.
    can_be_switched_off: bool = True
    assumption: str = ""  # No source confirms this, and each op that the pass makes rests on it.


@dataclass(frozen=True)
class Toolchain:
    name: str
    # These go by the vendor's names, and run in this order before any dtype is picked.
    fusion_passes: Mapping[str, FusionPass] = field(default_factory=dict, compare=False)
    # It computes all that depends on constants alone in the model's own dtypes, and clamps a
    # constant to the range of the dtype that it narrows it to.
    prepares_constants: bool = False
    # It has its own names for unnamed nodes, and takes only its own op types in keep_dtype.
    has_own_names: bool = False
    # Its ops have the dtypes and lists of `kernel_table.tsv`, and the formulas of `kernels.py`.
    has_own_kernels: bool = False
    # It runs each op as PyTorch calls it, by the rules of `torch_npu.py`. A mixed mode is autocast.
    is_eager: bool = False

    def assumptions_of(self, origin: Origin) -> list[str]:
        """Returns what the passes that made a fused op rest on."""
        names = [name for name in origin.fused_by if name in self.fusion_passes]
        assumed = (self.fusion_passes[name].assumption for name in names)
        return [sentence for sentence in assumed if sentence]


_LAYER_NORM = "ATC fuses LayerNorm on this chip, and before it rewrites Pow and Div."
_GELU = "ATC fuses GELU however its factors are grouped, and before it rewrites Pow and Div."
_UNLISTED = "The pass that makes a {} runs on this chip. The manual lists no chips for it."

# The chips are those on each pass's page in the vendor's manual. Where that names none, the pass
# is taken to run wherever there is a kernel for its result.
_ATC_PASSES = {
    "LayerNormONNXFusionPass": FusionPass(assumption=_LAYER_NORM),
    "LayerNormONNXMULFusionPass": FusionPass(assumption=_LAYER_NORM),
    "GeluONNXFusionPass": FusionPass(assumption=_GELU),
    "GeluFusionPass": FusionPass(("310", "310B", "310P", "910A", "910B"), assumption=_GELU),
    "GroupNormFusionPass": FusionPass(
        ("310B", "310P", "910A", "910B", "950"), assumption=_UNLISTED.format("GroupNorm")
    ),
    "SoftplusTanhMulPass": FusionPass(assumption=_UNLISTED.format("Mish")),
    "ConvBatchnormFusionPass": FusionPass(("310B", "310P", "910A")),
    "AConv2dMulFusion": FusionPass(),
    "TBEConvAddFusion": FusionPass(assumption=_UNLISTED.format("Conv with a bias")),
    "MatMulBiasAddFusionPass": FusionPass(
        ("910B", "950"), assumption="A MatMul adds the bias that is fused into it in float32."
    ),
    "Pow2SquareFusionPass": FusionPass(assumption=_UNLISTED.format("Square")),
    "MulSquareFusionPass": FusionPass(assumption=_UNLISTED.format("Square")),
    "RealDiv2MulsFusionPass": FusionPass(("310B", "310P", "910A", "910B")),
    "ConstToAttrPass": FusionPass(assumption=_UNLISTED.format("ReduceMeanD")),
    "ConstToAttrReduceSumFusion": FusionPass(
        ("910B",),
        can_be_switched_off=False,
        assumption="ReduceSum becomes ReduceSumD, as the manual says. One user's log differs.",
    ),
    "ForceFp16CastFusionPass": FusionPass(),
}

NONE = Toolchain("none")
ATC = Toolchain(
    "atc", _ATC_PASSES, prepares_constants=True, has_own_names=True, has_own_kernels=True
)
TORCH_NPU = Toolchain("torch_npu", is_eager=True)
TOOLCHAINS = {toolchain.name: toolchain for toolchain in (ATC, TORCH_NPU, NONE)}
_BY_FRAMEWORK = {"onnx": ATC, "torch": TORCH_NPU}


def checked_name(name: object) -> str | None:
    """Returns the value of `Policy.toolchain` for what a user gave."""
    if name is None:
        return None
    spelled = name.strip().lower() if isinstance(name, str) else ""
    if spelled not in TOOLCHAINS:
        raise ArgumentError(
            f"{name!r} is not a valid toolchain. Use one of: {', '.join(TOOLCHAINS)}."
        )
    return spelled


def chosen(policy: Policy, chip: Chip, framework: str) -> Toolchain:
    """With no toolchain named, an op that runs under a mode has its framework's."""
    if chip.kind != "ascend":
        return NONE
    if policy.toolchain is not None:
        return TOOLCHAINS[policy.toolchain]
    has_mode = MODES[policy.precision_mode] != MODES["must_keep_origin_dtype"]
    return _BY_FRAMEWORK.get(framework, NONE) if has_mode else NONE


def of_op(policy: Policy, chip: Chip, origin: Origin) -> Toolchain:
    """`policy` and `chip` are the op's own, after its precision blocks have been applied."""
    return chosen(policy, chip, origin.framework)


def runs(pass_name: str, policy: Policy, chip: Chip, origin: Origin) -> bool:
    """Says whether a fusion pass is offered an op. A switch for the pass wins over "ALL"."""
    fusion_pass = of_op(policy, chip, origin).fusion_passes.get(pass_name)
    if fusion_pass is None:
        return False
    if fusion_pass.families is not None and chip.family not in fusion_pass.families:
        return False
    switches = policy.fusion_switch_file or {}
    is_on = switches.get(pass_name, switches.get("ALL", "on")) == "on"
    return is_on or not fusion_pass.can_be_switched_off
