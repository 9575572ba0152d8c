"""A JAX program that evaluates cases and pickles their results. It never imports npujit.

Usage: evaluate.py OUTPUT reference|stand-in. The test runs it under JAX and `npujit run --jax`.
"""

import functools
import importlib
import inspect
import pickle
import sys
import traceback
import warnings

import expressions
import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
from jax import lax, nn, random
from jax.scipy import integrate, ndimage, signal, special, stats
from jax.scipy.sparse.linalg import cg

_CASES_A_PROGRAM = 30  # One program for each would take most of the time.


def arrays():
    normal = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    v, root = normal(5), normal((4, 4))
    values = {
        "x": normal((3, 4)),
        "y": normal((3, 4)),
        "t": normal((2, 5, 4, 3)),
        "v": v,
        "p": np.exp(normal(5) / 2),
        "u": 1 / (1 + np.exp(normal(5))),
        "mask": v > -1,
        "m": root @ root.T + np.eye(4, dtype=np.float32),
        "d": v.astype(np.float64),
        "i": np.int32([7, -3, 0, 5, -8]),
        "j": np.int32([2, 1, 3, 1, 2]),
        "i8": np.int8([100, -3, 0, 90, 7]),
        "u8": np.uint8([200, 3, 0, 90, 7]),
        "h": v.astype(np.float16),
        "bf": v.astype(jnp.bfloat16),
        "wild": np.int32([4, 9, -3, -11, 0]),
    }
    return {name: jnp.asarray(x) for name, x in values.items()} | {"key": random.key(7)}


NAMES = {
    "jax": jax,
    "jnp": jnp,
    "np": np,
    "lax": lax,
    "nn": nn,
    "random": random,
    "cg": cg,
    "special": special,
    "stats": stats,
    "signal": signal,
    "ndimage": ndimage,
    "integrate": integrate,
    "attend": nn.dot_product_attention,
    "conv": functools.partial(lax.conv_general_dilated, precision="highest"),
}


def described(result):
    """Returns each leaf's values, and whether it is weak."""
    return [(np.asarray(x), getattr(x, "weak_type", False)) for x in jax.tree.leaves(result)]


def evaluated(texts, transform):
    failures = {}

    def function(given):
        results = {}
        for text in texts:
            try:
                results[text] = eval(text, NAMES | given)
            except Exception:
                failures[text] = traceback.format_exc()
        return results

    results = transform(function)(arrays())
    return {text: described(result) for text, result in results.items()} | failures


def of_expressions(label, transform, texts):
    results = {}
    for start in range(0, len(texts), _CASES_A_PROGRAM):
        results |= evaluated(texts[start : start + _CASES_A_PROGRAM], transform)
    width = 64 if jax.config.jax_enable_x64 else 32
    return {(label, f"{text} (x{width})"): result for text, result in results.items()}


def of_programs(module):
    results = {}
    for name, program in inspect.getmembers(importlib.import_module(module), inspect.isfunction):
        if program.__module__ == module and not name.startswith("_"):
            try:
                # Convolutions would otherwise have the chip's rounding.
                with jax.default_matmul_precision("highest"):
                    results["program", name] = described(program())
            except Exception:
                results["program", name] = traceback.format_exc()
    return results


def main(output, role):
    """JAX is quickest if it compiles every expression, and npujit if it compiles a sample."""
    results = of_programs("programs") | of_programs("libraries")
    sample = [*expressions.PROMOTION, *expressions.INDEXING, *expressions.EXPRESSIONS[::6]]
    for is_wide, texts in [(False, expressions.EXPRESSIONS), (True, expressions.WITH_X64)]:
        jax.config.update("jax_enable_x64", is_wide)
        if role == "stand-in":
            results |= of_expressions("eager", lambda function: function, texts)
            texts = [text for text in texts if text in sample or is_wide]
        results |= of_expressions("jitted", jax.jit, texts)
    with open(output, "wb") as file:
        pickle.dump(results, file)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Explicitly requested dtype")
    main(*sys.argv[1:])
