"""Parses an ONNX model: its protobuf and weights go in, and a `structure.Body` comes out.

Each node is checked against its schema and is given its rule. Calls of the model's own functions
are parsed where they occur. All that is unsupported is reported in one error, before anything is
traced.
"""

from __future__ import annotations

import collections
import functools
import graphlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, helper

from npujit.importers import limits
from npujit.importers.onnx import amct, element_types, files, ops, schemas
from npujit.importers.onnx.sources import source_of
from npujit.importers.onnx.structure import Body, Declared, Expansion, Node
from npujit.lowering.ir.constants import Constant
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import FLOAT32, INT64, NDArray, TensorType
from npujit.runtime.base.errors import ModelError, UnsupportedError

_FunctionKey = tuple[str, str, str]  # domain, name and overload
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


class _Context(NamedTuple):
    """Says where in the model's nest of subgraphs and function calls the parser is."""

    opsets: Mapping[str, int]
    prefix: str = ""  # It names the calls that lead here, and goes before each node's name.
    arguments: Mapping[str, AttributeProto] = {}  # These are the innermost call's attributes.
    depth: int = 0


def parse(model: onnx.ModelProto, weights: Mapping[str, NDArray]) -> Body:
    """Returns the main graph. `weights` has the tensors that `files.take_weights` took out."""
    parser = _Parser(model.functions, weights)
    limits.NODES.check(parser.expanded_count(model.graph.node, 0))
    body = parser.graph(model.graph, _Context(opsets_of(model)))
    for name in (*body.inputs, *body.outputs):
        parser.check_type(body.declared[name].element_type, name)
    parser.report_unsupported()
    if "" in (*body.inputs, *body.outputs):
        raise ModelError("The model is invalid: one of its inputs or outputs has no name.")
    if body.captures:
        raise ModelError(
            f"The model is invalid: nothing defines {_first_few(sorted(body.captures))}."
        )
    return body


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    """Returns the version of each domain's operators. The standard domain is ""."""
    opsets = {_domain(entry.domain): entry.version for entry in owner.opset_import}
    if opsets.get("", 0) > schemas.NEWEST_OPSET:
        raise UnsupportedError(
            f"The model has opset {opsets['']}, and the installed onnx package knows opsets up to "
            f"{schemas.NEWEST_OPSET}. Upgrade onnx, or export the model with an older opset."
        )
    return opsets


class _Parser:
    def __init__(
        self, functions: Iterable[onnx.FunctionProto], weights: Mapping[str, NDArray]
    ) -> None:
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in functions}
        self._weights = {key: Constant.of(w, is_immutable=True) for key, w in weights.items()}
        self._unsupported: dict[str, list[str]] = collections.defaultdict(list)
        self._unnamed: collections.Counter[str] = collections.Counter()
        self._atc_numbers = itertools.count()
        self._node_count = 0
        self._unpacked_bytes = sum(weight.nbytes for weight in weights.values())
        self._function_counts: dict[_FunctionKey, int] = {}

    def expanded_count(self, nodes: Sequence[onnx.NodeProto], depth: int) -> int:
        """Returns how many nodes there are once every function call is expanded.

        It counts each function once, so a small file that would expand without bound is refused
        quickly.
        """
        limits.NESTING.check(depth)
        count = len(nodes)
        for node in nodes:
            graphs = (attribute.g for attribute in node.attribute if attribute.HasField("g"))
            count += sum(self.expanded_count(graph.node, depth + 1) for graph in graphs)
            key = _callee(node)
            if key in self._functions and key not in self._function_counts:
                body = self._functions[key].node
                self._function_counts[key] = self.expanded_count(body, depth + 1)
            count += self._function_counts.get(key, 0)
        return count

    def check_type(self, code: int, user: str) -> None:
        """Notes an element type that is unsupported. `user` names the node or value that has it."""
        if not code:
            self._unsupported["a type that is not declared, or is not a tensor's"].append(user)
        elif not element_types.is_supported(code):
            self._unsupported[f"the element type {element_types.name(code)}"].append(user)

    def report_unsupported(self) -> None:
        if self._unsupported:
            lines = (
                f"\n  {what}: {_first_few(users)}" for what, users in self._unsupported.items()
            )
            raise UnsupportedError(
                f"The model uses what npujit does not support:{''.join(sorted(lines))}\n"
                f"Export it with standard ops of opset {schemas.OLDEST_OPSET} or later, or cut "
                "these nodes off with onnx.utils.extract_model. docs/onnx.md lists the operators."
            )

    def graph(self, graph: onnx.GraphProto, context: _Context) -> Body:
        _require_text(*(value.name for value in (*graph.input, *graph.output)))
        _require_text(*(tensor.name for tensor in graph.initializer))
        constants = {tensor.name: self._tensor(tensor, tensor.name) for tensor in graph.initializer}
        for sparse in graph.sparse_initializer:
            constants[sparse.values.name] = self._sparse(sparse, sparse.values.name)
        inputs = tuple(value.name for value in graph.input if value.name not in constants)
        nodes = self._nodes(graph.node, constants, context)
        declared = {value.name: _declared(value.type) for value in (*graph.output, *graph.input)}
        outputs = tuple(value.name for value in graph.output)
        return Body(inputs, outputs, nodes, constants, declared)

    def _function(
        self, function: onnx.FunctionProto, call: onnx.NodeProto, context: _Context
    ) -> Body:
        """Returns the body of a function, with the attributes that one call gives it."""
        _require_text(*function.input, *function.output)
        arguments = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
        opsets = {**context.opsets, **opsets_of(function)}
        constants: dict[str, Any] = {}
        inside = _Context(opsets, f"{call.name}/", arguments, context.depth + 1)
        nodes = self._nodes(function.node, constants, inside)
        # An output that the call leaves out is left out of the body too.
        pairs = zip(call.output, function.output, strict=False)
        outputs = tuple(inner_name if outer_name else "" for outer_name, inner_name in pairs)
        body = Body(tuple(function.input), outputs, nodes, constants)
        if body.captures and not self._unsupported:
            raise ValueError(
                f"nothing in {function.name} defines {_first_few(sorted(body.captures))}"
            )
        return body

    def _nodes(
        self, protos: Sequence[onnx.NodeProto], constants: dict[str, Any], context: _Context
    ) -> tuple[Node, ...]:
        """Returns the parsed nodes in topological order. Constant nodes go into `constants`."""
        # A graph that is passed to a function escapes `expanded_count`, so this counts again.
        self._node_count += len(protos)
        limits.NODES.check(self._node_count)
        limits.NESTING.check(context.depth)
        nodes = []
        # A graph's own nodes are numbered before those of its subgraphs.
        atc_names = [self._atc_name(proto, context) for proto in protos]
        for proto, atc_name in zip(protos, atc_names, strict=True):
            _require_text(proto.name, proto.op_type, proto.domain, *proto.input, *proto.output)
            _require_text(*(attribute.name for attribute in proto.attribute))
            proto = self._as_called(proto, context)
            try:
                if proto.op_type == "Constant" and not _domain(proto.domain):
                    constants[proto.output[0]] = self._constant(proto, context)
                elif node := self._node(proto, atc_name or proto.name, context):
                    nodes.append(node)
            except ModelError:
                raise
            except (ValueError, TypeError, IndexError) as error:
                message = f"The node {proto.name!r} ({proto.op_type}) is invalid: {error}."
                raise ModelError(message) from None
        return amct.with_layers(_sorted_topologically(nodes))

    def _atc_name(self, proto: onnx.NodeProto, context: _Context) -> str | None:
        """Returns the name that ATC gives an unnamed node. ATC reads no functions."""
        if proto.name or context.prefix:
            return None
        return f"{proto.op_type}_{next(self._atc_numbers)}"

    def _as_called(self, proto: onnx.NodeProto, context: _Context) -> onnx.NodeProto:
        """Returns the node with its full name, and with the calling node's attributes filled in."""
        if proto.name and not context.prefix:
            return proto
        bound = onnx.NodeProto()
        bound.CopyFrom(proto)
        if not proto.name:
            stem = context.prefix + proto.op_type
            self._unnamed[stem] += 1
            bound.name = f"{proto.op_type}_{self._unnamed[stem]}"
        bound.name = context.prefix + bound.name
        del bound.attribute[:]
        for attribute in proto.attribute:
            reference = attribute.ref_attr_name
            value = context.arguments.get(reference) if reference else attribute
            if value:
                bound.attribute.append(value)
                bound.attribute[-1].name = attribute.name
        return bound

    def _node(self, proto: onnx.NodeProto, atc_name: str, context: _Context) -> Node | None:
        """Returns None for an unsupported op, after noting it."""
        domain, op_type = _domain(proto.domain), proto.op_type
        inputs, outputs = tuple(proto.input), tuple(proto.output)
        make = functools.partial(
            Node, proto.name, atc_name, op_type, source_of(proto), inputs, outputs
        )
        if function := self._functions.get(_callee(proto)):
            return make({"body": self._function(function, proto, context)}, ops.CALL, {})
        opset = context.opsets.get(domain, 0)
        given = {a.name: self._attribute(a, proto.name, context) for a in proto.attribute}
        operator = schemas.find(op_type, domain, opset)
        if operator is None:
            label = f"{domain}.{op_type}".lstrip(".")
            if not domain and schemas.find(op_type, domain, schemas.NEWEST_OPSET):
                label += f" of opset {opset}"
            self._unsupported[label].append(proto.name)
            return None
        operator.check(proto)
        for name in _TYPE_ATTRIBUTES:
            if given.get(name):
                self.check_type(given[name], proto.name)
        if operator.defined_by:
            call = operator.spelled_out(proto)
            expand = functools.partial(_expand, call, operator.defined_by, context.opsets)
            return make({"body": Expansion(expand)}, operator.rule, operator.typed_like)
        defaults = {
            name: self._attribute(default, name, context)
            for name, default in operator.defaults.items()
        }
        return make(defaults | given, operator.rule, operator.typed_like)

    def _constant(self, proto: onnx.NodeProto, context: _Context) -> NDArray | Constant:
        (attribute,) = proto.attribute
        value = self._attribute(attribute, proto.name, context)
        if isinstance(value, np.ndarray | Constant):
            return value
        if attribute.type in (AttributeProto.STRING, AttributeProto.STRINGS):
            self.check_type(onnx.TensorProto.STRING, proto.name)
            return np.array(value)
        return np.array(value, FLOAT32 if "float" in attribute.name else INT64)

    def _attribute(self, attribute: AttributeProto, user: str, context: _Context) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return self.graph(attribute.g, context._replace(depth=context.depth + 1))
            case AttributeProto.TENSOR:
                return self._tensor(attribute.t, user)
            case AttributeProto.SPARSE_TENSOR:
                return self._sparse(attribute.sparse_tensor, user)
            case AttributeProto.STRING:
                return attribute.s.decode()
            case AttributeProto.STRINGS:
                return [text.decode() for text in attribute.strings]
        return helper.get_attribute_value(attribute)

    def _sparse(self, sparse: onnx.SparseTensorProto, user: str) -> NDArray:
        self.check_type(sparse.values.data_type, user)
        self._unpacked_bytes += files.unpacked_bytes(sparse.dims, sparse.values.data_type)
        limits.UNPACKED_BYTES.check(self._unpacked_bytes)
        return files.densified(sparse)

    def _tensor(self, tensor: onnx.TensorProto, user: str) -> NDArray | Constant:
        """Returns a weight as a `Constant`, and a small tensor as an array."""
        self.check_type(tensor.data_type, user)
        if (key := files.weight_key(tensor)) is None:
            return files.to_array(tensor)
        weight = self._weights.get(key)
        if not weight or weight.type != (tuple(tensor.dims), element_types.dtype(tensor.data_type)):
            raise ModelError(f"The model is damaged: its weight {key!r} is missing or misshapen.")
        return weight


def _expand(
    call: onnx.NodeProto,
    schema: onnx.defs.OpSchema,
    opsets: Mapping[str, int],
    types: Sequence[TensorType | None],
) -> Body:
    """Returns the function body that ONNX defines an op by, for operands of these types."""
    function_for = functools.partial(schemas.function_body, schema, opsets[schema.domain], call)
    try:
        function = function_for([*map(_type_proto, types)])
    except ValueError:  # Some bodies are only defined where the lengths are numbers.
        function = function_for([_type_proto(sizes.map_sizes(type, int)) for type in types])
    parser = _Parser([], {})
    body = parser._function(function, call, _Context(opsets))
    parser.report_unsupported()
    return ops.stabilised(schema.name, body)


def _type_proto(type: TensorType | None) -> onnx.TypeProto:
    if type is None:
        return onnx.TypeProto()
    shape = [str(extent) if sizes.is_symbolic(extent) else extent for extent in type.shape]
    return helper.make_tensor_type_proto(element_types.code(type.dtype), shape)


def _sorted_topologically(nodes: list[Node]) -> tuple[Node, ...]:
    """ONNX asks for topological order, which tools that edit graphs do not always keep."""
    producers = {name: n for n, node in enumerate(nodes) for name in node.outputs}
    needs = {
        number: [producers[name] for name in sorted(node.reads) if name in producers]
        for number, node in enumerate(nodes)
    }
    if all(earlier < number for number, earliers in needs.items() for earlier in earliers):
        return tuple(nodes)
    try:
        return tuple(nodes[number] for number in graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        cycle = [nodes[number].name for number in error.args[1][1:]]
        raise ModelError(
            f"The model is invalid: there is a cycle through {_first_few(cycle)}."
        ) from None


def _declared(type: onnx.TypeProto) -> Declared:
    is_container = False
    while (kind := type.WhichOneof("value")) in ("sequence_type", "optional_type"):
        type = getattr(type, kind).elem_type
        is_container = True
    tensor = type.tensor_type
    _require_text(*(axis.dim_param for axis in tensor.shape.dim))
    shape = tuple(map(_length, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Declared(is_container, tensor.elem_type, shape)


def _length(axis: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if axis.HasField("dim_value") and axis.dim_value >= 0:
        return axis.dim_value
    return axis.dim_param or None


def _require_text(*names: str | bytes) -> None:
    """Protobuf gives bytes for a string that is not UTF-8, which only a damaged file has."""
    for name in names:
        if isinstance(name, bytes):
            raise ModelError(
                f"The model is damaged: {name!r} is no text. Fetch or export it again."
            )


def _callee(node: onnx.NodeProto) -> _FunctionKey:
    return _domain(node.domain), node.op_type, node.overload


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _first_few(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:3]))
    return f"{shown} and {len(names) - 3} more" if len(names) > 3 else shown
