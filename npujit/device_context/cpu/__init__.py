"""Settings of the host."""

from npujit.device_context._shared import count_visible
from npujit.device_context.cpu import op_tuning

__all__ = ["device_count", "is_available", "op_tuning"]


def device_count() -> int:
    """The host is one device, however many cores it has."""
    return count_visible("cpu")


def is_available() -> bool:
    return device_count() > 0
