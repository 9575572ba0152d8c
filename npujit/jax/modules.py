"""JAX's public modules. The name of one comes in, and the modules that have its names go out."""

from __future__ import annotations

from typing import NamedTuple


class Row(NamedTuple):
    # The first that has a name gives it. Each offers its `__all__`, or else all its names.
    sources: tuple[str, ...] = ()
    # Its functions take and return arrays, which are narrowed as those of `npujit.numpy` are.
    has_array_functions: bool = False


def _arrays(*sources: str) -> Row:
    return Row(sources, has_array_functions=True)


def _plain(*sources: str) -> Row:
    return Row(sources)


MODULES = {
    "jax": _plain("npujit.jax.api", "npujit"),
    "jax.lax": _arrays("npujit.lax"),
    "jax.nn": _arrays("npujit.nn"),
    "jax.numpy": _arrays("npujit.numpy"),
    "jax.numpy.fft": _arrays("npujit.numpy.fft"),
    "jax.numpy.linalg": _arrays("npujit.numpy.linalg"),
    "jax.random": _arrays("npujit.random"),
    "jax.scipy": _plain(),
    "jax.scipy.linalg": _arrays("npujit.numpy.linalg.scipy"),
    "jax.tree": _plain("npujit.tree"),
    "jax.tree_util": _plain("npujit.tree_util"),
}
