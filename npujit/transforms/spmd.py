"""Implements `shard_map` and `pmap`.

A function for one device comes in, and one that runs on every device of a mesh goes out.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from typing import Any

import numpy as np

from npujit import sharding, tree
from npujit.dispatch.jit import jit
from npujit.lowering.ir import collectives, meshes
from npujit.lowering.ir.graph import Graph
from npujit.lowering.ir.meshes import Spec, axes_of
from npujit.lowering.precision.policy import Overlay
from npujit.runtime import devices as visible
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import INT32, TensorType
from npujit.runtime.base.errors import (
    ACL_INVALID_DEVICE,
    ArgumentError,
    ArgumentTypeError,
    UnsupportedError,
)
from npujit.runtime.devices import DeviceLike
from npujit.sharding import Mesh, P
from npujit.tracing import trace_context
from npujit.tracing.arguments import normalise_axis
from npujit.tracing.bind import bind_many, tensor
from npujit.tracing.tensor import Tensor
from npujit.transforms import named_axes, side_effects
from npujit.transforms.functions import (
    TracedFunction,
    at_users_line,
    flatten,
    name_of,
    require_callable,
    trace_tree,
    with_weakness,
)
from npujit.transforms.graphs import replay, trace
from npujit.transforms.primitives import reshape
from npujit.transforms.side_effects import SideEffects
from npujit.transforms.staging import staged
from npujit.transforms.variation import NO_AXES, Variation, union
from npujit.transforms.vectorise import batch_size, for_each_leaf, in_axis

__all__ = ["pmap", "shard_map"]

_UNNAMED = "<pmap>"


@at_users_line()
def shard_map(
    f: Callable[..., Any] | None = None,
    /,
    mesh: Mesh | None = None,
    in_specs: Any = None,
    out_specs: Any = None,
    *,
    axis_names: Set[str] = frozenset(),
    check_vma: bool = True,
    check_rep: bool = True,
) -> Any:
    """Runs `f` on each device of `mesh`, on that device's part of the arguments.

    `in_specs` says how the arguments are cut, and `out_specs` how the results join. An argument
    whose spec is None goes whole to each device, and is static if it holds no array. With
    `check_vma=False`, which older JAX calls `check_rep`, a result is trusted to be replicated.
    """
    checks = check_vma and check_rep
    if f is None:
        specs = {"in_specs": in_specs, "out_specs": out_specs, "axis_names": axis_names}
        return functools.partial(shard_map, mesh=mesh, check_vma=checks, **specs)
    require_callable("shard_map", f)
    in_specs = tuple(in_specs) if isinstance(in_specs, list) else in_specs
    if mesh is not None:
        _check_specs(mesh, in_specs, out_specs, axis_names)
    by_argument = in_specs if isinstance(in_specs, tuple) else ()
    unmapped = [n for n, spec in enumerate(by_argument) if spec is None]

    @functools.cache
    def on(chosen: Mesh, static: tuple[int, ...]) -> Callable[..., Any]:
        @functools.wraps(f, updated=())
        def mapped(*args: Any) -> Any:
            @functools.wraps(f, updated=())
            def one(*parts: Any) -> Any:
                return f(*(args[n] if n in static else x for n, x in enumerate(parts)))

            run = functools.partial(_record, one, chosen, in_specs, out_specs, checks)
            others = [None if n in static else x for n, x in enumerate(args)]
            return staged("shard_map", run, *others)

        return jit(mapped, static_argnums=static)

    if mesh is not None and not unmapped:
        return on(mesh, ())

    @functools.wraps(f, updated=())
    def for_this_call(*args: Any) -> Any:
        _check_specs(chosen := mesh or sharding.current_mesh(), in_specs, out_specs, axis_names)
        static = tuple(n for n, x in enumerate(args) if n in unmapped and _is_static(x))
        return on(chosen, static)(*args)

    return for_this_call


def _is_static(argument: Any) -> bool:
    has_array = any(isinstance(leaf, Tensor | np.ndarray) for leaf in tree.leaves(argument))
    return not has_array and isinstance(argument, Hashable)


@at_users_line()
def _check_specs(mesh: Any, in_specs: Any, out_specs: Any, axis_names: Set[str]) -> None:
    if not isinstance(mesh, Mesh):
        raise ArgumentTypeError(f"shard_map's mesh comes from make_mesh or Mesh, and is {mesh!r}.")
    if axis_names and {*axis_names} != {*mesh.axis_names}:
        raise UnsupportedError(
            f"shard_map's axis_names={axis_names} must name all the axes of {mesh}, since nothing "
            "is partitioned automatically. Leave it out."
        )
    for argument, specs in (("in_specs", in_specs), ("out_specs", out_specs)):
        for spec in [specs] if specs is None else tree.leaves(specs):
            sharding.check_names(spec, mesh, f"shard_map's {argument}")


def _record(
    f: Callable[..., Any], mesh: Mesh, in_specs: Any, out_specs: Any, checks: bool, *args: Any
) -> Any:
    if named_axes.open_mesh():
        raise UnsupportedError(
            "A shard_map or a pmap cannot run inside another. Use one mesh with several axes."
        )
    layout, (leaves, _, _) = mesh.layout, flatten(args, "The arguments of shard_map")
    numbers = [n for n, argument in enumerate(args) for _ in tree.leaves(argument)]
    given = for_each_leaf("shard_map: in_specs", in_specs, args, "the arguments")
    specs = [
        sharding.dividing(spec or P(), mesh, x.shape, "shard_map's in_specs", f"argument {number}")
        for spec, x, number in zip(given, leaves, numbers, strict=True)
    ]
    # A rank learns its position from its part of a range.
    operands = [*leaves, *(tensor(np.arange(size, dtype=INT32)) for size in layout.sizes)]
    traced = _trace_body(f, mesh, args, specs, checks)
    specs += [((name,),) for name in layout.names]
    outline = traced.structure.unflatten(range(len(traced.signatures)))
    wanted = for_each_leaf("shard_map: out_specs", out_specs, outline, "the result")
    results = [
        sharding.padded(spec or P(), node.shape, "shard_map's out_specs", f"result {number}")
        for number, (spec, node) in enumerate(zip(wanted, traced.graph.outputs, strict=True))
    ]
    if checks:
        _check_replication(traced.graph, specs, results, wanted)
    body = traced.graph if checks else _with_own_inputs(traced.graph, layout)
    outputs = _bind(body, layout, [*operands, *traced.captured], specs, results)
    if side := traced.side_effects:
        _emit_for_each_rank(side, layout, operands, specs)
    return traced.structure.unflatten(with_weakness(outputs, traced.signatures))


def _bind(
    body: Graph,
    layout: meshes.Layout,
    operands: Sequence[Tensor],
    in_specs: Sequence[Spec],
    out_specs: Sequence[Spec],
) -> list[Tensor]:
    """The operands after those that have specs were captured, and every rank gets them whole."""
    specs = [*in_specs, *(((),) * x.ndim for x in operands[len(in_specs) :])]
    read = body.nodes_read()
    used = [n for n, node in enumerate(body.inputs) if node in read]
    return bind_many(
        meshes.shard_map,
        *(operands[n] for n in used),
        body=Graph.pruned(body.nodes, [body.inputs[n] for n in used], body.outputs),
        mesh=layout,
        in_specs=tuple(specs[n] for n in used),
        out_specs=tuple(out_specs),
    )


def _emit_for_each_rank(
    side: SideEffects, layout: meshes.Layout, operands: Sequence[Tensor], specs: Sequence[Spec]
) -> None:
    """As in JAX, a debug callback runs once for each device."""
    side_effects.refuse(side, "A function under shard_map or pmap", allows_callbacks=True)
    graph, captured = side.traced

    def stacked(*inputs: Tensor) -> list[Tensor]:
        return [reshape(x, (1, *x.shape)) for x in replay(graph, inputs)]

    body = trace(stacked, graph.input_types).graph
    by_rank = [(layout.names, *[()] * len(node.shape)) for node in graph.outputs]
    stacks = iter(_bind(body, layout, [*operands, *captured], specs, by_rank))
    for run, count in side.callbacks:
        ranks = tensor(np.asarray(len(layout.ranks)))
        side_effects.emit_rows(run, ranks, [*itertools.islice(stacks, count)])


def _trace_body(
    f: Callable[..., Any], mesh: Mesh, args: Any, specs: Sequence[Spec], checks: bool
) -> TracedFunction:
    """The graph takes the parts of the arguments, and then a position for each axis of the mesh."""
    layout, (_, wholes, structure) = mesh.layout, flatten(args, "The arguments of shard_map")
    signatures = [
        whole._replace(type=TensorType(layout.part_shape(whole.type.shape, spec), whole.type.dtype))
        for whole, spec in zip(wholes, specs, strict=True)
    ]
    signatures += flatten([np.zeros(1, INT32)] * len(layout.names), "Positions").signatures

    def body(parts: list[Tensor], positions: list[Tensor]) -> Any:
        indices = {name: reshape(x, ()) for name, x in zip(layout.names, positions, strict=True)}
        binder = named_axes.Binder(layout, indices, has_types=checks)
        binder.note(parts, [*map(axes_of, specs)])
        binder.note(positions, [frozenset([name]) for name in layout.names])
        with named_axes.binding(binder), _with_numerics_of(mesh):
            return f(*structure.unflatten(parts))

    arguments = tree.structure(([0] * len(specs), [0] * len(layout.names)))
    return trace_tree(body, signatures, arguments, name_of(f))


def _with_numerics_of(mesh: Mesh) -> contextlib.AbstractContextManager[None]:
    device = mesh.flat[0]
    if device.kind == "ascend":
        return contextlib.nullcontext()
    block = Overlay(device=str(device), device_chip=device.chip)
    return trace_context.pushed(trace_context.precision_blocks, block)


def _with_own_inputs(body: Graph, layout: meshes.Layout) -> Graph:
    """Without types, every rank differentiates its own copy of what all of them share."""

    def own(x: Tensor) -> Tensor:
        if not dtypes.is_inexact(x.dtype):
            return x
        return bind_many(collectives.vary, x, axes=layout.names, size=len(layout.ranks))[0]

    return trace(lambda *inputs: replay(body, [*map(own, inputs)]), body.input_types).graph


def _check_replication(
    body: Graph, in_specs: Sequence[Spec], out_specs: Sequence[Spec], written: Sequence[Any]
) -> None:
    inputs = [*map(axes_of, in_specs), *[NO_AXES] * (len(body.inputs) - len(in_specs))]
    found, mesh_axes = Variation(of_values=True).of_outputs(body, inputs), union(inputs)
    for number, (axes, spec) in enumerate(zip(found, out_specs, strict=True)):
        if surplus := sorted((axes & mesh_axes) - axes_of(spec)):
            raise ArgumentError(
                f"shard_map's out_specs has {written[number]} for result {number}, which declares "
                f"it replicated along {', '.join(map(repr, surplus))}, but it can differ between "
                "those devices. Name the axis in out_specs, reduce the result with lax.psum or "
                "lax.pmean, or pass check_vma=False."
            )


@at_users_line()
def pmap(
    fun: Callable[..., Any],
    axis_name: str | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Iterable[int] = (),
    devices: Sequence[DeviceLike] | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Iterable[int] = (),
) -> Callable[..., Any]:
    """Maps `fun` over an axis of its arguments, with one device for each of its elements.

    Donating an argument only permits its reuse, and no argument is reused.
    """
    require_callable("pmap", fun)
    name = _UNNAMED if axis_name is None else axis_name
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    static = static_broadcasted_argnums
    static = (static,) if isinstance(static, int) else tuple(static)

    if any(number < 0 for number in static):
        raise ArgumentError(f"pmap's static_broadcasted_argnums count from 0, unlike {static}.")
    if any(axis < 0 for axis in tree.leaves(out_axes)):
        raise ArgumentError(f"pmap's out_axes count from the first axis, unlike {out_axes}.")

    def spec_of(axis: int) -> P:
        return P(*[None] * axis, name)

    def run(fixed: dict[int, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, structure = tree.flatten((args, kwargs))
        arrays = flatten(leaves, "The arguments of pmap").leaves
        axes = for_each_leaf("pmap: in_axes", in_axes, args, "the arguments")
        axes += [0] * (len(leaves) - len(axes))
        places = {
            n: in_axis("pmap", arrays[n], axis) for n, axis in enumerate(axes) if axis is not None
        }
        size = batch_size("pmap", [arrays[n] for n in places], [*places.values()], axis_size)

        def one(*parts: Tensor) -> Any:
            given = [*parts]
            for n, axis in places.items():
                given[n] = reshape(parts[n], parts[n].shape[:axis] + parts[n].shape[axis + 1 :])
            positional, named = structure.unflatten(given)
            result = fun(*(fixed.get(n, x) for n, x in enumerate(positional)), **named)
            results, _, outline = flatten(result, f"The result of {name_of(fun)}()")
            ends = for_each_leaf("pmap: out_axes", out_axes, result, "the result")
            return outline.unflatten(map(_with_rank_axis, results, ends))

        one.__name__ = name_of(fun)
        specs = tuple(spec_of(places[n]) if n in places else P() for n in range(len(axes)))
        out_specs = tree.map(spec_of, out_axes)
        mesh = _line_of(size, name, devices)
        return _record(one, mesh, specs, P() if out_specs is None else out_specs, False, *arrays)

    @functools.wraps(fun, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        if max(static, default=-1) >= len(args):
            raise ArgumentError(
                f"pmap has static_broadcasted_argnums={static}, and {name_of(fun)}() got only "
                f"{len(args)} positional arguments. Pass the static ones by position."
            )
        fixed = {n: args[n] for n in static}
        others = tuple(None if n in fixed else x for n, x in enumerate(args))
        return staged("pmap", functools.partial(run, fixed), others, kwargs)

    return jit(mapped, static_argnums=static)


def _with_rank_axis(x: Tensor, axis: int | None) -> Tensor:
    if axis is None:
        return x
    axis = normalise_axis("pmap's out_axes", axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _line_of(size: int, name: str, devices: Sequence[DeviceLike] | None) -> Mesh:
    found = visible.devices() if devices is None else [*devices]
    if not 0 < size <= len(found):
        raise sharding.MeshTooLarge(
            f"pmap maps an axis of length {size}, and there are {len(found)} devices. Reshape the "
            "arguments to one row for each device, or see ASCEND_RT_VISIBLE_DEVICES.",
            ACL_INVALID_DEVICE,
        )
    return Mesh(found[:size], [name])
