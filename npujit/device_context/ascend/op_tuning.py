"""When the emulated NPUs compile, and when they use code that is already built."""

from __future__ import annotations

import dataclasses

from npujit.dispatch import settings
from npujit.runtime.errors import ArgumentTypeError


def op_compile(value: bool) -> None:
    """True compiles for each exact shape, even where a model declares batch sizes.

    False prefers built code, from the disk cache or for a declared size, and warns if it has to
    compile. Unset, a model's declared sizes are used, and all else compiles without a warning.
    """
    if not isinstance(value, bool):
        raise ArgumentTypeError(f"op_compile takes True or False, not {value!r}.")
    settings.update(lambda old: dataclasses.replace(old, compiles_online=value))
