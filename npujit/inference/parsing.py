"""Reads a model that the disk cache lacks. Its file goes in, and a `Definition` comes out."""

from __future__ import annotations

import os
import pathlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from npujit.importers.onnx.graph import OnnxGraph
from npujit.inference import foreign
from npujit.inference.definition import Definition
from npujit.runtime.base.errors import FileError, ModelError, UnsupportedError

if TYPE_CHECKING:
    import onnx


def from_file(head: bytes, path: pathlib.Path, before_reading: Callable[[str], None]) -> Definition:
    """Imports only the reader that the file's first bytes, `head`, call for."""
    if head.startswith(foreign.ZIP_STARTS):
        return _from_archive(path)
    from npujit.importers.onnx.files import NotOnnxError

    try:
        return from_onnx(path, before_reading)
    except NotOnnxError as error:
        sentence = foreign.instead_of_onnx(path, head)
        raise ModelError(f"{path} {sentence}" if sentence else str(error)) from None


def _from_archive(path: pathlib.Path) -> Definition:
    from npujit.inference import archive

    try:
        with path.open("rb") as file:
            return archive.read(file, str(path))
    except OSError as error:
        raise FileError(f"{path} cannot be read: {error.strerror}.") from None


def from_onnx(
    source: str | os.PathLike[str] | onnx.ModelProto,
    before_reading: Callable[[str], None] = lambda _: None,
) -> Definition:
    return from_graph(OnnxGraph.load(source, before_reading))


def from_graph(graph: OnnxGraph) -> Definition:
    if graph.containers:
        raise UnsupportedError(
            f"A model's inputs and outputs are arrays, but {', '.join(sorted(graph.containers))} "
            "holds a sequence or an optional. Run this file with npujit.onnx.backend."
        )
    return Definition(graph, tuple(graph.inputs), tuple(graph.outputs))
