"""Guards the precision of a model whose sizes depend on the values of its inputs.

The part of the model that leads to such a size is evaluated at import, at full precision. A model
and its arguments come in, and a policy that would change that part is refused.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from npujit.inference import inputs
from npujit.inference.definition import Definition
from npujit.inference.inputs import Static
from npujit.lowering import compiler
from npujit.lowering.ir.graph import Node, Precision
from npujit.lowering.options import Options
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base.chips import HOST
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import UnsupportedError

Arguments = Sequence[TensorType | Static]

CUT_THE_MODEL = (
    "For the chip's numerics, cut the model with onnx.utils.extract_model before the op that makes "
    "that size, such as NonZero or NonMaxSuppression, and run the rest on the host"
)


def cause(node: Node) -> str:
    """Returns a clause that says why an op is out of the policy's reach."""
    return (
        f"a size in the model depends on the values of its inputs, so {node.origin.name} "
        f"({node.origin.op_type}) is evaluated at full precision before the program is compiled"
    )


def check_policy(definition: Definition, arguments: Arguments, options: Options) -> None:
    """Refuses a policy that would change an op which is evaluated at full precision."""
    policy, chip = options.policy, options.chip
    if policy == Policy():
        return
    find = functools.partial(_refusal, definition, arguments, options)
    if message := definition.remembered(("ignored policy", arguments, policy, chip), find):
        raise UnsupportedError(message)


def _refusal(definition: Definition, arguments: Arguments, options: Options) -> str | None:
    from npujit.importers import full_precision  # A warm start traces nothing.
    from npujit.lowering.ir.builder import Builder

    with full_precision.recording() as ops:
        inputs.traced(definition, arguments)

    # Each op reads inputs of its own. If none is narrowed alone, none has a narrow op to follow.
    build = Builder()
    results: list[Node] = []
    for node in ops:
        build.origin = node.origin
        operands = [build.parameter(arg.type) for arg in node.args]
        results += build.results(build.like(node, operands))
    graph = build.finish(results)

    # These two flags are on by default, and the default policy must not be refused.
    policy = dataclasses.replace(options.policy, conv_allow_hf32=False, conv_allow_tf32=False)
    as_written = compiler.decisions(graph, dataclasses.replace(options, policy=Policy(), chip=HOST))
    decided = compiler.decisions(graph, dataclasses.replace(options, policy=policy))
    for node, decision in decided.items():
        if _numerics(decision.precision) != _numerics(as_written[node].precision):
            return (
                f"This model cannot run under this precision policy: {cause(node)}, "
                f"and the policy would run it in {decision.precision.operand_format} "
                f"({decision.precision.reason}). Use the default policy, or list such ops in "
                f"keep_dtype. {CUT_THE_MODEL}."
            )
    return None


def _numerics(precision: Precision) -> tuple[str, str, str]:
    return precision.operand_format, precision.result_format, precision.implementation
