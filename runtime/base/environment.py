"""Reads environment variables: the numeric ones, and those on which results depend."""

from __future__ import annotations

import os

from npujit.runtime.base.errors import ArgumentError

# Asking os.environ for three names that are unset takes longer than a whole cached call, so this
# asks the private dictionary behind it. On a Python that has none, calls are only slower.
_lookup = getattr(os.environb, "_data", os.environb).get


def numerics() -> tuple[bytes | None, ...]:
    """Returns the variables that change a program's results, unparsed, as a key for each call."""
    return _lookup(b"NPUJIT_SOC"), _lookup(b"INF_NAN_MODE_ENABLE"), _lookup(b"NPUJIT_CPU")


def saturates_by_default() -> bool:
    """Whether a policy with no `overflow` of its own saturates on a chip that has both modes."""
    return integer("INF_NAN_MODE_ENABLE", 1, 0, 1) == 0


def integer(name: str, default: int, lowest: int, highest: int) -> int:
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not (
        text.isascii() and text.isdigit() and len(text) < 20 and lowest <= int(text) <= highest
    ):
        raise ArgumentError(
            f"{name}={text!r} must be a whole number from {lowest} to {highest}. "
            f"Unset it to get {default}."
        )
    return int(text)
