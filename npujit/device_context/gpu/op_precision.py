"""The process-wide TF32 flags of the emulated GPUs."""

from npujit.device_context._shared import set_policy


def conv_allow_tf32(value: bool) -> None:
    """Whether float32 convolutions round their operands to TF32. On by default."""
    set_policy(conv_allow_tf32=value)


def matmul_allow_tf32(value: bool) -> None:
    """Whether float32 matrix products round their operands to TF32. Off by default."""
    set_policy(matmul_allow_tf32=value)
