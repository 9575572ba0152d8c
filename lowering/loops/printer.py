"""Prints the loop IR: a function goes in, and the text of the "loops" stage comes out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from npujit.lowering.loops import ir
from npujit.runtime.base import dtypes
from npujit.runtime.base.sizes import polynomials


def to_text(name: str, function: ir.Function) -> str:
    pointers = ", ".join(f"{p.name}: {dtypes.info(p.dtype).short}*" for p in function.pointers)
    with polynomials.abbreviating() as definitions:
        header = f"kernel {name}({pointers}) for chunk in parallel({function.chunk.extent}):"
        body = [*_lines(function.body, "  ")]
    sizes = [f"  {size} = {text}" for size, text in definitions.items()]
    return "\n".join([header, *sizes, *body]) + "\n"


def _typed(value: ir.Value) -> str:
    lanes = f"x{value.lanes}" if value.lanes > 1 else ""
    return f"{value.name}: {dtypes.info(value.dtype).short}{lanes}"


def _address(address: ir.Address) -> str:
    return f"{address.pointer.name} + {address.offset}"


def _lines(statements: Iterable[ir.Statement], indent: str) -> Iterator[str]:
    for statement in statements:
        match statement:
            case ir.Let(result, "literal", _, attrs):
                raw = attrs["bits"].to_bytes(result.dtype.itemsize, "little")
                yield f"{indent}{_typed(result)} = {np.frombuffer(raw, result.dtype)[0]}"
            case ir.Let(result, op, args, attrs):
                operands = [arg.name for arg in args] + [str(value) for value in attrs.values()]
                yield f"{indent}{_typed(result)} = {op}({', '.join(operands)})"
            case ir.Load(result, pointer, index):
                yield f"{indent}{_typed(result)} = {pointer.name}[{index}]"
            case ir.Store(pointer, index, value):
                yield f"{indent}{pointer.name}[{index}] = {value.name}"
            case ir.Prefetch(pointer, index):
                yield f"{indent}prefetch {pointer.name}[{index}]"
            case ir.Call(function, arguments):
                addresses = ", ".join(map(_address, arguments))
                yield f"{indent}for chunk in range({function.chunk.extent}) with ({addresses}):"
                yield from _lines(function.body, indent + "  ")
            case ir.MultiplyTile(tile, lefts, right, sums, runs, steps):
                rows = ", ".join(map(_address, lefts))
                yield (
                    f"{indent}microkernel {tile.rows}x{tile.columns} over ({runs}) * ({steps}) * "
                    f"{tile.unroll} depths: {_address(sums)} += ({rows}) @ {_address(right)}"
                )
            case ir.If(condition, body):
                yield f"{indent}if {condition.name}:"
                yield from _lines(body, indent + "  ")
            case ir.Masked(lanes, active, body):
                yield f"{indent}with the first {active} of {lanes} lanes:"
                yield from _lines(body, indent + "  ")
            case ir.For(variable, start, stop, carries, body, goes_on):
                yield from (f"{indent}{_typed(c.current)} = {c.initial.name}" for c in carries)
                yield f"{indent}for {variable} in range({start}, {stop}):"
                yield from _lines(body, indent + "  ")
                yield from (f"{indent}  {c.current.name} = {c.next.name}" for c in carries)
                if goes_on:
                    yield f"{indent}  if not {goes_on.name}: break"
                yield from (f"{indent}{_typed(c.final)} = {c.current.name}" for c in carries)
