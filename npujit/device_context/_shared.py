"""What the three kinds of device have in common."""

from __future__ import annotations

import dataclasses
from typing import Any

from npujit import settings
from npujit.lowering.precision.entries import Demand
from npujit.lowering.precision.policy import Overlay
from npujit.runtime import devices, visibility
from npujit.runtime.base.errors import DeviceError, warn


def count_visible(kind: str) -> int:
    """A list that leaves no device counts as 0, as on the vendor's runtime, and says why."""
    try:
        return len(devices.devices(kind))
    except DeviceError as error:
        if not visibility.hides_all_on_purpose(kind):
            warn(error.args[0])
        return 0


def change_settings(**fields: Any) -> None:
    settings.update(lambda old: dataclasses.replace(old, **fields))


def set_policy(**fields: Any) -> None:
    """Changes the policy of the whole process. Blocks and `jit(policy=)` win over it."""
    # A node name belongs to one function, and must not stop the others of the process.
    overlay = Overlay.of(**fields).for_many_functions(of_node_names=Demand.NOTHING)
    settings.update(lambda old: dataclasses.replace(old, policy=overlay.applied_to(old.policy)))
