"""Defines `npujit.check`. A function or a model comes in, and a `ChipCheck` goes out."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from npujit.analysis.check import opsets, placement, roofline, schedule
from npujit.analysis.check.placement import Placed
from npujit.analysis.check.problems import Problem, written_type
from npujit.analysis.check.result import ChipCheck, OpEstimate, size_text
from npujit.analysis.check.schedule import Kernel, Schedule
from npujit.analysis.check.subjects import Subject, subject_of
from npujit.inference.pytorch import is_module
from npujit.lowering import pipeline
from npujit.lowering.ir import meshes, ops
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.precision import kernel_table
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base import chips, collector
from npujit.runtime.base.chips import Chip


def check(
    fn_or_model: Any, /, *args: Any, policy: Policy | str | None = None, **kwargs: Any
) -> ChipCheck:
    """Says what the chip would refuse or run slowly, and estimates memory and time there.

    It runs nothing, so an argument may be a `ShapeDtypeStruct`. A model, or the path of one, needs
    no arguments. `policy` wins over the function's or model's own, and None leaves that as it is.
    """
    if not is_module(fn_or_model):
        return checked(subject_of(fn_or_model, args, kwargs, Overlay.of(policy)))
    from npujit.analysis.modules import ModuleCall  # It imports this package.

    call = ModuleCall(fn_or_model, args, kwargs)
    subject = subject_of(call.model(policy), call.arrays, {}, Overlay.of(policy))
    return checked(subject._replace(name=call.name))


@collector.paused()
def checked(subject: Subject) -> ChipCheck:
    chip, model = subject.options.chip, subject.onnx
    graph, placed = placed_ops(subject)
    planned = schedule.schedule(graph, placed)
    problems = [
        *(opsets.problems(model) if model else []),
        *_memory_problems(planned, chip),
        # An op of the user's may be several nodes, and has one problem.
        *{(x.op, x.kind): x for op in placed.values() if (x := op.problem)}.values(),
    ]
    return ChipCheck(
        name=subject.name,
        chip=chip.name,
        precision_mode=subject.options.policy.precision_mode,
        cann_version=kernel_table.CANN_VERSION,
        opset=opsets.opset_of(model) if model else None,
        inputs=subject.inputs,
        problems=tuple(sorted(problems, key=lambda each: not each.is_refusal)),
        weight_bytes=planned.weight_bytes,
        peak_bytes=planned.weight_bytes + planned.activation_bytes,
        memory_bytes=chip.memory_bytes,
        ops=tuple(_estimated(kernel, chip) for kernel in planned.kernels),
        uncertainty=roofline.uncertainty(chip) * (1.5 if subject.is_outline else 1),
        assumptions=(
            *subject.assumptions,
            *(opsets.doubts(model) if model else []),
            *_assumptions(graph, chip),
        ),
    )


def placed_ops(subject: Subject) -> tuple[Graph, Mapping[Node, Placed]]:
    """An imported model reaches a chip through its toolchain, also where it keeps every dtype."""
    policy = subject.options.policy
    is_pytorch = any(node.origin.aten for node in subject.graph.nodes)
    toolchain = policy.toolchain or ("atc" if subject.onnx else "torch_npu" if is_pytorch else None)
    # Clipping reads every weight, and changes no kernel.
    policy = dataclasses.replace(policy, toolchain=toolchain, is_weight_clip=False)
    options = dataclasses.replace(subject.options, policy=policy)
    graph = subject.graph
    if not subject.is_outline:
        graph = pipeline.before_precision(graph, options)
    return graph, placement.place(graph, options)


def _memory_problems(planned: Schedule, chip: Chip) -> Iterator[Problem]:
    weights, activations = planned.weight_bytes, planned.activation_bytes
    if weights + activations <= chip.memory_bytes:
        return
    finding = (
        f"needs {size_text(weights + activations)} of memory, and {chip.name} has "
        f"{size_text(chip.memory_bytes)}: {size_text(weights)} for weights, and "
        f"{size_text(activations)} for inputs and activations"
    )
    cure = "Use a smaller batch or shorter inputs, or a float16 mode."
    if weights > activations:
        cure = "Use a float16 mode, quantise the weights, or split the model across chips."
    yield Problem("memory", "", "", finding, cure)


def _estimated(kernel: Kernel, chip: Chip) -> OpEstimate:
    first, *others = kernel.origins
    microseconds, bound = roofline.time_of(kernel, chips.hardware_of(chip), roofline.fit_of(chip))
    fused = tuple(dict.fromkeys(each.name for each in others if each.name != first.name))
    return OpEstimate(
        first.name,
        written_type(first),
        kernel.format,
        microseconds / 1e3,
        bound,
        fused,
        first.source,
    )


def _assumptions(graph: Graph, chip: Chip) -> Iterator[str]:
    if (hardware := chips.hardware_of(chip)).name != chip.name:
        yield f"{chip.name} has the cores, clock and bandwidth of {hardware.name}."
    if family := roofline.BORROWED.get(chip.family):
        yield f"The {chip.family} is as efficient as the {family}. No time of its own was fitted."
    if (family := kernel_table.family_of(chip)) != chip.family:
        yield f"The {chip.family} has the kernels of the {family}. Its own were not read."
    if meshes.has_mesh(graph):
        yield "Time and memory are those of one device. Collectives do not overlap with kernels."
        yield "The devices are in one server, with the vendor's unchecked figures for its links."
    if loops := [node.origin.name for node in graph.walk() if node.op is ops.while_loop]:
        yield f"Each loop of unknown length takes one step: {', '.join(dict.fromkeys(loops))}."
