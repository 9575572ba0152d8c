"""What Equinox and Flax use of JAX's internals as they are imported, or in everyday calls.

Each class holds one module's names. Rules for new primitives are taken in and never applied, so a
primitive refuses to be traced.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from npujit import tree
from npujit.dispatch.jit import Jitted
from npujit.dispatch.lowered import Compiled, Lowered
from npujit.jax import api, types
from npujit.runtime.base.errors import UnsupportedError
from npujit.tracing.trace import Tracer
from npujit.tracing.trace_context import active_trace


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
        return tree.is_node(cls)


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
