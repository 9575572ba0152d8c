"""Captures a module with `torch.export`.

A module with example arguments goes in, or an `ExportedProgram`. An `AtenGraph` comes out, with the
names and types of its inputs and outputs.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from npujit.importers.torch import autocast, decompositions, small_sizes, tensors
from npujit.importers.torch.calling import CalledTwice, FlatModule, leaf_name
from npujit.importers.torch.expressions import Expressions, expression_of
from npujit.importers.torch.graph import AtenGraph
from npujit.importers.torch.program import Program, names_in
from npujit.importers.torch.reading import WRAPPED, Reader, placeholders
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.errors import ModelError, NpujitError, UnsupportedError

_MOST_REASON_LINES = 12
# By a word in the name or the text of torch's error, what to try.
_ADVICE = {
    "data-dependent": "Python branches on a tensor's values there. Write torch.where or "
    'torch.cond, or run it with torch.compile(module, backend="npujit"), which splits the graph.',
    "Constraints violated": "The module fixes or limits a size that dynamic_shapes lets vary. "
    "Leave that axis static, or give it the range that torch suggests.",
    "": "Check that the module runs on these arguments in plain PyTorch. If it does, "
    'torch.compile(module, backend="npujit") takes code that torch.export does not.',
}
_RNNS = ("gru.input", "lstm.input", "rnn_relu.input", "rnn_tanh.input")
_TRAINING = (
    "Call module.eval() first. To train it, or to keep its state, use "
    'torch.compile(module, backend="npujit").'
)


class Captured(NamedTuple):
    graph: AtenGraph
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]


class _Watched(NamedTuple):
    """This is known of a module whose Python was watched, and not of an `ExportedProgram`."""

    branches: Sequence[Any]  # These conditions on sizes held where it asked.
    only_returns_squeezes: bool
    declares_bounds: bool


def exported_program(flat: FlatModule) -> ExportedProgram:
    with explained("torch.export", flat.input_names), torch.no_grad():
        return torch.export.export(flat, flat.examples, dynamic_shapes=flat.dynamic_shapes)


def from_module(flat: FlatModule) -> Captured:
    exported = exported_program(flat)
    call = flat.last_call
    watched = _Watched(call.conditions, call.squeezes.are_only_returned, flat.declares_bounds)
    captured = _captured(exported, flat.input_names, call.output_names, flat.axis_names, watched)
    captured.graph.layouts.check(flat.given)
    if captured.graph.is_random:
        _refuse_if_training(flat.module, captured.graph.program)
        if call.seeds:
            raise UnsupportedError(
                f"The module calls torch.manual_seed({call.seeds[0]}), and npujit cannot draw "
                "torch's numbers. Draw them in __init__ and keep them in a buffer, or pass them in."
            )
    return captured


def called_twice(flat: FlatModule) -> Captured:
    """Captures two calls in a row, at the examples' sizes."""
    with explained("torch.export"), torch.no_grad():
        exported = torch.export.export(CalledTwice(flat), flat.examples)
    return from_exported(exported)


def from_exported(exported: ExportedProgram) -> Captured:
    spec = exported.call_spec.out_spec
    result = pytree.tree_unflatten(range(spec.num_leaves), spec)
    names = [leaf_name(path) for path, _ in pytree.tree_leaves_with_path(result)]
    return _captured(exported, None, names, None)


@contextlib.contextmanager
def explained(tool: str, input_names: Sequence[str] = ()) -> Iterator[None]:
    """Turns a failure to capture a module into an error that has torch's reason and a way out."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # torch warns itself.
            # `watching` finds these attributes too, and those that matter are refused.
            warnings.filterwarnings("ignore", ".* assigned during export", UserWarning)
            yield
    except NpujitError:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".strip()
        for number, name in enumerate(input_names):  # torch knows them as `FlatModule` takes them.
            reason = reason.replace(f"L['inputs'][{number}]", name)
        advice = next(text for word, text in _ADVICE.items() if word in reason)
        lines = [line for line in reason.splitlines() if line.strip()][:_MOST_REASON_LINES]
        quoted = "".join(f"  {line:.300}\n" for line in lines)
        raise ModelError(f"{tool} could not capture the module:\n{quoted}{advice}") from error


def _captured(
    exported: ExportedProgram,
    input_names: Sequence[str] | None,
    output_names: Sequence[str],
    axis_names: Sequence[Sequence[str | None]] | None,
    watched: _Watched | None = None,
) -> Captured:
    _refuse_dropout_in_rnns(exported)
    with explained("torch.export"), autocast.around(exported.graph):
        exported = exported.run_decompositions(dict(decompositions.for_export()))
    signature = exported.graph_signature
    _refuse_mutated_state(exported)
    specs = [*zip(signature.input_specs, placeholders(exported.graph_module), strict=True)]
    inputs = [
        node for spec, node in specs if spec.kind is InputKind.USER_INPUT and _is_tensor(node)
    ]
    returned: Any = exported.graph.output_node().args[0]
    kinds = (spec.kind for spec in signature.output_specs)
    results = [x for x, kind in zip(returned, kinds, strict=True) if kind is OutputKind.USER_OUTPUT]
    outputs = [(name, x) for name, x in zip(output_names, results, strict=True) if _is_tensor(x)]
    if not outputs:
        raise ModelError("The module returns no tensor, so there is nothing to compute.")

    names = input_names or [node.name for node in inputs]
    expressions = Expressions(inputs)
    dimensions = _Dimensions(inputs, names, axis_names)
    _require_exported_sizes(exported, expressions, dimensions, watched)
    weights = _weights(exported, specs)
    has_bodies = any(exported.graph_module.children())  # Those of `torch.cond` are not watched.
    reader = Reader(checks_squeezes=has_bodies or not (watched and watched.only_returns_squeezes))
    program = reader.read(exported.graph_module, inputs, [x for _, x in outputs], expressions)

    read = _names_read(program)
    reader.weights |= {name: tensors.snapshot(x) for name, x in weights.items() if name in read}
    graph = AtenGraph(program, reader.weights)
    graph.layouts.check([node.meta["val"] for node in inputs])
    return Captured(
        graph,
        tuple(map(dimensions.value_info, names, inputs)),
        tuple(dimensions.value_info(name, node) for name, node in outputs),
    )


def _weights(exported: ExportedProgram, specs: Sequence[tuple[Any, fx.Node]]) -> dict[str, Any]:
    """Returns the module's tensors, and gives their nodes the names that they have there."""
    state = {**exported.state_dict, **exported.constants}
    taken = {node.name for node in exported.graph.nodes}
    weights = {}
    for spec, node in specs:
        if spec.target in state:
            name = spec.target.removeprefix(f"{WRAPPED}.")
            node.name = node.name if name in taken else name
            weights[node.name] = state[spec.target]
        elif node.users and not _is_tensor(node):
            raise UnsupportedError(
                f"The program's input {node.name!r} is no tensor. Export it as a constant, or pass "
                "it as a tensor."
            )
    return weights


def _is_tensor(x: Any) -> bool:
    return isinstance(x, fx.Node) and isinstance(x.meta.get("val"), torch.Tensor)


def _names_read(program: Program) -> set[str]:
    arguments = tuple(call.args for step in program.steps for call in step.calls)
    return {*names_in(arguments), *names_in(program.outputs)}


def _refuse_mutated_state(exported: ExportedProgram) -> None:
    signature = exported.graph_signature
    if changed := [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]:
        raise UnsupportedError(
            f"Each call changes {changed[0].removeprefix(WRAPPED + '.')}, as a module in training "
            f"mode does, and a Model keeps no state. {_TRAINING}"
        )


def _refuse_dropout_in_rnns(exported: ExportedProgram) -> None:
    """torch's decompositions of these ops leave their dropout out."""
    for node in exported.graph.nodes:
        if decompositions.target_of(node.target) in _RNNS:
            layers, dropout, is_training = node.args[4:7]
            if is_training and dropout and layers != 1:
                raise UnsupportedError(
                    f"The module is in training mode, where {node.name} draws random numbers. "
                    f"{_TRAINING}"
                )


def _refuse_if_training(module: torch.nn.Module, program: Program) -> None:
    """A module that draws random numbers in eval mode too is taken as it is."""
    training = {name for name, each in module.named_modules() if each.training}
    for step in program.walk():
        path = step.source.module if step.source else ""
        if path in training and any(call.is_random for call in step.calls):
            error = UnsupportedError(
                f"The module is in training mode, where {step.name} draws random numbers. "
                f"{_TRAINING}"
            )
            error.source = step.source
            raise error


class _Dimensions:
    """Names torch's symbols: as the user did, or else after the first input that has each."""

    def __init__(
        self,
        inputs: Sequence[fx.Node],
        names: Sequence[str],
        axis_names: Sequence[Sequence[str | None]] | None,
    ) -> None:
        self.input_names = {node.name: name for node, name in zip(inputs, names, strict=True)}
        self._names: dict[Any, str] = {}
        for number, node in enumerate(inputs):
            for axis, extent in enumerate(node.meta["val"].shape):
                given = axis_names[number][axis] if axis_names else None
                if not (size := expression_of(extent)).is_number:
                    self._names.setdefault(size, given or f"{names[number]}.shape[{axis}]")

    def value_info(self, name: str, node: fx.Node) -> ValueInfo:
        value = node.meta["val"]
        sizes = map(expression_of, value.shape)
        shape = tuple(int(size) if size.is_number else self._names.get(size) for size in sizes)
        return ValueInfo(name, shape, tensors.dtype_of(value.dtype))

    def text(self, expression: Any) -> str:
        named = {size: sympy.Symbol(name) for size, name in self._names.items() if size.is_Symbol}
        return str(expression.xreplace(named))


def _require_exported_sizes(
    exported: ExportedProgram,
    expressions: Expressions,
    dimensions: _Dimensions,
    watched: _Watched | None,
) -> None:
    """The program is only right for sizes that take the branches which the examples took."""

    def message(condition: str) -> str:
        return (
            f"The module was exported for sizes where {condition}, and these inputs have others. "
            "Export it again with examples like them, and leave an axis of size 1 static."
        )

    for size, name, axis in expressions.sizes:
        condition = f"{dimensions.input_names[name]}.shape[{axis}] is {dimensions.text(size)}"
        expressions.require_size(size, name, axis, message(condition))
    symbols = {symbol for size, _, _ in expressions.sizes for symbol in size.free_symbols}
    # From `n == past + new`, torch derives `n >= 4`. The guards below say what really has to hold.
    needs_lower_bounds = watched is None or watched.declares_bounds
    conditions = []
    for size, bounds in exported.range_constraints.items():
        if size in symbols:
            # torch takes every size for 2 or more, and itself lets 0 and 1 pass.
            if needs_lower_bounds and bounds.lower > 2:
                conditions.append(sympy.Ge(size, bounds.lower))
            conditions += [sympy.Le(size, bounds.upper)] if bounds.upper.is_Integer else []
    if shape_env := _shape_env(exported):
        guards = [shape_env.replace(each.expr) for each in shape_env.guards]
        if watched:
            guards = [each for each in guards if not small_sizes.only_excludes_one(each)]
            guards += map(shape_env.replace, watched.branches)
        conditions += guards
    for condition in dict.fromkeys(conditions):
        if condition.free_symbols and condition.free_symbols <= symbols:
            expressions.require(condition, message(dimensions.text(condition)))


def _shape_env(exported: ExportedProgram) -> Any:
    values: Any = (node.meta.get("val") for node in placeholders(exported.graph_module))
    modes = (value.fake_mode for value in values if hasattr(value, "fake_mode"))
    return next((mode.shape_env for mode in modes), None)
