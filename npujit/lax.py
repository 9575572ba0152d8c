"""Control flow, and the array functions that JAX keeps in `jax.lax`."""

from npujit.transforms.control import cond, fori_loop, scan, switch, while_loop

__all__ = ["cond", "fori_loop", "scan", "switch", "while_loop"]
