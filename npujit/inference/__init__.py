"""Models: imported from ONNX or exported from a function, saved, and run on batches."""

from npujit.inference.exporting import export
from npujit.inference.loading import load
from npujit.inference.model import Model

__all__ = ["Model", "export", "load"]
