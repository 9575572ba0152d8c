"""Splits each complex value into a real and an imaginary array, so that no kernel sees one.

A graph with its loops lowered comes in, and one of real values goes out. A complex input or output
keeps NumPy's bytes: it becomes a real array with a last axis of 2.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, with_bodies
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph, Kind, Node, Op
from npujit.lowering.ir.ops.reductions import COMBINER, identity
from npujit.lowering.passes.complex.functions import FUNCTIONS, Parts, whole_power
from npujit.lowering.passes.simplify import repeated_value
from npujit.lowering.passes.terms import Term, apply, concatenate, repeat
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import BOOL, TensorType
from npujit.runtime.base.errors import UnsupportedError

_Value: TypeAlias = Parts | Term
_MOST_MULTIPLIED = 99  # NumPy takes whole powers up to this one by products.


def split_complex(graph: Graph) -> Graph:
    if not any(map(_is_complex, graph.walk())):
        return graph
    return _with_interleaved_ends(graph)


def _with_interleaved_ends(graph: Graph) -> Graph:
    build = Builder()
    inputs = []
    for node in graph.inputs:
        build.origin = node.origin
        inputs.append(_separated(Term(build, build.parameter(_stored_type(node.type))), node.type))
    outputs = _copy_into(build, graph, inputs)
    return build.finish([_interleaved(x).node for x in outputs])


def _is_complex(node: Node) -> bool:
    return any(dtypes.is_complex(type.dtype) for type in node.types)


def _part_type(type: TensorType) -> TensorType:
    return TensorType(type.shape, dtypes.real_of(type.dtype))


def _stored_type(type: TensorType) -> TensorType:
    if not dtypes.is_complex(type.dtype):
        return type
    return TensorType((*type.shape, 2), dtypes.real_of(type.dtype))


def _separated(stored: Term, type: TensorType) -> _Value:
    if not dtypes.is_complex(type.dtype):
        return stored
    every = [slice(None)] * len(type.shape)
    return Parts(stored[*every, 0], stored[*every, 1])


def _interleaved(x: _Value) -> Term:
    if isinstance(x, Term):
        return x
    shape, pairs = x.real.shape, _source_of_part(x.real, 0)
    if pairs and pairs is _source_of_part(x.imag, 1):
        return Term(x.real.build, pairs).reshape(*shape, 2)
    return concatenate([part.reshape(*shape, 1) for part in x], len(shape))


def _source_of_part(x: Term, part: int) -> Node | None:
    """Returns the interleaved array that `x` is one whole part of, if there is one."""
    node = x.node
    while node.op is ops.reshape:
        node = node.args[0]
    if node.op is not ops.strided_slice or not sizes.same(node.args[0].shape[-1:], (2,)):
        return None
    ranges = (*map(sizes.span, node.args[0].shape[:-1]), range(part, part + 1))
    return node.args[0] if sizes.same(node.attrs["ranges"], ranges) else None


def _flat(values: Iterable[_Value]) -> list[Node]:
    return [part.node for x in values for part in (x if isinstance(x, Parts) else [x])]


def _grouped(types: Sequence[TensorType], terms: Iterator[Term]) -> list[_Value]:
    return [
        Parts(next(terms), next(terms)) if dtypes.is_complex(type.dtype) else next(terms)
        for type in types
    ]


def _body(graph: Graph) -> Graph:
    """A body takes and gives the two parts of a value as neighbours."""
    build = Builder()
    parameters = [
        Term(build, build.parameter(_part_type(node.type)))
        for node in graph.inputs
        for _ in range(1 + _is_complex(node))
    ]
    inputs = _grouped(graph.input_types, iter(parameters))
    return build.finish(_flat(_copy_into(build, graph, inputs)))


def _copy_into(build: Builder, graph: Graph, inputs: Sequence[_Value]) -> list[_Value]:
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes[len(graph.inputs) :]:
        build.origin = node.origin
        operands = [values[arg] for arg in node.args]
        if node.op is ops.result:
            values[node] = operands[0][node.attrs["position"]]
        elif node.op.kind is Kind.CONTROL:
            results = _control(build, node, operands)
            values[node] = results[0] if len(results) == 1 else results
        elif node.op.kind is Kind.SOURCE and _is_complex(node):
            values[node] = Parts(*(Term(build, part) for part in _source(build, node)))
        elif any(map(_is_complex, (node, *node.args))):
            values[node] = _primitive(node, operands)
        else:
            values[node] = Term(build, build.like(node, _flat(operands)))
    return [values[node] for node in graph.outputs]


def _control(build: Builder, node: Node, operands: Sequence[_Value]) -> list[_Value]:
    if node.op is ops.parallel_map:  # Its rows go between the caller's arrays without a copy.
        stored = [_interleaved(x).node for x in operands]
        stacks = build.results(build.like(with_bodies(node, _with_interleaved_ends), stored))
        return [*map(_separated, (Term(build, stack) for stack in stacks), node.types)]
    changed = {"fixed": len(_flat(operands[: node.attrs["fixed"]]))} if node.op is ops.loop else {}
    new = build.like(with_bodies(node, _body), _flat(operands), **changed)
    return _grouped(node.types, (Term(build, result) for result in build.results(new)))


def _source(build: Builder, node: Node) -> list[Node]:
    type = _part_type(node.type)
    if node.op is ops.uninitialised:
        return [build(ops.uninitialised, type=type) for _ in range(2)]
    parents = [node.attrs["value"]]
    parts = (Constant.derived(part.__name__, parents, type, part) for part in (np.real, np.imag))
    return [build(ops.constant, value=part) for part in parts]


def _primitive(node: Node, operands: Sequence[Any]) -> _Value:
    op = node.op
    if op is ops.power and (exponent := _whole_exponent(node.args[1])) is not None:
        return whole_power(operands[0], exponent)
    if op in FUNCTIONS:
        return FUNCTIONS[op](*operands)
    if op in _RULES:
        return _RULES[op](node, *operands)
    if op.kind is Kind.CONTRACTION:
        return _product(node, *operands)
    if op.kind is Kind.REDUCTION and op is not ops.reduce_sum:
        return _reduced(node, *operands)
    if (combine := node.attrs.get("combine", "add")) not in ("set", "add"):
        if op is ops.cumulative:
            return _running(getattr(ops, combine), operands[0], node.attrs["axis"])[1]
        error = UnsupportedError(
            f"x.at[indices] cannot take the {combine} of complex numbers at indices that may "
            "repeat. If they do not, compute the new values from x[indices], and set them."
        )
        error.source = node.origin.source
        raise error
    # What is left moves or adds elements, and so treats both parts alike.
    halves = ([x[n] if isinstance(x, Parts) else x for x in operands] for n in (0, 1))
    return Parts(*(apply(op, *half, **node.attrs) for half in halves))


def _whole_exponent(node: Node) -> int | None:
    value: Any = repeated_value(node)
    if value is None or value.imag or value.real % 1 or abs(value.real) > _MOST_MULTIPLIED:
        return None
    return int(value.real)


def _cast(node: Node, x: _Value) -> _Value:
    dtype = dtypes.real_of(node.dtype)
    if isinstance(x, Term):
        return Parts(x.astype(dtype), x.full(x.shape, 0, dtype))
    if _is_complex(node):
        return Parts(x.real.astype(dtype), x.imag.astype(dtype))
    return x.real.differs(0) | x.imag.differs(0) if dtype == BOOL else x.real.astype(dtype)


def _product(node: Node, a: Parts, b: Parts) -> Parts:
    """A product takes four real ones, or two where an operand was real."""
    times = functools.partial(apply, node.op, **node.attrs)
    if repeated_value(a.imag.node) == 0:
        return Parts(times(a.real, b.real), times(a.real, b.imag))
    if repeated_value(b.imag.node) == 0:
        return Parts(times(a.real, b.real), times(a.imag, b.real))
    real = times(a.real, b.real) - times(a.imag, b.imag)
    return Parts(real, times(a.real, b.imag) + times(a.imag, b.real))


def _running(combiner: Op, x: Parts, axis: int) -> tuple[Parts, Parts]:
    """Combines the elements along an axis one by one. Returns the last total, and all of them."""
    shape, start = x.real.shape, identity(combiner.name, x.real.dtype)
    row = (*shape[:axis], 1, *shape[axis + 1 :])
    first = [x.real.full(row, start), x.real.full(row, 0 if combiner is ops.multiply else start)]
    if shape[axis] == 0:
        return Parts(*first), x

    def step(number: Term, *carry: Term) -> list[Term]:
        element = Parts(*(part.at(axis, number) for part in x))
        total: Any = FUNCTIONS[combiner](Parts(*carry[:2]), element)
        pairs = zip(carry[2:], total, strict=True)
        return [*total, *(totals.updated(axis, number, part) for totals, part in pairs)]

    results = repeat(shape[axis], step, *first, *x)
    return Parts(*results[:2]), Parts(*results[2:])


def _reduced(node: Node, x: Parts) -> Parts:
    axes, shape = node.attrs["axes"], x.real.shape
    order = [*axes, *(axis for axis in range(len(shape)) if axis not in axes)]
    count = math.prod(shape[axis] for axis in axes)
    rows = Parts(*(part.transpose(*order).reshape(count, *node.shape) for part in x))
    total, _ = _running(COMBINER[node.op], rows, 0)
    return Parts(*(part.reshape(*node.shape) for part in total))


def _argsort(node: Node, x: Parts) -> Term:
    """Stable sorts go from the last key to the first. As in NumPy, any NaN sorts last."""
    real, imag = (part.reshape(math.prod(node.shape[:-1]), node.shape[-1]) for part in x)
    nans = 2 * real.differs(real).astype(real.dtype) + imag.differs(imag).astype(real.dtype)
    rows, order = real.positions(0), apply(ops.argsort, imag)
    for key in (real, nans):
        order = order.take(rows, apply(ops.argsort, key.take(rows, order)))
    return order.reshape(*node.shape)


_RULES: dict[Op, Callable[..., _Value]] = {ops.cast: _cast, ops.argsort: _argsort}
