"""The process-wide settings, which `npujit.device_context` changes.

The settings, the precision blocks around a call and its device come in, and `Options` go out.
"""

from __future__ import annotations

import dataclasses
import pathlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from npujit.lowering import cpus
from npujit.lowering.options import ConvAlgorithms
from npujit.lowering.options import Options as Options
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base import locks
from npujit.runtime.base.environment import saturates_by_default as saturates_by_default
from npujit.runtime.cache import store
from npujit.runtime.devices import Device


@dataclass(frozen=True, eq=False)
class Settings:
    """A change replaces them whole. They are in every call's key, so no call runs stale code."""

    policy: Policy = dataclasses.field(default_factory=Policy)
    checks_memory: bool = False
    conv_algorithms: ConvAlgorithms = dataclasses.field(default_factory=ConvAlgorithms)
    compiles_online: bool | None = None  # op_compile: None is unset
    aoe_mode: str | None = None
    aoe_job: str = "2"
    debugs_nans: bool = False
    semantics: Any = None  # A row of `tracing/semantics.py`. None stands for NumPy's.


current = Settings()
_lock = locks.held_across_fork()


def update(change: Callable[[Settings], Settings]) -> None:
    global current
    with _lock:
        current = change(current)


def tuning_folder() -> pathlib.Path:
    return store.root() / "tuning"


def resolve(settings: Settings, overlays: Iterable[Overlay], device: Device) -> Options:
    """Returns the options of one call. Later overlays win."""
    policy, ascend_policy = settings.policy.for_device(device.kind), settings.policy
    chip = device.chip
    for overlay in overlays:
        policy = overlay.applied_to(policy)
        ascend_policy = overlay.applied_to(ascend_policy)
        chip = overlay.chip_on(chip)
    aoe = None
    if settings.aoe_mode and device.kind == "ascend":
        aoe = settings.aoe_mode, settings.aoe_job
    return Options(
        policy,
        chip,
        cpus.selected(),
        settings.checks_memory,
        settings.conv_algorithms,
        saturates_by_default(),
        tuning_folder(),
        aoe,
        ascend_policy if device.kind == "gpu" else None,
    )
