"""What Equinox and Flax use of JAX's internals as they are imported, or in everyday calls.

Each class holds one module's names. Rules for new primitives are taken in and never applied, so a
primitive refuses to be traced.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from npujit import lax, tree
from npujit import numpy as xp
from npujit.dispatch.jit import Jitted
from npujit.dispatch.lowered import Compiled, Lowered
from npujit.jax import api, types
from npujit.jax.wrapping import of_trees
from npujit.numpy.translation import UNSHARDED
from npujit.runtime.base.errors import UnsupportedError
from npujit.tracing.trace import Tracer
from npujit.tracing.trace_context import active_trace
from npujit.transforms.dependence import Flow, of_outputs
from npujit.transforms.functions import flatten, trace_tree
from npujit.transforms.staging import staged


def _unchanged(value: Any = None, *args: Any, **kwargs: Any) -> Any:
    return value


class Primitive:
    multiple_results = False

    def __init__(self, name: str) -> None:
        self.name = name

    def def_impl(self, impl: Callable[..., Any]) -> Callable[..., Any]:
        self.impl = impl
        return impl

    def_abstract_eval = def_effectful_abstract_eval = staticmethod(_unchanged)

    def bind(self, *args: Any, **params: Any) -> Any:
        if active_trace.get() is not None:
            raise UnsupportedError(
                f"npujit stands in for JAX here, and cannot trace the primitive {self.name}. "
                "Write it as a function, with jax.custom_jvp or jax.custom_vjp for its derivative."
            )
        return self.impl(*args, **params)


class core:
    Primitive, ShapedArray, Tracer = Primitive, types.ShapedArray, Tracer
    AbstractValue = types.ShapedArray
    ensure_compile_time_eval = api.ensure_compile_time_eval

    @staticmethod
    def get_opaque_trace_state(convention: object = None) -> object:
        """Flax compares two of these, to learn whether it is still in the same transform."""
        return id(active_trace.get())


_UNREAD: dict[Primitive, Any] = {}


class rules:
    primitive_jvps = primitive_transposes = _UNREAD
    primitive_batchers = axis_primitive_batchers = fancy_primitive_batchers = _UNREAD
    lower_fun = register_lowering = staticmethod(_unchanged)


class sharding:
    @staticmethod
    def get_abstract_mesh() -> Any:
        """No type is split over a mesh, so the mesh of types is empty."""
        return UNSHARDED.mesh


class loops:
    @staticmethod
    def scan(*args: Any, _split_transpose: bool = False, **kwargs: Any) -> Any:
        """Flax passes the option, which only arranges the loops of a gradient."""
        return lax.scan(*args, **kwargs)


class partial_eval:
    """Flax's `scan` asks through these which of a function's results depend on no argument."""

    wrap_init = debug_info = staticmethod(_unchanged)

    class PartialVal:
        unknown = staticmethod(_unchanged)

    @staticmethod
    def flatten_fun_nokwargs(function: Callable[..., Any], structure: tree.TreeDef) -> Any:
        returned = []

        def flat(*leaves: Any) -> list[Any]:
            result = function(*structure.unflatten(leaves))
            results, result_structure = of_trees(tree.flatten)(result)
            returned.append(result_structure)
            return [*results]

        return flat, lambda: returned[0]

    @staticmethod
    def trace_to_jaxpr_nounits(function: Callable[..., Any], arguments: Any) -> Any:
        """Gives (None, value) for each such result. It is computed from zeros, which it ignores."""

        def run(*zeros: Any) -> Any:
            leaves, signatures, structure = flatten(zeros, "The arguments")
            traced = trace_tree(function, signatures, structure)
            sources = of_outputs(traced.graph, Flow.VALUES)
            if any(place < len(leaves) for each in sources for place in each):
                raise UnsupportedError("A value that Flax's scan broadcasts depends on its step.")
            return traced.structure.unflatten(traced.replay(*leaves))

        results = staged("scan", run, *map(_zeros, arguments))
        return None, [(None, x) for x in results], None


def _zeros(type: types.ShapedArray) -> Any:
    if type.dtype is types.KEY_DTYPE:
        return types.KeyArray(xp.zeros((*type.shape, 2), "uint32"))
    return xp.zeros(type.shape, type.dtype)


class primitives:
    stop_gradient_p, custom_jvp_call_p = Primitive("stop_gradient"), Primitive("custom_jvp_call")


class custom_derivatives:
    custom_jvp, custom_vjp, CustomVJPPrimal = api.custom_jvp, api.custom_vjp, api.CustomVJPPrimal


class stages:
    Compiled, Lowered, Wrapped = Compiled, Lowered, Jitted


class tracebacks:
    """npujit filters no traceback."""

    api_boundary = register_exclusion = staticmethod(_unchanged)


class dispatch:
    """npujit runs no callback after its program has returned."""

    wait_for_tokens = staticmethod(_unchanged)


class _Registry:
    def __contains__(self, cls: type) -> bool:
        return tree.is_node(cls) and cls is not types.KeyArray


class tree_util:
    __all__ = ("_registry",)
    _registry = _Registry()


class hijax:
    """Flax defines classes for JAX's experimental mutable values, which it uses only if asked."""

    aval_method = aval_property = register_hitype = staticmethod(_unchanged)

    class HiPrimitive(Primitive):
        pass

    class control_flow_allowed_effects:
        add_type = staticmethod(_unchanged)
