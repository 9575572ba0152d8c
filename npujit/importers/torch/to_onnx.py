"""Exports a module with PyTorch's ONNX exporter. A `FlatModule` goes in, and a file comes out."""

from __future__ import annotations

import logging
import pathlib
import shutil
import tempfile
import weakref
from typing import Any

import torch

from npujit.importers.torch import exporting
from npujit.importers.torch.calling import FlatModule
from npujit.importers.torch.reading import WRAPPED
from npujit.runtime.base.errors import UnsupportedError

_OPSET = 18  # It is the newest that ATC takes, and the oldest that the exporter writes itself.


class OnnxExport:
    """This is a module's export in a temporary folder, which is removed with it."""

    def __init__(self, flat: FlatModule) -> None:
        self.file = pathlib.Path(tempfile.mkdtemp(prefix="npujit-export-"), "model.onnx")
        weakref.finalize(self, shutil.rmtree, self.file.parent, ignore_errors=True)
        _write(flat, self.file)

    def copy_to(self, folder: pathlib.Path) -> None:
        folder.mkdir(exist_ok=True)
        for file in self.file.parent.iterdir():
            shutil.copyfile(file, folder / file.name)


def _write(flat: FlatModule, path: pathlib.Path) -> None:
    """Weights past ONNX's limit of 2 GiB go in a second file beside it."""
    try:
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise UnsupportedError(
            f"PyTorch's ONNX exporter needs onnxscript ({error}). "
            "Install it with: pip install 'npujit[torch]'"
        ) from None
    exported = exporting.exported_program(flat)
    # It warns of each op of torchvision's that it cannot register, if that is not installed.
    log = logging.getLogger("torch.onnx._internal.exporter._registration")
    log.addFilter(_is_error)
    try:
        with exporting.explained("torch.onnx.export"):
            program: Any = torch.onnx.export(
                exported,
                input_names=flat.input_names,
                output_names=flat.last_call.output_names,
                opset_version=_OPSET,
                verbose=False,
            )
    finally:
        log.removeFilter(_is_error)
    graph = program.model.graph
    _name_axes(graph, flat)
    for weight in [*graph.initializers.values()]:
        weight.name = _unwrapped(weight.name)
    for node in graph.all_nodes():
        node.metadata_props.update({key: _unwrapped(x) for key, x in node.metadata_props.items()})
    program.save(path)


def _name_axes(graph: Any, flat: FlatModule) -> None:
    """The exporter calls each size that varies by torch's symbol, such as "s77"."""
    names = {
        str(size): name
        for input, axes in zip(graph.inputs, flat.axis_names, strict=False)
        for size, name in zip(input.shape, axes, strict=False)
        if name
    }
    for value in (*graph.inputs, *graph.outputs):
        if value.shape is not None:
            value.shape = type(value.shape)([names.get(str(size), size) for size in value.shape])


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def _unwrapped(text: str) -> str:
    """Makes the paths of modules and weights start at the user's module."""
    return text.replace(f"{WRAPPED}.", "").replace(WRAPPED, "")
