"""Describes a model for `compile` and `inspect`, as JSON and as text."""

from __future__ import annotations

import json
import pathlib
import textwrap
from typing import Any

from npujit.inference import foreign
from npujit.inference.definition import Definition, shape_text
from npujit.inference.model import Model
from npujit.lowering.precision.policy import Policy
from npujit.runtime import devices
from npujit.runtime.base import chips, tables
from npujit.saved import container, values

_IN_FORCE = "whichever is in force when it runs"
_SOURCES = {"onnx": "an ONNX graph", "traced": "a traced function", "aten": "a PyTorch program"}
_LONGEST_FACT = 200
_LEAST_WIDTH = 17  # The column of names is at least this wide.


def summarise(path: str, definition: Definition) -> dict[str, Any]:
    weight_sizes = definition.remembered("weight sizes", lambda: _weight_sizes(definition))
    conversion = definition.conversion
    return {
        "path": path,
        "format_version": _format_version(path),
        "source": definition.source.kind,
        "opset": definition.remembered("opset", lambda: _opset(definition)),
        "nodes": definition.source.node_count,
        "weights": len(weight_sizes),
        "weight_bytes": sum(weight_sizes),
        "chip": definition.chip and definition.chip.name,
        "toolchain": _toolchain(definition),
        "policy": values.POLICY.encode(definition.policy) or None,
        "batch_sizes": definition.batch_sizes,
        "gears": definition.gears and definition.gears._asdict(),
        "aipp": {each.input: each.input_format for each in conversion.aipp} if conversion else {},
        "inputs": container.VALUE_INFOS.encode(definition.inputs),
        "outputs": container.VALUE_INFOS.encode(definition.outputs),
    }


def numerics(model: Model) -> dict[str, str]:
    """Returns the chip and the toolchain of a call that is made now."""
    device = devices.default_device() if model.device is None else devices.resolve(model.device)
    chip = model.definition.overlay.chip_on(device.chip)
    return {"chip": chip.name, "toolchain": model.definition.toolchain(model.policy, chip)}


def _toolchain(definition: Definition) -> str | None:
    """Returns None if that depends on the policy in force."""
    if dict(definition.policy.fields).keys().isdisjoint(["precision_mode", "toolchain"]):
        return None
    chip = definition.chip or chips.selected_ascend_chip()
    return definition.toolchain(definition.policy.applied_to(Policy()), chip)


def _opset(definition: Definition) -> int | None:
    """Returns None for a traced function."""
    if definition.source.kind != "onnx":
        return None
    from npujit.importers.onnx import files, parser  # A warm start imports no parser.

    graph, _ = definition.source.split()
    return parser.opsets_of(files.parse(graph, "The model's graph")).get("")


def _weight_sizes(definition: Definition) -> list[int]:
    _, weights = definition.source.split()
    return [weight.nbytes for weight in weights.values()]


def _format_version(path: str) -> int | None:
    """Returns None for an ONNX file or a folder."""
    if pathlib.Path(path).is_dir():
        return None
    with pathlib.Path(path).open("rb") as file:
        if not file.read(foreign.HEAD_BYTES).startswith(foreign.ZIP_STARTS):
            return None
    from npujit.inference import archive  # It imports the tracer.

    return archive.version_of(path)


def as_text(summary: dict[str, Any]) -> str:
    version, policy = summary["format_version"], dict(summary["policy"] or {})
    source = _SOURCES[summary["source"]]
    unsaved = "safetensors" if summary["source"] == "aten" else "ONNX"
    facts = {
        "format": f"saved model, version {version}, of {source}" if version else unsaved,
        **({"opset": summary["opset"]} if summary["opset"] else {}),
        "nodes": f"{summary['nodes']:,}",
        "weights": f"{summary['weight_bytes'] / 2**20:,.1f} MiB",
        "chip": summary["chip"] or _IN_FORCE,
        "toolchain": summary["toolchain"] or _IN_FORCE,
        "precision_mode": policy.pop("precision_mode", _IN_FORCE),
        **{
            name: textwrap.shorten(json.dumps(value), _LONGEST_FACT)
            for name, value in policy.items()
            if name not in ("soc_version", "toolchain") and value not in (getattr(Policy, name), [])
        },
        "batch sizes": ", ".join(map(str, summary["batch_sizes"])) or "none declared",
    }
    if summary["gears"] and not summary["batch_sizes"]:
        kind, gears = summary["gears"]["kind"], summary["gears"]["values"]
        facts[f"{kind} gears"] = textwrap.shorten(" ".join(map(shape_text, gears)), _LONGEST_FACT)
    if summary["aipp"]:
        facts["AIPP"] = ", ".join(f"{name} is {kind}" for name, kind in summary["aipp"].items())
    rows = [
        (role, value["name"], value["dtype"], shape_text(value["shape"]))
        for role in ("input", "output")
        for value in summary[f"{role}s"]
    ]
    width = max(_LEAST_WIDTH, *map(len, facts)) + 2
    lines = [summary["path"], *(f"  {name:<{width}}{fact}" for name, fact in facts.items())]
    return "\n".join([*lines, "", tables.render(("", "name", "dtype", "shape"), rows)])
