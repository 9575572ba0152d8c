"""The `onnx.backend` interface. The `onnx` package is slow to import, so it loads on first use."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if name == "backend":
        return importlib.import_module("npujit.onnx.backend")
    raise AttributeError(f"npujit.onnx has no {name!r}.")
