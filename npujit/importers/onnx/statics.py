"""Finds the inputs of a model that must be static, because their values decide a shape or an axis.

A parsed graph goes in, and the names of those inputs come out. The search walks backwards from the
operands that each rule declares static. A rule's `flow` says how to walk through its node.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from npujit.importers.onnx.structure import Body, Node

# The first two inputs of a Loop. Its body gets the step's number in place of the count.
_COUNT, _CONDITION = 0, 1


def static_inputs(body: Body) -> frozenset[str]:
    return _Search().static_names(body, frozenset()) & frozenset(body.inputs)


class _Needs(NamedTuple):
    """What must be static for a subgraph."""

    inputs: frozenset[int]  # These are positions among its inputs.
    captures: frozenset[str]  # These are names in the graphs around it.


class _Search:
    """Each method for a flow returns the names that must be static for one node.

    `wanted` has the positions of the node's outputs that must be static themselves.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[Body, frozenset[int]], frozenset[str]] = {}
        self._by_flow = {
            "data": self._data,
            "call": self._call,
            "branch": self._branch,
            "scan": self._scan,
            "loop": self._loop,
        }

    def static_names(self, body: Body, outputs: frozenset[int]) -> frozenset[str]:
        """Returns the names that must be static, if the outputs at these positions must."""
        if (body, outputs) not in self._known:
            names = set(_names_at(body.outputs, outputs))
            for node in reversed(body.nodes):
                wanted = _positions_of(names, node.outputs)
                names.update(self._by_flow[node.rule.flow](node, wanted))
                names.discard("")
            self._known[body, outputs] = frozenset(names)
        return self._known[body, outputs]

    def _data(self, node: Node, wanted: frozenset[int]) -> Iterable[str]:
        positions = set(node.rule.static)
        if wanted:
            positions |= set(range(len(node.inputs))) - node.rule.type_only
        return _names_at(node.inputs, positions)

    def _call(self, node: Node, wanted: frozenset[int]) -> Iterable[str]:
        needs = self._needs(node.attributes["body"], wanted)
        return *_names_at(node.inputs, needs.inputs), *needs.captures

    def _branch(self, node: Node, wanted: frozenset[int]) -> Iterable[str]:
        """The condition is static if a native branch could not give the results."""
        yes = node.attributes["then_branch"]
        no = node.attributes["else_branch"]
        captures = self._needs(yes, wanted).captures | self._needs(no, wanted).captures
        if wanted or _output_shapes_differ(yes, no) or _has_containers(yes) or _has_containers(no):
            return *captures, *node.inputs
        return captures

    def _scan(self, node: Node, wanted: frozenset[int]) -> Iterable[str]:
        carries = range(len(node.inputs) - node.attributes["num_scan_inputs"])
        needs = self._needs_over_steps(node.attributes["body"], wanted, carries, shift=0)
        return *_names_at(node.inputs, needs.inputs), *needs.captures

    def _loop(self, node: Node, wanted: frozenset[int]) -> Iterable[str]:
        """A loop that is unrolled, or that stacks rows, needs its count and its condition."""
        # The body takes (step, condition, *carries) and gives (condition, *carries, *rows).
        body: Body = node.attributes["body"]
        outputs = frozenset(position + 1 for position in wanted)
        carries = range(1, len(body.inputs))  # The condition is carried too.
        inputs, captures = self._needs_over_steps(body, outputs, carries, shift=1)
        stacks_rows = len(body.outputs) > len(carries)
        if inputs or wanted or stacks_rows or _has_containers(body):
            inputs, captures = self._needs_over_steps(body, outputs | {0}, carries, shift=1)
            inputs |= {_COUNT, _CONDITION}
        elif not all(_has_fixed_shape(body, name) for name in body.outputs[1:]):
            inputs = frozenset({_COUNT})  # A carry may grow, and then the count decides its shape.
        return *_names_at(node.inputs, inputs), *captures

    def _needs(self, body: Body, outputs: frozenset[int]) -> _Needs:
        names = self.static_names(body, outputs)
        return _Needs(_positions_of(names, body.inputs), names & body.captures)

    def _needs_over_steps(
        self, body: Body, outputs: frozenset[int], carries: range, shift: int
    ) -> _Needs:
        """Does as `_needs`, where input `n` in `carries` is output `n - shift` of the last step."""
        while True:
            needs = self._needs(body, outputs)
            carried = {position - shift for position in needs.inputs if position in carries}
            if carried <= outputs:
                return needs
            outputs |= carried


def _names_at(names: tuple[str, ...], positions: Iterable[int]) -> list[str]:
    return [names[position] for position in positions if position < len(names)]


def _positions_of(chosen: set[str] | frozenset[str], names: tuple[str, ...]) -> frozenset[int]:
    return frozenset(position for position, name in enumerate(names) if name in chosen)


def _has_containers(body: Body) -> bool:
    return any(declared.is_container for declared in body.declared.values())


def _declared_shape(body: Body, name: str) -> list[int | None] | None:
    """Returns None for an unknown rank, and None in place of each length that is no number."""
    shape = body.declared[name].shape
    if shape is None:
        return None
    return [length if isinstance(length, int) else None for length in shape]


def _output_shapes_differ(first: Body, second: Body) -> bool:
    for first_name, second_name in zip(first.outputs, second.outputs, strict=False):
        a = _declared_shape(first, first_name)
        b = _declared_shape(second, second_name)
        if a is not None and b is not None and a != b:
            return True
    return False


def _has_fixed_shape(body: Body, name: str) -> bool:
    shape = _declared_shape(body, name)
    return shape is not None and None not in shape
