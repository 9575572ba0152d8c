"""ascend.op_debug."""
