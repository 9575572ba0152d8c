"""Reading the text files of a policy so that each entry remembers its file and line."""

from __future__ import annotations

import enum
import json
import os
import pathlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from npujit.runtime.base import errors, files
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError

Path: TypeAlias = str | os.PathLike[str]
_Value = TypeVar("_Value")

MOST_CHARACTERS = 4 * 2**20  # room for 100,000 node names
_MOST_PROBLEMS = 20  # that are spelled out
# These patterns stay text until a file is read, since compiling them would slow every start.
_JSON_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_QUOTES = "\"'\u201c\u201d\u2018\u2019"  # plain, and as word processors curl them
# A quoted text, or a comment. A # that touches the text before it may be part of a node's name.
_LINE_PART = (
    rf"(?<![^\s=:])[{_QUOTES}](?P<quoted>[^{_QUOTES}]*+)[{_QUOTES}]|(?<!\S)(?:#|;|//(?!\S*/)).*"
)
# A JSON string, a string in other quotes, or a comment.
_JSON_PART = (
    r'(?P<string>"(?:[^"\\\n]|\\.)*+"?)'
    rf"|[{_QUOTES}](?P<quoted>[^{_QUOTES}\n\\]*+)[{_QUOTES}]"
    r"|(?:#|//).*|/\*[^*\n]*+\*/"
)


class Demand(enum.Enum):
    """What an entry asks of each function that is compiled under it. Otherwise it is refused."""

    MATCH = enum.auto()  # that it has the op, and that the entry acts on it
    EFFECT = enum.auto()  # that the entry acts on the op, if the function has one
    NOTHING = enum.auto()  # it is taken as it stands, and warns where it does not act


class Entry(str):
    """Compares as plain text, so a policy is identified by its content."""

    __slots__ = ("demand", "for_atc", "where")  # a file may hold millions
    where: str
    demand: Demand
    for_atc: tuple[str, ...]  # In a fix's keep_dtype, these are ATC's names for what it keeps.

    @classmethod
    def at(cls, text: str, where: str, demand: Demand | None = None) -> Entry:
        """Returns `text` trimmed. If it is an entry already, it keeps its place and its demand."""
        entry = cls(text.strip())
        entry.where = text.where if isinstance(text, Entry) else where
        entry.demand = demand or (text.demand if isinstance(text, Entry) else Demand.MATCH)
        entry.for_atc = text.for_atc if isinstance(text, Entry) else ()
        return entry

    @property
    def cache_key(self) -> tuple[str, Demand, str]:
        """The demand decides whether a program is refused, and a warning quotes the place."""
        return str(self), self.demand, self.where if self.demand is Demand.NOTHING else ""

    def respelled(self, text: str) -> Entry:
        entry = Entry.at(str(text), self.where, self.demand)
        entry.for_atc = self.for_atc
        return entry

    def describe(self) -> str:
        return f"{self.where}: {self if len(self) < 200 else self[:200] + '...'!r}"


class Problem(NamedTuple):
    entry: Entry
    predicate: str  # the rest of a sentence about it

    def __str__(self) -> str:
        ending = "" if self.predicate.endswith("?") else "."
        return f"{self.entry.describe()} {self.predicate}{ending}"


class FrozenMap(Mapping[str, _Value]):
    """A dict that a frozen, hashable policy can hold."""

    def __init__(self, items: Mapping[str, _Value]) -> None:
        self._items = dict(items)
        self._hash = hash(frozenset(self._items.items()))

    def __getitem__(self, key: str) -> _Value:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenMap, (self._items,)  # hashes of strings differ between processes

    def __repr__(self) -> str:
        return repr(self._items)


def _name(path: Path, what: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"{what} takes the path of a file, not {path!r:.60}.")
    return os.fspath(path)


def read_text(path: Path, what: str, limit: int = MOST_CHARACTERS) -> str:
    name = _name(path, what)
    if not os.path.isfile(name):
        raise ArgumentError(f"{what}: there is no file {name!r}. A string here is read as a path.")
    try:
        with pathlib.Path(name).open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except UnicodeDecodeError:
        raise ArgumentError(f"{what}: {name} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ArgumentError(f"{what}: {name} cannot be read: {error.strerror}.") from None
    if len(text) > limit:
        raise ArgumentError(
            f"{what}: {name} is over the limit of {limit:,} characters. Is it the right file?"
        )
    return text


def read_entries(path: Path, what: str) -> Iterator[Entry]:
    """Yields the lines without their comments and quotes, except those that leave nothing."""
    for number, line in enumerate(read_text(path, what).split("\n"), 1):
        bare = re.sub(_LINE_PART, lambda part: part["quoted"] or "", line)
        if bare.strip():
            yield Entry.at(bare, f"{os.fspath(path)}:{number}")


def as_strict_json(text: str) -> str:
    """Drops the comments that the vendor's samples have, and makes all quotes JSON's."""

    def strict(part: re.Match[str]) -> str:
        return part["string"] or ("" if part["quoted"] is None else f'"{part["quoted"]}"')

    return re.sub(_JSON_PART, strict, text)


def parse_json(text: str, name: str, what: str) -> Any:
    """Returns the document of the file `name`, with each string in it an `Entry`."""
    if not text.strip():
        raise ArgumentError(f"{what}: {name} is empty. It must hold a JSON object.")
    # No JSON string spans lines, and `located` meets them in the order in which they are written.
    lines = enumerate(text.split("\n"), 1)
    numbers = (n for n, line in lines for _ in re.finditer(_JSON_STRING, line))

    def located(value: Any) -> Any:
        if isinstance(value, str):
            return Entry.at(value, f"{name}:{next(numbers)}")
        if isinstance(value, tuple):
            return _without_repeats((located(key), located(item)) for key, item in value)
        return [*map(located, value)] if isinstance(value, list) else value

    try:
        return located(json.loads(text, object_pairs_hook=tuple))
    except ArgumentError:
        raise
    except json.JSONDecodeError as error:
        raise ArgumentError(
            f"{what}: {name}:{error.lineno} is not valid JSON: {error.msg}. "
            "Check its quotes, brackets and commas: none may follow the last item."
        ) from None
    except (RecursionError, ValueError):
        raise ArgumentError(f"{what}: {name} nests too deeply, or holds a huge number.") from None


def _without_repeats(pairs: Iterable[tuple[Entry, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ArgumentError(f"{key.describe()} appears twice in one object. Merge the two.")
        found[key] = value
    return found


def write_text(path: Path, text: str) -> None:
    try:
        with files.replacing(_name(path, "Saving a policy")) as file:
            file.write(text.encode())
    except OSError as error:
        raise ArgumentError(f"{path} cannot be saved: {error.strerror}.") from None


def refuse(problems: Iterable[Problem]) -> None:
    """Raises an error that lists the problems. Those of entries that demand nothing only warn."""
    found = list(problems)
    if refused := [each for each in found if each.entry.demand is not Demand.NOTHING]:
        raise ArgumentError("\n".join(_first_few(refused)))
    for message in _first_few(found):
        errors.warn(message)


def _first_few(problems: Sequence[Problem]) -> list[str]:
    messages = [str(problem) for problem in problems[:_MOST_PROBLEMS]]
    rest = len(problems) - len(messages)
    return [*messages, f"{rest} more entries have no effect."] if rest else messages
