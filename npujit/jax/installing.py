"""Implements `install_as_jax`. An import of `jax` comes in, and npujit's names go out.

The modules are empty at first, and fetch each name at its first use. JAX itself is never imported.
"""

from __future__ import annotations

import dataclasses
import difflib
import importlib
import importlib.abc
import inspect
import pkgutil
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from npujit.jax.config import config
from npujit.jax.modules import INSTEAD, MODULES, NAMES_ONLY
from npujit.runtime.base.errors import NpujitError, UnsupportedError
from npujit.tracing.semantics import JAX, change_for_process

_PACKAGES = ("jax", "jaxlib")


class MissingNameError(NpujitError, AttributeError):
    """It is an `AttributeError`, so that a library can still probe with `hasattr`."""


class MissingModuleError(NpujitError, ModuleNotFoundError):
    """It has no `name`. With one, `from jax.lax import x` would replace the message."""


def install_as_jax() -> None:
    """Makes `import jax` give npujit, and puts JAX's semantics in force for the whole process."""
    if isinstance(sys.modules.get("jax"), _Module):
        return
    if sys.modules.get("jax") is not None:
        raise UnsupportedError(
            "JAX is already imported, so npujit cannot take its place. Call install_as_jax() "
            "before the first `import jax`, or start the program with `npujit run --jax`."
        )
    change_for_process(**dataclasses.asdict(JAX))
    sys.modules.pop("jax", None)
    sys.meta_path.insert(0, _Importer())
    importlib.import_module("jax")
    config.read_environment()


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in _PACKAGES:
            return None
        if name not in MODULES:
            raise MissingModuleError(_lacks(name))
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """There is nothing to run."""


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if path in MODULES:
            return importlib.import_module(path)
        if name == "__all__":
            return [each for each in _names(self.__name__) if not each.startswith("_")]
        if name.startswith("__") and not name.startswith("__version"):  # Python probes for these.
            raise AttributeError(name)
        for source in map(pkgutil.resolve_name, MODULES[self.__name__].sources):
            if name in _offered(source):
                value = _wrapped(self.__name__, name, getattr(source, name))
                return self.__dict__.setdefault(name, value)
        if name in NAMES_ONLY.get(self.__name__, ()):
            return self.__dict__.setdefault(name, _name_only(path))
        raise MissingNameError(_lacks(path))

    def __dir__(self) -> Iterable[str]:
        return _names(self.__name__)


def _name_only(path: str) -> type:
    """Returns a class that annotations and subclasses can name, and that refuses to be used."""

    def make(cls: type, *args: object, **kwargs: object) -> object:
        if cls is absent:
            raise UnsupportedError(_lacks(path))
        return object.__new__(cls)

    absent = type(path.rpartition(".")[2], (), {"__new__": make})
    return absent


def _offered(source: Any) -> Sequence[str]:
    if hasattr(source, "__all__"):
        listed: Sequence[str] = source.__all__
        return listed
    defined = (name for name in dir(source) if not name.startswith("_"))
    return [name for name in defined if not inspect.ismodule(getattr(source, name))]


def _names(module: str) -> list[str]:
    sources = map(pkgutil.resolve_name, MODULES[module].sources)
    children = [path.rpartition(".")[2] for path in MODULES if path.rpartition(".")[0] == module]
    return sorted({*children, *(name for source in sources for name in _offered(source))})


def _wrapped(module: str, name: str, value: Any) -> Any:
    wrapper = MODULES[module].wrapper
    if wrapper is None or not inspect.isfunction(value):
        return value
    wrapped = pkgutil.resolve_name(f"npujit.jax.wrapping:{wrapper}")(value)
    if wrapped is not value:
        wrapped.__module__, wrapped.__qualname__ = module, name  # Pickle finds it by these.
    return wrapped


def _nearest(path: str) -> str:
    """The same name in another module is nearer than a similar one in this module."""
    if path in INSTEAD:
        return INSTEAD[path]
    module, _, name = path.rpartition(".")
    loaded = [each for each in MODULES if each in sys.modules and "._" not in each]
    elsewhere = [f"{each}.{name}" for each in loaded if name in _names(each)]
    known = _names(module) if module in MODULES else []
    similar = [f"{module}.{each}" for each in difflib.get_close_matches(name, known, 1, 0.0)]
    return next(iter([*elsewhere, *similar]), "jax")


def _lacks(path: str) -> str:
    return (
        f"npujit stands in for JAX here, and has no {path}. The nearest thing is {_nearest(path)}. "
        "docs/from-jax.md says what else differs."
    )
