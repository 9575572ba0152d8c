"""Settings of the ascend devices."""

from npujit.device_context.ascend import op_debug, op_precision

__all__ = ["op_debug", "op_precision"]
