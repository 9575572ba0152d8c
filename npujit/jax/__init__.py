"""The stand-in for JAX: `import jax` comes in, and npujit under JAX's names goes out.

`modules.py` says where each of JAX's modules finds its names. The other modules hold only what JAX
spells differently from npujit, or has in addition.
"""
