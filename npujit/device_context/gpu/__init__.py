"""Settings of the emulated GPUs."""

from npujit.device_context._shared import count_visible
from npujit.device_context.gpu import op_precision, op_tuning

__all__ = ["device_count", "is_available", "op_precision", "op_tuning"]


def device_count() -> int:
    """How many GPUs are visible; 0 if CUDA_VISIBLE_DEVICES leaves none."""
    return count_visible("gpu")


def is_available() -> bool:
    return device_count() > 0
