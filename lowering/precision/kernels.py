"""Says how ATC's kernel for an op computes inside, by chip, dtype and implementation mode.

A `Site` comes in, and a `Kernel` goes out. An op with no row computes its own body in float32, and
rounds once. The rows for Exp and for RealDiv outside the 310 are of that kind in both modes, since
a float16 instruction is taken to round correctly.
"""

from __future__ import annotations

from typing import NamedTuple

from npujit.lowering.ir.graph import Graph
from npujit.lowering.precision import formats, formulas
from npujit.lowering.precision.expressions import Value
from npujit.lowering.precision.formulas import Formula, elementwise
from npujit.lowering.precision.vendor_files import EXACT, FAST, KEEP_FP16


class Kernel(NamedTuple):
    description: str
    formula: Formula | None = None  # With none, it has the op's own.
    is_narrow_inside: bool = False  # For float16 operands, it rounds each step to float16.
    assumptions: tuple[str, ...] = ()

    def body(self, exact: Graph, *, saturates: bool) -> Graph:
        """Returns what the kernel computes, from the op's float32 body."""

        def rounded(x: Value) -> Value:
            float16 = formats.FORMATS["float16"]
            return Value(x.build, formats.rounded(x.build, x.node, float16, saturates=saturates))

        body = self.formula(exact, rounded) if self.formula else exact
        return formulas.each_step_rounded(body, rounded) if self.is_narrow_inside else body

    @property
    def changes_body(self) -> bool:
        return self.formula is not None or self.is_narrow_inside


class Site(NamedTuple):
    """All that picks an op's kernel."""

    op_type: str
    family: str
    mode: str
    is_float16: bool
    follows_cube: bool  # Its first operand is the result of a Cube op.


class _Row(NamedTuple):
    """The kernel is for the sites that meet all its conditions. An empty one always holds."""

    kernel: Kernel
    families: str = ""
    mode: str = ""
    needs_float16: bool = True
    needs_cube: bool = False

    def fits(self, site: Site) -> bool:
        return (
            (not self.families or site.family in self.families.split())
            and self.mode in ("", site.mode)
            and (site.is_float16 or not self.needs_float16)
            and (site.follows_cube or not self.needs_cube)
        )


_MERGED = "A Sigmoid that reads a Cube op's result is merged into that op's kernel, in float16."
_ERF = "The rational function that this chip has for Erf is as exact as float32's erf."
_PAIRWISE = "A sum in float16 adds its elements in pairs, and rounds each partial sum."
_RECIPROCAL = (
    "The 310's reciprocals in float16 are correctly rounded. The real ones may be coarser."
)
_UNREAD = "LogSoftmaxV2 and Mish compute in float32 inside, in both implementation modes."

_OWN_IN_FLOAT16 = Kernel("its own formula", is_narrow_inside=True)
_SIGMOID_BY_POLYNOMIAL = Kernel("a polynomial", elementwise(formulas.sigmoid_by_polynomial), True)
_GELU = Kernel("the tanh form", elementwise(formulas.gelu_by_exp))
_GELU_BY_PARABOLA = Kernel("a parabola for erf", elementwise(formulas.gelu_by_parabola), True)
_ERF_BY_EXP = Kernel("Abramowitz and Stegun's formula", elementwise(formulas.erf_by_exp))
_TANH = Kernel("a ratio of exponentials", elementwise(formulas.tanh_by_exp))
_FINE_TANH = Kernel("a polynomial near 0", elementwise(formulas.tanh_by_polynomial_or_exp))
_SOFTMAX = Kernel("x - max in float16", formulas.softmax_with_rounded_shift)
_COARSE_SOFTMAX = Kernel("x - max and exp in float16", formulas.softmax_with_rounded_exp)
_LAYER_NORM = Kernel("the mean and variance in float16", formulas.layer_norm_with_rounded_variance)
_LAYER_NORM_V3 = Kernel("the mean and 1 / std in float16", formulas.layer_norm_with_rounded_scale)
_NARROW_LAYER_NORM = Kernel("its own formula", formulas.layer_norm_scaled_first, True, (_PAIRWISE,))
_SQRT = Kernel("1 / rsqrt(x)", formulas.sqrt_by_reciprocal, assumptions=(_RECIPROCAL,))
_DIVISION = Kernel("x * (1 / y)", formulas.division_by_reciprocal, assumptions=(_RECIPROCAL,))
_MEAN = Kernel("a sum of x / n", formulas.mean_scaled_first)
_NARROW_MEAN = _MEAN._replace(is_narrow_inside=True, assumptions=(_PAIRWISE,))

_NARROW_LAYER_NORMS = [
    _Row(_NARROW_LAYER_NORM, mode=KEEP_FP16),
    _Row(_NARROW_LAYER_NORM, "310", FAST),
]
_MEANS = [_Row(_NARROW_MEAN, "310 310B", FAST), _Row(_MEAN)]
_SUMS = [_Row(_OWN_IN_FLOAT16._replace(assumptions=(_PAIRWISE,)), "310")]
_UNREAD_KERNELS = [_Row(Kernel("its own formula", assumptions=(_UNREAD,)))]

# By op type, the first row that fits has the kernel.
_KERNELS = {
    "Sigmoid": [
        _Row(_SIGMOID_BY_POLYNOMIAL, "310P", FAST, needs_float16=False),
        # The 910A raises x to -11.09 first, which gives what its saturating exp gives anyway.
        _Row(_OWN_IN_FLOAT16, "310 310B 910A"),
        _Row(_OWN_IN_FLOAT16, "910B", FAST),
        _Row(_OWN_IN_FLOAT16._replace(assumptions=(_MERGED,)), needs_cube=True),
    ],
    "Gelu": [
        _Row(_GELU_BY_PARABOLA, mode=FAST, needs_float16=False),
        _Row(_GELU._replace(is_narrow_inside=True), "310"),
        _Row(_GELU, needs_float16=False),
    ],
    "Erf": [
        _Row(_ERF_BY_EXP, "310 310P 910A", needs_float16=False),
        _Row(Kernel("its own formula", assumptions=(_ERF,)), needs_float16=False),
    ],
    "Tanh": [
        _Row(_TANH._replace(is_narrow_inside=True), "310"),
        _Row(_FINE_TANH, "910B", EXACT, needs_float16=False),
        _Row(_TANH, needs_float16=False),
    ],
    "SoftmaxV2": [_Row(_COARSE_SOFTMAX, "310"), _Row(_SOFTMAX)],
    "LayerNorm": [*_NARROW_LAYER_NORMS, _Row(_LAYER_NORM)],
    "LayerNormV3": [*_NARROW_LAYER_NORMS, _Row(_LAYER_NORM_V3)],
    "Sqrt": [_Row(_SQRT, "310", FAST)],
    "RealDiv": [_Row(_DIVISION, "310")],
    "ReduceMean": _MEANS,
    "ReduceMeanD": _MEANS,
    "ReduceSum": _SUMS,
    "ReduceSumD": _SUMS,
    "LogSoftmaxV2": _UNREAD_KERNELS,
    "Mish": _UNREAD_KERNELS,
}

# torch_npu's GELU ignores `approximate`. Its other kernels are taken to be exact in float32.
EAGER_KERNELS = {
    "Gelu": _GELU,
    "GeluGrad": Kernel("the tanh form", elementwise(formulas.gelu_gradient_by_exp, operands=2)),
}


def kernel_at(site: Site) -> Kernel | None:
    kernel = next((row.kernel for row in _KERNELS.get(site.op_type, ()) if row.fits(site)), None)
    if kernel is None or not kernel.is_narrow_inside:
        return kernel
    if not site.is_float16:
        return kernel._replace(is_narrow_inside=False)
    return kernel._replace(description=f"{kernel.description}, each step in float16")
