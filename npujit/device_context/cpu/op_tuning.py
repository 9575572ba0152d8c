"""cpu.op_tuning."""
