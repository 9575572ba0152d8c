"""Serves `torch.compile`. A graph from Dynamo goes in, and a callable for PyTorch comes out.

AOTAutograd makes a functional ATen graph of the forward pass and, for training, of the backward
pass. It also writes mutated buffers and inputs back. Each graph becomes one jitted function, whose
inputs include the parameters, so that it sees every change to them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch._functorch.config
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition

from npujit import numpy as xp
from npujit.importers.torch import autocast, decompositions, fast_paths, reading, tensors
from npujit.importers.torch.expressions import expression_of
from npujit.importers.torch.graph import AtenGraph
from npujit.tracing import trace_context
from npujit.tracing.trace_context import precision_blocks

# It takes a function and its `dynamic_shapes`, and returns the jitted function.
Jit = Callable[[Callable[..., Any], Sequence[str | None]], Callable[..., Any]]


def compile_graph(module: fx.GraphModule, examples: Sequence[Any], jit: Jit) -> Any:
    forward_blocks: tuple[Any, ...] = ()

    def forward(graph: fx.GraphModule, _: Any) -> Any:
        compiled = _Pass(graph, jit, "forward")

        def run(args: list[Any]) -> Any:
            nonlocal forward_blocks
            forward_blocks = precision_blocks.get()
            return compiled(args)

        return _boxed(run)

    def backward(graph: fx.GraphModule, _: Any) -> Any:
        compiled = _Pass(graph, jit, "backward")

        def run(args: list[Any]) -> Any:
            # As under autocast, `backward()` follows its forward pass wherever it is called.
            with trace_context.replaced(precision_blocks, forward_blocks):
                return compiled(args)

        return _boxed(run)

    backend = aot_autograd(
        fw_compiler=forward,
        bw_compiler=backward,
        partition_fn=_partitioned,
        decompositions=decompositions.for_autograd(),
    )
    fast_paths.spell_out(module)
    with (
        autocast.around(module.graph),
        torch._functorch.config.patch(backward_pass_autocast="off"),
    ):
        return backend(module, examples)


def _partitioned(joint: fx.GraphModule, *args: Any, **options: Any) -> Any:
    """Splits the passes. A checkpoint saves its random numbers, since torch's seed is not ours."""
    for node in joint.graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            results = (user for user in node.users if user.target is operator.getitem)
            for each in (node, *results):
                each.meta.pop("recompute", None)
    return default_partition(joint, *args, **options)


def _drop_linalg_checks(graph: fx.Graph) -> None:
    """The rules make these checks themselves. Each takes a token, and hands it on."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.with_effects):
        token, effect = node.args[:2]
        if effect is torch.ops.aten._linalg_check_errors.default:
            for result in node.users:
                result.replace_all_uses_with(token)


def _taken_checks(graph: fx.Graph) -> list[tuple[Any, tuple[Any, ...]]]:
    """Removes the assertions on data, and returns them. torch then raises its own errors."""
    nodes = reading.data_checks(graph)
    checks = [(node.target, node.args) for node in nodes]
    for node in nodes:
        graph.erase_node(node)
    return checks


def _boxed(function: Any) -> Any:
    """AOTAutograd passes such a function its arguments as one list."""
    function._boxed_call = True
    return function


class _Pass:
    """Runs one ATen graph. The views and the sizes among its results are left to torch.

    So a result shares its memory and has its strides as in eager mode, and a view costs no copy.
    """

    def __init__(self, module: fx.GraphModule, jit: Jit, name: str) -> None:
        _drop_linalg_checks(module.graph)
        self._placeholders = reading.placeholders(module)
        output: Any = module.graph.output_node()
        self._results: Sequence[Any] = output.args[0]
        self._checks = _taken_checks(module.graph)
        self._computed = _computed_nodes([*self._results, *(args[0] for _, args in self._checks)])
        self._orders = [_stored_order(node.meta["val"]) for node in self._computed]
        self._inputs = [node for node in self._placeholders if node.users]
        reader = reading.Reader()
        program = reader.read(module, self._inputs, self._computed)
        self._graph = AtenGraph(program, reader.weights)
        self._is_size = [*map(_is_size, self._inputs)]

        def traced(*arrays: Any) -> list[Any]:
            given = zip(arrays, self._is_size, strict=False)
            values = [x.shape[0] if is_size else x for x, is_size in given]
            results = self._graph.apply(values, arrays[-1] if self._graph.is_random else None)
            return [*map(xp.transpose, results, self._orders)]

        traced.__name__ = f"torch_{name}"
        symbols: dict[Any, str] = {}
        self._jitted = jit(traced, [_axis_names(node, symbols) for node in self._inputs])

    def __call__(self, args: list[Any]) -> list[Any]:
        values = dict(zip(self._placeholders, args, strict=True))
        args.clear()  # The saved activations are freed as soon as this pass ends.
        if self._computed:
            values.update(zip(self._computed, self._run(values), strict=True))
        for check, operands in self._checks:
            check(*_evaluated(operands, values))
        return [_evaluated(result, values) for result in self._results]

    def _run(self, values: dict[fx.Node, Any]) -> list[torch.Tensor]:
        # torch compiles again for other strides, but not for another offset.
        self._graph.layouts.check_offsets([values[node] for node in self._inputs])
        # A size crosses as the length of an empty array, which makes it a symbol of the program.
        arrays = [
            np.empty((values[node], 0), bool) if is_size else tensors.to_arrays(values[node])
            for node, is_size in zip(self._inputs, self._is_size, strict=True)
        ]
        if self._graph.is_random:  # `torch.manual_seed` makes the numbers repeat.
            arrays.append(np.array([int(torch.randint(2**62, ())), 0], np.int64))
        buffers = (x.block_until_ready().buffer for x in self._jitted(*arrays))
        return [
            tensors.as_tensor(buffer.transpose(np.argsort(order)))
            for buffer, order in zip(buffers, self._orders, strict=True)
        ]


def _computed_nodes(results: Sequence[Any]) -> list[fx.Node]:
    """Returns the tensors that the results are views of, or that their sizes are read from."""
    found: dict[fx.Node, bool] = {}
    pending = [x for x in results if isinstance(x, fx.Node)]
    for node in pending:  # The list grows as it is read.
        if node not in found and node.op != "placeholder":
            is_tensor = isinstance(node.meta.get("val"), torch.Tensor) or node.op == "get_attr"
            found[node] = is_tensor and not reading.is_view(node)
            pending += [] if found[node] else node.all_input_nodes
    return [node for node, is_computed in found.items() if is_computed]


def _evaluated(argument: Any, values: dict[fx.Node, Any]) -> Any:
    def value_of(node: fx.Node) -> Any:
        if node not in values:
            args, kwargs = _evaluated((node.args, node.kwargs), values)
            values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
        return values[node]

    return fx.node.map_arg(argument, value_of)


def _stored_order(value: torch.Tensor) -> tuple[int, ...]:
    return reading.memory_order(value) or tuple(range(value.ndim))


def _is_size(node: fx.Node) -> bool:
    """Any other integer, such as a counter that may be negative, crosses as a scalar."""
    value = node.meta.get("val")
    if not isinstance(value, torch.SymInt):
        return isinstance(value, int) and value >= 0
    return bool(value.node.shape_env.bound_sympy(value.node.expr).lower >= 0)


def _axis_names(node: fx.Node, symbols: dict[Any, str]) -> str | None:
    """Returns the input's entry of `dynamic_shapes`. Sizes that torch knows equal share a name."""
    value = node.meta.get("val")
    shape = (value, 0) if _is_size(node) else getattr(value, "shape", ())
    names = [
        "_" if size.is_number else symbols.setdefault(size, f"s{len(symbols)}")
        for size in map(expression_of, shape)
    ]
    return ", ".join(names) or None
