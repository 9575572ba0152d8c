"""Exports a module with PyTorch's ONNX exporter. A `FlatModule` goes in, and a file comes out."""

from __future__ import annotations

import logging
import pathlib
from typing import Any

import torch

from npujit.importers.torch import exporting
from npujit.importers.torch.calling import FlatModule
from npujit.importers.torch.reading import WRAPPED
from npujit.runtime.base.errors import UnsupportedError


def write(flat: FlatModule, path: pathlib.Path, opset: int) -> None:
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
                opset_version=opset,
                verbose=False,
            )
    finally:
        log.removeFilter(_is_error)
    graph = program.model.graph
    for weight in [*graph.initializers.values()]:
        weight.name = _unwrapped(weight.name)
    for node in graph.all_nodes():
        node.metadata_props.update({key: _unwrapped(x) for key, x in node.metadata_props.items()})
    program.save(path)


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def _unwrapped(text: str) -> str:
    """Makes the paths of modules and weights start at the user's module."""
    return text.replace(f"{WRAPPED}.", "").replace(WRAPPED, "")
