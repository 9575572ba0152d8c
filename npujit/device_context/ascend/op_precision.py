"""The process-wide precision policy of the emulated NPUs."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from npujit.device_context._shared import set_policy
from npujit.lowering.precision.entries import Path
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError


def conv_allow_hf32(value: bool) -> None:
    """Whether float32 convolutions round their operands to HF32. On by default."""
    set_policy(conv_allow_hf32=_switch("conv_allow_hf32", value))


def matmul_allow_hf32(value: bool) -> None:
    """Whether float32 matrix products round their operands to HF32. Off by default."""
    set_policy(matmul_allow_hf32=_switch("matmul_allow_hf32", value))


def precision_mode(mode: str) -> None:
    """The mode, such as "force_fp16". The default is "must_keep_origin_dtype"."""
    set_policy(precision_mode=mode)


def op_precision_mode(path: Path | Mapping[str, Any]) -> None:
    """Reads the vendor's .ini file of per-op settings now. An empty dict clears them."""
    if path is None:
        raise ArgumentTypeError("op_precision_mode takes a path, not None. Pass {} to clear it.")
    set_policy(op_precision_mode=path)


def _switch(name: str, value: object) -> bool:
    """As in MindSpore, 0 and 1 pass too, and all else is a ValueError."""
    if not isinstance(value, numbers.Real | np.bool_) or value not in (0, 1):
        raise ArgumentError(f"{name} takes True or False, not {value!r}.")
    return bool(value)
