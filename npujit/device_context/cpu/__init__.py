"""Settings of the cpu devices."""

from npujit.device_context.cpu import op_tuning

__all__ = ["op_tuning"]
