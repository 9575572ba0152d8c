"""gpu.op_precision."""
