"""MindSpore's device settings, under its dotted names. Ours may be set again at any time."""

from npujit.device_context import ascend, cpu, gpu

__all__ = ["ascend", "cpu", "gpu"]
