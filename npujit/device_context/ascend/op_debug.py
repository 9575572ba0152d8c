"""Stopping ops that run too long, and catching kernels that stray outside their buffers."""

from __future__ import annotations

from npujit.device_context._shared import change_settings
from npujit.runtime import timeout
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError
from npujit.runtime.executable import LONGEST_TIMEOUT_SECONDS


def execute_timeout(op_timeout: int) -> None:
    """Stops any op of a later call that runs for over `op_timeout` seconds. 0 is no limit."""
    if not isinstance(op_timeout, int):
        raise ArgumentTypeError(f"op_timeout is a whole number of seconds, not {op_timeout!r}.")
    if op_timeout < 0:
        raise ArgumentError(f"op_timeout cannot be {op_timeout}. Pass 0 for no limit.")
    timeout.seconds = min(int(op_timeout), LONGEST_TIMEOUT_SECONDS)


def debug_option(option_value: str) -> None:
    """With "oom", later calls run kernels that check each memory access against its buffer."""
    if not isinstance(option_value, str):
        raise ArgumentTypeError(f'option_value is the string "oom", not {option_value!r}.')
    if option_value != "oom":
        raise ArgumentError(f'{option_value!r} is not a debug option. The only one is "oom".')
    change_settings(checks_memory=True)
