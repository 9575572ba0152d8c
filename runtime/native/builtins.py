"""Python built-ins that are written in LLVM. Calling one costs a tenth of a call through ctypes."""

from __future__ import annotations

import ctypes
import pathlib
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from npujit.runtime.native import loader, toolchain

_METH_FASTCALL = 0x80
_OBJECT_LAYOUT = {
    "object_header_bytes": object.__basicsize__,
    "type_offset": object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p),
}


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def object_code(source: pathlib.Path, placeholders: Mapping[str, object]) -> bytes:
    template = source.read_text("utf-8")
    text = string.Template(template).substitute(placeholders, **_OBJECT_LAYOUT)
    return toolchain.object_code(text, toolchain.portable_target()).code


def build(
    source: pathlib.Path, exports: Sequence[str], placeholders: Mapping[str, object]
) -> loader.Library:
    """Compiles an `.ll` file, and keeps it loaded for good."""
    library = loader.link([object_code(source, placeholders)], exports, {})
    loader.keep_forever(library)
    return library


def function(library: loader.Library, name: str, bound_to: object = None) -> Callable[..., Any]:
    """For `ptr name(ptr bound_to, ptr arguments, i64 count)`."""
    definition = _MethodDefinition(name.encode(), library[name], _METH_FASTCALL, None)
    loader.keep_forever(definition)
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_builtin = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    builtin: Callable[..., Any] = new_builtin(ctypes.addressof(definition), bound_to, None)
    return builtin
