"""Control flow and dynamic slices, as in JAX."""
