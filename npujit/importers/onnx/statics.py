"""Finds the inputs whose values decide a shape or an axis, by walking back from such operands."""

from __future__ import annotations

from collections.abc import Iterable

from npujit.importers.onnx.structure import Body, Node


def static_inputs(body: Body) -> frozenset[str]:
    return _Walk().needs(body, frozenset()) & frozenset(body.inputs)


class _Walk:
    def __init__(self) -> None:
        self._known: dict[tuple[Body, frozenset[int]], frozenset[str]] = {}

    def needs(self, body: Body, outputs: frozenset[int]) -> frozenset[str]:
        """The names that must be static, if the outputs at these positions must."""
        if (body, outputs) not in self._known:
            names = set(_picked(body.outputs, outputs))
            for node in reversed(body.nodes):
                wanted = frozenset(n for n, name in enumerate(node.outputs) if name in names)
                names.update(getattr(self, f"_{node.rule.flow}")(node, wanted))
                names.discard("")
            self._known[body, outputs] = frozenset(names)
        return self._known[body, outputs]

    def _data(self, node: Node, wanted: frozenset[int]) -> Iterable[str]:
        read = set(range(len(node.inputs))) - node.rule.type_only if wanted else set()
        return _picked(node.inputs, read | node.rule.static)

    def _through(self, body: Body, outputs: frozenset[int]) -> tuple[set[int], frozenset[str]]:
        """The positions of the static inputs, and the static names from outside."""
        names = self.needs(body, outputs)
        return {n for n, name in enumerate(body.inputs) if name in names}, names & body.captures

    def _call(self, node: Node, wanted: frozenset[int]) -> Iterable[str]:
        inputs, captures = self._through(node.attributes["body"], wanted)
        return *_picked(node.inputs, inputs), *captures

    def _branch(self, node: Node, wanted: frozenset[int]) -> Iterable[str]:
        yes, no = node.attributes["then_branch"], node.attributes["else_branch"]
        captures = self._through(yes, wanted)[1] | self._through(no, wanted)[1]
        shapes = [[_known_lengths(body, name) for name in body.outputs] for body in (yes, no)]
        differ = any(None not in pair and pair[0] != pair[1] for pair in zip(*shapes, strict=False))
        is_static = wanted or differ or _has_containers(yes) or _has_containers(no)
        return *captures, *(node.inputs if is_static else ())

    def _repeated(
        self, body: Body, outputs: frozenset[int], carries: range, shift: int
    ) -> tuple[set[int], frozenset[str]]:
        """Like `_through`, where each input in `carries` is an output of the step before."""
        while True:
            inputs, captures = self._through(body, outputs)
            more = outputs | {number - shift for number in inputs if number in carries}
            if more == outputs:
                return inputs, captures
            outputs = more

    def _scan(self, node: Node, wanted: frozenset[int]) -> Iterable[str]:
        carries = range(len(node.inputs) - node.attributes["num_scan_inputs"])
        inputs, captures = self._repeated(node.attributes["body"], wanted, carries, 0)
        return *_picked(node.inputs, inputs), *captures

    def _loop(self, node: Node, wanted: frozenset[int]) -> Iterable[str]:
        """A loop that is unrolled, or that stacks rows, needs its count and its condition."""
        body: Body = node.attributes["body"]
        outputs, carries = frozenset(number + 1 for number in wanted), range(1, len(body.inputs))
        inputs, captures = self._repeated(body, outputs, carries, 1)
        if inputs or wanted or len(body.outputs) > len(carries) or _has_containers(body):
            inputs, captures = self._repeated(body, outputs | {0}, carries, 1)
            inputs |= {0, 1}
        elif not all(_is_fixed(body, name) for name in body.outputs[1:]):
            inputs = {0}  # a carry may grow, and then the count decides its shape
        return *_picked(node.inputs, inputs), *captures


def _picked(names: tuple[str, ...], positions: Iterable[int]) -> list[str]:
    return [names[position] for position in positions if position < len(names)]


def _has_containers(body: Body) -> bool:
    return any(declared.is_container for declared in body.declared.values())


def _known_lengths(body: Body, name: str) -> list[int | None] | None:
    shape = body.declared[name].shape
    return None if shape is None else [n if isinstance(n, int) else None for n in shape]


def _is_fixed(body: Body, name: str) -> bool:
    lengths = _known_lengths(body, name)
    return lengths is not None and None not in lengths
