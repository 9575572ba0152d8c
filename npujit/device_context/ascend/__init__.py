"""Settings of the emulated NPUs."""

from npujit.device_context._shared import count_visible
from npujit.device_context.ascend import op_debug, op_precision, op_tuning

__all__ = ["device_count", "is_available", "op_debug", "op_precision", "op_tuning"]


def device_count() -> int:
    """How many NPUs are visible; 0 if ASCEND_RT_VISIBLE_DEVICES leaves none."""
    return count_visible("ascend")


def is_available() -> bool:
    return device_count() > 0
