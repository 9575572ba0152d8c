"""A small language for the patterns of fusion passes, and the rewrite that applies them.

A graph and some `Fusion`s come in, and a graph goes out in which each match is one named op.

A pattern is written as a formula, such as `x * Call("Tanh", Call("Softplus", x))`. A pattern object
that occurs twice stands for one node, and two `Call`s stand for two nodes. A match is taken only if
nothing outside it reads an inner value, and its ops were traced under the same precision blocks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from npujit.lowering.ir import ops
from npujit.lowering.ir.analysis import Analysis
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph, Member, Node, Origin, Precision
from npujit.lowering.precision import bodies, constants, names
from npujit.lowering.precision.decide import FOLDED, is_folded
from npujit.lowering.precision.formats import is_under_policy
from npujit.runtime.base import sizes
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.dtypes import FLOAT32, TensorType

_Bindings: TypeAlias = "Mapping[Pattern, Node]"
_COMMUTATIVE = ("Add", "Mul")
_EXACT = Precision("float32", "float32", FOLDED)


class Pattern:
    """It matches any value. Its subclasses ask more of it."""

    def matches(self, node: Node, bound: _Bindings) -> Iterator[_Bindings]:
        """Yields each way to extend `bound` so that this pattern stands for `node`."""
        if self not in bound:
            yield from self._new_matches(node, {**bound, self: node})
        elif bound[self] is node:
            yield bound

    def _new_matches(self, node: Node, bound: _Bindings) -> Iterator[_Bindings]:
        yield bound

    def root_types(self) -> set[str]:
        """Returns the op types that a match can end in."""
        return set()

    def __add__(self, other: Pattern) -> Call:
        return Call("Add", self, other)

    def __sub__(self, other: Pattern) -> Call:
        return Call("Sub", self, other)

    def __mul__(self, other: Pattern) -> Call:
        return Call("Mul", self, other)

    def __truediv__(self, other: Pattern) -> Call:
        return Call("RealDiv", self, other)

    def __pow__(self, other: Pattern) -> Call:
        return Call("Pow", self, other)


class Const(Pattern):
    """It matches a constant."""

    def _new_matches(self, node: Node, bound: _Bindings) -> Iterator[_Bindings]:
        if node.op is ops.constant:
            yield bound


class Scalar(Pattern):
    """It matches a constant of one element, of which `holds` is true."""

    def __init__(self, holds: Callable[[float], bool]) -> None:
        self._holds = holds

    def _new_matches(self, node: Node, bound: _Bindings) -> Iterator[_Bindings]:
        if node.op is ops.constant and node.type.size == 1 and self._holds(number(node)):
            yield bound


class ScalarOfSizes(Pattern):
    """It matches one element that is computed from symbolic sizes, and would else be a constant."""

    def _new_matches(self, node: Node, bound: _Bindings) -> Iterator[_Bindings]:
        is_scalar = all(sizes.same(extent, 1) for extent in node.shape)
        if is_scalar and node.op is not ops.constant and constants.is_constant(node):
            yield bound


class Call(Pattern):
    """It matches an op of the vendor's type. Add and Mul match with their operands either way."""

    def __init__(self, op_type: str, *operands: Pattern) -> None:
        self._op_type, self._operands = op_type, operands

    def root_types(self) -> set[str]:
        return {self._op_type}

    def _new_matches(self, node: Node, bound: _Bindings) -> Iterator[_Bindings]:
        if node.origin.op_type != self._op_type or not names.is_forward(node.origin):
            return
        if is_folded(node):
            return
        if len(node.args) != len(self._operands) or len(node.types) != 1:
            return
        other_calls = (each for each in bound if type(each) is Call and each is not self)
        if any(bound[other] is node for other in other_calls):
            return
        args = [_unbroadcast(arg) for arg in node.args]
        yield from _all_match(self._operands, args, bound)
        if self._op_type in _COMMUTATIVE:
            yield from _all_match(self._operands, args[::-1], bound)


class OneOf(Pattern):
    """It matches what any of its choices does. An earlier choice is preferred."""

    def __init__(self, *choices: Pattern) -> None:
        self._choices = choices

    def root_types(self) -> set[str]:
        return {op_type for choice in self._choices for op_type in choice.root_types()}

    def _new_matches(self, node: Node, bound: _Bindings) -> Iterator[_Bindings]:
        for choice in self._choices:
            yield from choice.matches(node, bound)


def _all_match(
    patterns: Sequence[Pattern], nodes: Sequence[Node], bound: _Bindings
) -> Iterator[_Bindings]:
    if not patterns:
        yield bound
        return
    for extended in patterns[0].matches(nodes[0], bound):
        yield from _all_match(patterns[1:], nodes[1:], extended)


def _unbroadcast(node: Node) -> Node:
    """Tracing spells out the broadcasts that the chip's ops do themselves. An Expand is an op."""
    while node.op is ops.broadcast:
        is_expand = node.origin.onnx and node.origin.onnx.op_type == "Expand"
        if is_expand and not constants.is_constant(node):
            break
        node = node.args[0]
    return node


def number(constant: Node) -> float:
    return float(constant.attrs["value"].value().item())


class Derived(NamedTuple):
    """This operand is computed from a value of symbolic sizes, as exactly as a constant is."""

    source: Node
    define: Callable[[Builder, Node], Node]


class Fused(NamedTuple):
    """The op that takes a match's place."""

    op_type: str
    named_after: Node  # It has this member's name, then `suffix`.
    suffix: str
    operands: Sequence[Node | Constant | Derived]
    # It is given a builder and the operands in float32, and returns the result in float32.
    define: Callable[..., Node]
    attributes: Mapping[str, int | float | str] | None = None  # With None, it has that member's.


@dataclass(frozen=True)
class Match:
    bindings: _Bindings
    root: Node  # It is the last op, whose result the fused op gives.
    chip: Chip

    def __getitem__(self, pattern: Pattern) -> Node:
        return self.bindings[pattern]

    def __contains__(self, pattern: Pattern) -> bool:
        return pattern in self.bindings

    def nodes(self, *patterns: Pattern) -> list[Node]:
        """Returns the nodes of those patterns that are part of the choices that matched."""
        return [self[pattern] for pattern in patterns if pattern in self]

    @property
    def members(self) -> set[Node]:
        return {node for pattern, node in self.bindings.items() if type(pattern) is Call}

    def as_written(self, op_type: str, named_after: Node, suffix: str, *operands: Node) -> Fused:
        """Returns an op that computes what the members do, with no rounding between them."""

        def define(build: Builder, *parameters: Node) -> Node:
            values = dict(zip(operands, parameters, strict=True))

            def value(node: Node) -> Node:
                if node not in values:
                    values[node] = in_float32(build, node, *map(value, node.args))
                return values[node]

            return value(self.root)

        return Fused(op_type, named_after, suffix, operands, define)


def in_float32(build: Builder, node: Node, *args: Node) -> Node:
    """Builds what `node` computes on operands in float32, and does not round it."""
    (result,) = build.inline(bodies.in_float32(node), args)
    return _widened(build, result)


def _widened(build: Builder, x: Node) -> Node:
    return build.cast(x, FLOAT32) if is_under_policy(x.dtype) else x


class Fusion(NamedTuple):
    pattern: Pattern
    result: Callable[[Match], Fused]
    limits: Sequence[Callable[[Match], bool]] = ()  # They are tested in this order.


def apply(
    graph: Graph,
    pass_name: str,
    fusions: Sequence[Fusion],
    runs_on: Callable[[Origin], bool],
    chip_of: Callable[[Origin], Chip],
) -> Graph:
    """Runs one fusion pass on the ops that `runs_on` accepts, in loops and branches too."""
    found = _find(graph, fusions, runs_on, chip_of)
    if not found:
        return graph
    order = {node: position for position, node in enumerate(_ops(graph))}
    current: dict[Node, Node] = {}

    def rule(node: Node, build: Builder) -> Node | None:
        if build.original not in found:
            current[build.original] = node
            return None
        match, fused = found[build.original]
        origin = _origin(fused, sorted(match.members, key=order.__getitem__), pass_name)

        def operand(x: Node | Constant | Derived) -> Node:
            if isinstance(x, Derived):
                build.origin = x.source.origin._replace(precision=_EXACT)
                return x.define(build, current.get(x.source, x.source))
            build.origin = origin
            return build(ops.constant, value=x) if isinstance(x, Constant) else current.get(x, x)

        args = [*map(operand, fused.operands)]
        build.origin = origin
        body = _body(fused, [arg.type for arg in args], node.type, origin)
        current[build.original] = build(ops.named, *args, body=body, op_type=fused.op_type)
        return current[build.original]

    return rewrite(graph, rule)


def _ops(graph: Graph) -> Iterator[Node]:
    """Yields the nodes in topological order, with those of loops and branches."""
    for node in graph.nodes:
        if node.op is not ops.named:
            for body in node.bodies():
                yield from _ops(body)
        yield node


def _find(
    graph: Graph,
    fusions: Sequence[Fusion],
    runs_on: Callable[[Origin], bool],
    chip_of: Callable[[Origin], Chip],
) -> dict[Node, tuple[Match, Fused]]:
    """Returns the matches by their roots. It searches from the end, so the longest match wins."""
    root_types = {op_type for fusion in fusions for op_type in fusion.pattern.root_types()}
    analysis = Analysis(graph)
    found = {}
    taken: set[Node] = set()

    def first_match(root: Node) -> tuple[Match, Fusion] | None:
        for fusion in fusions:
            for bindings in fusion.pattern.matches(root, {}):
                match = Match(bindings, root, chip_of(root.origin))
                is_free = taken.isdisjoint(match.members) and _is_uniform(match, runs_on)
                is_within_limits = is_free and all(limit(match) for limit in fusion.limits)
                if is_within_limits and _is_closed(match, analysis):
                    return match, fusion
        return None

    for root in reversed(list(_ops(graph))):
        if root.origin.op_type in root_types and (first := first_match(root)):
            match, fusion = first
            found[root] = match, fusion.result(match)
            taken |= match.members
    return found


def _is_uniform(match: Match, runs_on: Callable[[Origin], bool]) -> bool:
    """A fused op has one policy, and one dtype that a policy may change."""
    root = match.root
    operands = (node for pattern, node in match.bindings.items() if type(pattern) is not Scalar)
    return all(is_under_policy(node.dtype) for node in operands) and all(
        node.dtype == root.dtype
        and node.origin.precision_blocks == root.origin.precision_blocks
        and runs_on(node.origin)
        for node in match.members
    )


def _is_closed(match: Match, analysis: Analysis) -> bool:
    """Says whether the root's value is the only one that leaves the match."""
    members = match.members
    inner = members - {match.root}
    # An operand of the fused op must not be an inner value, as gamma is in `n * n`.
    operands = {node for pattern, node in match.bindings.items() if type(pattern) is Pattern}
    if not inner.isdisjoint(operands):
        return False
    region = set(members)
    for arg in (arg for node in members for arg in node.args if _unbroadcast(arg) in inner):
        while arg not in inner:
            region.add(arg)
            arg = arg.args[0]
    return not inner or analysis.cut(region) <= {match.root}


def _origin(fused: Fused, members: Sequence[Node], pass_name: str) -> Origin:
    """A member that an earlier pass has fused brings its own members."""
    origins = [node.origin for node in members]
    named = fused.named_after.origin
    attributes = named.attributes if fused.attributes is None else tuple(fused.attributes.items())
    return named._replace(
        name=named.name + fused.suffix,
        op_type=fused.op_type,
        derives_from="",
        attributes=attributes,
        members=tuple(member for origin in origins for member in _members_of(origin)),
        fused_by=(*(name for origin in origins for name in origin.fused_by), pass_name),
    )


def _members_of(origin: Origin) -> tuple[Member, ...]:
    return origin.members or (Member(origin.name, origin.op_type, origin.onnx),)


def _body(fused: Fused, types: Sequence[TensorType], result: TensorType, origin: Origin) -> Graph:
    """Like every named op, it widens 16-bit operands, and rounds its result once."""
    build = Builder()
    build.origin = origin
    parameters = [build.parameter(type) for type in types]
    value = fused.define(build, *(_widened(build, x) for x in parameters))
    return build.finish([build.cast(value, result.dtype)])
