"""Applies a `Program` to values, step by step.

The values of its inputs go in, and those of its outputs come out. The calls of each step are traced
into one small graph, which `importers.nodes` then folds or records as one op. A value is one of
`importers.values`, or a number. A symbolic integer of torch's is a `Size`.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Hashable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit.importers import nodes
from npujit.importers.torch.ops import RULES
from npujit.importers.torch.program import Call, Program, Ref, Step, names_in
from npujit.importers.values import Leaf, Sizes, as_tensor, type_of
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph, Origin
from npujit.runtime.base.errors import ModelError, NpujitError, ShapeError, UnsupportedError
from npujit.tracing.bind import as_part_of, trace_function
from npujit.tracing.tensor import Signature, Tensor

_Scope = MutableMapping[str, Any]
# A rule raises one of these when its arguments do not fit together.
_MISFIT_ERRORS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
_KEY = "<key>"  # A random step finds its key under this name.


class _TracedStep(NamedTuple):
    body: Graph
    numbers: dict[int, Any]  # These outputs are no tensors. They go by their positions.


class Importer:
    """Applies one program once."""

    def __init__(self, weights: Mapping[str, Leaf], draw: Tensor | None) -> None:
        """`draw` seeds the random ops. It holds some entropy, and the number of the call."""
        self._weights, self._draw = weights, draw
        self._recorder = nodes.Recorder()
        self._traced_steps: dict[Hashable, _TracedStep] = {}
        self._random_steps = 0

    def run(self, program: Program, *values: Any) -> list[Any]:
        """Returns the program's outputs, each of which is a tensor or a number."""
        scope = {**self._weights, **dict(zip(program.inputs, values, strict=True))}
        for step in program.steps:
            origin = nodes.placed(origin_of(step))
            try:
                with as_part_of(origin):
                    self._apply(step, scope, origin)
            except NpujitError as error:
                raise _at(step, error) from error.__cause__
            except _MISFIT_ERRORS as error:
                raise _at(step, ModelError(f"Its arguments do not fit: {error}.")) from error
        return [*self._resolved(program.outputs, scope)]

    def _apply(self, step: Step, scope: _Scope, origin: Origin) -> None:
        if step.is_direct:
            self._make_calls(step.calls, scope)
            return
        given = {name: scope[name] for name in _inputs_of(step)}
        if any(call.is_random for call in step.calls):
            given[_KEY] = self._random_key()
        operands = {name: x for name, x in given.items() if _is_array(x)}

        # The layers of a model repeat, so most steps compute what an earlier one has.
        key = _computation_key(step, given)
        traced = self._traced_steps.get(key)
        if traced is None:
            traced = self._trace(step, given, operands)
            if nodes.is_reusable(traced.body):
                self._traced_steps[key] = traced
        arrays = iter(self._recorder.apply(traced.body, [*operands.values()], origin))
        for position, name in enumerate(step.outputs):
            scope[name] = traced.numbers[position] if position in traced.numbers else next(arrays)

    def _trace(self, step: Step, given: _Scope, operands: Mapping[str, Leaf]) -> _TracedStep:
        numbers: dict[int, Any] = {}

        def compute(*tracers: Tensor) -> list[Tensor]:
            scope = {**given, **dict(zip(operands, tracers, strict=True))}
            self._make_calls(step.calls, scope)
            outputs = [scope[name] for name in step.outputs]
            numbers.update((n, x) for n, x in enumerate(outputs) if not _is_array(x))
            return [x for x in outputs if _is_array(x)]

        signatures = [Signature(type_of(x)) for x in operands.values()]
        return _TracedStep(trace_function(compute, signatures, step.aten).graph, numbers)

    def _make_calls(self, calls: Sequence[Call], scope: _Scope) -> None:
        for number, call in enumerate(calls):
            rule = RULES[call.target]
            resolve = _looked_up if rule.reads_types else self._resolved
            key = _folded_in(scope[_KEY], number) if rule.draws(call.args) else None
            results = rule.apply(resolve(call.args, scope), call.dtypes, call.compared, key)
            if any(call.results[len(results) :]):
                raise UnsupportedError(f"npujit computes only its first {len(results)} results.")
            scope.update(zip(call.results, results, strict=False))

    def _resolved(self, argument: Any, scope: _Scope) -> Any:
        """Returns an argument as a rule takes it. A program becomes a function."""
        if type(argument) is Ref:
            value = scope[argument.name]
            return as_tensor(value) if _is_array(value) else value
        if type(argument) is Program:
            return functools.partial(self.run, argument)
        if type(argument) is tuple:
            return tuple(self._resolved(item, scope) for item in argument)
        return argument

    def _random_key(self) -> Tensor:
        from npujit import random  # It is slow to load, and most models never need it.

        if self._draw is None:
            raise UnsupportedError(
                "It draws random numbers, which inside jit, grad or vmap would be the same at "
                "every call. Call the model outside the traced function."
            )
        entropy, call = self._draw
        self._random_steps += 1
        return _folded_in(_folded_in(random.key(entropy), call), self._random_steps)


def origin_of(step: Step) -> Origin:
    """Returns what the program says of a step, wherever the model is called."""
    return Origin(step.name, step.op_type, step.source, aten=step.aten)


def _at(step: Step, error: NpujitError) -> NpujitError:
    """Makes the error name the step, unless it is a check of the inputs' sizes."""
    if step.aten == "sizes" and isinstance(error, ShapeError):
        return nodes.OtherBranchError(*error.args)
    if step.source and error.source != step.source:
        message, *rest = error.args
        error.args = (f"In {step.name} (aten.{step.aten}): {message}", *rest)
        error.source = step.source
    return error


def _folded_in(key: Tensor, counter: Any) -> Tensor:
    from npujit import random

    return random.fold_in(key, counter)


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray | Constant | Sizes)


def _looked_up(args: tuple[Any, ...], scope: _Scope) -> tuple[Any, ...]:
    """Gives the first argument as its type, which records no op for a weight."""
    return type_of(scope[args[0].name]), *args[1:]


def _inputs_of(step: Step) -> list[str]:
    made = {name for call in step.calls for name in call.results}
    read = names_in(tuple(call.args for call in step.calls))
    return [name for name in dict.fromkeys(read) if name not in made]


def _computation_key(step: Step, given: _Scope) -> Hashable:
    """Returns all that the traced step depends on. Its values are numbered, and not named."""
    numbers: dict[str, int] = collections.defaultdict(lambda: len(numbers))
    number = numbers.__getitem__

    def numbered(argument: Any) -> Any:
        if type(argument) is Ref:
            return [number(argument.name)]
        return tuple(map(numbered, argument)) if type(argument) is tuple else argument

    calls = [
        (call.target, numbered(call.args), [*map(number, call.results)]) for call in step.calls
    ]
    return (
        repr((calls, [*map(number, step.outputs)])),  # Unlike `==`, this tells 1 from 1.0 and True.
        tuple((call.dtypes, call.compared) for call in step.calls),
        tuple(type_of(x) if _is_array(x) else repr(x) for x in given.values()),
        step.op_type,
    )
