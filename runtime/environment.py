"""Reading npujit's own numeric environment variables."""

from __future__ import annotations

import os

from npujit.runtime.errors import ArgumentError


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
