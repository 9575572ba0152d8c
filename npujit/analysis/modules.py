"""Lets the analyses take a PyTorch module. A call of one goes in, and that of a model comes out.

Under `toolchain="atc"` the model is the module's ONNX export, since that file is what ATC gets.
"""

from __future__ import annotations

import dataclasses
import pathlib
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from npujit import settings
from npujit.analysis.check.opsets import NEWEST_OPSET
from npujit.inference import loading, pytorch
from npujit.inference.definition import Definition, merged
from npujit.inference.model import Model
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base import locks
from npujit.runtime.base.dtypes import NDArray
from npujit.tracing.trace_context import precision_blocks

ANY_BATCH = "batch, ..."  # As `dynamic_shapes`, it lets axis 0 of each tensor vary.
_ONNX_NAME = "model.onnx"


class OnnxExport(Model):
    """This is a module's ONNX export. Its files last as long as it does."""

    def __init__(self, flat: Any) -> None:
        from npujit.importers.torch import to_onnx

        self._folder = tempfile.TemporaryDirectory(prefix="npujit-export-")
        path = pathlib.Path(self._folder.name, _ONNX_NAME)
        to_onnx.write(flat, path, NEWEST_OPSET)
        # ATC's command is for the folder that `copy_to` fills.
        relative = pathlib.Path(_ONNX_NAME)
        super().__init__(dataclasses.replace(loading.read(path), onnx_file=relative, folder=None))

    def copy_to(self, folder: pathlib.Path) -> None:
        for file in pathlib.Path(self._folder.name).iterdir():
            shutil.copyfile(file, folder / file.name)


class ModuleCall:
    """A module with its arguments. It is captured at most once for each of the two routes."""

    def __init__(
        self,
        module: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        dynamic_shapes: Any = None,
    ) -> None:
        self._flat = pytorch.flattened(module, args, kwargs, dynamic_shapes)
        self.name: str = type(self._flat.module).__name__
        self.arrays: list[NDArray] = self._flat.arrays

    def model(self, policy: Policy | str | None = None) -> Model:
        """Returns the model that reaches the chip under this policy, which it does not hold."""
        return self._for_atc if goes_through_atc(policy) else self._for_torch

    @locks.cached_property
    def _for_torch(self) -> Model:
        from npujit.importers.torch import exporting

        return Model(Definition(*exporting.from_module(self._flat)))

    @locks.cached_property
    def _for_atc(self) -> Model:
        from npujit.importers.torch import exporting

        if any(each.training for each in self._flat.modules()):
            exporting.from_module(self._flat)  # It refuses the module if the mode matters.
        return OnnxExport(self._flat)


def goes_through_atc(policy: Policy | str | None) -> bool:
    overlay = merged(*precision_blocks.get(), Overlay.of(policy))
    return overlay.applied_to(settings.current.policy).toolchain == "atc"


def converted(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    policy: Policy | str | None = None,
    dynamic_shapes: Any = None,
) -> tuple[Any, Sequence[Any], dict[str, Any]]:
    """Returns the call of a module as that of a model, and any other call as it is."""
    if not pytorch.is_module(function):
        return function, args, dict(kwargs)
    call = ModuleCall(function, args, kwargs, dynamic_shapes)
    return call.model(policy), call.arrays, {}
