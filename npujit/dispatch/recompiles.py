"""Warns of a function that keeps recompiling.

The calls that missed the cache come in, and a warning goes out that names the value to blame.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from npujit import tree
from npujit.dispatch.arguments import Call, positional_names
from npujit.dispatch.function import Function
from npujit.runtime.base.errors import warn
from npujit.runtime.base.sizes.guards import Cause, Guard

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

    def note(self, call: Call, guards: Mapping[Guard, Cause] | None) -> None:
        """Takes a call that missed the cache. Warns at the tenth different one.

        A program with symbols has `guards`. Unless one fixes a size, only a few such are compiled.
        """
        fixing = [guard for guard in guards or () if guard.fixes_a_size]
        if len(self._calls) == MANY_VARIANTS or (
            guards is not None and not (fixing or call.static)
        ):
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
        way_out = self._function.recompile_advice.format(argument=self._dynamic_shapes())
        if guards and fixing:
            line, users_line = guards[fixing[-1]]
            way_out = f"Its program needs {fixing[-1]}, because of {users_line or line}."
        if any(variant.static_key is not None for variant in variants[name]):
            way_out = "Pass it as an ordinary argument, or reuse a few values that compare equal."
        warn(
            f"{self._function.name} has been recompiled for {MANY_VARIANTS} different calls, "
            f"because its argument {name!r} keeps changing: {examples} ... {way_out}"
        )

    def _dynamic_shapes(self) -> str:
        """Spells the argument that names each axis which has varied among the calls."""
        *_, last = self._calls.values()
        alike = [call for call in self._calls.values() if call.structure == last.structure]
        names: dict[tuple[int, ...], str] = {}  # Axes that varied together get one name.

        def name(extents: tuple[int, ...]) -> str:
            if len(set(extents)) == 1:
                return "_"
            return names.setdefault(extents, f"n{len(names) or ''}")

        def text(leaf: int) -> str | None:
            shapes = [call.types[leaf].shape for call in alike]
            words = [*map(name, zip(*shapes, strict=False))]
            return ", ".join(words) if set(words) - {"_"} else None

        args, kwargs = last.structure.unflatten(map(text, range(len(last.signatures))))
        entries: Any = tuple(each if tree.leaves(each) else None for each in args)
        if tree.leaves(kwargs):
            by_name = dict(zip(positional_names(self._function.python), args, strict=False))
            entries = {key: each for key, each in (by_name | kwargs).items() if tree.leaves(each)}
        return f"dynamic_shapes={entries!r}"

    def _arguments(self, call: Call) -> dict[Any, _Argument]:
        """Returns the arguments under the names of their parameters, where they have any."""
        names = dict(enumerate(positional_names(self._function.python)))
        return {
            names.get(place, place): _Argument(text, call.static_keys.get(place))
            for place, text in call.describe().items()
        }
