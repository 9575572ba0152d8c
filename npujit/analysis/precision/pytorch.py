"""Puts a fix in PyTorch's terms. The ops that it keeps go in, and modules and code come out."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Collection, Iterable, Iterator

from npujit.analysis.precision.columns import printable
from npujit.analysis.precision.records import Fix
from npujit.lowering.ir.graph import Node, Origin
from npujit.lowering.precision import vendor_files
from npujit.lowering.precision.modes import MODES

_KEEPING = """\
def keep_in_float32(module):
    forward = module.float().forward

    def in_float32(*args, **kwargs):
        def widen(x):
            return x.float() if x.is_floating_point() else x

        args, kwargs = torch.utils._pytree.tree_map_only(torch.Tensor, widen, (args, kwargs))
        with torch.autocast(next(model.parameters()).device.type, enabled=False):
            return forward(*args, **kwargs)

    module.forward = in_float32

for name in [
{names}
]:
    keep_in_float32(model.get_submodule(name))"""
# By the value that a fix gives an op in op_precision_mode, what has that effect under torch_npu.
_SWITCHES = {
    vendor_files.EXACT: "# Set TORCH_NPU_USE_COMPATIBLE_IMPL=1 before torch is imported, for GELU.",
    vendor_files.HF32_OFF: "torch.npu.conv.allow_hf32 = torch.npu.matmul.allow_hf32 = False",
}
_WIDE_PRODUCTS = 'torch.npu.set_option({"ACL_PRECISION_MODE": "must_keep_origin_dtype"})'


def modules_of(ops: Iterable[Node], kept: Collection[str]) -> dict[str, str]:
    """Returns the innermost module around each kept op. The model's own `forward` is none."""
    origins = (node.origin for node in ops if node.origin.aten and node.origin.name in kept)
    return {each.name: each.source.module for each in origins if each.source and each.source.module}


def outermost(modules: Iterable[str]) -> tuple[str, ...]:
    """Leaves out each module that lies inside another one."""
    distinct = dict.fromkeys(modules)
    inside = tuple(f"{name}." for name in distinct)
    return tuple(name for name in distinct if not name.startswith(inside))


def with_code(fix: Fix, ops: Collection[Node]) -> Fix:
    """Returns the fix with its modules and its code, if it mends ops of a PyTorch program."""
    origins = {node.origin.name: node.origin for node in ops if node.origin.aten}
    if not (origins and fix.ok and (fix.kept or fix.also_sets)):
        return fix
    in_modules = modules_of(ops, fix.kept)
    modules = outermost(in_modules.values())
    loose = [origins[name] for name in fix.kept if name in origins and name not in in_modules]
    return dataclasses.replace(fix, modules=modules, pytorch="\n".join(_code(fix, modules, loose)))


def _code(fix: Fix, modules: Collection[str], loose: Iterable[Origin]) -> Iterator[str]:
    mode = MODES[fix.policy.precision_mode]
    by_name = (fix.policy.op_precision_mode or {}).get(vendor_files.BY_NAME, {})
    yield from (line for value, line in _SWITCHES.items() if value in by_name.values())
    if not (mode.white or mode.vector.get("float32")):  # No op is narrow but the products.
        yield from [_WIDE_PRODUCTS] if mode.cube else []
        return
    if modules:
        listed = textwrap.indent(",\n".join(map(repr, modules)) + ",", "    ")
        yield _KEEPING.format(names=listed)
    for origin in loose:
        place = origin.source.quote() if origin.source else "the model's own forward"
        yield printable(f"# Compute {origin.aten} on .float() operands, at {place}")
    yield f'# Then call the float32 model inside torch.autocast("npu", torch.{mode.low_dtype}).'
