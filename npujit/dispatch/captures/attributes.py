"""Answers questions about an object's attributes, without running any of its code.

An object or its class comes in. The answers come from the dictionaries and slots themselves, since
`getattr` and `dir` could run a property or a `__getattr__` of the user's.
"""

from __future__ import annotations

import threading
import types

from npujit.dispatch.captures.places import MISSING


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _class_attribute(kind: type, name: str) -> object:
    return next((vars(each)[name] for each in kind.__mro__ if name in vars(each)), MISSING)


def is_overridable(kind: type, name: str) -> bool:
    """Returns whether the class has this attribute, and an instance could hide it with its own."""
    found = _class_attribute(kind, name)
    return found is not MISSING and not hasattr(type(found), "__set__")


def is_read_directly(kind: type, name: str) -> bool:
    """Returns whether `object.name` gives what is stored, and runs no code of the user's."""
    found = _class_attribute(kind, name)
    if isinstance(found, types.MemberDescriptorType):  # a slot
        return True
    is_intercepted = isinstance(kind.__getattribute__, types.FunctionType)
    return not is_intercepted and not hasattr(type(found), "__set__")


def stored_names(value: object) -> set[str]:
    """Returns the names in the object's dictionary and of its slots."""
    slots = {
        name
        for each in type(value).__mro__
        if "__slots__" in vars(each)
        for name, found in vars(each).items()
        if isinstance(found, types.MemberDescriptorType)
    }
    stored = [*vars(value)] if has_dictionary(value) else []
    return slots | {name for name in stored if isinstance(name, str)}


def has_dictionary(value: object) -> bool:
    may_have_one = type(value).__dictoffset__ or issubclass(type(value), threading.local)
    return bool(may_have_one) and hasattr(value, "__dict__")
