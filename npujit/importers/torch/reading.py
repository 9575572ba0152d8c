"""Reads torch's FX graph of ATen ops. A functional graph goes in, and a `Program` comes out.

The nodes that torch decomposed one op into become one step again, so that it rounds once, as the
chip's kernel does, and reports speak of what the user wrote.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols

from npujit.importers import limits
from npujit.importers.torch import small_sizes, tensors
from npujit.importers.torch.decompositions import target_of
from npujit.importers.torch.expressions import Expressions
from npujit.importers.torch.layouts import STRIDED
from npujit.importers.torch.ops import RULES
from npujit.importers.torch.ops.complex_numbers import TAKING_COMPLEX
from npujit.importers.torch.ops.registry import Operands
from npujit.importers.torch.program import Call, Program, Ref, Step, names_in
from npujit.lowering.precision import torch_npu
from npujit.runtime.base.dtypes import NDArray, is_complex
from npujit.runtime.base.errors import DTypeError, Source, UnsupportedError

# These arguments say how a result is stored. Its dtype is read from the result itself.
_STORAGE = {
    "dtype",
    "layout",
    "device",
    "pin_memory",
    "memory_format",
    "non_blocking",
    "generator",
    "out_dtype",
}
# These read how a tensor lies in memory, which only torch's own metadata can tell.
_LAYOUT_QUERIES = ("sym_stride.int", "sym_storage_offset", "sym_is_contiguous")
_SIZED_BY_DATA = (
    "_local_scalar_dense",
    "_unique2",
    "unique_consecutive",
    "unique_dim",
    "bincount",
    "masked_select",
    "nonzero",
    "repeat_interleave.Tensor",
)
_ASSERTIONS = ("_assert_async", "_assert_async.msg", "_assert_scalar")
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+), in [^\n]*\n? *([^\n]*)')
_LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep, "<eval")
# Export names what the user called "aten.linear.default", and Dynamo "<built-in function linear>".
_CALLED = re.compile(r"aten\.(\w+)\.|<built-in (?:function|method) (\w+)")
_MOST_PLACES = 5  # An error lists this many for each op.
WRAPPED = "wrapped_by_npujit"  # `exporting` holds the user's module under this name.


class Reader:
    """Reads one graph, with those of its branches and loops, and keeps the tensors in them."""

    def __init__(self, checks_squeezes: bool = True) -> None:
        self.weights: dict[str, NDArray] = {}
        self._checks_squeezes = checks_squeezes
        self._name_counts: collections.Counter[str] = collections.Counter()
        self._unsupported: dict[str, list[Source | None]] = collections.defaultdict(list)
        # With this variable, torch_npu runs the kernel that heeds `approximate`.
        self._has_exact_gelu = os.environ.get("TORCH_NPU_USE_COMPATIBLE_IMPL") == "1"

    def read(
        self,
        module: fx.GraphModule,
        inputs: Sequence[fx.Node],
        outputs: Sequence[Any],
        expressions: Expressions | None = None,
    ) -> Program:
        """Returns what computes `outputs`. Any other placeholder than `inputs` is a weight.

        `expressions` may hold checks of the inputs' sizes, which then come first.
        """
        program = self._program(module, inputs, outputs, expressions or Expressions(inputs))
        if self._unsupported:
            raise UnsupportedError(_listing(self._unsupported))
        return program

    def _program(
        self,
        module: fx.GraphModule,
        inputs: Sequence[fx.Node],
        outputs: Sequence[Any],
        expressions: Expressions,
    ) -> Program:
        checks = small_sizes.without_derived_bounds(data_checks(module.graph))
        live = _live(module.graph, [*outputs, *(check.args[0] for check in checks)])
        called = (node for node in module.graph.nodes if node.op == "call_function")
        nodes = [node for node in called if node in live and node.target is not operator.getitem]
        limits.NODES.check(len(nodes))
        groups = [[*group] for _, group in itertools.groupby(nodes, _group_key)]
        calls = [self._calls(module, group, live, expressions) for group in groups]
        results = self._argument(module, outputs)
        is_tensor = [isinstance(_example_value(x), torch.Tensor) for x in outputs]
        for check in checks:
            call, results = self._checking(module, check, results, is_tensor)
            groups.append([check])
            calls.append([call])

        # Going backwards, each step learns which of its results are read after it.
        read_later = set(names_in(results))
        kept: list[tuple[str, ...]] = []
        for each in reversed(calls):
            kept.append(tuple(name for call in each for name in call.results if name in read_later))
            read_later.update(names_in(tuple(call.args for call in each)))
        steps = map(self._step, groups, calls, reversed(kept))
        names = tuple(node.name for node in inputs)
        return Program(names, (expressions.step(), *steps), results)

    def _checking(
        self, module: fx.GraphModule, check: fx.Node, outputs: Sequence[Any], is_tensor: list[bool]
    ) -> tuple[Call, tuple[Any, ...]]:
        """Returns a call that passes the tensors among the outputs on, and the new outputs."""
        names = {n: _result_name(check, n) for n in range(len(outputs)) if is_tensor[n]}
        args = self._argument(module, check.args[0]), *(outputs[n] for n in names)
        call = Call("npujit.check_data", args, (*names.values(),), (None,) * len(names))
        return call, tuple(Ref(names[n]) if n in names else x for n, x in enumerate(outputs))

    def _step(self, nodes: list[fx.Node], calls: list[Call], outputs: tuple[str, ...]) -> Step:
        source = _source_of(nodes[0])
        aten = _name_of(nodes)
        stem = f"{source.module}/{aten}" if source and source.module else aten
        count = self._name_counts[stem]
        self._name_counts[stem] += 1
        op_type = torch_npu.op_type_of(aten)
        if self._has_exact_gelu and op_type in ("Gelu", "GeluGrad"):
            op_type += "V2"
        is_direct = any(map(_stands_alone, nodes)) or all(map(_is_number, nodes))
        name = f"{stem}_{count}" if count else stem
        return Step(name, aten, op_type, source, tuple(calls), outputs, is_direct)

    def _calls(
        self, module: fx.GraphModule, nodes: list[fx.Node], live: set[fx.Node], sizes: Expressions
    ) -> list[Call]:
        calls = []
        for node in nodes:
            try:
                calls.append(self._call(module, node, live, sizes))
                calls += small_sizes.checks(node, calls[-1], self._checks_squeezes)
            except (DTypeError, UnsupportedError) as error:
                _, written = _called(node) or (None, _name_of(nodes))
                name = f"aten.{written}" if _is_aten(node) else str(node.target)
                self._unsupported[f"{name}{error}"].append(_source_of(node))
                break
        return calls

    def _call(
        self, module: fx.GraphModule, node: fx.Node, live: set[fx.Node], sizes: Expressions
    ) -> Call:
        """An error's text continues the op's name."""
        target, value = target_of(node.target), node.meta.get("val")
        if target in _LAYOUT_QUERIES:
            return Call("python.sym_sum", ((sizes.argument(value),),), (node.name,), (None,))
        if node.kwargs.get("generator") is not None:
            raise UnsupportedError(" with a generator, whose numbers only torch can draw")
        if target not in RULES:
            raise UnsupportedError("")
        args = _in_schema_order(node)
        if target in STRIDED:
            args = _on_memory(node, args, sizes)
        is_many = isinstance(value, tuple | list)
        values: Sequence[Any] = value if is_many else [value]  # type: ignore[assignment]
        results = [_result_name(node, n) for n in range(len(values))] if is_many else [node.name]
        if is_many:
            read = {user.args[1] for user in node.users if user in live}
            results = [name if n in read else "" for n, name in enumerate(results)]
        compared = None
        if RULES[target].operands is Operands.COMPARED:
            compared = _dtype(torch.result_type(*map(_example, args)))
        given = [_dtype_of_value(operand.meta.get("val")) for operand in node.all_input_nodes]
        dtypes = tuple(map(_dtype_of_value, values))
        has_complex = any(each is not None and is_complex(each) for each in (*given, *dtypes))
        if has_complex and target not in TAKING_COMPLEX:
            raise UnsupportedError(" on complex numbers")
        arguments = self._argument(module, args)
        if target == "_assert_scalar":
            return Call(target, arguments, ())
        return Call(target, arguments, tuple(results), dtypes, compared)

    def _argument(self, module: fx.GraphModule, x: Any) -> Any:
        if type(x) is Ref or x is None or isinstance(x, bool | int | float | complex | str):
            return x
        if isinstance(x, tuple | list):
            return tuple(self._argument(module, item) for item in x)
        if not isinstance(x, fx.Node):
            raise UnsupportedError(f" with the argument {x!r:.40}")
        if x.target is operator.getitem:
            return Ref(_result_name(*x.args))
        if x.op != "get_attr":
            return Ref(x.name)
        held = operator.attrgetter(str(x.target))(module)
        if isinstance(held, fx.GraphModule):
            return self._subprogram(held)
        name = f"constant {len(self.weights)}"
        with unset_fake_temporarily():
            self.weights[name] = tensors.snapshot(held)
        return Ref(name)

    def _subprogram(self, module: fx.GraphModule) -> Program:
        inputs, (outputs,) = placeholders(module), module.graph.output_node().args
        listed = outputs if isinstance(outputs, tuple | list) else [outputs]
        program = self._program(module, inputs, listed, Expressions(inputs))
        if program.is_random:
            raise UnsupportedError(" with random numbers inside")
        return program


def placeholders(module: fx.GraphModule) -> list[fx.Node]:
    return [*module.graph.find_nodes(op="placeholder")]


def is_view(node: fx.Node) -> bool:
    """Says whether the node's result shares the memory of its first argument."""
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return isinstance(node.target, OpOverload) and node.target.is_view


def memory_order(value: torch.Tensor) -> tuple[int, ...] | None:
    """Returns the axes from the outermost in memory, or None if the elements are not dense."""
    shape, strides = ([*map(_hint, numbers)] for numbers in (value.shape, value.stride()))
    order = sorted(range(value.ndim), key=lambda axis: -strides[axis])
    expected = 1
    for axis in reversed(order):
        if shape[axis] > 1 and strides[axis] != expected:
            return None
        expected *= shape[axis]
    return tuple(order)


def _hint(number: Any) -> int:
    """Returns a symbolic integer's value in the example, without adding a guard."""
    if not isinstance(number, torch.SymInt):
        return int(number)
    return int(number.node.shape_env.optimization_hint(number.node.expr, fallback=2))


def data_checks(graph: fx.Graph) -> list[fx.Node]:
    """Returns the assertions on values, and on the numbers and sizes that are read from them."""
    checks = (node for node in graph.nodes if target_of(node.target) in _ASSERTIONS)
    return [node for node in checks if not _checks_sizes(node)]


def _checks_sizes(node: fx.Node) -> bool:
    """A condition that torch has found true, and so has no symbols, may still be made of data."""
    if target_of(node.target) != "_assert_scalar":
        return False
    holds = _example_value(node.args[0])
    return bool(free_symbols(holds)) and not free_unbacked_symbols(holds)


def _live(graph: fx.Graph, outputs: Sequence[Any]) -> set[fx.Node]:
    """Returns the nodes that the outputs depend on, and the checks of sizes that are no data."""
    live = {x for x in outputs if isinstance(x, fx.Node)}
    for node in reversed(graph.nodes):
        if _checks_sizes(node):
            live.add(node)
        if node in live:
            live.update(node.all_input_nodes)
    return live


def _result_name(node: Any, position: Any) -> str:
    return f"{node.name}[{position}]"


def _is_aten(node: fx.Node) -> bool:
    return getattr(node.target, "namespace", "") in ("aten", "prims")


def _is_number(node: fx.Node) -> bool:
    return not isinstance(node.meta.get("val"), torch.Tensor | tuple | list)


def _stands_alone(node: fx.Node) -> bool:
    """Says whether it runs other programs, or finds a number or a size in the data."""
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return True
    return _counts_data(node)


def _counts_data(node: fx.Node) -> bool:
    """Says whether the op gives a number, or has to count the true elements of a mask."""
    target = target_of(node.target)
    if target not in ("index.Tensor", "index_put"):
        return target in _SIZED_BY_DATA
    given: Any = node.args[1]
    indices = [index.meta["val"] for index in given if index is not None]
    has_mask = any(index.dtype in (torch.bool, torch.uint8) for index in indices)
    return has_mask and (target == "index.Tensor" or len(indices) > 1)


def _called(node: fx.Node) -> tuple[str, str] | None:
    """Returns the node that torch made this one from, and the name of its op."""
    for earlier in node.meta.get("from_node", ())[:1]:
        if match := _CALLED.match(earlier.target):
            return earlier.name, match[1] or match[2]
    return None


def _group_key(node: fx.Node) -> Hashable:
    """Neighbours with one key are the parts of one op."""
    if _stands_alone(node) or (not _is_aten(node) and not _called(node)):
        return node
    if called := _called(node):
        return called
    whole = node.meta.get("original_aten")
    if whole is None or target_of(whole) in RULES:
        return node
    earlier = tuple(each.name for each in node.meta.get("from_node", ()))
    return whole, earlier, node.meta.get("seq_nr")


def _name_of(nodes: Sequence[fx.Node]) -> str:
    """Returns PyTorch's name for the op that the nodes make up, such as "layer_norm"."""
    on_tensors = [node for node in nodes if not _is_number(node)] or nodes
    wholes = {node.meta.get("original_aten") or node.target for node in on_tensors}
    called = _called(on_tensors[0])
    if called and len(wholes) > 1:
        name = called[1]
    else:
        name = target_of(wholes.pop()).removeprefix("python.").removeprefix("prims.")
    return name.partition(".")[0].strip("_").removeprefix("native_")


def _source_of(node: fx.Node) -> Source | None:
    """Returns the innermost module around the node, and the innermost line that is the user's."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = [*stack.values()][-1][0] if stack else ""
    return _source(path, node.meta.get("stack_trace") or "")


@functools.lru_cache(maxsize=4096)
def _source(path: str, stack_trace: str) -> Source | None:
    if path.startswith(("L[", "G[", "getattr(")):  # Dynamo writes L['self']._modules['fc'].
        words = re.findall(r"\w+", path)
        path = ".".join([word for word in words if word not in ("getattr", "_modules")][2:])
    module = "" if path.startswith("_empty_nn") else path.removeprefix(WRAPPED).lstrip(".")
    frames = [frame for frame in _FRAME.findall(stack_trace) if not frame[0].startswith(_LIBRARIES)]
    file, line, code = frames[-1] if frames else ("", 0, "")
    return Source(file, int(line), module, code) if module or file else None


def _in_schema_order(node: fx.Node) -> list[Any]:
    if not isinstance(node.target, OpOverload):
        return [*node.args]
    parameters: Sequence[Any] = node.target._schema.arguments
    given = {
        **dict(zip((each.name for each in parameters), node.args, strict=False)),
        **node.kwargs,
    }
    kept = (each for each in parameters if each.name not in _STORAGE)
    return [_filled(given.get(each.name, each.default_value), each.N) for each in kept]


def _filled(value: Any, length: int | None) -> Any:
    """Where a schema has a list of a fixed length, one integer stands for all its items."""
    return [value] * length if length and type(value) is int else value


def _on_memory(node: fx.Node, args: list[Any], sizes: Expressions) -> list[Any]:
    """Strides count through memory, so the op gets the tensor that owns that, and its layout."""
    x, *middle, offset = args
    owner = x
    while target_of(node.target) == "as_strided" and is_view(owner):
        owner = owner.all_input_nodes[0]
    stored = owner.meta["val"]
    order = memory_order(stored)
    if order is None:
        raise UnsupportedError(" of a tensor with gaps in its memory")
    if stored.dtype != x.meta["val"].dtype:
        raise UnsupportedError(" of a view that has another dtype than its memory")
    start = sizes.argument(stored.storage_offset())
    is_absolute = offset is not None
    if not is_absolute:
        offset = sizes.argument(x.meta["val"].storage_offset() - stored.storage_offset())
    elif start != 0:
        raise UnsupportedError(" with an offset into an input that is a slice")
    return [owner, *middle, offset, order, is_absolute]


def _example_value(argument: Any) -> Any:
    return argument.meta.get("val") if isinstance(argument, fx.Node) else argument


def _example(argument: Any) -> Any:
    value = _example_value(argument)
    stand_ins = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}
    return stand_ins.get(type(value), value)


def _dtype(dtype: torch.dtype) -> Any:
    try:
        return tensors.dtype_of(dtype)
    except DTypeError:
        raise UnsupportedError(f" on {dtype}") from None


def _dtype_of_value(value: Any) -> Any:
    return _dtype(value.dtype) if isinstance(value, torch.Tensor) else None


def _listing(unsupported: dict[str, list[Source | None]]) -> str:
    def lines(name: str, sources: Iterable[Source | None]) -> Iterator[str]:
        places = [each.quote() if each else "an unknown line" for each in dict.fromkeys(sources)]
        yield from (f"  {name} at {place}" for place in places[:_MOST_PLACES])
        if len(places) > _MOST_PLACES:
            yield f"  {name} at {len(places) - _MOST_PLACES} more places"

    listed = [line for name, sources in unsupported.items() for line in lines(name, sources)]
    return "\n".join(
        [
            "npujit cannot compile these PyTorch ops:",
            *listed,
            "Write them with other ops, or move them out of the module. Under torch.compile, "
            "@torch.compiler.disable leaves a function to PyTorch.",
        ]
    )
