"""Imports the libraries of the extra `npujit[data]`, each only when a job needs it."""

from __future__ import annotations

import importlib
from typing import Any

from npujit.runtime.base.errors import UnsupportedError


def require(module: str, purpose: str) -> Any:
    """Returns the module. `purpose` starts the sentence that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f"{purpose} needs {module}, which cannot be imported ({error}). "
            "Install it with: pip install 'npujit[data]'"
        ) from None
