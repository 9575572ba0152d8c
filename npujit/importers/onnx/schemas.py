"""Looks an op up in the `onnx` package's schemas and in the table of rules.

An op type, a domain and an opset go in. An `Operator` comes out, which checks a node and has its
rule.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from typing import NamedTuple

import onnx
from onnx import defs

from npujit.importers.onnx import ops
from npujit.importers.onnx.ops.registry import FACTS, Rule

OLDEST_OPSET = 7  # Before it, ops broadcast by other rules.
NEWEST_OPSET = defs.onnx_opset_version()
# ONNX Runtime had these before the standard, and its optimiser writes them into older models.
_STANDARD_SINCE = {"LayerNormalization": 17, "ThresholdedRelu": 10}
# A rule with no schema gives the type of an attribute as one of these annotations.
_ATTRIBUTE_TYPES = {
    "int": onnx.AttributeProto.INT,
    "float": onnx.AttributeProto.FLOAT,
    "str": onnx.AttributeProto.STRING,
    "list[int]": onnx.AttributeProto.INTS,
    "list[float]": onnx.AttributeProto.FLOATS,
}
_ANY_NUMBER = 2**31


class Operator(NamedTuple):
    """Describes one version of an op, and how it is imported."""

    version: int
    input_counts: range
    output_counts: range
    rule: Rule
    defaults: Mapping[str, onnx.AttributeProto]
    attribute_types: Mapping[str, int]
    required_attributes: frozenset[str]
    typed_like: Mapping[int, int]
    defined_by: defs.OpSchema | None  # An op with no rule is expanded into this schema's body.

    def check(self, node: onnx.NodeProto) -> None:
        """Raises `ValueError` if the node's inputs, outputs or attributes do not fit the schema."""
        if len(node.input) not in self.input_counts:
            raise ValueError(f"{len(node.input)} inputs do not fit version {self.version}")
        if len(node.output) not in self.output_counts:
            raise ValueError(f"it cannot have {len(node.output)} outputs")
        for attribute in node.attribute:
            if attribute.name not in self.attribute_types:
                raise ValueError(f"version {self.version} has no attribute {attribute.name!r}")
            if attribute.type != (wanted := self.attribute_types[attribute.name]):
                kind = onnx.AttributeProto.AttributeType.Name(wanted).lower()
                raise ValueError(f"its attribute {attribute.name!r} must have the type {kind}")
        if missing := self.required_attributes - {attribute.name for attribute in node.attribute}:
            raise ValueError(f"it needs the attribute {min(missing)!r}")

    def spelled_out(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """Returns the node with every default. It is a copy, so it does not keep the file alive."""
        attributes = {**self.defaults, **{a.name: a for a in node.attribute}}
        return onnx.NodeProto(
            op_type=node.op_type,
            input=node.input,
            output=node.output,
            attribute=attributes.values(),
        )


@functools.lru_cache(maxsize=4096)
def find(op_type: str, domain: str, opset: int) -> Operator | None:
    """Returns None for an op that npujit cannot import."""
    if not domain:
        opset = max(opset, _STANDARD_SINCE.get(op_type, 0))
    full_name = f"{domain}.{op_type}".lstrip(".")
    if not defs.has(op_type, opset, domain):
        # ONNX Runtime's optimiser may leave its own domain out of a model's opsets.
        rule = ops.rule_for(full_name, max(opset, 1))
        return _from_signature(rule) if rule and rule.outputs_like else None
    schema = defs.get_schema(op_type, opset, domain)
    if not domain and opset < OLDEST_OPSET:  # It is imported if it has not changed since.
        return find(op_type, domain, OLDEST_OPSET) if _is_unchanged(schema) else None
    rule = ops.rule_for(full_name, schema.since_version)
    defined_by = None
    if rule is None:
        # Many an op was given its body in a later version that only adds to it.
        candidates = (schema, defs.get_schema(op_type, domain))
        defined_by = next(filter(_has_body, candidates), None)
        if defined_by is None:
            return None
        rule = ops.expansion_rule(op_type)
    attributes = {**(defined_by.attributes if defined_by else {}), **schema.attributes}
    return Operator(
        schema.since_version,
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        rule,
        {name: a.default_value for name, a in attributes.items() if a.default_value.type},
        {name: int(a.type) for name, a in schema.attributes.items()},  # type: ignore[call-overload]
        frozenset(name for name, attribute in schema.attributes.items() if attribute.required),
        _typed_like(schema),
        defined_by,
    )


def _from_signature(rule: Rule) -> Operator:
    """Describes an op that the `onnx` package does not know. Its rule has the defaults."""
    parameters = inspect.signature(rule.function).parameters.values()
    inputs = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    is_variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    least_inputs = sum(each.default is each.empty for each in inputs)
    keywords = (each for each in parameters if each.kind is each.KEYWORD_ONLY)
    attributes = [each for each in keywords if each.name not in FACTS]
    return Operator(
        version=1,
        input_counts=range(least_inputs, _ANY_NUMBER if is_variadic else len(inputs) + 1),
        output_counts=range(1, len(rule.outputs_like) + 1),
        rule=rule,
        defaults={},
        attribute_types={
            each.name: _ATTRIBUTE_TYPES[each.annotation.removesuffix(" | None")]
            for each in attributes
        },
        required_attributes=frozenset(
            each.name for each in attributes if each.default is each.empty
        ),
        typed_like={n: like for n, like in enumerate(rule.outputs_like) if like is not None},
        defined_by=None,
    )


def _is_unchanged(schema: defs.OpSchema) -> bool:
    return defs.get_schema(schema.name, OLDEST_OPSET).since_version == schema.since_version


def _has_body(schema: defs.OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def _typed_like(schema: defs.OpSchema) -> dict[int, int]:
    """Maps each output to an input that the schema gives the same type, if there is one."""
    inputs = [formal.type_str for formal in schema.inputs]
    return {
        number: inputs.index(formal.type_str)
        for number, formal in enumerate(schema.outputs)
        if formal.type_str in inputs and formal.is_homogeneous
    }


def function_body(
    schema: defs.OpSchema, opset: int, node: onnx.NodeProto, types: list[onnx.TypeProto]
) -> onnx.FunctionProto:
    """Returns the newest body that is written for `opset`, or else the oldest."""

    def nearest(versions: list[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
        content = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            nearest(versions), node.SerializeToString(), [t.SerializeToString() for t in types]
        )
    else:
        content = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))  # type: ignore[attr-defined]
    if not content:
        raise ValueError(f"ONNX defines no {schema.name} for these attributes and operands")
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(content)
    return function
