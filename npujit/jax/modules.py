"""JAX's modules. The name of one comes in, and the places that have its names go out."""

from __future__ import annotations

from typing import NamedTuple


class Row(NamedTuple):
    # Each is a module or a "module:class", and offers its `__all__`, or else all its public names.
    # The first that has a name gives it.
    sources: tuple[str, ...] = ()
    wrapper: str | None = None  # The function of `wrapping.py` that its functions go through.


def _arrays(*sources: str) -> Row:
    return Row(sources, "of_arrays")


def _arrays_or_keys(*sources: str) -> Row:
    return Row(sources, "of_arrays_or_keys")


def _plain(*sources: str) -> Row:
    return Row(sources)


def _internal(*classes: str) -> Row:
    return Row(tuple(f"npujit.jax.internals:{name}" for name in classes))


MODULES = {
    "jax": _plain("npujit.jax.api", "npujit", "npujit.jax.meshes"),
    "jax.dtypes": _plain("npujit.jax.types:dtypes"),
    "jax.errors": _plain("npujit.jax.types:errors"),
    "jax.experimental": _plain(),
    "jax.experimental.ode": _arrays("npujit.jax.ode"),
    "jax.flatten_util": _plain("npujit.jax.utilities:flatten_util"),
    "jax.debug": _plain("npujit.debug"),
    "jax.image": _arrays("npujit.jax.image"),
    "jax.lax": _arrays_or_keys(
        "npujit.jax.internals:loops", "npujit.lax", "npujit.jax.internals:primitives"
    ),
    "jax.lax.linalg": _arrays("npujit.jax.lax_linalg"),
    "jax.nn": _arrays("npujit.jax.nn", "npujit.nn"),
    "jax.nn.initializers": _plain("npujit.nn.initializers"),
    "jax.numpy": _arrays_or_keys("npujit.jax.numpy", "npujit.numpy"),
    "jax.numpy.fft": _arrays("npujit.numpy.fft"),
    "jax.numpy.linalg": _arrays("npujit.numpy.linalg"),
    "jax.ops": _arrays("npujit.jax.utilities:ops"),
    "jax.profiler": _plain("npujit.jax.utilities:profiler"),
    "jax.random": Row(("npujit.jax.random", "npujit.random"), "of_draws"),
    "jax.scipy": _plain(),
    "jax.scipy.linalg": _arrays("npujit.numpy.linalg.scipy"),
    "jax.scipy.integrate": _arrays("npujit.jax.scipy:integrate"),
    "jax.scipy.ndimage": _arrays("npujit.jax.scipy:ndimage"),
    "jax.scipy.signal": _arrays("npujit.jax.scipy:signal", "npujit.jax.spectral:signal"),
    "jax.scipy.fft": _arrays("npujit.jax.spectral:fft"),
    "jax.scipy.optimize": _arrays("npujit.jax.optimize"),
    "jax.scipy.sparse": _plain(),
    "jax.scipy.sparse.linalg": _plain("npujit.jax.iterative"),
    "jax.scipy.special": _arrays("npujit.jax.scipy:special", "npujit.numpy.special"),
    "jax.scipy.stats": _plain(),
    "jax.experimental.mesh_utils": _plain("npujit.jax.meshes"),
    "jax.experimental.shard_map": _plain("npujit.transforms.spmd"),
    "jax.sharding": _plain("npujit.sharding", "npujit.jax.internals:sharding"),
    "jax.stages": _internal("stages"),
    "jax.test_util": _plain("npujit.jax.gradient_checks"),
    "jax.tree": Row(("npujit.tree",), "of_trees"),
    "jax.tree_util": Row(("npujit.tree_util",), "of_trees"),
    "jax.typing": _plain("npujit.jax.types:typing"),
    "jax.version": _plain("npujit.jax.api"),
    # Equinox and Flax import these.
    "jax._src": _plain(),
    "jax._src.checkify": _plain(),
    "jax._src.core": _internal("core"),
    "jax._src.dispatch": _internal("dispatch"),
    "jax._src.dtypes": _plain("npujit.jax.types:dtypes"),
    "jax._src.state": _plain(),
    "jax._src.state.types": _plain(),
    "jax._src.traceback_util": _internal("tracebacks"),
    "jax._src.tree_util": _internal("tree_util"),
    "jax.api_util": _internal("partial_eval"),
    "jax.core": _internal("core"),
    "jax.custom_derivatives": _internal("custom_derivatives", "primitives"),
    "jax.experimental.hijax": _internal("hijax"),
    "jax.experimental.layout": _plain(),
    "jax.extend": _plain(),
    "jax.extend.core": _internal("core"),
    "jax.extend.linear_util": _internal("partial_eval"),
    "jax.extend.source_info_util": _internal("tracebacks"),
    "jax.interpreters": _plain(),
    "jax.interpreters.ad": _internal("rules"),
    "jax.interpreters.batching": _internal("rules"),
    "jax.interpreters.mlir": _internal("rules"),
    "jax.interpreters.partial_eval": _internal("partial_eval"),
}
_DISTRIBUTIONS = (
    "bernoulli", "beta", "binom", "cauchy", "chi2", "dirichlet", "expon", "gamma", "laplace",
    "logistic", "multivariate_normal", "norm", "poisson", "t", "uniform",
)  # fmt: skip
MODULES |= {
    f"jax.scipy.stats.{name}": _arrays(f"npujit.jax.stats:{name}") for name in _DISTRIBUTIONS
}

# For what is missing, the nearest thing, where no similar name would lead to it.
INSTEAD = {
    "jax.debug.visualize_array_sharding": "an array's addressable_shards",
    "jax.example_libraries": "Optax for its optimisers, and Flax or Equinox for stax",
    "jax.experimental.io_callback": "jax.debug.callback, which returns nothing",
    "jax.experimental.sparse": "jax.ops.segment_sum",
    "jax.lax.with_sharding_constraint": "jax.shard_map, since nothing is partitioned automatically",
    "jax.pure_callback": "jax.debug.callback, which returns nothing",
}

# Libraries name these as they are imported. Each is a class that refuses to be called.
NAMES_ONLY = {
    "jax": ("Ref", "new_ref", "pure_callback"),
    "jax._src.checkify": ("user_checks",),
    "jax._src.dtypes": ("DType", "ExtendedDType"),
    "jax._src.state.types": ("AbstractRef",),
    "jax.custom_derivatives": ("SymbolicZero",),
    "jax.experimental": ("io_callback",),
    "jax.experimental.hijax": ("AbstractValue", "MutableHiType"),
    "jax.experimental.layout": ("Format",),
    "jax.extend.core": ("ClosedJaxpr", "Effect", "Jaxpr", "mapped_aval", "unmapped_aval"),
    "jax.sharding": ("AbstractMesh",),
    "jax.stages": ("Traced",),
}
