"""Registers a rule under ONNX Runtime's domain, and refuses the options that a rule lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from npujit.importers.onnx.ops.registry import op
from npujit.runtime.base.errors import UnsupportedError

_Function = TypeVar("_Function", bound=Callable[..., Any])
DOMAIN = "com.microsoft"


def microsoft_op(
    op_type: str, *outputs_like: int | None, **traits: Any
) -> Callable[[_Function], _Function]:
    """Unless `outputs_like` says otherwise, there is one output, with the first input's dtype."""
    return op(f"{DOMAIN}.{op_type}", outputs_like=outputs_like or (0,), **traits)


def refuse(**options: object) -> None:
    """Raises for the first option that is in use."""
    for name, is_used in options.items():
        if is_used:
            raise UnsupportedError(
                f"npujit does not support its {name}. Export the model without that option, or "
                "use the file that ONNX Runtime's tools made this one from."
            )
