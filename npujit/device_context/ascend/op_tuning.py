"""When the emulated NPUs compile, and whether they tune what they compile."""

from __future__ import annotations

from npujit.device_context._shared import change_settings
from npujit.lowering.tuning_cache import JOBS
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError


def op_compile(value: bool) -> None:
    """True compiles for each exact shape, even where a model declares batch sizes.

    False prefers built code, from the disk cache or for a declared size, and warns if it has to
    compile. Unset, a model's declared sizes are used, and all else compiles without a warning.
    """
    if not isinstance(value, bool):
        raise ArgumentTypeError(f"op_compile takes True or False, not {value!r}.")
    change_settings(compiles_online=value)


def aoe_tune_mode(tune_mode: str) -> None:
    """With "online", a call tunes what it compiles. With "offline", it leaves that for later."""
    if not isinstance(tune_mode, str) or tune_mode not in ("online", "offline"):
        raise ArgumentError(f'aoe_tune_mode takes "online" or "offline", not {tune_mode!r}.')
    change_settings(aoe_mode=tune_mode)


def aoe_job_type(config: str) -> None:
    """Job "1" tunes fusion and layouts; "2", the default, kernel schedules and algorithms."""
    if not isinstance(config, str) or config not in JOBS:
        raise ArgumentError(f'aoe_job_type takes the string "1" or "2", not {config!r}.')
    change_settings(aoe_job=config)
