"""Turns torch's expressions in the inputs' sizes into calls on numbers.

A symbolic integer or a guard goes in. The calls that compute it from the inputs' shapes come out,
as the first step of a `Program`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch import fx

from npujit.importers.torch.program import Call, Ref, Step
from npujit.runtime.base.errors import UnsupportedError

# By the class of an expression, the rule on Python's numbers that computes it.
_CLASSES_BY_RULE = {
    "abs": "Abs",
    "add": "Add",
    "and_": "And",
    "ceil": "CeilToInt ceiling",
    "eq": "Equality",
    "floor": "FloorToInt floor",
    "floordiv": "FloorDiv CleanDiv",
    "ge": "GreaterThan",
    "gt": "StrictGreaterThan",
    "le": "LessThan",
    "lt": "StrictLessThan",
    "mod": "Mod PythonMod",
    "mul": "Mul",
    "ne": "Unequality",
    "or_": "Or",
    "pow": "Pow PowByNatural FloatPow",
    "round": "RoundToInt",
    "sym_float": "ToFloat",
    "sym_max": "Max",
    "sym_min": "Min",
    "sym_not": "Not",
    "truediv": "IntTrueDiv FloatTrueDiv",
    "trunc": "TruncToInt TruncToFloat",
}
_RULES = {name: rule for rule, names in _CLASSES_BY_RULE.items() for name in names.split()}


def expression_of(number: Any) -> Any:
    is_symbolic = isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool)
    return number.node.expr if is_symbolic else sympy.sympify(number)


class Expressions:
    def __init__(self, inputs: Sequence[fx.Node]) -> None:
        self._calls: list[Call] = []
        self._known: dict[Any, Ref] = {}
        # Each symbolic size of an input is here, with the input's name and the axis.
        self.sizes: list[tuple[Any, str, int]] = []
        for node in inputs:
            value = node.meta.get("val")
            if isinstance(value, torch.SymInt):
                self._known[expression_of(value)] = Ref(node.name)
            for axis, extent in enumerate(getattr(value, "shape", ())):
                if not (expression := expression_of(extent)).is_number:
                    self.sizes.append((expression, node.name, axis))

    def step(self) -> Step:
        return Step("sizes", "sizes", "Shape", None, tuple(self._calls), (), is_direct=True)

    def argument(self, number: Any) -> Any:
        return self._computed(expression_of(number))

    def require(self, condition: Any, message: str) -> None:
        self._calls.append(Call("_assert_scalar", (self._computed(condition), message), ()))

    def require_size(self, expression: Any, name: str, axis: int, message: str) -> None:
        size = self.call("sym_size.int", Ref(name), axis)
        is_equal = self.call("python.eq", size, self._computed(expression))
        self._calls.append(Call("_assert_scalar", (is_equal, message), ()))

    def call(self, target: str, *args: Any) -> Ref:
        name = f"size {len(self._calls)}"
        self._calls.append(Call(target, args, (name,), (None,)))
        return Ref(name)

    def _computed(self, expression: Any) -> Any:
        if isinstance(expression, sympy.logic.boolalg.BooleanAtom):
            return bool(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if expression not in self._known:
            compute = self._symbol if expression.is_Symbol else self._operation
            self._known[expression] = compute(expression)
        return self._known[expression]

    def _symbol(self, symbol: Any) -> Ref:
        """An input has the symbol as a size, or else a multiple of it plus a constant."""
        for size, name, axis in sorted(self.sizes, key=lambda each: each[0] != symbol):
            constant, rest = size.as_coeff_Add()
            factor, base = rest.as_coeff_Mul()
            if base == symbol:
                given = self.call("sym_size.int", Ref(name), axis)
                multiple = self.call("python.sub", given, int(constant))
                return self.call("python.floordiv", multiple, int(factor))
        raise UnsupportedError(f" with the size {symbol}, which no input has")

    def _operation(self, expression: Any) -> Any:
        kind = type(expression).__name__
        if kind not in _RULES:
            raise UnsupportedError(f" with the size {expression}")
        call = functools.partial(self.call, f"python.{_RULES[kind]}")
        operands = [*map(self._computed, expression.args)]
        return call(*operands) if len(operands) == 1 else functools.reduce(call, operands)
