"""The convolution algorithms of the "gpu" device. A setting may be changed at any time."""

from __future__ import annotations

import dataclasses
from typing import Any

from npujit import settings

__all__ = ["conv_dgrad_algo", "conv_fprop_algo", "conv_wgrad_algo"]


def conv_fprop_algo(mode: str) -> None:
    """Selects how convolutions are computed."""
    _select(fprop=mode)


def conv_dgrad_algo(mode: str) -> None:
    """Selects how their data gradients, and transposed convolutions, are computed."""
    _select(dgrad=mode)


def conv_wgrad_algo(mode: str) -> None:
    """Selects how their filter gradients are computed."""
    _select(wgrad=mode)


def _select(**choice: Any) -> None:
    settings.update(
        lambda old: dataclasses.replace(
            old, conv_algorithms=dataclasses.replace(old.conv_algorithms, **choice)
        )
    )
