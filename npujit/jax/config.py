"""`jax.config`. An option and its value come in, and npujit's settings change to match."""

from __future__ import annotations

import dataclasses
import os

from npujit import settings
from npujit.tracing.semantics import JAX, JAX_X64


def _enable_x64(is_enabled: bool) -> None:
    name = (JAX_X64 if is_enabled else JAX).name
    settings.update(lambda current: dataclasses.replace(current, semantics=name))


def read_environment() -> None:
    _enable_x64(os.environ.get("JAX_ENABLE_X64", "").lower() in ("1", "true"))
