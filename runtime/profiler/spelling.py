"""Times, shapes and dtypes go in, and come out as text that is spelled as in the vendor's files."""

from __future__ import annotations

from collections.abc import Iterable

from npujit.runtime.artifact import KernelRecord
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.profiler.recording import Annotation, Range
from npujit.runtime.profiler.timeline import Execution

_DTYPES = {"float32": "FLOAT", "float64": "DOUBLE", "bfloat16": "DT_BF16"}


def microseconds(nanoseconds: int) -> str:
    return f"{nanoseconds // 1000}.{nanoseconds % 1000:03d}"


def _shapes(types: Iterable[TensorType]) -> str:
    """The quotes are part of the value."""
    return '"' + ";".join(",".join(map(str, spec.shape)) for spec in types) + '"'


def _dtypes(types: Iterable[TensorType]) -> str:
    return ";".join(_DTYPES.get(spec.dtype.name, spec.dtype.name.upper()) for spec in types)


class Descriptions:
    """Keeps what the trace and the CSV both say of a kernel, worked out once for all its runs."""

    def __init__(self) -> None:
        self._known: dict[int, dict[str, str]] = {}

    def of(self, execution: Execution) -> dict[str, str]:
        kernel = execution.kernel
        if id(kernel) not in self._known:
            self._known[id(kernel)] = _describe(kernel)
        ranges: list[Range | Annotation] = [*execution.stream_ranges, *execution.annotations]
        return self._known[id(kernel)] | {"mstx Ranges": ";".join(x.message for x in ranges)}


def _describe(kernel: KernelRecord) -> dict[str, str]:
    operands = {}
    for side, types in [("Input", kernel.inputs), ("Output", kernel.outputs)]:
        operands[f"{side} Shapes"] = _shapes(types)
        operands[f"{side} Data Types"] = _dtypes(types)
        operands[f"{side} Formats"] = ";".join(["ND"] * len(types))
    return {
        "HF32 Eligible": "YES" if kernel.operand_format.lower() == "hf32" else "NO",
        **operands,
        "Operand Format": kernel.operand_format,
        "Source Ops": ";".join(op.name for op in kernel.ops),
        "Source Lines": ";".join({str(op.source): None for op in kernel.ops if op.source}),
        "Note": kernel.note,
    }
