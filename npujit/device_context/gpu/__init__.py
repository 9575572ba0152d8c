"""Settings of the gpu devices."""

from npujit.device_context.gpu import op_precision, op_tuning

__all__ = ["op_precision", "op_tuning"]
