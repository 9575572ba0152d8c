"""Reads an exporter's metadata: a node goes in, and the line and layer that made it come out."""

from __future__ import annotations

import re

import onnx

from npujit.runtime.base.errors import Source

_FRAME = re.compile(r'File "([^"\n]+)", line (\d{1,9}), in [^\n]*\n? *([^\n]*)')
_NO_MODULE = "_empty_nn_module_stack"  # PyTorch gives this path to the nodes that its passes add.


def source_of(node: onnx.NodeProto) -> Source | None:
    """PyTorch writes the modules around a node as "path: class/path: class/node: op"."""
    metadata = {entry.key: str(entry.value) for entry in node.metadata_props}
    levels = metadata.get("namespace", "").split("/")
    modules = [level for level in levels[:-1] if not level.startswith(_NO_MODULE)]
    module = modules[-1].partition(":")[0] if modules else ""
    frames = _FRAME.findall(metadata.get("pkg.torch.onnx.stack_trace", ""))
    own_frames = [frame for frame in frames if "/torch/" not in frame[0]] or frames
    file, line, code = own_frames[-1] if own_frames else ("", 0, "")
    return Source(file, int(line), module, code) if module or file else None
