"""How each kind of value is written as JSON. Reading checks its type and its bounds."""

from __future__ import annotations

import functools
import json
import math
import pathlib
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from npujit.lowering.precision import policy_file
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.base import dtypes, number_formats, sizes
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import ModelError, Source

# Keeps every byte offset that a kernel computes far inside 64 bits.
MOST_ELEMENTS = 2**48
MOST_AXES = 64  # as in NumPy


class Codec(NamedTuple):
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def require(condition: object, expected: str, found: object) -> None:
    if not condition:
        raise ModelError(f"expected {expected}, and found {found!r:.80}.")


def parse(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (RecursionError, ValueError) as error:
        raise ModelError(f"it is not valid JSON ({error}).") from None


def plain(kind: type, expected: str, holds: Callable[[Any], bool] = lambda _: True) -> Codec:
    def decode(value: Any) -> Any:
        require(type(value) is kind and holds(value), expected, value)
        return value

    return Codec(lambda value: decode(kind(value)), decode)  # what is written can be read


def integer(least: int, most: int = MOST_ELEMENTS) -> Codec:
    return plain(int, f"an integer from {least} to {most}", lambda value: least <= value <= most)


def one_of(names: Collection[str]) -> Codec:
    return plain(str, f"one of {', '.join(names)}", names.__contains__)


def optional(item: Codec) -> Codec:
    return Codec(
        lambda value: None if value is None else item.encode(value),
        lambda value: None if value is None else item.decode(value),
    )


def sequence(item: Codec, make: Callable[[Any], Any] = tuple) -> Codec:
    return Codec(
        lambda values: [*map(item.encode, values)],
        lambda values: make(map(item.decode, LIST.decode(values))),
    )


def vector(item: Codec, length: int) -> Codec:
    def make(items: Any) -> tuple[Any, ...]:
        found = tuple(items)
        require(len(found) == length, f"a list of {length}", found)
        return found

    return sequence(item, make)


def members(value: Any, names: Collection[str]) -> list[Any]:
    """Of an object that has exactly these keys."""
    fits = type(value) is dict and value.keys() == set(names)
    require(fits, f"an object with the keys {[*names]}", [*value] if type(value) is dict else value)
    return [value[name] for name in names]


def record(make: Callable[..., Any], /, **fields: Codec) -> Codec:
    """An object whose keys are attributes of the value, and keywords of `make`."""

    def decode(value: Any) -> Any:
        found = zip(fields.items(), members(value, fields), strict=True)
        return make(**{name: codec.decode(member) for (name, codec), member in found})

    return Codec(
        lambda value: {name: codec.encode(getattr(value, name)) for name, codec in fields.items()},
        decode,
    )


def with_defaults(item: Codec, **defaults: Any) -> Codec:
    """Lets an object lack these keys. They are left out where they have these values."""

    def encode(value: Any) -> dict[str, Any]:
        members = item.encode(value).items()
        return {key: each for key, each in members if key not in defaults or each != defaults[key]}

    def decode(value: Any) -> Any:
        return item.decode(defaults | value if type(value) is dict else value)

    return Codec(encode, decode)


def tensor_type(dtype: dtypes.DType, shape: dtypes.Shape) -> TensorType:
    fits = (
        len(shape) <= MOST_AXES and math.prod(sizes.maximum(n, 1) for n in shape) <= MOST_ELEMENTS
    )
    require(fits, f"at most {MOST_AXES} axes and {MOST_ELEMENTS:,} elements", shape)
    return TensorType(shape, dtype)


def _policy_fields(value: Any) -> Overlay:
    require(type(value) is dict, "the fields of a policy", value)
    return Overlay.of(None, **policy_file.by_content(value, "the policy"))


LIST = plain(list, "a list")
TEXT = plain(str, "text", lambda text: not re.search("[\ud800-\udfff]", text))
FLAG = plain(bool, "true or false")
COUNT, SIGNED = integer(0), integer(-MOST_ELEMENTS)
SHAPE = sequence(COUNT)

# The format's name for each dtype, which is NumPy's, and the one that safetensors has.
DTYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
_DTYPE_NAME = one_of([*DTYPES, "complex64", "complex128", *number_formats.SMALL])
DTYPE = Codec(lambda dtype: dtype.name, lambda name: dtypes.canonical(_DTYPE_NAME.decode(name)))
TYPE = record(tensor_type, dtype=DTYPE, shape=SHAPE)
POLICY = Codec(
    lambda overlay: json.loads(json.dumps(dict(overlay.fields), default=dict)), _policy_fields
)
# Where the file was is private. With no code to quote, no message opens a file that a model names.
_FILE_NAME = Codec(lambda path: pathlib.PurePath(path).name, TEXT.decode)
SOURCE = optional(
    record(functools.partial(Source, code=""), file=_FILE_NAME, line=COUNT, module=TEXT)
)
