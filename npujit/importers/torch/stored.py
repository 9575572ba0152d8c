"""Writes a `Program` as JSON, and reads it back. Nothing that is read is trusted."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any

from npujit.importers import limits
from npujit.importers.torch.ops import RULES
from npujit.importers.torch.program import Call, Program, Ref, Step, leaves, names_in
from npujit.runtime.base.errors import ModelError
from npujit.saved import values
from npujit.saved.values import DTYPE, FLAG, SOURCE, TEXT, Codec, require


def _encode_argument(x: Any) -> Any:
    """A float is written as text, since JSON has no inf."""
    if type(x) is Ref:
        return {"value": x.name}
    if type(x) is Program:
        return {"program": _PROGRAM.encode(x)}
    if type(x) in (float, complex):
        return {type(x).__name__: repr(x)}
    return [*map(_encode_argument, x)] if type(x) is tuple else x


def _decode_argument(x: Any) -> Any:
    if type(x) is list:
        return tuple(map(_decode_argument, x))
    if type(x) is not dict:
        return x
    require(len(x) == 1 and x.keys() <= _TAGGED.keys(), "an argument of an op", x)
    ((tag, content),) = x.items()
    return _TAGGED[tag](content)


def _decode_target(name: Any) -> str:
    if TEXT.decode(name) not in RULES:
        raise ModelError(f"the PyTorch op {name!r:.40} is unknown. A newer npujit may have it.")
    return str(name)


_ARGUMENTS = values.sequence(Codec(_encode_argument, _decode_argument))
_NAMES = values.sequence(TEXT)
_CALL = values.record(
    Call,
    target=Codec(str, _decode_target),
    args=_ARGUMENTS,
    results=_NAMES,
    dtypes=values.sequence(values.optional(DTYPE)),
    compared=values.optional(DTYPE),
)
_STEP = values.record(
    Step,
    name=TEXT,
    aten=TEXT,
    op_type=TEXT,
    source=SOURCE,
    calls=values.sequence(values.with_defaults(_CALL, compared=None)),
    outputs=_NAMES,
    is_direct=FLAG,
)
_PROGRAM = values.record(Program, inputs=_NAMES, steps=values.sequence(_STEP), outputs=_ARGUMENTS)
_TAGGED: dict[str, Any] = {
    "value": lambda name: Ref(TEXT.decode(name)),
    "program": _PROGRAM.decode,
    "float": lambda text: float(TEXT.decode(text)),
    "complex": lambda text: complex(TEXT.decode(text)),
}


def encode(program: Program) -> bytes:
    return json.dumps(_PROGRAM.encode(program), separators=(",", ":")).encode()


def decode(text: bytes, weights: Collection[str]) -> Program:
    try:
        program: Program = _PROGRAM.decode(values.parse(text))
        limits.NODES.check(sum(len(step.calls) for step in program.walk()))
        _check_names(program, weights)
        program.is_random  # noqa: B018  (It reads the arguments of the random ops.)
    except (RecursionError, IndexError) as error:
        raise ModelError(f"its PyTorch program is malformed ({error}).") from None
    return program


def _check_names(program: Program, weights: Collection[str]) -> None:
    known = {*weights, *program.inputs}
    for call in (call for step in program.steps for call in step.calls):
        require(known.issuperset(names_in(call.args)), "values that are defined", call.args)
        known.update(call.results)
        for inner in leaves(call.args):
            if type(inner) is Program:
                _check_names(inner, weights)
    require(known.issuperset(names_in(program.outputs)), "outputs that exist", program.outputs)
