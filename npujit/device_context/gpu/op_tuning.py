"""gpu.op_tuning."""
