"""Describes a model for `compile` and `inspect`, as JSON and as text."""

from __future__ import annotations

import json
import pathlib
import textwrap
from typing import Any

from npujit.inference import foreign
from npujit.inference.definition import Definition, shape_text
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base import tables
from npujit.saved import container, values

_IN_FORCE = "whichever is in force when it runs"
_LONGEST_FACT = 200


def summarise(path: str, definition: Definition) -> dict[str, Any]:
    weight_sizes = definition.remembered("weight sizes", lambda: _weight_sizes(definition))
    return {
        "path": path,
        "format_version": _format_version(path),
        "source": definition.source.kind,
        "nodes": definition.source.node_count,
        "weights": len(weight_sizes),
        "weight_bytes": sum(weight_sizes),
        "chip": definition.chip and definition.chip.name,
        "policy": values.POLICY.encode(definition.policy) or None,
        "batch_sizes": definition.batch_sizes,
        "inputs": container.VALUE_INFOS.encode(definition.inputs),
        "outputs": container.VALUE_INFOS.encode(definition.outputs),
    }


def _weight_sizes(definition: Definition) -> list[int]:
    _, weights = definition.source.split()
    return [weight.nbytes for weight in weights.values()]


def _format_version(path: str) -> int | None:
    """Returns None for an ONNX file."""
    with pathlib.Path(path).open("rb") as file:
        if not file.read(foreign.HEAD_BYTES).startswith(foreign.ZIP_STARTS):
            return None
    from npujit.inference import archive  # It imports the tracer.

    return archive.version_of(path)


def as_text(summary: dict[str, Any]) -> str:
    version, policy = summary["format_version"], dict(summary["policy"] or {})
    source = {"onnx": "an ONNX graph", "traced": "a traced function"}[summary["source"]]
    facts = {
        "format": f"saved model, version {version}, of {source}" if version else "ONNX",
        "nodes": f"{summary['nodes']:,}",
        "weights": f"{summary['weight_bytes'] / 2**20:,.1f} MiB",
        "chip": summary["chip"] or _IN_FORCE,
        "precision_mode": policy.pop("precision_mode", _IN_FORCE),
        **{
            name: textwrap.shorten(json.dumps(value), _LONGEST_FACT)
            for name, value in policy.items()
            if value not in (getattr(Policy(), name), [])
        },
        "batch sizes": ", ".join(map(str, summary["batch_sizes"])) or "none declared",
    }
    rows = [
        (role, value["name"], value["dtype"], shape_text(value["shape"]))
        for role in ("input", "output")
        for value in summary[f"{role}s"]
    ]
    lines = [summary["path"], *(f"  {name:<19}{fact}" for name, fact in facts.items())]
    return "\n".join([*lines, "", tables.render(("", "name", "dtype", "shape"), rows)])
