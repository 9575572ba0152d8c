"""`Policy`: what a user asks of precision, before it meets a chip."""

from __future__ import annotations

import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import Any

from npujit.runtime.errors import ArgumentError, ArgumentTypeError

MODES = ("must_keep_origin_dtype", "force_fp16")


@dataclass(frozen=True)
class Policy:
    """The precision settings of the emulated chip."""

    precision_mode: str = "must_keep_origin_dtype"
    _: KW_ONLY
    matmul_allow_hf32: bool = False

    def __post_init__(self) -> None:
        if self.precision_mode not in MODES:
            raise ArgumentError(
                f"{self.precision_mode!r} is not a precision mode. Use one of: {', '.join(MODES)}."
            )


@dataclass(frozen=True)
class Overlay:
    """What a `policy=` argument or a `precision` block changes. A `Policy` changes every field."""

    fields: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, policy: Policy | str | None = None, **fields: Any) -> Overlay:
        if isinstance(policy, Policy):
            fields = {f.name: getattr(policy, f.name) for f in dataclasses.fields(policy)} | fields
        elif isinstance(policy, str):
            fields = {"precision_mode": policy} | fields
        elif policy is not None:
            raise ArgumentTypeError(f"policy must be a Policy or a mode's name, not {policy!r}.")
        checked = Policy(**fields)
        return cls(tuple((name, getattr(checked, name)) for name in sorted(fields)))

    def applied_to(self, policy: Policy) -> Policy:
        return dataclasses.replace(policy, **dict(self.fields))
