"""Writes the ATC command that gives a policy on the chip.

A model, the shapes that it was judged at and a policy come in. A command line goes out, quoted for
a shell, with the content of the files that it names.
"""

from __future__ import annotations

import json
import pathlib
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from npujit.analysis.precision.runs import Runs
from npujit.inference.definition import SizeRange, size_range
from npujit.inference.model import Model
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind
from npujit.lowering.ir.value_info import ValueInfo
from npujit.lowering.precision import vendor_files
from npujit.lowering.precision.modes import V2_NAMES
from npujit.lowering.precision.policy import Policy
from npujit.lowering.precision.quantised import scheme_of
from npujit.runtime.base.dtypes import FLOAT16, Shape
from npujit.saved.conversion import Conversion

_ONNX = 5  # ATC numbers the frameworks.
_SOME_MODEL = "model.onnx"
# Each of these flags takes a file, whose name has this ending.
SUFFIXES = {
    "keep_dtype": ".keep_dtype.cfg",
    "modify_mixlist": ".mixlist.json",
    "op_precision_mode": ".op_precision.ini",
    "fusion_switch_file": ".fusion_switch.cfg",
    "customize_dtypes": ".customize_dtypes.cfg",
}


class Command(NamedTuple):
    line: str
    files: dict[str, str]  # It has the text of each, by the path that the line gives.
    caveats: tuple[str, ...]


class Recipe(NamedTuple):
    """This holds all that a command needs besides a fix."""

    model: pathlib.Path | None  # It is None unless an ONNX file was judged.
    shape_flags: Mapping[str, str]
    hf32_flags: Mapping[str, str]  # The policy's field for each op type that may use HF32.
    policy: Policy  # It names the chip, and has ATC's names for the ops.
    is_converted: bool = False  # The model came from `npujit atc`.

    def command(self, policy: Policy, toolchain: str, stem: str = "policy") -> Command:
        """The files' paths start with `stem`."""
        mode = policy.precision_mode
        is_v2 = mode in V2_NAMES and mode != "cube_fp16in_fp32out"
        texts = {flag: text for flag, text in self._texts(policy).items() if text}
        flags = {
            "model": self.model or _SOME_MODEL,
            "framework": _ONNX,
            "output": pathlib.Path(self.model or _SOME_MODEL).stem,
            "soc_version": policy.soc_version,
            **self.shape_flags,
            "precision_mode_v2" if is_v2 else "precision_mode": mode,
            **{flag: stem + SUFFIXES[flag] for flag in texts},
            "op_select_implmode": policy.op_select_implmode,
            "optypelist_for_implmode": ",".join(policy.optypelist_for_implmode),
            "is_weight_clip": None if policy.is_weight_clip else "0",
        }
        words = [f"--{flag}={shlex.quote(str(value))}" for flag, value in flags.items() if value]
        files = {stem + SUFFIXES[flag]: text for flag, text in texts.items()}
        return Command(" ".join(["atc", *words]), files, tuple(self._caveats(policy, toolchain)))

    def _texts(self, policy: Policy) -> dict[str, str]:
        kept = (line for entry in policy.keep_dtype for line in entry.for_atc or [entry])
        switches = (policy.fusion_switch_file or {}).items()
        mixlist = policy.modify_mixlist
        return {
            "keep_dtype": _lines(dict.fromkeys(kept)),
            "modify_mixlist": json.dumps(mixlist, indent=2, default=dict) + "\n" if mixlist else "",
            "op_precision_mode": _lines(self._op_modes(policy)),
            "fusion_switch_file": _lines(f"{name}:{state}" for name, state in switches),
            "customize_dtypes": _lines(
                f"{op}{':' if op.startswith(vendor_files.TYPE_PREFIX) else '::'}{dtypes}"
                for op, dtypes in (policy.customize_dtypes or {}).items()
            ),
        }

    def _op_modes(self, policy: Policy) -> Iterator[str]:
        """ATC's own flag for HF32 cannot tell products from convolutions, but this file can."""
        sections = {name: dict(modes) for name, modes in (policy.op_precision_mode or {}).items()}
        for op_type, field in self.hf32_flags.items():
            if (is_on := getattr(policy, field)) != getattr(Policy, field):
                switch = vendor_files.HF32_ON if is_on else vendor_files.HF32_OFF
                sections.setdefault(vendor_files.BY_TYPE, {}).setdefault(op_type, switch)
        for name, modes in sections.items():
            yield f"[{name}]"
            yield from (f"{op}={mode}" for op, mode in modes.items())

    def _caveats(self, policy: Policy, toolchain: str) -> Iterator[str]:
        if self.is_converted:
            yield (
                f"Put the ONNX file that this model was converted from in place of {_SOME_MODEL}, "
                "and add any --insert_op_conf, --out_nodes and --output_type that you gave then."
            )
        elif self.model is None:
            yield (
                f"What was judged is no ONNX file. Put yours in place of {_SOME_MODEL}, and judge "
                "that file too, since the names of its ops and its inputs may differ."
            )
        elif toolchain != "atc":
            yield 'ATC fuses ops, which this verdict did not. Judge it with toolchain="atc" too.'
        if policy.overflow:
            yield (
                f"ATC has no flag for overflow={policy.overflow!r}. The program that runs the "
                "model sets that, with aclrtSetDeviceSatMode."
            )


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def recipe(
    model: Model | None, shapes: Mapping[str, Iterable[Shape]], runs: Runs, policy: Policy
) -> Recipe | None:
    """`shapes` has those that each input had. There is no recipe for a chip that is no Ascend."""
    if runs.chip.kind != "ascend":
        return None
    if model and model.definition.source.kind == "aten":
        return None  # It runs under torch_npu, and ATC has no part in that.
    is_quantised = any(scheme_of(node.origin) for node in runs.ops)
    if is_quantised and not (model and model.definition.onnx_file):
        return None  # ATC cannot take what `quantize` makes. It needs AMCT's deploy file.
    hf32_flags = {}
    for node in runs.ops if runs.chip.short_float32 == "hf32" else ():
        if products := [x for x in node.primitives() if x.op.kind is Kind.CONTRACTION]:
            is_matmul = all(product.op is ops.matmul for product in products)
            hf32_flags[node.origin.op_type] = f"{'matmul' if is_matmul else 'conv'}_allow_hf32"
    if model is None:
        return Recipe(None, {}, hf32_flags, policy)
    if conversion := model.definition.conversion:
        flags = _conversion_flags(model, conversion)
        return Recipe(None, flags, hf32_flags, policy, is_converted=True)
    export = model.definition.export  # `PrecisionReport.save` puts it beside the command.
    file = pathlib.Path(export.file.name) if export else model.definition.onnx_file
    return Recipe(file, _shape_flags(model, shapes), hf32_flags, policy)


def _conversion_flags(model: Model, conversion: Conversion) -> dict[str, str]:
    """ATC takes the shapes of the graph's own inputs, which AIPP hides from the caller."""

    def spelled(input: ValueInfo) -> str:
        sizes = [n if isinstance(n, int) else size_range(n or "") or -1 for n in input.shape or ()]
        return f"{input.name}:{','.join(map(str, sizes))}"

    flags = {"input_shape": ";".join(map(spelled, conversion.graph_inputs))}
    if gears := model.definition.gears:
        separator = "," if gears.kind == "batch_size" else ";"
        texts = [",".join(map(str, gear)) for gear in gears.values]
        flags[f"dynamic_{gears.kind}"] = separator.join(texts)
    pairs = zip(model.inputs, conversion.graph_inputs, strict=True)
    narrowed = [given.name for given, own in pairs if given.dtype == FLOAT16 != own.dtype]
    return flags | {"input_fp16_nodes": ";".join(narrowed)}


def _shape_flags(model: Model, shapes: Mapping[str, Iterable[Shape]]) -> dict[str, str]:
    """ATC takes gears only where the batch is all that varies."""
    sizes = {x.name: _sizes(x, [*shapes[x.name]]) for x in model.inputs if x.name in shapes}
    batched = [input.name for input in model.inputs if model.definition.is_batched(input)]
    for name in batched:
        sizes[name][0] = "-1" if len(model.batch_sizes) > 1 else str(model.batch_sizes[0])
    flags = {"input_shape": ";".join(f"{name}:{','.join(each)}" for name, each in sizes.items())}
    varying = sum(not size.isdigit() for each in sizes.values() for size in each)
    if len(model.batch_sizes) > 1 and varying == len(batched):
        flags["dynamic_batch_size"] = ",".join(map(str, model.batch_sizes))
    return flags


def _sizes(input: ValueInfo, shapes: Sequence[Shape]) -> list[str]:
    """An open size is fixed where every sample had the same. An empty axis will grow."""
    sizes = []
    for axis, extents in enumerate(zip(*shapes, strict=False)):
        declared = input.shape[axis] if input.shape else None
        if isinstance(declared, int | SizeRange):
            sizes.append(str(declared))
        else:
            sizes.append(str(extents[0]) if len(set(extents)) == 1 and extents[0] else "-1")
    return sizes
