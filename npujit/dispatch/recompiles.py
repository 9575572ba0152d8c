"""Warns of a function that keeps recompiling.

The calls that missed the cache come in, and a warning goes out that names the value to blame.
"""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from npujit.dispatch.arguments import Call
from npujit.dispatch.function import Function
from npujit.runtime.base.errors import warn

if TYPE_CHECKING:
    from npujit.dispatch.captures.watch import Watch

MANY_VARIANTS = 10


class _Argument(NamedTuple):
    text: str
    static_key: Hashable = None


class RecompileWatch:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._calls: dict[Hashable, Call] = {}
        self._changes = 0

    def note_change(self, watch: Watch) -> None:
        """Takes the watch of a program that has gone stale. Warns at the tenth."""
        self._changes += 1
        if self._changes == MANY_VARIANTS:
            warn(
                f"{self._function.name} has been recompiled {MANY_VARIANTS} times, because "
                f"{watch.describe_change()} keeps changing. Pass it as an argument, which needs no "
                "recompile."
            )

    def note(self, call: Call) -> None:
        """Takes a call that missed the cache. Warns at the tenth different one."""
        if len(self._calls) == MANY_VARIANTS:
            return
        self._calls[call.key] = call
        if len(self._calls) < MANY_VARIANTS:
            return
        calls = [self._arguments(each) for each in self._calls.values()]
        variants = {
            name: [*dict.fromkeys(each.get(name, _Argument("absent")) for each in calls)]
            for known in calls
            for name in known
        }
        name = max(variants, key=lambda name: len(variants[name]))
        examples = "; ".join(f"{variant.text:.60}" for variant in variants[name][:3])
        way_out = self._function.recompile_advice
        if any(variant.static_key is not None for variant in variants[name]):
            way_out = "Pass it as an ordinary argument, or reuse a few values that compare equal."
        warn(
            f"{self._function.name} has been recompiled for {MANY_VARIANTS} different calls, "
            f"because its argument {name!r} keeps changing: {examples} ... {way_out}"
        )

    def _arguments(self, call: Call) -> dict[Any, _Argument]:
        """Returns the arguments under the names of their parameters, where they have any."""
        try:
            parameters = inspect.signature(self._function.python).parameters.values()
            names = dict(enumerate(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD))
        except (TypeError, ValueError):  # a built-in
            names = {}
        return {
            names.get(place, place): _Argument(text, call.static_keys.get(place))
            for place, text in call.describe().items()
        }
