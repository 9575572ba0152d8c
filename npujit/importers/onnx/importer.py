"""Applies a parsed ONNX graph to values, node by node.

A `Body` and the values of its inputs go in, and the values of its outputs come out. Each node's
rule is traced into a small graph, which `importers.nodes` then folds or records as one op. Control
flow and function calls are the exception: their rules are called directly, and run their subgraphs
through the same importer.
"""

from __future__ import annotations

import collections
import functools
import zlib
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit import tree
from npujit.importers import limits, nodes
from npujit.importers.onnx.ops import vendor_op_type
from npujit.importers.onnx.structure import Body, Expansion, Node
from npujit.importers.values import Leaf, Value, as_tensor, exact, known, static, type_of
from npujit.lowering.ir.graph import Graph, OnnxNode, Origin
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ModelError, NpujitError, UnsupportedError
from npujit.tracing import promotion
from npujit.tracing.bind import as_part_of, trace_function
from npujit.tracing.tensor import Signature, Tensor
from npujit.tracing.trace import Tracer

_Scope = MutableMapping[str, Value]

# A rule raises one of these when a node's attributes do not fit its operands.
_MISFIT_ERRORS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, MemoryError)
# A random op's key is passed among its traced operands, under this position.
_KEY_POSITION = -1
# Shapes and axes are shorter than this. A longer static operand is not worth comparing.
_MOST_COMPARED_ELEMENTS = 64


class _TracedRule(NamedTuple):
    """What a rule computes for one node, as a function of the traced operands' leaves."""

    body: Graph
    results: tree.TreeDef  # It nests the body's outputs as the node's results.


class Importer:
    """Applies one graph once, and counts the work that this has taken."""

    def __init__(self, draw: Tensor | None) -> None:
        """`draw` seeds the random ops of this call. `draws.py` describes it."""
        self.loop_steps: list[Leaf] = []  # Each loop around the present node is at this step.
        self._draw = draw
        self._recorder = nodes.Recorder()
        self._traced_rules: dict[Hashable, _TracedRule] = {}
        self._unseeded_nodes = 0
        self._applied_nodes = 0
        self._error_with_node: NpujitError | None = None

    def run(self, body: Body, outer: _Scope, owner: Origin | None, *values: Value) -> list[Value]:
        """Returns the body's outputs. `outer` has the values of the graphs around it.

        With an `owner`, the nodes are parts of that op, and not ops of their own.
        """
        self._applied_nodes += len(body.nodes)
        limits.NODES.check(self._applied_nodes)
        # An input that is left out is None, and so is the empty name.
        given = dict.fromkeys(body.inputs)
        given.update(zip(body.inputs, values, strict=False))
        scope = collections.ChainMap({**body.constants, **given, "": None}, outer)
        for node in body.nodes:
            origin = owner or nodes.placed(origin_of(node))
            try:
                with as_part_of(origin):
                    results = self._apply(node, scope, origin, owner)
                if any(node.outputs[len(results) :]):
                    raise ValueError(f"it has {len(results)} results for {len(node.outputs)} names")
            except NpujitError as error:
                raise self._with_node(error, node, owner) from error.__cause__
            except _MISFIT_ERRORS as error:
                failure = ModelError(f"Its attributes and operands do not fit together: {error}.")
                raise self._with_node(failure, node, owner) from error
            for name, result in zip(node.outputs, results, strict=False):
                if name:
                    scope[name] = result
        return [scope[name] for name in body.outputs]

    def _with_node(self, error: NpujitError, node: Node, owner: Origin | None) -> NpujitError:
        """Makes the error name the innermost node that is the model's own."""
        if not owner and error is not self._error_with_node:
            message, *rest = error.args
            error.args = (f"In the node {node.name!r} ({node.op_type}): {message}", *rest)
            error.source = node.source
            self._error_with_node = error
        return error

    def _apply(
        self, node: Node, scope: _Scope, origin: Origin, owner: Origin | None
    ) -> Sequence[Value]:
        """Returns the results of one node."""
        rule = node.rule
        operands = [scope[name] for name in node.inputs]
        attributes = {**node.attributes, **rule.facts_about(node.outputs)}
        if rule.asks_for("as_op"):
            attributes["as_op"] = functools.partial(self._as_op, origin, owner is not None)
        if rule.asks_for("op_name"):
            attributes["op_name"] = origin.name
        for name, value in node.attributes.items():
            if isinstance(value, Body):
                attributes[name] = _Subgraph(self, value, scope, owner)
            elif isinstance(value, Expansion):
                attributes[name] = functools.partial(self._expand, value, origin)
        if rule.is_direct:
            return _as_results(rule.function(*operands, **attributes))

        # The rule gets each operand either as a NumPy array or as a tracer.
        statics: dict[int, NDArray] = {}
        traced: dict[int, Value] = {}
        for position, x in enumerate(operands):
            if x is None:
                continue
            if position in rule.sized:
                statics[position] = static(x)
            elif position in rule.static or (rule.sees_indices and _is_indices(x)):
                statics[position] = exact(x)
            else:
                traced[position] = x
        if rule.asks_for("key"):
            seed = attributes.pop("seed", None)
            if node.is_random({node.inputs[position]: x for position, x in statics.items()}):
                traced[_KEY_POSITION] = self._random_key(seed)

        leaves, nesting = tree.flatten([*traced.values()])
        # The layers of a model repeat, so most nodes compute what an earlier one has.
        key = _computation_key(node, origin, attributes, statics)
        key = key and (key, nesting, *traced, *map(type_of, leaves))
        traced_rule = self._traced_rules.get(key)
        if traced_rule is None:
            traced_rule = _trace(node, attributes, statics, traced)
            if key and nodes.is_reusable(traced_rule.body):
                self._traced_rules[key] = traced_rule
        results = self._recorder.apply(traced_rule.body, leaves, origin, is_part=owner is not None)
        values: Sequence[Value] = traced_rule.results.unflatten(results)
        return values

    def _as_op(
        self, origin: Origin, is_part: bool, function: Callable[..., Any], *operands: Leaf | None
    ) -> Sequence[Leaf]:
        """Applies a function of tensors as one op. It returns a sequence of tensors."""
        leaves, nesting = tree.flatten(operands)
        signatures = [Signature(type_of(x)) for x in leaves]
        body, _ = trace_function(
            lambda *tracers: function(*nesting.unflatten(tracers)), signatures, origin.op_type
        )
        return self._recorder.apply(body, leaves, origin, is_part=is_part)

    def _random_key(self, seed: float | None) -> Tensor:
        """Nodes with the same seed draw alike. Each node with no seed has a key of its own."""
        if self._draw is None:
            raise UnsupportedError(
                "It draws random numbers, which inside jit, grad or vmap would be the same at "
                "every call and for every sample. Call the model outside the traced function, or "
                "export it with the random numbers as an input."
            )
        from npujit import random  # It is slow to load, and few models draw.

        entropy, call = self._draw
        if seed is None:
            self._unseeded_nodes += 1
            key = random.fold_in(random.key(entropy), self._unseeded_nodes)
        else:
            key = random.key(zlib.crc32(repr(seed).encode()))
        for counter in (call, *map(as_tensor, self.loop_steps)):
            key = random.fold_in(key, counter)
        return key

    def _expand(self, expansion: Expansion, origin: Origin, *operands: Any) -> list[Value]:
        """Runs the function body that ONNX defines an op by, as parts of that op."""
        operands = tuple(known(x) if isinstance(x, np.ndarray) else x for x in operands)
        body = expansion.body_for([None if x is None else type_of(x) for x in operands])
        return self.run(body, {}, origin, *operands)


class _Subgraph(NamedTuple):
    """A rule gets a branch, a loop's body or a function's body as this callable."""

    importer: Importer
    body: Body
    outer: _Scope
    owner: Origin | None

    @property
    def is_random(self) -> bool:
        return self.body.is_random

    @property
    def captured(self) -> list[Any]:
        """Returns the arrays that it takes from the graphs around it."""
        return tree.leaves([self.outer[name] for name in sorted(self.body.captures)])

    def __call__(self, *values: Value, position: Leaf | None = None) -> list[Any]:
        """A loop gives the `position` of its step, so that each step draws its own numbers."""
        outer_steps = self.importer.loop_steps
        if position is not None:
            self.importer.loop_steps = [*outer_steps, position]
        try:
            return self.importer.run(self.body, self.outer, self.owner, *values)
        finally:
            self.importer.loop_steps = outer_steps


def _computation_key(
    node: Node, origin: Origin, attributes: dict[str, Any], statics: dict[int, NDArray]
) -> Hashable | None:
    """Returns all that `_trace` depends on besides the traced operands.

    It returns None for a node with a tensor or a graph as an attribute, or a long static operand.
    """
    if not all(isinstance(value, int | float | str | list) for value in attributes.values()):
        return None
    if any(x.size > _MOST_COMPARED_ELEMENTS for x in statics.values()):
        return None
    return (
        node.rule,
        origin.op_type,
        repr(attributes),  # Unlike `==`, this tells -0.0 from 0.0.
        tuple((position, x.shape, x.dtype, _content(x)) for position, x in statics.items()),
        len(node.inputs),
        tuple(bool(name) for name in node.outputs),
        tuple(node.typed_like.items()),
    )


def _content(x: NDArray) -> Hashable:
    return tuple(x.flat) if x.dtype == object else x.tobytes()


def _trace(
    node: Node, attributes: dict[str, Any], statics: dict[int, Any], traced: dict[int, Any]
) -> _TracedRule:
    """Calls the node's rule on tracers. `statics` and `traced` have the operands by position."""
    leaves, nesting = tree.flatten([*traced.values()])
    result_nesting = tree.LEAF

    def call_rule(*tracers: Any) -> list[Any]:
        nonlocal result_nesting
        if node.rule.widens:
            tracers = tuple(map(_widened, tracers))
        operands = statics | dict(zip(traced, nesting.unflatten(tracers), strict=True))
        positional = [operands.get(position) for position in range(len(node.inputs))]
        keywords = dict(attributes)
        if _KEY_POSITION in operands:
            keywords["key"] = operands[_KEY_POSITION]
        returned = _as_results(node.rule.function(*positional, **keywords))

        # A result that the node does not name is dropped, so that it is never computed.
        results = [x if name else None for x, name in zip(returned, node.outputs, strict=False)]
        for output, source in node.typed_like.items():
            if output < len(results) and results[output] is not None:
                results[output] = _cast_like(results[output], traced.get(source), leaves)
        result_leaves, result_nesting = tree.flatten(results)
        return result_leaves

    body, _ = trace_function(call_rule, [Signature(type_of(x)) for x in leaves], node.op_type)
    return _TracedRule(body, result_nesting)


def _widened(x: Tracer) -> Any:
    return promotion.cast(x, dtypes.FLOAT32) if dtypes.is_narrow_float(x.dtype) else x


def _cast_like(result: Any, like: Leaf | None, operands: list[Leaf]) -> Any:
    """Gives a result the dtype that ONNX prescribes, which undoes widening and NumPy's promotion.

    Where the input `like` is left out, a float result follows the first float operand.
    """
    if like is None and result.dtype == dtypes.FLOAT32:
        like = next((x for x in operands if dtypes.is_float(type_of(x).dtype)), None)
    return result if like is None else promotion.cast(result, type_of(like).dtype)


def _is_indices(x: Value) -> bool:
    return isinstance(x, np.ndarray) and not dtypes.is_float(x.dtype)


def _as_results(returned: Any) -> Sequence[Any]:
    """A rule returns several results as a tuple. A list is one result, an ONNX sequence."""
    return returned if isinstance(returned, tuple) else (returned,)


def origin_of(node: Node) -> Origin:
    """Returns what the file says of a node, wherever the model is called."""
    scalars = (each for each in node.attributes.items() if isinstance(each[1], int | float | str))
    return Origin(
        node.name,
        vendor_op_type(node.op_type, node.attributes),
        node.source,
        onnx=OnnxNode(node.op_type, node.name, node.atc_name),
        attributes=tuple(scalars),
    )
