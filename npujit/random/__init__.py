"""Random numbers as pure functions of a key, with JAX's signatures. See docs/random.md."""

from npujit.random.continuous import exponential, gumbel, normal, truncated_normal, uniform
from npujit.random.discrete import bernoulli, bits, categorical, choice, permutation, randint
from npujit.random.keys import PRNGKey, fold_in, key, split

__all__ = [
    "PRNGKey", "bernoulli", "bits", "categorical", "choice", "exponential", "fold_in", "gumbel",
    "key", "normal", "permutation", "randint", "split", "truncated_normal", "uniform",
]  # fmt: skip
