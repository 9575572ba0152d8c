"""Tells the user's code from a library's. A module's name comes in, and its author goes out."""

from __future__ import annotations

import enum
import functools
import os
import random
import site
import sys

_STANDARD = os.path.dirname(random.__file__)  # the standard library's folder


class Author(enum.Enum):
    """Whose code a module, class or function is, which decides how far the walk looks into it."""

    USER = enum.auto()  # its code is read
    LIBRARY = enum.auto()  # any attribute of its objects may be read, but its globals stay the same
    PLATFORM = enum.auto()  # Python, NumPy or npujit, which read nothing that they are not given


def package_of(module: str | None) -> str:
    return str(module).partition(".")[0]


@functools.lru_cache(maxsize=4096)
def author_of(module: str | None) -> Author:
    package = package_of(module)
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    # A file of the user's may have the name of a standard module.
    is_standard = package in sys.stdlib_module_names and (not file or file.startswith(_STANDARD))
    if is_standard or package in ("jax", "npujit", "numpy"):
        return Author.PLATFORM
    is_installed = file.startswith((*site.getsitepackages(), site.getusersitepackages()))
    return Author.LIBRARY if is_installed else Author.USER
