"""ascend.op_precision."""
