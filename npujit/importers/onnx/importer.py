"""Applies a parsed graph to values, node by node.

Each node's rule is traced into a small graph. That graph is evaluated at once if it depends only on
shapes and small constants, and otherwise becomes one op of the active trace.
"""

from __future__ import annotations

import collections
import functools
import zlib
from collections.abc import MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit import random, tree
from npujit.importers.onnx import limits
from npujit.importers.onnx.ops import vendor_op_type
from npujit.importers.onnx.structure import Body, Expansion, Node
from npujit.importers.onnx.values import Leaf, Value, as_tensor, static, stored_part, type_of
from npujit.lowering.ir import interpreter, ops
from npujit.lowering.ir.graph import Graph, Kind, Origin
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import ModelError, NpujitError, UnsupportedError
from npujit.tracing import promotion, trace_context
from npujit.tracing.bind import Signature, as_part_of, bind_many, trace_function
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Tracer, active_trace

_Scope = MutableMapping[str, Value]

# What a rule trips over when a node's attributes do not fit its operands.
_SYMPTOMS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, MemoryError)
_NEVER_FOLDED = (Kind.CONTRACTION, Kind.CONTROL)
_KEY = -1  # the position of a random op's key among its operands
_ALWAYS_FOLDED = 1024  # elements: shape arithmetic goes on when the budget is spent


class Importer:
    """One application of a graph, with the work that it has done so far."""

    def __init__(self, draw: Tensor | None) -> None:
        self._draw = draw  # see draws.py
        self.positions: list[Leaf] = []  # the steps that the loops around a node are at
        self._unseeded_nodes = 0
        self._applied_nodes = 0
        self._folded_bytes = 0
        self._blamed: NpujitError | None = None

    def run(self, body: Body, outer: _Scope, owner: Origin | None, *values: Value) -> list[Value]:
        """With an `owner`, the nodes are pieces of that op, not ops of their own."""
        self._applied_nodes += len(body.nodes)
        limits.NODES.check(self._applied_nodes)
        given = dict.fromkeys(body.inputs) | dict(zip(body.inputs, values, strict=False))
        scope = collections.ChainMap({**body.constants, **given, "": None}, outer)
        for node in body.nodes:
            origin = owner or _origin(node)
            try:
                with as_part_of(origin):
                    results = self._apply(node, scope, origin, owner)
                if len(results) < len(node.outputs) and any(node.outputs[len(results) :]):
                    raise ValueError(f"it has {len(results)} results for {len(node.outputs)} names")
            except NpujitError as error:
                raise self._blame(error, node, owner) from error.__cause__
            except _SYMPTOMS as error:
                failure = ModelError(f"Its attributes and operands do not fit together: {error}.")
                raise self._blame(failure, node, owner) from error
            scope.update(pair for pair in zip(node.outputs, results, strict=False) if pair[0])
        return [scope[name] for name in body.outputs]

    def _blame(self, error: NpujitError, node: Node, owner: Origin | None) -> NpujitError:
        """Names the innermost node that is the model's own."""
        if not owner and error is not self._blamed:
            message, *rest = error.args
            error.args = (f"In the node {node.name!r} ({node.op_type}): {message}", *rest)
            error.source, self._blamed = node.source, error
        return error

    def _apply(
        self, node: Node, scope: _Scope, origin: Origin, owner: Origin | None
    ) -> Sequence[Value]:
        rule, operands = node.rule, [scope[name] for name in node.inputs]
        attributes = {**node.attributes, **rule.facts_about(node.outputs)}
        for name, value in node.attributes.items():
            if isinstance(value, Body):
                attributes[name] = _Subgraph(self, value, scope, owner)
            elif isinstance(value, Expansion):
                attributes[name] = functools.partial(self._expand, value, origin)
        if rule.is_direct:
            return _as_sequence(rule.function(*operands, **attributes))

        statics = {
            number: static(x)
            for number, x in enumerate(operands)
            if x is not None and (number in rule.static or (rule.sees_indices and _is_indices(x)))
        }
        traced = {n: x for n, x in enumerate(operands) if n not in statics and x is not None}
        if rule.asks_for("key"):
            seed = attributes.pop("seed", None)
            if node.is_random({node.inputs[number]: x for number, x in statics.items()}):
                traced[_KEY] = self._key(seed)
        body, structure = _trace(node, attributes, statics, traced)
        results = self._evaluate(body, tree.leaves([*traced.values()]), origin, owner is not None)
        values: Sequence[Value] = structure.unflatten(results)
        return values

    def _key(self, seed: float | None) -> Tensor:
        """Nodes with one seed draw alike. Each node with none has a key of its own."""
        if self._draw is None:
            raise UnsupportedError(
                "It draws random numbers, which inside jit, grad or vmap would be the same at "
                "every call and for every sample. Call the model outside the traced function, or "
                "export it with the random numbers as an input."
            )
        entropy, call = self._draw
        if seed is None:
            self._unseeded_nodes += 1
            key = random.fold_in(random.key(entropy), self._unseeded_nodes)
        else:
            key = random.key(zlib.crc32(repr(seed).encode()))
        for counter in (call, *map(as_tensor, self.positions)):
            key = random.fold_in(key, counter)
        return key

    def _expand(self, expansion: Expansion, origin: Origin, *operands: Any) -> list[Value]:
        body = expansion.body_for([None if x is None else type_of(x) for x in operands])
        return self.run(body, {}, origin, *operands)

    def _evaluate(
        self, body: Graph, operands: list[Leaf], origin: Origin, is_piece: bool
    ) -> Sequence[Leaf]:
        given = dict(zip(body.inputs, operands, strict=True))
        if all(output in given for output in body.outputs):
            return [given[output] for output in body.outputs]
        read = {arg for piece in body.nodes for arg in piece.args}.union(body.outputs)
        given = {parameter: x for parameter, x in given.items() if parameter in read}
        body, operands = Graph.pruned(body.nodes, [*given], body.outputs), [*given.values()]
        if all(isinstance(x, np.ndarray) for x in operands) and self._may_fold(body):
            results = interpreter.evaluate(body, operands)  # type: ignore[arg-type]
            self._folded_bytes += sum(stored_part(result).nbytes for result in results)
            return results

        tensors = [*map(as_tensor, operands)]
        trace = active_trace.get()
        # A lone primitive needs no wrapper, and the passes can then see a view or a cast as such.
        if trace and (is_piece or len(body.nodes) == len(body.inputs) + 1):
            nodes = trace.builder.inline(body, [*map(trace.node_of, tensors)], origin)
            return [Tracer(trace, node) for node in nodes]
        return bind_many(ops.named, *tensors, body=body, op_type=origin.op_type)

    def _may_fold(self, body: Graph) -> bool:
        """Products follow the precision policy and loops may not end, so both are compiled."""
        has_room = self._folded_bytes < limits.FOLDED_BYTES
        most = limits.STATIC_ELEMENTS.most if has_room else _ALWAYS_FOLDED
        return all(
            all(type.size <= most for type in piece.types)
            and (piece.op.kind not in _NEVER_FOLDED or piece.op in (ops.named, ops.result))
            for piece in body.walk()
        )


class _Subgraph(NamedTuple):
    """A branch, a loop's body or a function's, as its node's rule gets it."""

    importer: Importer
    body: Body
    outer: _Scope
    owner: Origin | None

    @property
    def is_random(self) -> bool:
        return self.body.is_random

    def __call__(self, *values: Value, position: Leaf | None = None) -> list[Any]:
        """A loop gives the `position` of its step, so that each step draws its own numbers."""
        around = self.importer.positions
        self.importer.positions = around if position is None else [*around, position]
        try:
            return self.importer.run(self.body, self.outer, self.owner, *values)
        finally:
            self.importer.positions = around


def _trace(
    node: Node, attributes: dict[str, Any], statics: dict[int, Any], traced: dict[int, Any]
) -> tuple[Graph, tree.TreeDef]:
    """The rule as a graph of the traced operands' leaves, and how its results are nested."""
    leaves, nesting = tree.flatten([*traced.values()])
    structure = tree.LEAF

    def flat(*tracers: Any) -> list[Any]:
        nonlocal structure
        if node.rule.widens:
            tracers = tuple(map(_widened, tracers))
        operands = statics | dict(zip(traced, nesting.unflatten(tracers), strict=True))
        named = attributes | ({"key": operands[_KEY]} if _KEY in operands else {})
        returned = node.rule.function(*map(operands.get, range(len(node.inputs))), **named)
        results = [x if name else None for x, name in zip(_as_sequence(returned), node.outputs)]  # noqa: B905
        for output, source in node.typed_like.items():
            if output < len(results) and results[output] is not None:
                results[output] = _typed(results[output], traced.get(source), leaves)
        flattened, structure = tree.flatten(results)
        return flattened

    body, _ = trace_function(flat, [Signature(type_of(x)) for x in leaves], node.op_type)
    return body, structure


def _widened(x: Tracer) -> Any:
    return promotion.cast(x, dtypes.FLOAT32) if dtypes.is_narrow_float(x.dtype) else x


def _typed(result: Any, like: Leaf | None, operands: list[Leaf]) -> Any:
    """Undoes widening and NumPy's promotion. Where `like` is left out, floats follow the first."""
    if like is None and result.dtype == dtypes.FLOAT32:
        like = next((x for x in operands if dtypes.is_float(type_of(x).dtype)), None)
    return result if like is None else promotion.cast(result, type_of(like).dtype)


def _is_indices(x: Value) -> bool:
    return isinstance(x, np.ndarray) and not dtypes.is_float(x.dtype)


def _as_sequence(returned: Any) -> Sequence[Any]:
    """A tuple is several results. A list is one result, a sequence."""
    return returned if isinstance(returned, tuple) else (returned,)


def _origin(node: Node) -> Origin:
    return Origin(
        "/".join([*trace_context.scopes.get(), node.name]),
        vendor_op_type(node.op_type, node.attributes),
        node.source,
        trace_context.precision_blocks.get(),
        trace_context.ranges.get(),
    )
