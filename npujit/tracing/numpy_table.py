"""The table through which an array's operators and methods reach `npujit.numpy`.

`x + y` and `np.add(x, y)` must run `npujit.numpy.add`, which is itself written with arrays. So this
package looks functions up here, by NumPy's name, and `npujit.numpy` enters them as it is imported.
This file holds the only import that runs against the layers.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any


def namespace() -> ModuleType:
    """Returns `npujit.numpy`. A process that only runs cached programs never has to import it."""
    import npujit.numpy

    return npujit.numpy


class _Table(dict[str, Callable[..., Any]]):
    """The first look-up that misses fills the table."""

    def __contains__(self, name: object) -> bool:
        if not super().__contains__(name):
            namespace()
        return super().__contains__(name)

    def __missing__(self, name: str) -> Callable[..., Any]:
        if name not in self:
            raise KeyError(name)
        return self[name]


FUNCTIONS = _Table()
