"""Lets the analyses take a PyTorch module. A call of one goes in, and that of a model comes out.

Under `toolchain="atc"` the model is the module's ONNX export, since that file is what ATC gets.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from npujit.inference import pytorch
from npujit.inference.model import Model
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base.dtypes import NDArray

ANY_BATCH = "batch, ..."  # As `dynamic_shapes`, it lets axis 0 of each tensor vary.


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
        self._models: dict[bool, Model] = {}

    def model(self, policy: Policy | str | None = None) -> Model:
        """Returns the model that reaches the chip under this policy, which it does not hold."""
        for_atc = pytorch.goes_through_atc(Overlay.of(policy))
        if for_atc not in self._models:
            self._models[for_atc] = Model(pytorch.captured(self._flat, for_atc=for_atc))
        return self._models[for_atc]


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
