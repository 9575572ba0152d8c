"""Says by which names the entries of a policy's files reach an op. An origin comes in.

ATC reads keep_dtype before it fuses, and the other files afterwards. So keep_dtype goes by the ops
of the model's file, and op_precision_mode and modify_mixlist go by the fused ops.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from npujit.lowering.ir.graph import Member, Origin
from npujit.lowering.precision import kernel_table
from npujit.lowering.precision.op_types import spellings
from npujit.lowering.precision.vendor_files import TYPE_PREFIX

# ATC's parser replaces a node of these ONNX types with one whose name has this ending.
_EXPANDED = {
    "Conv": "_Conv2D",
    "Gemm": "_MatMulV2",
    "LayerNormalization": "_LayerNorm",
    "ReduceMean": "_ReduceMean",
}


class _Result(NamedTuple):
    """An op that a fusion pass may make, as far as that can be told without tracing a model."""

    op_type: str
    named_after: str  # It has the name of an op of this type, and then `suffix`.
    suffix: str
    needs: str  # Without an op of this type, a model has no such pattern.


_FUSION_RESULTS = (
    _Result("LayerNorm", "Add", "/LayerNorm", "Sqrt"),
    _Result("LayerNorm", "RealDiv", "/Mul/Add/LayerNorm", "Sqrt"),
    _Result("Gelu", "Mul", "/Gelu", "Erf"),
    _Result("Gelu", "Mul", "/Gelu", "Tanh"),
    _Result("Gelu", "Pow", "/Gelu", "Tanh"),
    _Result("GroupNorm", "Mul", "/GroupNorm", "InstanceNormalization"),
    _Result("Mish", "Mul", "/Mish", "Softplus"),
    _Result("Square", "Mul", "/Square", "Mul"),
    _Result("Square", "Pow", "/Square", "Pow"),
    _Result("Muls", "RealDiv", "/Muls", "RealDiv"),
    _Result("SquareSumV1", "ReduceSum", "", "ReduceSum"),
)


def as_atc_parses(origin: Origin) -> Origin:
    """Returns the origin of an ONNX op with ATC's name, inside the same scopes."""
    assert origin.onnx is not None
    name = _renamed(origin.name, origin.onnx.name, origin.onnx.atc_name)
    return origin._replace(name=name, has_atc_names=True)


def _renamed(name: str, old: str, new: str) -> str:
    return new.join(name.rsplit(old, 1))


def is_forward(origin: Origin) -> bool:
    """Says whether the op is the user's own, as against a piece of another op's gradient."""
    return origin.derives_from in ("", origin.op_type)


def type_names(origin: Origin) -> tuple[str, ...]:
    """Returns the op types that reach an op. A gradient answers to its forward op's too."""
    forward = spellings(origin.derives_from) if origin.derives_from else ()
    return *spellings(origin.op_type), *forward


def op_mode_names(origin: Origin) -> tuple[str, ...]:
    """Returns the node names that reach an op from op_precision_mode."""
    if origin.has_atc_names and origin.onnx and origin.onnx.op_type in _EXPANDED:
        return origin.name, origin.name + _EXPANDED[origin.onnx.op_type]
    return (origin.name,)


def custom_dtype_names(origin: Origin) -> tuple[str, ...]:
    """Returns what reaches an op from customize_dtypes. A name comes first, since it wins."""
    return *op_mode_names(origin), *(TYPE_PREFIX + name for name in type_names(origin))


def keep_dtype_names(origin: Origin) -> tuple[str, ...]:
    """A fused op is kept if any of its members is, and a PyTorch op if a module around it is."""
    if not origin.members:
        types = (TYPE_PREFIX + name for name in _types_to_keep(origin))
        return origin.name, *types, *_modules_around(origin)
    return tuple(name for each in origin.members for name in keep_dtype_names(_of(each, origin)))


def _modules_around(origin: Origin) -> list[str]:
    """Returns "layers", "layers.0" and "layers.0.norm" for an op of the last."""
    path = origin.source.module if origin.aten and origin.source else ""
    return [*itertools.accumulate(path.split("."), "{}.{}".format)] if path else []


def _of(member: Member, fused: Origin) -> Origin:
    """Returns the member's origin, as it was before it was fused."""
    return Origin(member.name, member.op_type, onnx=member.onnx, has_atc_names=fused.has_atc_names)


def _types_to_keep(origin: Origin) -> tuple[str, ...]:
    """ATC matches only the exact Ascend type. It has none for a gradient, or for a newer op."""
    if origin.has_atc_names and origin.onnx and is_forward(origin):
        exact = kernel_table.ascend_type(origin.onnx.op_type)
        return (exact,) if exact else type_names(origin)
    return type_names(origin)


def before_tracing(origins: Iterable[Origin]) -> list[Origin]:
    """Returns all that a model's ops may become, under any toolchain and on any chip."""
    written = list(origins)
    parsed = [as_atc_parses(origin) if origin.onnx else origin for origin in written]
    present = {origin.op_type for origin in parsed}
    possible = [result for result in _FUSION_RESULTS if result.needs in present]
    fused = [
        origin._replace(
            name=origin.name + result.suffix,
            op_type=result.op_type,
            members=(Member(origin.name, origin.op_type, origin.onnx),),
        )
        for origin in parsed
        for result in possible
        if result.named_after == origin.op_type
    ]
    return [*written, *parsed, *fused]


def as_atc_matches(entry: str, origins: Iterable[Origin]) -> tuple[str, ...]:
    """Returns the lines of ATC's keep_dtype list for the ops that an entry keeps here."""
    lines = []
    for origin in origins:
        if origin.onnx is None or origin.has_atc_names:
            lines.append(entry)
        elif entry.startswith(TYPE_PREFIX):
            lines.append(TYPE_PREFIX + _types_to_keep(as_atc_parses(origin))[0])
        else:
            lines.append(as_atc_parses(origin).name)
    return tuple(dict.fromkeys(lines))


def mistaken_names(origin: Origin, *, in_keep_dtype: bool) -> Iterator[tuple[str, str]]:
    """Yields what a user may well call the op, but what does not reach it, each with the reason."""
    members = [_of(member, origin) for member in origin.members]
    for each in members or [origin]:
        if each.onnx and each.onnx.name != each.onnx.atc_name:
            yield _in_other_numbering(each)
        if in_keep_dtype and each.has_atc_names:
            exact = TYPE_PREFIX + _types_to_keep(each)[0]
            reason = f"is not the type that ATC gives {each.name}. Write {exact}"
            yield from ((TYPE_PREFIX + name, reason) for name in type_names(each))
    if members and in_keep_dtype:
        reason = f"is made by fusion, which follows keep_dtype. List a member: {members[-1].name}"
        for name in (origin.name, *(TYPE_PREFIX + name for name in type_names(origin))):
            yield name, reason
    if not in_keep_dtype:
        for each in members:
            yield each.name, f"is fused into {origin.name}. Write that name"
            reason = (
                f"reaches no op, since ATC fuses {each.name} into {origin.name}. Write that op's "
                f"type, {origin.op_type}, or switch its pass off in fusion_switch_file"
            )
            for name in type_names(each):
                yield from ((name, reason), (TYPE_PREFIX + name, reason))
        for each in members or [origin]:
            for result in _FUSION_RESULTS:
                if result.suffix and result.named_after == each.op_type:
                    reason = f"is not an op that ATC makes here. The op is {origin.name}"
                    yield each.name + result.suffix, reason


def _in_other_numbering(origin: Origin) -> tuple[str, str]:
    assert origin.onnx is not None
    _, own, atcs = origin.onnx
    if origin.has_atc_names:
        reason = f"is not ATC's name for that unnamed node. Write {origin.name}"
        return _renamed(origin.name, atcs, own), reason
    reason = f'is that unnamed node\'s name only under the toolchain "atc". Write {origin.name}'
    return _renamed(origin.name, own, atcs), reason
